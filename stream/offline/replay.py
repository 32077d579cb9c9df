"""Replays files: in order, shuffled or resampled, and as fast as possible or at a set pace."""

import itertools
import time
from collections.abc import Iterable, Iterator
from os import PathLike
from typing import NamedTuple

import numpy as np

from ..decoding.batch import DEFAULT_BATCH_SIZE, IDLE, Batch
from ..engine.results import Results
from ..files import FileSource
from ..pipeline import Pipeline
from ..state.run import Run
from .loop import feed_all

TICK_SECONDS = 0.1
FILE_BATCH_SIZE, GROUPED_BATCH_SIZE = 50_000, 300_000


def replay(
    pipeline: Pipeline,
    *files: str | PathLike[str],
    batch_size: int | None = None,
    privatized: bool = False,
    insecure_seed: int | None = None,
    jobs: int = 1,
) -> Results:
    """Run the pipeline over files, one after another as one stream: of events, or of reports.

    `jobs` processes decode each uncompressed JSON Lines file of 500 MB or more, or of 100 MB
    if it holds reports.

    >>> from hushstream.stream import parse_pipeline
    >>> from hushstream.stream.demo import RAND_ROWS
    >>> pipeline = parse_pipeline('''
    ...     name = "visits"
    ...     [operators.fit]
    ...     type = "optimizer"
    ...     loss = "squared"
    ...     target = "mdvis"
    ...     features = ["disea"]
    ... ''')
    >>> round(replay(pipeline, RAND_ROWS).of("fit").estimates["disea"].value, 3)
    0.142
    """
    run = Run(pipeline, insecure_seed=insecure_seed)
    source = FileSource(pipeline, files, privatized=privatized, jobs=jobs)
    feed_all(source.batches(batch_size or usual_batch_size(pipeline, source)), run)
    run.end()
    return run.results()


def usual_batch_size(pipeline: Pipeline, source: FileSource) -> int:
    """Each batch has a cost, for each group. A pipe may be slow, and so keeps to small ones."""
    if not source.total_bytes:
        return DEFAULT_BATCH_SIZE
    return GROUPED_BATCH_SIZE if pipeline.slicing.groups.fields else FILE_BATCH_SIZE


class Order(NamedTuple):
    """The order in which a replay takes its rows: the files' own, shuffled or resampled."""

    shuffle: bool = False
    resample: int | None = None
    seed: int | None = None

    @property
    def random(self) -> bool:
        return self.shuffle or self.resample is not None

    def batches(self, source: FileSource, size: int) -> Iterator[Batch]:
        if self.resample:
            return resampled(source.batches(DEFAULT_BATCH_SIZE), self.resample, size, self.seed)
        if self.shuffle:
            return shuffled(source.batches(DEFAULT_BATCH_SIZE), size, self.seed)
        return source.batches(size)


def shuffled(batches: Iterable[Batch], size: int, seed: int | None) -> Iterator[Batch]:
    rejections, events = _gather(batches)
    yield rejections
    order = np.random.default_rng(seed).permutation(events.size)
    for start in range(0, events.size, size):
        yield events.take(order[start : start + size])


def resampled(
    batches: Iterable[Batch], count: int | None, size: int, seed: int | None
) -> Iterator[Batch]:
    """Draw `count` events with replacement, or draw for ever."""
    rejections, events = _gather(batches)
    yield rejections
    if not events.size:
        return
    generator = np.random.default_rng(seed)
    for start in itertools.count(0, size) if count is None else range(0, count, size):
        # One float for each draw keeps the sample the same at any batch size.
        draws = generator.random(size if count is None else min(size, count - start))
        yield events.take((draws * events.size).astype(np.int64))


def paced(batches: Iterable[Batch], events_per_second: float) -> Iterator[Batch]:
    due = time.monotonic()
    for batch in batches:
        due += (batch.size + len(batch.rejections)) / events_per_second
        while (wait := due - time.monotonic()) > 0:
            time.sleep(min(wait, TICK_SECONDS))
            yield IDLE
        yield batch


def batch_size_at(events_per_second: float | None, size: int) -> int:
    """Small enough for a paced stream to move at every tick."""
    return max(1, int(min(size, events_per_second * TICK_SECONDS))) if events_per_second else size


def _gather(batches: Iterable[Batch]) -> tuple[Batch, Batch]:
    """Hold a whole stream in memory: its rejections, and its events."""
    held = [batch for batch in batches if batch.size or batch.rejections]
    rejections = [rejection for batch in held for rejection in batch.rejections]
    return Batch(0, {}, rejections), Batch.join(held)

"""A pipeline's running state over all partitions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from ..decoding.batch import Batch
from ..decoding.envelopes import EnvelopeDecoder
from ..decoding.values import read_columns
from ..engine.history import History
from ..engine.merging import Merger
from ..engine.partition import Partition
from ..engine.plans import write_plans
from ..engine.results import Results
from ..files.public import load_public_files
from ..pipeline import Pipeline
from . import snapshots


class Run:
    """Feed it events, and read its results at any time.

    `insecure_seed` makes the noise repeatable, and so voids privacy.

    >>> from hushstream.stream import parse_pipeline
    >>> pipeline = parse_pipeline('''
    ...     name = "survey"
    ...     operators.report = { type = "privatizer", input = "smokes", epsilon = 1.0 }
    ...     operators.smokers = { type = "proportion", input = "report" }
    ... ''')
    >>> run = Run(pipeline)
    >>> run.update({"smokes": [True, False, False, False] * 25_000})
    >>> 0.2 < run.results().of("smokers").estimates["proportion"].value < 0.3
    True
    >>> Run.restore(pipeline, run.save()).results() == run.results()
    True
    """

    def __init__(self, pipeline: Pipeline, *, insecure_seed: int | None = None) -> None:
        load_public_files(pipeline)
        self.pipeline = pipeline
        self.seed = insecure_seed
        self._privacy_holds, self._resampled = insecure_seed is None, False
        self.partitions: dict[int, Partition] = {}
        self._merger = Merger(pipeline)

    @classmethod
    def restore(
        cls,
        pipeline: Pipeline,
        snapshot: bytes,
        *,
        reset: Collection[str] = (),
        insecure_seed: int | None = None,
    ) -> Run:
        """`reset` names the operators that may lose their state, if their settings changed."""
        run = cls(pipeline, insecure_seed=insecure_seed)
        run.partitions, _ = snapshots.load_file(snapshot, pipeline, insecure_seed, reset)
        return run

    def save(self) -> bytes:
        return snapshots.save_file(self.partitions.values())

    def update(self, columns: Mapping[str, Any], *, partition: int = 0) -> None:
        """Take events as columns: lists, arrays, or a data frame."""
        read = read_columns(self.pipeline.fields, columns)
        self.feed(Batch(len(read[self.pipeline.fields[0]]), read, partition=partition))

    def receive(self, reports: Iterable[str | bytes], *, partition: int = 0) -> None:
        """Take the envelopes that clients made."""
        reports = [reports] if isinstance(reports, str | bytes) else reports
        messages = [r.encode(errors="surrogatepass") if isinstance(r, str) else r for r in reports]
        decoder = EnvelopeDecoder(self.pipeline)
        self.feed(decoder.decode(messages, range(len(messages)), "", "", partition))

    def feed(self, batch: Batch) -> None:
        """Take events that a source has decoded."""
        number = batch.partition
        if number not in self.partitions:
            self.partitions[number] = Partition(self.pipeline, number, self.seed)
        self.partitions[number].privacy_holds &= self._privacy_holds
        self.partitions[number].feed(batch)

    def void_privacy(self) -> None:
        """Record that events repeat, so that one person's answer is spent many times."""
        self._privacy_holds, self._resampled = False, True

    def plan(self) -> str:
        """What clients should follow, as JSON."""
        return write_plans(self.pipeline, self._merger.plans(self._in_order()))

    def results(self) -> Results:
        holds = self._privacy_holds and all(p.privacy_holds for p in self.partitions.values())
        return replace(self._merger.results(self._in_order(), holds), resampled=self._resampled)

    def history(self) -> History:
        """That of the partition that keeps it, or will."""
        histories = [partition.history for partition in self._in_order()]
        return max(histories, key=lambda own: bool(own.series), default=History(self.pipeline))

    def _in_order(self) -> list[Partition]:
        return [self.partitions[number] for number in sorted(self.partitions)]

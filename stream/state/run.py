"""A pipeline's running state over all partitions."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from ..decoding.batch import Batch
from ..decoding.envelopes import EnvelopeDecoder
from ..decoding.values import read_columns
from ..engine.cell import Learned
from ..engine.merging import Merger
from ..engine.partition import Partition
from ..engine.plans import write_plans
from ..engine.results import Freshness, Results
from ..pipeline import Pipeline
from . import snapshots
from .run_state import RunState


class Run(RunState):
    """A running pipeline. Feed it events, and read its results at any time.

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
        super().__init__(pipeline, insecure_seed=insecure_seed)
        self._merger, self._resampled = Merger(pipeline), False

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
        snapshots.load_file(run, snapshot, reset)
        return run

    def save(self) -> bytes:
        return snapshots.save_file(self)

    def update(self, columns: Mapping[str, Any], *, partition: int = 0) -> None:
        """Take events as columns: lists, arrays, or a data frame."""
        self.feed(Batch.of(read_columns(self.pipeline.fields, columns), partition))

    def receive(self, reports: Iterable[str | bytes], *, partition: int = 0) -> None:
        """Take the envelopes that clients made."""
        reports = [reports] if isinstance(reports, str | bytes) else reports
        messages = [r.encode(errors="surrogatepass") if isinstance(r, str) else r for r in reports]
        decoder = EnvelopeDecoder(self.pipeline)
        self.feed(decoder.decode(messages, range(len(messages)), "", "", partition))

    def feed(self, batch: Batch) -> None:
        """Take events that a source has decoded."""
        deque(self._learn(batch), maxlen=0)

    def learn(self, batch: Batch) -> list[Learned]:
        """The same, and return them with their reports and predictions."""
        return list(self._learn(batch))

    def void_privacy(self) -> None:
        """Record that events repeat, so that one person's answer is spent many times."""
        self.privacy_holds, self._resampled = False, True

    def plan(self) -> str:
        """What clients should follow, as JSON."""
        return write_plans(self.pipeline, self._merger.plans(self._in_order()))

    def results(self) -> Results:
        results = self._merger.results(self._in_order(), self.privacy_holds, self.report_versions)
        freshness = tuple(
            Freshness(number, at.offset, at.lost, at.committed_at, at.unpublished)
            for number, at in sorted(self.positions.items())
        )
        return replace(results, resampled=self._resampled, partitions=freshness)

    def _learn(self, batch: Batch) -> Iterator[Learned]:
        self.privacy_holds &= not batch.seeded
        return self.partition(batch.partition).learn(batch)

    def _in_order(self) -> list[Partition]:
        return [self.partitions[number] for number in sorted(self.partitions)]

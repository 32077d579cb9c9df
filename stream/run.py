"""A pipeline's running state over all partitions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from . import snapshots
from .decoding.batch import Batch
from .decoding.envelopes import EnvelopeDecoder
from .decoding.values import read_columns
from .partition import Partition
from .pipeline import Pipeline
from .plans import write_plans
from .results import Privacy, Result, Results


class Run:
    """Feed it events, and read its results at any time.

    `insecure_seed` makes the noise repeatable, and so voids privacy.
    """

    def __init__(self, pipeline: Pipeline, *, insecure_seed: int | None = None) -> None:
        self.pipeline = pipeline
        self._seed = insecure_seed
        self._privacy_holds = insecure_seed is None
        self._partitions: dict[int, Partition] = {}

    @classmethod
    def restore(
        cls, pipeline: Pipeline, snapshot: bytes, *, insecure_seed: int | None = None
    ) -> Run:
        run = cls(pipeline, insecure_seed=insecure_seed)
        run._partitions, held = snapshots.load(snapshot, pipeline, insecure_seed)
        run._privacy_holds &= held
        return run

    def save(self) -> bytes:
        return snapshots.save(self._partitions, self._privacy_holds)

    def update(self, columns: Mapping[str, Any], *, partition: int = 0) -> None:
        """Take events as columns: lists, arrays, or a data frame."""
        read = read_columns(self.pipeline.fields, columns)
        self.feed(Batch(len(read[self.pipeline.fields[0]]), read, partition=partition))

    def receive(self, reports: Iterable[str | bytes], *, partition: int = 0) -> None:
        """Take the envelopes that clients made."""
        reports = [reports] if isinstance(reports, str | bytes) else reports
        messages = (r.encode(errors="surrogatepass") if isinstance(r, str) else r for r in reports)
        self.feed(EnvelopeDecoder(self.pipeline).decode(enumerate(messages), "", "", partition))

    def feed(self, batch: Batch) -> None:
        """Take events that a source has decoded."""
        self._privacy_holds &= not batch.seeded
        if batch.partition not in self._partitions:
            self._partitions[batch.partition] = Partition(
                self.pipeline, batch.partition, self._seed
            )
        self._partitions[batch.partition].feed(batch)

    def void_privacy(self) -> None:
        """Record that events repeat, so that one person's answer is spent many times."""
        self._privacy_holds = False

    def plan(self) -> str:
        """What clients should follow, as JSON."""
        plans = {
            privatizer: self.pipeline.steering[name].plan(self._states(name))
            for privatizer, name in self.pipeline.steered_by.items()
        }
        return write_plans(self.pipeline, plans)

    def results(self) -> Results:
        pipeline, counts = self.pipeline, [p.counts for p in self._partitions.values()]
        parsed, rejected = sum(c.parsed for c in counts), _total(c.rejected for c in counts)
        faults = {
            name: _total(c.unusable_reports.get(name, {}) for c in counts)
            for name in pipeline.privatizers
        }
        results = tuple(
            Result(
                operator=name,
                skipped=parsed - finding.n,
                epsilon=pipeline.epsilon_of(name),
                **msgspec.structs.asdict(finding),
            )
            for name, estimator in pipeline.estimators.items()
            for finding in estimator.read(self._states(name))
        )
        return Results(
            pipeline=pipeline.name,
            events=parsed + sum(rejected.values()),
            rejected=sum(rejected.values()),
            rejected_by_reason=rejected,
            unusable_by_field=_total(c.unusable for c in counts),
            unusable_reports={name: found for name, found in faults.items() if found},
            privacy=Privacy(
                pipeline.epsilon_per_event, self._privacy_holds, pipeline.boundary.exposed
            ),
            results=results,
        )

    def _states(self, name: str) -> list[Any]:
        return [self._partitions[number].states[name] for number in sorted(self._partitions)]


def _total(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sorted(sum(map(Counter, counts), Counter[str]()).items()))

"""A pipeline's running state over all partitions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec

from . import snapshots
from .decoding.batch import Batch
from .decoding.envelopes import EnvelopeDecoder
from .decoding.values import read_columns
from .partition import Partition
from .pipeline import Pipeline
from .plans import write_plans
from .results import Freshness, Privacy, Result, Results


class Run:
    """Feed it events, and read its results at any time.

    `insecure_seed` makes the noise repeatable, and so voids privacy.
    """

    def __init__(self, pipeline: Pipeline, *, insecure_seed: int | None = None) -> None:
        self.pipeline = pipeline
        self.seed = insecure_seed
        self._privacy_holds = insecure_seed is None
        self.partitions: dict[int, Partition] = {}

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
        messages = (r.encode(errors="surrogatepass") if isinstance(r, str) else r for r in reports)
        self.feed(EnvelopeDecoder(self.pipeline).decode(enumerate(messages), "", "", partition))

    def feed(self, batch: Batch) -> None:
        """Take events that a source has decoded."""
        number = batch.partition
        if number not in self.partitions:
            self.partitions[number] = Partition(self.pipeline, number, self.seed)
        self.partitions[number].privacy_holds &= self._privacy_holds
        self.partitions[number].feed(batch)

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
        pipeline, counts = self.pipeline, [p.counts for p in self.partitions.values()]
        holds = self._privacy_holds and all(p.privacy_holds for p in self.partitions.values())
        late = {name for c in counts for name in c.started_late}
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
                **msgspec.structs.asdict(finding.warned("started_late", name in late)),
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
            privacy=Privacy(pipeline.epsilon_per_event, holds, pipeline.boundary.exposed),
            partitions=tuple(
                Freshness(number, p.position.offset, p.position.lost, p.position.committed_at)
                for number, p in sorted(self.partitions.items())
                if p.position
            ),
            results=results,
        )

    def _states(self, name: str) -> list[Any]:
        return [self.partitions[number].states[name] for number in sorted(self.partitions)]


def _total(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sorted(sum(map(Counter, counts), Counter[str]()).items()))

"""A pipeline's running state over all partitions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from . import snapshots
from .decoding.batch import Batch
from .decoding.values import read_columns
from .partition import Partition
from .pipeline import Pipeline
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

    def feed(self, batch: Batch) -> None:
        """Take events that a source has decoded."""
        if batch.partition not in self._partitions:
            self._partitions[batch.partition] = Partition(
                self.pipeline, batch.partition, self._seed
            )
        self._partitions[batch.partition].feed(batch)

    def void_privacy(self) -> None:
        """Record that events repeat, so that one person's answer is spent many times."""
        self._privacy_holds = False

    def results(self) -> Results:
        pipeline = self.pipeline
        partitions = [self._partitions[number] for number in sorted(self._partitions)]
        parsed = sum(partition.counts.parsed for partition in partitions)
        rejected = sum(
            (Counter(partition.counts.rejected) for partition in partitions), Counter[str]()
        )
        unusable = sum(
            (Counter(partition.counts.unusable) for partition in partitions), Counter[str]()
        )
        results = tuple(
            Result(
                operator=name,
                skipped=parsed - finding.n,
                epsilon=pipeline.epsilon_of(name),
                **msgspec.structs.asdict(finding),
            )
            for name, estimator in pipeline.estimators.items()
            for finding in estimator.read([partition.states[name] for partition in partitions])
        )
        return Results(
            pipeline=pipeline.name,
            events=parsed + rejected.total(),
            rejected=rejected.total(),
            rejected_by_reason=dict(sorted(rejected.items())),
            unusable_by_field=dict(sorted(unusable.items())),
            privacy=Privacy(
                pipeline.epsilon_per_event, self._privacy_holds, pipeline.boundary.exposed
            ),
            results=results,
        )

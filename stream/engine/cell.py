"""Runs the chain over one group and window of one partition."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hushstream.operators.arrays import Floats, grouped_rows
from hushstream.operators.clusters import BUCKETS
from hushstream.operators.codes import SkipCause
from hushstream.operators.contract import Column
from hushstream.operators.estimators.drift import BlockSums

from ..decoding.batch import EVENT_NUMBER, ROW, Batch
from ..pipeline import Pipeline
from ..pipeline.columns import evaluate, unit_buckets
from ..pipeline.slicing.groups import Group
from .randomizer import Randomizer
from .skips import unusable_inputs


class Slice(NamedTuple):
    group: Group = ()
    window: int | None = None


WHOLE = Slice()


class Inputs(NamedTuple):
    """What one estimator learns from a batch."""

    columns: list[Column]
    buckets: Floats | None
    """Of the units, where the estimator leaves them to the cell."""
    times: Floats | None = None

    @classmethod
    def join(cls, parts: Sequence[Inputs]) -> Inputs:
        """A copy of them all."""
        columns = [Column.join(own) for own in zip(*(p.columns for p in parts), strict=True)]
        buckets = [part.buckets for part in parts if part.buckets is not None]
        times = [part.times for part in parts if part.times is not None]
        return cls(columns, *(np.concatenate(own) if own else None for own in (buckets, times)))


@dataclass
class UnsavedInputs:
    room: int
    """In bytes. Past that, the state is the smaller thing to save."""
    parts: list[Inputs] = field(default_factory=list)


class Cell:
    """Each new object draws new noise keys, so a restored state never meets its old noise."""

    def __init__(self, pipeline: Pipeline, partition: int, place: Slice, seed: int | None) -> None:
        self.pipeline, self.partition = pipeline, partition
        self.events = 0
        """Also the ordinal of the next event, by which its noise is addressed."""
        self.missed = 0
        """The group had at least this many events before it got its place."""
        estimators = pipeline.estimators_in(place.group)
        self.states: dict[str, Any] = {name: e.start() for name, e in estimators.items()}
        self.block_sums = {name: BlockSums.empty() for name in estimators}
        self.bucket_sums: dict[str, Floats] = {}
        """Under [input] unit, each estimator's summary of each bucket."""
        self.skips = {name: Counter[SkipCause]() for name in estimators}
        """Of events with unusable inputs. After format 1, `unrecorded` is listed, with 0."""
        self.saved: dict[str, dict[bytes, bytes]] = {}
        """Each estimator's records in the last snapshot."""
        self.changed = True
        self.unsaved: dict[str, UnsavedInputs] = {}
        """For the estimators that the next snapshot may save by their inputs."""
        self._is_total = bool(pipeline.slicing.groups.fields and not place.group)
        stream = str(partition) if place == WHOLE else repr((partition, *place))
        self._randomizer = Randomizer(pipeline, stream, seed)

    def follow(self, earlier: Cell) -> None:
        """Start searching where the same group's last window ended."""
        for name in self.states.keys() & self.pipeline.steering.keys():
            self.states[name] = self.pipeline.steering[name].successor(earlier.states[name])

    def reset(self, name: str) -> None:
        self.states[name] = self.pipeline.estimators[name].start()
        self.block_sums[name] = BlockSums.empty()
        self.skips[name], self.changed = Counter({SkipCause.STARTED_LATE: self.events}), True
        for parts in self.bucket_sums, self.unsaved:
            parts.pop(name, None)

    def learn(self, batch: Batch, reports: Mapping[str, Column] | None) -> Mapping[str, Column]:
        """Returns the reports, which it makes unless they are given."""
        pipeline, steered = self.pipeline, reports is None
        if reports is None:
            reports = self._randomizer.steer(self.states, batch.columns, self.events, batch.recall)
        private = {pipeline.operators[name]: column for name, column in reports.items()}
        events, out_of_range = pipeline.valid.applied(batch.columns)
        buckets = unit_buckets(pipeline.slicing.unit, batch.columns, self.events, batch.size)
        times = batch.columns.get(clock.field) if (clock := pipeline.slicing.clock) else None
        for name in self.states:
            estimator = pipeline.estimators[name]
            inputs = [private[s] if s in private else evaluate(s, events) for s in estimator.inputs]
            if estimator.follows_events:
                inputs += [Column(events[EVENT_NUMBER]), Column(buckets)]
            by_unit = pipeline.slicing.unit and not estimator.follows_events
            gathered = Inputs([*estimator.gather(inputs)], buckets if by_unit else None, times)
            self._keep(name, gathered)
            has_learned = steered and name in pipeline.steering
            if batch.predictions and name in batch.predictions and not self._is_total:
                own = estimator.predict_and_update(self.states[name], gathered.columns)
                batch.predictions[name][events[ROW].astype(np.int64)], has_learned = own, True
            if self.update(name, gathered, has_learned) < batch.size:
                self.skips[name].update(unusable_inputs(pipeline, name, batch, out_of_range))
        self.events, self.changed = self.events + batch.size, True
        return reports

    def update(self, name: str, inputs: Inputs, has_learned: bool = False) -> int:
        """Returns how many of the events were usable."""
        estimator = self.pipeline.estimators[name]
        if not has_learned:  # By steering, or by predicting.
            estimator.update(self.states[name], inputs.columns)
        if inputs.buckets is not None and self.pipeline.slicing.unit:
            self._add_to_buckets(name, inputs.columns, inputs.buckets)
        return self.block_sums[name].add(estimator, inputs.columns, inputs.times)

    def _keep(self, name: str, inputs: Inputs) -> None:
        if unsaved := self.unsaved.get(name):
            unsaved.room -= sum(column.values.nbytes for column in inputs.columns)
            if unsaved.room > 0:
                unsaved.parts.append(Inputs.join([inputs]))  # An update may change its columns.
            else:
                del self.unsaved[name]

    def _add_to_buckets(self, name: str, columns: Sequence[Column], buckets: Floats) -> None:
        estimator = self.pipeline.estimators[name]
        for bucket, rows in grouped_rows(buckets):
            summary = estimator.summarise([column.rows(rows) for column in columns])
            if name not in self.bucket_sums:
                self.bucket_sums[name] = np.zeros((BUCKETS, len(summary)))
            self.bucket_sums[name][bucket] += summary

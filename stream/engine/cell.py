"""Runs the chain over one group and window of one partition."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hushstream.operators.arrays import (
    Bools,
    Edges,
    Floats,
    edges_among,
    slices,
    tally,
)
from hushstream.operators.codes import SkipCause
from hushstream.operators.contract import Column
from hushstream.operators.estimators.histogram import Histogram
from hushstream.operators.protocols import FollowsEvents, View

from ..decoding.batch import Batch
from ..pipeline import Pipeline
from ..pipeline.columns import missing
from ..pipeline.slicing.groups import Group
from .headcounts import Headcount, Marks, counted, marks_of
from .inputs import buckets_of, inputs_of, unusable_inputs
from .learner import Learner, update_learners
from .randomizer import Randomizer, epochs


class Slice(NamedTuple):
    """A group and a window. The defaults stand for all groups, and for no window."""

    group: Group = ()
    window: int | None = None


WHOLE = Slice()
ViewOf = Callable[["Cell", str], View[Any]]


class Learned(NamedTuple):
    """Events that cells have learned from, with their reports and predictions by operator."""

    events: Batch
    reports: dict[str, Column]
    predictions: dict[str, Floats]


def randomizer_for(
    pipeline: Pipeline, partition: int, place: Slice, seed: int | None
) -> Randomizer:
    stream = str(partition) if place == WHOLE else repr((partition, *place))
    return Randomizer(pipeline, stream, seed)


class Cell:
    """The state of every estimator, or of those in `names`, for one slice of one partition.

    Each new object draws new noise keys, so a restored state never meets its old noise.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        partition: int,
        place: Slice,
        seed: int | None,
        names: Collection[str] | None = None,
    ) -> None:
        self.pipeline, self.partition, self.place = pipeline, partition, place
        self.events = 0
        """Also the ordinal of the next event, by which its noise is addressed."""
        self.limited = Counter[str]()
        """How many of its events were under a limit for each person, by that one's fingerprint."""
        self.epsilon = 0.0
        """The most that one of its events has cost, which [privacy] epsilon may since have cut."""
        self.senders: Headcount = {}
        """Under `min_group_size`, of all its events."""
        self.users: dict[str, dict[int, Headcount]] = {}
        """The same of the events that each estimator could use, by the length of the list of
        categories under which they were made, or under 0."""
        self.missed = 0
        """The group had at least this many events before it got its place."""
        names = pipeline.estimators_in(place.group) if names is None else names
        self.learners = {name: Learner(pipeline.estimators[name]) for name in names}
        self.changed = True
        """Since the last snapshot."""
        self.view_of: ViewOf | None = None
        """Set by the partition that holds it."""
        self._randomizer = randomizer_for(pipeline, partition, place, seed)

    def follow(self, earlier: Cell) -> None:
        """Start searching where the same group's last window ended."""
        for name in self.learners.keys() & self.pipeline.steering.keys():
            successor = self.pipeline.steering[name].successor
            self.learners[name].state = successor(earlier.learners[name].state)

    def reset(self, name: str) -> None:
        """Empty an estimator's state. The events so far then count as skipped."""
        self.learners[name], self.changed = Learner(self.pipeline.estimators[name]), True
        self.learners[name].skips[SkipCause.STARTED_LATE] = self.events
        self.users.pop(name, None)

    def view(self, name: str) -> View[Any]:
        """What this estimator sees of the other partitions: nothing, unless it has opted in."""
        return (
            self.view_of(self, name) if self.view_of and name in self.pipeline.sharing else View()
        )

    @property
    def within_limit(self) -> int:
        """How many of its events were under the pipeline's present limit for each person."""
        return self.limited[self.pipeline.limit.fingerprint or ""]

    def asked(self, name: str) -> int:
        """How many of its events were asked what this estimator needs."""
        return self.events - self.learners[name].not_asked

    def learn(self, batch: Batch) -> Learned:
        """From the reports that clients sent, or else from its own."""
        reports = self._randomizer.unplanned(batch, self.events)
        return learn_in_cells([self], batch, [0, batch.size], reports)

    def _learn_alone(
        self, names: Sequence[str], batch: Batch, reports: dict[str, Column]
    ) -> Learned:
        pipeline, predictions = self.pipeline, {}
        for name in names:
            if name in pipeline.steering and batch.reports is None:
                reports = reports | self._learn_in_epochs(name, batch)
            elif (own := _update([self], name, batch, [0, batch.size], reports)) is not None:
                predictions[name] = own
        return Learned(batch, reports, predictions)

    def _learn_in_epochs(self, name: str, batch: Batch) -> dict[str, Column]:
        """Each epoch's reports follow the plan that the estimator has made from those before."""
        estimator, parts = self.pipeline.steering[name], []
        privatizer = self.pipeline.names[estimator.steers]
        state, asked = self.learners[name].state, _which_asked(self.pipeline, name, batch)
        for rows, plan in epochs(estimator, state, self.view(name), batch.columns, asked):
            events, ordinal = batch.take(rows), self.events + rows.start
            parts.append(self._randomizer.reports(privatizer, events, ordinal, plan))
            _update([self], name, events, [0, events.size], {privatizer: parts[-1]}, rows.start)
        return {privatizer: Column.join(parts)}

    def _count(self, batch: Batch, rows: slice, marks: Mapping[str, Marks]) -> None:
        if batch.limited is not None and (limit := self.pipeline.limit.fingerprint):
            self.limited[limit] += int(np.count_nonzero(batch.limited[rows]))
        if marks:
            self.senders = counted(self.senders, marks, rows)
        self.epsilon = max(self.epsilon, self.pipeline.epsilon_per_event)
        self.events, self.changed = self.events + rows.stop - rows.start, True

    def _count_users(self, name: str, columns: list[Column], marks: Mapping[str, Marks]) -> None:
        estimator, users = self.learners[name].estimator, self.users.setdefault(name, {})
        # The last two of those that it gathers are the events' numbers and buckets.
        columns = columns[:-2] if isinstance(estimator, FollowsEvents) else columns
        is_usable = ~np.any([missing(column.values) for column in columns], axis=0)
        lengths = np.zeros(len(is_usable), np.int64)
        if isinstance(estimator, Histogram):
            lengths += 0 if columns[0].centres is None else columns[0].centres
            lengths[lengths == 0] = estimator.mechanism.size - 1
        for length in tally(lengths[is_usable]):
            users[length] = counted(users.get(length, {}), marks, is_usable & (lengths == length))


def learn_in_cells(
    cells: Sequence[Cell], batch: Batch, edges: Edges, reports: dict[str, Column]
) -> Learned:
    """Give each cell its part of the events. `reports` lack those that follow a cell's own plan.

    A call costs as much as thousands of events, so an estimator takes all the parts in one, unless
    it looks at other cells or steers.
    """
    pipeline, names = cells[0].pipeline, cells[0].learners
    for name in (name for name in names if name not in pipeline.cell_by_cell):
        _update(cells, name, batch, edges, reports)
    alone = [name for name in names if name in pipeline.cell_by_cell]
    marks, parts = marks_of(pipeline, batch), []
    for cell, rows in zip(cells, slices(edges), strict=True):
        if alone:
            own = {name: column.rows(rows) for name, column in reports.items()}
            events = batch.take(rows) if len(cells) > 1 else batch
            parts.append(cell._learn_alone(alone, events, own))
        cell._count(batch, rows, marks)  # At once, as the next cell may look at this one.
    if not parts:
        return Learned(batch, reports, {})
    made = {
        name: reports[name] if name in reports else Column.join([p.reports[name] for p in parts])
        for name in pipeline.privatizers
        if name in parts[0].reports
    }
    scores = {n: np.concatenate([p.predictions[n] for p in parts]) for n in parts[0].predictions}
    return Learned(batch, made, scores)


def _update(
    cells: Sequence[Cell],
    name: str,
    batch: Batch,
    edges: Edges,
    reports: Mapping[str, Column],
    start: int = 0,
) -> Floats | None:
    """The estimator learns only from the events that were asked. Returns any predictions."""
    pipeline = cells[0].pipeline
    if (asked := _which_asked(pipeline, name, batch)) is None:
        return _update_all(cells, name, batch, edges, reports, start)

    def part(wanted: Bools) -> tuple[Batch, dict[str, Column]]:
        rows = np.flatnonzero(wanted)
        return batch.take(rows), {n: reports[n].rows(rows) for n in pipeline.questions[name]}

    (events, answers), ends = part(asked), edges_among(asked, edges)
    own = _update_all(cells, name, events, ends, answers, start)
    for cell, spared in zip(cells, (np.diff(edges) - np.diff(ends)).tolist(), strict=True):
        cell.learners[name].not_asked += spared
    if name not in pipeline.scoring:
        return None
    (cell,), others = cells, inputs_of(pipeline, name, *part(~asked), None).columns
    predictions = np.empty(batch.size)
    predictions[asked] = own
    predictions[~asked] = cell.learners[name].predict(others, cell.view(name))
    return predictions


def _update_all(
    cells: Sequence[Cell],
    name: str,
    batch: Batch,
    edges: Edges,
    reports: Mapping[str, Column],
    start: int,
) -> Floats | None:
    pipeline, learners = cells[0].pipeline, [cell.learners[name] for cell in cells]
    earlier = ((c.asked(name) + start, c.learners[name].bucket_sums is not None) for c in cells)
    buckets = buckets_of(pipeline.slicing.unit, batch, edges, earlier)
    inputs = inputs_of(pipeline, name, batch, reports, buckets)
    outcome, usable = update_learners(learners, inputs, edges, cells[0].view(name))
    if usable < batch.size:
        for cause, skipped in unusable_inputs(pipeline, name, batch).items():
            counts = np.diff(edges_among(skipped, edges))
            for at in np.flatnonzero(counts).tolist():
                learners[at].skips[cause] += int(counts[at])
    if marks := marks_of(pipeline, batch):
        for cell, rows in zip(cells, slices(edges), strict=True):
            own = {kind: Marks(places[rows], size) for kind, (places, size) in marks.items()}
            cell._count_users(name, inputs.rows(rows).columns, own)
    return outcome.predictions


def _which_asked(pipeline: Pipeline, name: str, batch: Batch) -> Bools | None:
    if not (batch.asked and (questions := pipeline.questions[name])):
        return None
    return np.asarray(np.all([batch.asked[own] for own in questions], axis=0))

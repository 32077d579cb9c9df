"""Runs the chain over one group and window of one partition."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from hushstream.operators.arrays import Bools, Floats, tally
from hushstream.operators.codes import SkipCause
from hushstream.operators.contract import Column, Plan
from hushstream.operators.estimators.histogram import Histogram
from hushstream.operators.protocols import FollowsEvents, View

from ..decoding.batch import Batch
from ..pipeline import Pipeline
from ..pipeline.columns import missing
from ..pipeline.slicing.groups import Group
from .headcounts import Headcount, Marks, counted, marks_of
from .inputs import inputs_of, unusable_inputs
from .learner import Learner
from .randomizer import Randomizer, epochs


class Slice(NamedTuple):
    """A group and a window. The defaults stand for all groups, and for no window."""

    group: Group = ()
    window: int | None = None


WHOLE = Slice()
ViewOf = Callable[["Cell", str], View[Any]]


class Learned(NamedTuple):
    """Events that a cell has learned from, with their reports and predictions by operator."""

    events: Batch
    reports: dict[str, Column]
    predictions: dict[str, Floats]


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
        stream = str(partition) if place == WHOLE else repr((partition, *place))
        self._randomizer = Randomizer(pipeline, stream, seed)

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

    def learn(self, batch: Batch, given: Mapping[str, Column] | None = None) -> Learned:
        """From the `given` reports, or else from those that clients sent, or else its own."""
        pipeline = self.pipeline
        if given is None and batch.reports is not None:
            given = {name: Column(own.values, own.centres) for name, own in batch.reports.items()}
        unplanned = (name for name in pipeline.privatizers if name not in pipeline.steered_by)
        reports = dict(given or {name: self._privatize(name, batch) for name in unplanned})
        predictions = {}
        for name in self.learners:
            if given is None and name in pipeline.steering:
                reports |= self._learn_in_epochs(name, batch)
            elif (own := self._update(name, batch, reports)) is not None:
                predictions[name] = own
        if batch.limited is not None and pipeline.limit.fingerprint:
            self.limited[pipeline.limit.fingerprint] += int(np.count_nonzero(batch.limited))
        if marks := marks_of(pipeline, batch):
            self.senders = counted(self.senders, marks, slice(None))
        self.epsilon = max(self.epsilon, pipeline.epsilon_per_event)
        self.events, self.changed = self.events + batch.size, True
        return Learned(batch, {name: reports[name] for name in pipeline.privatizers}, predictions)

    def _learn_in_epochs(self, name: str, batch: Batch) -> dict[str, Column]:
        """Each epoch's reports follow the plan that the estimator has made from those before."""
        estimator, parts = self.pipeline.steering[name], []
        privatizer = self.pipeline.names[estimator.steers]
        state, asked = self.learners[name].state, self._which_asked(name, batch)
        for rows, plan in epochs(estimator, state, self.view(name), batch.columns, asked):
            parts.append(self._privatize(privatizer, events := batch.take(rows), rows.start, plan))
            self._update(name, events, {privatizer: parts[-1]}, rows.start)
        return {privatizer: Column.join(parts)}

    def _privatize(self, name: str, batch: Batch, start: int = 0, plan: Plan = ()) -> Column:
        new = self._randomizer.reports(name, batch, self.events + start, plan)
        if not (logged := (batch.logged_reports or {}).get(name)):
            return new
        is_new = logged.faults != 0
        if batch.asked:
            is_new |= ~batch.asked[name]
        centres = None if new.centres is None else np.where(is_new, new.centres, logged.centres)
        return Column(np.where(is_new[:, None], new.values, logged.values), centres)

    def _update(
        self, name: str, batch: Batch, reports: Mapping[str, Column], start: int = 0
    ) -> Floats | None:
        """The estimator learns only from the events that were asked. Returns any predictions."""
        if (asked := self._which_asked(name, batch)) is None:
            return self._update_all(name, batch, reports, start)

        def part(wanted: Bools) -> tuple[Batch, dict[str, Column]]:
            rows = np.flatnonzero(wanted)
            return batch.take(rows), {
                n: reports[n].rows(rows) for n in self.pipeline.questions[name]
            }

        learner, own = self.learners[name], self._update_all(name, *part(asked), start)
        learner.not_asked += int(np.count_nonzero(~asked))
        if name not in self.pipeline.scoring:
            return None
        others = inputs_of(self.pipeline, name, *part(~asked), 0).columns
        predictions = np.empty(batch.size)
        predictions[asked], predictions[~asked] = own, learner.predict(others, self.view(name))
        return predictions

    def _update_all(
        self, name: str, batch: Batch, reports: Mapping[str, Column], start: int
    ) -> Floats | None:
        has_buckets = self.learners[name].bucket_sums is not None
        inputs = inputs_of(
            self.pipeline, name, batch, reports, self.asked(name) + start, has_buckets
        )
        outcome, usable = self.learners[name].update(inputs, self.view(name))
        if usable < batch.size:
            self.learners[name].skips.update(unusable_inputs(self.pipeline, name, batch))
        if marks := marks_of(self.pipeline, batch):
            self._count_users(name, inputs.columns, marks)
        return outcome.predictions

    def _which_asked(self, name: str, batch: Batch) -> Bools | None:
        if not (batch.asked and (questions := self.pipeline.questions[name])):
            return None
        return np.asarray(np.all([batch.asked[own] for own in questions], axis=0))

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

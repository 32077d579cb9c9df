"""What the results have been as a stream grew: a bounded, thinned series for each group.

It is saved among the records of one partition, so that it is restored with the state.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple
from numpy.typing import NDArray

from hushstream.operators.arrays import Ints

from ..pipeline import Pipeline
from ..pipeline.slicing.groups import Group
from .results import Result, Results, lead_first

FIRST_EVENTS = 10
GROWTH = 1.04  # From one point of a series to the next, at least.
BYTES_PER_EVENT, FIRST_BYTES = 32, 2**20  # What saving the series again and again may cost.
RECORD_BYTES = 400  # Of a saved series, beside its points.
FEWEST_POINTS, MOST_POINTS, MOST_BYTES = 16, 160, 2**23
MOST_NAMES, MOST_NAMES_IN_MANY, MANY_GROUPS = 128, 16, 32


class Subject(NamedTuple):
    """The estimator and the group that a series is about."""

    operator: str
    group: Group


class Series(Struct, frozen=True):
    """One estimator's past results in one group, with a row for each point in each array.

    The methods are in the order of `lead_first`.
    """

    fingerprint: str
    n: Ints
    events: Ints
    """Of its group, with those that were skipped."""
    stream_events: Ints
    values: NDArray[np.float32]
    """By method and estimate."""
    bounds: NDArray[np.float32]
    """The first method's lower ends, and its upper ends."""
    distances: NDArray[np.float32]
    changes: Ints
    """By method, how often its active set has changed; -1 while it warms up."""
    active: NDArray[np.uint8]
    """By method, packed bits with one for each constraint."""

    @classmethod
    def of(cls, fingerprint: str, methods: Sequence[Result], names: int, events: int) -> Series:
        """Of one point."""
        estimates = [[*islice(result.estimates.values(), names)] for result in methods]
        active = [[status.active for status in result.constraints or ()] for result in methods]
        with np.errstate(over="ignore"):
            values, bounds, distances = (
                np.array([numbers], np.float32)
                for numbers in (
                    [[estimate.value for estimate in own] for own in estimates],
                    [[e.lower for e in estimates[0]], [e.upper for e in estimates[0]]],
                    [r.convergence.distance if r.convergence else None for r in methods],
                )
            )
        changes = np.array([[*map(_changes, methods)]])
        packed = np.packbits(np.array([active], np.bool_), axis=-1)
        n, own, read = np.array([[methods[0].n], [methods[0].n + methods[0].skipped], [events]])
        return cls(fingerprint, n, own, read, values, bounds, distances, changes, packed)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays())

    def take(self, rows: Ints) -> Series:
        return Series(self.fingerprint, *(array[rows] for array in self._arrays()))

    def followed_by(self, point: Series) -> Series:
        """Without its points from that one on, as events may have been taken back."""
        kept = int(np.searchsorted(self.n, point.n[0]))
        pairs = zip(self._arrays(), point._arrays(), strict=True)
        return Series(self.fingerprint, *(np.concatenate([old[:kept], new]) for old, new in pairs))

    def spaced(self, step: int) -> Series:
        """The last point, and earlier ones that are this many events from each other and from 0."""
        rows = [len(self.n) - 1]
        for row in reversed(range(rows[0])):
            if step <= self.n[row] <= self.n[rows[-1]] - step:
                rows.append(row)
        return self.take(np.array(rows[::-1]))

    def thinned(self, room: int) -> Series:
        """Drops the points whose neighbours are closest, on a linear and a log axis together."""
        most = room * len(self.n) // self.nbytes
        if len(self.n) <= (most := min(max(most, FEWEST_POINTS), MOST_POINTS)):
            return self
        places = self.n / self.n[-1] + np.log(self.n) / np.log(self.n[-1] / self.n[0])
        rows = np.arange(len(self.n))
        while len(rows) > most:
            rows = np.delete(rows, 1 + np.argmin(places[rows[2:]] - places[rows[:-2]]))
        return self.take(rows)

    def _arrays(self) -> tuple[NDArray[Any], ...]:
        return astuple(self)[1:]


class History:
    """The series of past results of a whole stream, by estimator and group."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.series: dict[Subject, Series] = {}
        """It is replaced whole, for other threads to read."""
        self.saved: dict[Subject, tuple[Series, bytes]] = {}
        """Those in the last snapshot, each with its record."""
        self.loaded_from: int | None = None
        """The partition whose snapshot last had it."""

    def add(self, results: Results) -> None:
        """Results that count no more events than the last ones are old news."""
        latest = max((own.stream_events[-1] for own in self.series.values()), default=0)
        if results.events <= latest or not has_history(self.pipeline):
            return
        subjects = {s: own for s, own in by_subject(self.pipeline, results) if own[0].n}
        step, series = self.pipeline.input.min_group_size or 0, {}
        growth = self._growth(results.events)
        for subject, methods in subjects.items():
            old, n = self.series.get(subject), methods[0].n
            last = int(old.n[-1]) if old else 0
            if n >= max(growth * last, last + step, FIRST_EVENTS) or n < last:
                new = up_to_now(self.pipeline, old, methods, results.events)
                series[subject] = new.thinned(MOST_BYTES // len(subjects))
            elif old:
                series[subject] = old
        self.series = series

    def forget(self, goes: Callable[[Subject], bool]) -> None:
        self.series = {subject: own for subject, own in self.series.items() if not goes(subject)}

    def _growth(self, events: int) -> float:
        """A series is saved whole with each point. So as the stream grows by a share g, all of them
        are saved once, and g is set for those g * events to pay for that."""
        size = sum(RECORD_BYTES + own.nbytes for own in self.series.values())
        return max(GROWTH, 1 + size / (FIRST_BYTES + BYTES_PER_EVENT * events))


def has_history(pipeline: Pipeline) -> bool:
    """Windows are a series already, and estimates that make one shape are not followed."""
    return not (pipeline.slicing.windows or all(e.spec.shape for e in pipeline.estimators.values()))


def up_to_now(
    pipeline: Pipeline, series: Series | None, methods: Sequence[Result], events: int
) -> Series:
    names = MOST_NAMES if pipeline.slicing.groups.usual_cells <= MANY_GROUPS else MOST_NAMES_IN_MANY
    names = series.values.shape[2] if series else names
    point = Series.of(
        pipeline.fingerprints.states[methods[0].operator].whole, methods, names, events
    )
    series = series.followed_by(point) if series else point
    # Two points that differ by a few events would show those, however large the group.
    return series.spaced(step) if (step := pipeline.input.min_group_size) else series


def by_subject(pipeline: Pipeline, results: Results) -> Iterator[tuple[Subject, list[Result]]]:
    found: dict[Subject, list[Result]] = {}
    for result in results.results:
        if not pipeline.estimators[result.operator].spec.shape:
            subject = Subject(result.operator, tuple(result.group.values()))
            found.setdefault(subject, []).append(result)
    return ((subject, lead_first(methods)) for subject, methods in found.items())


def _changes(result: Result) -> int:
    """Until it has predicted, a fit is warming up. One that reads gradients never does either."""
    if not (convergence := result.convergence):
        return -1
    runs = convergence.loss is not None or (result.epsilon and convergence.distance is None)
    return convergence.active_set_changes if runs else -1

"""Sets aside events with wild values, before any method sees them.

A value is wild if it is over a thousand times the size of every value that its column has had.
Honest heavy tails climb in smaller steps. The latest such events are kept, and are learned after
all if their column later grows towards them, or if they become the rule.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from ...arrays import Bools, Floats
from ...codes import SkipCause
from ..problem.events import NUMBER, POSITION, Events, empty_table, values_in
from ..problem.losses.loss import LARGEST_VALUE
from .columns import ranges as column_ranges
from .moments import Moments

LARGEST_JUMP = 1e3
LEAST_NONZERO = 16  # Until a column has had this many values other than 0, it has no usual size.
NOVEL = 4.0  # A value this many ranges outside its column's range calls for new step sizes.
WILD_SHARE = 0.1  # More of the warm-up's values than this are not wild, however large.
DOMINANT_SHARE, ORDINARY_EVENTS = 1 / 8, 200  # Of a column's summed squares, and its mean square.
LOWEST, HIGHEST = range(2)
OUTWARD = np.array([[-1.0], [1.0]])  # The sign of a step beyond the lowest, and the highest.


class Admitted(NamedTuple):
    """The events that the screen has let through, and what it noticed among them."""

    events: Events
    consumed: int
    """How many of the given events it has dealt with."""
    wild: list[int]
    novel: bool = False
    """Whether the last events lie far outside the earlier ones."""
    woken: Bools | None = None
    """The features that had hardly moved, beside their move in the last event."""


class Screen(Struct):
    """The range that each feature and the target have had, by which wild values are set aside.

    Its columns are the features and then the target.
    """

    extremes: Floats
    """The lowest and the highest value that each column has had."""
    extreme_events: Floats
    nonzero: Floats
    set_aside: Floats
    skips: dict[SkipCause, int] = field(default_factory=dict)
    latest_event: float = 0.0

    @classmethod
    def empty(cls, features: int) -> Screen:
        extremes = np.outer([np.inf, -np.inf], np.ones(features + 1))
        return cls(extremes, np.zeros_like(extremes), np.zeros(features + 1), empty_table(features))

    def count(self, cause: SkipCause, events: int | np.integer) -> None:
        if events:
            self.skips[cause] = self.skips.get(cause, 0) + int(events)

    def usable(self, events: Events, least_target: float) -> Bools:
        """Those whose values are all finite, and could be real in any stream."""
        sizes = np.maximum(abs(events.features).max(axis=1), abs(events.targets))
        negative = (events.targets < least_target) & (sizes <= LARGEST_VALUE)
        self.count(SkipCause.WILD, np.count_nonzero(np.isfinite(sizes) & (sizes > LARGEST_VALUE)))
        self.count(SkipCause.NEGATIVE_COUNT, np.count_nonzero(negative))
        return np.asarray((sizes <= LARGEST_VALUE) & ~negative)

    def admit(self, events: Events, trusted: Bools, least_target: float, n: int) -> Admitted:
        """The events to learn, up to the first novel one. `n` have been learned before."""
        ranges, (below, above) = column_ranges(*events[:2]), self._familiar()
        if ((below <= ranges) & (ranges <= above)).all() and ranges[LOWEST, -1] >= least_target:
            self.observe(events, ranges)
            return Admitted(events, events.size, [])

        values = np.column_stack([events.features, events.targets])
        finite = (abs(values) <= LARGEST_VALUE).all(axis=1) & (events.targets >= least_target)
        kept, seen, novel, wild = finite.copy(), 0, False, []
        stop, released, woken = events.size, empty_table(values.shape[1] - 1), None
        for row in np.flatnonzero(
            finite & ((values < below) | (values > above)).any(axis=1)
        ).tolist():
            self.observe(events.rows(seen + np.flatnonzero(kept[seen:row])))
            n, seen = n + int(kept[seen:row].sum()), row
            if self.wild(values[row], trusted).any():
                kept[row] = False
                wild.append(row)
                released = self._put_aside(events.rows(slice(row, row + 1)).table(n), trusted)
                novel, woken = bool(len(released)), None
            else:
                below, above = self._familiar()
                novel = bool(((values[row] < below) | (values[row] > above)).any())
                woken = self._woken(values[row])[:-1]
            if novel:
                stop = row + 1
                break
        self.observe(events.rows(seen + np.flatnonzero(kept[seen:stop])))
        self.usable(events.rows(np.flatnonzero(~finite[:stop])), least_target)
        admitted = events.rows(np.flatnonzero(kept[:stop])).followed_by(released)
        return Admitted(admitted, stop, wild, novel, woken)

    def screen_warm_up(self, table: Floats, trusted: Bools) -> Floats:
        """The rows that are not wild. Their order is no guide, so it goes by size."""
        sizes = abs(values_in(table))
        # Only a column whose largest value dwarfs most of the others needs sorting.
        least = np.maximum((1 - WILD_SHARE) * (nonzero := (sizes > 0).sum(axis=0)), LEAST_NONZERO)
        large = (LARGEST_JUMP * sizes >= sizes.max(axis=0, initial=0.0)).sum(axis=0)
        if not (suspect := (nonzero - large >= least) & ~trusted).any():
            return table
        ordered = np.sort(sizes := sizes[:, suspect], axis=0)
        below = np.cumsum(ordered > 0, axis=0)[:-1]
        jumps = (ordered[1:] > LARGEST_JUMP * ordered[:-1]) & (below >= least[suspect])
        wild = (sizes > np.where(jumps, ordered[:-1], np.inf).min(axis=0)).any(axis=1)
        self.count(SkipCause.WILD, np.count_nonzero(wild))
        self.set_aside = np.vstack([self.set_aside, table[wild]])[-capacity(len(trusted)) :]
        return np.asarray(table[~wild])

    def observe(self, events: Events, ranges: Floats | None = None) -> None:
        if not events.size:
            return
        ranges = column_ranges(*events[:2]) if ranges is None else ranges
        self.latest_event = max(self.latest_event, float(events.numbers[-1]))
        sides, columns = (OUTWARD * ranges > OUTWARD * self.extremes).nonzero()
        if len(columns):
            last = events.features.shape[1] - 1
            values = events.features.T[np.minimum(columns, last)]
            values[columns > last] = events.targets
            self.extremes[sides, columns] = new = ranges[sides, columns]
            rows = (values == new[:, None]).argmax(axis=1)
            self.extreme_events[sides, columns] = events.numbers[rows]
        if self.nonzero.min() < LEAST_NONZERO:
            young = (self.nonzero < LEAST_NONZERO) & ranges.any(axis=0)
            self.nonzero[:-1][young[:-1]] += np.count_nonzero(events.features.T[young[:-1]], axis=1)
            self.nonzero[-1] += np.count_nonzero(events.targets)
            np.minimum(self.nonzero, LEAST_NONZERO, out=self.nonzero)

    def wild(self, values: Floats, trusted: Bools) -> Bools:
        judged = (self.nonzero >= LEAST_NONZERO) & ~trusted
        return np.asarray(judged & (abs(values) > LARGEST_JUMP * abs(self.extremes).max(axis=0)))

    def release(self, trusted: Bools) -> Floats:
        """The events that were set aside, and are wild no more."""
        if not len(self.set_aside):
            return self.set_aside
        wild = self.wild(values_in(self.set_aside), trusted).any(axis=1)
        released, self.set_aside = self.set_aside[~wild], self.set_aside[wild]
        self.count(SkipCause.WILD, -len(released))
        self.observe(Events.of(released))
        return released

    def skipped_outliers(self, trusted: Bools, since: float) -> Iterator[tuple[int, Floats]]:
        """Each column with the numbers of its wild events, from position `since` on."""
        recent = self.set_aside[self.set_aside[:, POSITION] >= since]
        wild = self.wild(values_in(recent), trusted)
        for column in np.flatnonzero(wild.any(axis=0)).tolist():
            yield column, recent[wild[:, column], NUMBER]

    def dominant(self, moments: Moments, half_life: float) -> Iterator[tuple[int, int]]:
        """Each column with the event whose extreme value makes up much of its summed squares."""
        weights = 0.5 ** ((self.latest_event - self.extreme_events) / half_life)
        origin, totals = moments.squares_with_target()
        squares = weights * (self.extremes - origin) ** 2
        large = (squares > max(DOMINANT_SHARE, ORDINARY_EVENTS / moments.n) * totals) & (totals > 0)
        for side, column in np.argwhere(large).tolist():
            yield column, int(self.extreme_events[side, column])

    def _put_aside(self, row: Floats, trusted: Bools) -> Floats:
        """Returns those that are released, if most of the latest events have been wild."""
        most = capacity(len(self.nonzero))
        self.set_aside = np.vstack([self.set_aside, row])[-most:]
        self.count(SkipCause.WILD, 1)
        if len(self.set_aside) < most or np.ptp(self.set_aside[:, POSITION]) > most:
            return row[:0]
        usual = np.median(abs(values_in(self.set_aside)), axis=0)
        grown = self.wild(usual, trusted)
        self.extremes[HIGHEST, grown] = usual[grown]
        return self.release(trusted)

    def _woken(self, values: Floats) -> Bools:
        lowest, highest = self.extremes
        spread = highest - lowest
        return np.asarray((spread > 0) & (abs(values - lowest) > LARGEST_JUMP * spread))

    def _familiar(self) -> tuple[Floats, Floats]:
        lowest, highest = self.extremes
        reach = NOVEL * np.maximum(highest - lowest, 0)
        below = np.maximum(lowest - reach, -LARGEST_VALUE)
        return below, np.minimum(highest + reach, LARGEST_VALUE)


def capacity(columns: int) -> int:
    """Of the events set aside."""
    return min(max(2**17 // columns, 8), 256)

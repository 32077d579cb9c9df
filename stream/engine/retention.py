"""Which windows a partition holds, and which of them are shown.

Any timestamp may be wrong, so the *clock* follows the bulk of the traffic, and no move of it is
final. The newest windows up to the clock are shown. Later ones are held unseen until enough events
bear them out. Those that the clock leaves behind are held for a while, in case it has to go back.
A plain watermark could never recover from a burst of times far ahead, so ours follows this clock.

Events are tallied in bulk. The clock is *reviewed* whenever a window opens, when enough events
could have come to move it, and otherwise at regular counts. None of these depends on the batches.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from hushstream.operators.arrays import Ints, tally

from ..pipeline.slicing.windows import SPARE_WINDOWS
from .runs import Runs, holds, including

RECENT = 16  # Events that say where the traffic is now, and the fewest between regular reviews.
REVIEWS_PER_WINDOW = 16
SMALL_SHARE = 1 / 20
MAJORITY = 4  # Events outvote those that they outnumber this many times.
MANY_EVENTS = 1000
SMALL_PARTITIONS = 0.1  # Those with less than this share of the traffic do not set the time.


class Pace(NamedTuple):
    """A stream's pace: the events in a usual window, and the usual distance between two."""

    events: float
    gap: int

    @classmethod
    def of(cls, events: Mapping[int, int], clock: int, kept: int) -> Pace:
        """Windows weigh as much as their events, so that strays count for little."""
        windows = sorted(window for window in events if window <= clock)[-kept:]
        counts = [events[window] for window in windows]
        usual = sum(count * count for count in counts) / (sum(counts) or 1)
        full = [window for window in windows if MAJORITY * events[window] >= usual]
        return cls(usual, median_low([b - a for a, b in pairwise(full)] or [1]))

    def evidence(self, distance: int) -> float:
        """The fewest events that make it believable that this many windows have passed."""
        return min(SMALL_SHARE * self.events, MANY_EVENTS) * distance / self.gap


class Turnover(NamedTuple):
    """The clock after one event, the windows that come to be held, and those that are dropped."""

    clock: int
    opened: Sequence[int] = ()
    gone: Sequence[int] = ()


class Retention(Struct, rename={"next_review": "next_deadline"}):
    """The windows that one partition holds, and the counts by which its clock moves."""

    clock: int | None = None
    events: dict[int, int] = field(default_factory=dict)
    """By held window."""
    deadlines: dict[int, int] = field(default_factory=dict)
    """For each held window before those shown, the value of `seen` from which it may go."""
    next_review: int = RECENT
    """The value of `seen` at which the next regular one falls."""
    oldest_shown: int | None = None
    """None while there is room for more."""
    recent: list[int] = field(default_factory=list)
    """The windows of the latest events."""
    lead: int = 0
    """Net count of recent events that are ahead of the clock's window, over those in it."""
    bulk: int = 0
    """The median of `recent` at the last regular review."""
    behind: int = 0
    """For how many events that median has been before the clock, and not fallen."""
    seen: int = 0
    late: int = 0
    """Events that came for a window before the clock."""
    out_of_window: int = 0
    """Events that came for a window too old or too new to be shown, or past its grace."""
    dropped: Runs = field(default_factory=list)
    """The windows that went with more than stray events."""

    def admit(self, windows: Ints, kept: int, has_grace: bool = False) -> dict[int, Turnover]:
        """Note the windows of some events. Returns, by row, each change in them or the clock.

        With a grace, the watermark says which events are too old, and the caller counts those.
        """
        turnovers, start, reach = {}, 0, len(windows)
        while start < len(windows):
            run = windows[start : start + min(reach, max(self.next_review - self.seen, 1))]
            counts = tally(run)
            if new := [w for w in counts if w not in self.events and self._has_room_for(w, kept)]:
                counts = tally(run := run[: np.isin(run, new).argmax() + 1])
                new = [int(run[-1])]
                self.events[new[0]] = 0
            self._count(run, counts, has_grace)
            # A short reach, where windows open often, spares looking at the same events again.
            start, reach = start + len(run), max(RECENT, 4 * len(run), reach // 2)
            if new or self.seen >= self.next_review:
                earlier, gone = self.clock, self._review(kept)
                if new or gone or self.clock != earlier:
                    turnovers[start - 1] = Turnover(self.clock or 0, new, gone)
            self.out_of_window += self._is_out_of_window(int(run[-1]), has_grace)
        return turnovers

    def latest(self, kept: int) -> int | None:
        """The clock for reading, which also takes a window that has only just begun."""
        if (clock := self.clock) is None:
            return None
        pace, in_order = Pace.of(self.events, clock, kept), MAJORITY * self.late < self.seen
        latest, events = clock, 0
        for window in sorted(window for window in self.events if window > clock):
            events += self.events[window]
            is_full = MAJORITY * events * pace.gap >= pace.events * (window - latest)
            is_believable = events >= pace.evidence(window - latest - (latest == clock))
            if is_full or (is_believable and (not in_order or self._is_current(window, clock))):
                latest, events = window, 0
        return latest

    def has_dropped(self, window: int) -> bool:
        return holds(self.dropped, window)

    def forget(self, window: int, kept: int) -> list[int]:
        """Drop a window on purpose. Returns any others that go."""
        self.events.pop(window, None)
        if window == self.clock:
            earlier = (held for held in self.events if held < window)
            self.clock = max(earlier, default=min(self.events, default=None))
        return [] if self.clock is None else self._evict(self.clock, kept)

    def _count(self, run: Ints, counts: Mapping[int, int], has_grace: bool) -> None:
        clock = self.clock = int(run[0]) if self.clock is None else self.clock
        self.seen += len(run)
        self.recent = [*self.recent, *run[-RECENT:].tolist()][-RECENT:]
        for window, count in counts.items():
            if window in self.events:
                self.events[window] += count
            self.late += count * (window < clock)
            # The last event is judged later, by the clock that it may yet move.
            judged = count - (window == self.recent[-1])
            self.out_of_window += judged * self._is_out_of_window(window, has_grace)
        if max(counts) <= clock:
            self.lead = max(0, self.lead - counts.get(clock, 0))
        else:  # As if it were counted event by event, and never fell below 0.
            leads = self.lead + np.cumsum((run > clock).astype(np.int64) - (run == clock))
            self.lead = int(leads[-1] - leads.min(initial=0))

    def _review(self, kept: int) -> list[int]:
        """Move the clock to where the traffic is. Returns the windows that go."""
        clock = self.clock or 0
        pace = Pace.of(self.events, clock, kept)
        # After a real gap, most of a window's worth will do, however long the gap was.
        enough = max(2, 0.75 * pace.events, min(self.seen / 100, 100))
        target = self._target(clock)
        lacking = (
            min(pace.evidence(target - clock), enough) - self.lead if target > clock else math.inf
        )
        lacking = 0 if self._has_thinned(clock, target) else lacking
        step = max(RECENT, int(pace.events / REVIEWS_PER_WINDOW))
        step = math.ceil(lacking) if 0 < lacking < step else step
        if self.seen >= self.next_review:
            earlier, self.bulk = self.bulk, median_low(self.recent)
            self.behind = (self.behind + step) * (earlier <= self.bulk < clock)
        if not self.seen < self.next_review <= self.seen + step:
            self.next_review = self.seen + step
        later = sum(count for held, count in self.events.items() if self.bulk < held <= clock)
        if lacking <= 0:
            self.clock, self.lead, self.behind = target, 0, 0
        elif self.behind and self.bulk in self.events and self.behind >= MAJORITY * later:
            self.clock, self.lead, self.behind = self.bulk, 0, 0
        return self._evict(self.clock or 0, kept)

    def _has_thinned(self, clock: int, target: int) -> bool:
        """Whether the traffic has moved on through many windows, far below its earlier pace."""
        passed = [
            count for held, count in self.events.items() if clock < held <= target and count > 1
        ]
        return len(passed) >= SPARE_WINDOWS and 2 * self.lead >= sum(passed)

    def _target(self, clock: int) -> int:
        """Where the events are that make up the lead, or the clock if none is recent."""
        return median_low([w for w in self.recent if w > clock][-self.lead :] or [clock])

    def _is_current(self, window: int, clock: int) -> bool:
        """Whether the traffic is moving into it, and not merely straying there now and then."""
        is_busy = MAJORITY * self.recent.count(window) >= min(self.events[window], RECENT)
        return is_busy and window >= self._target(clock)

    def _is_out_of_window(self, window: int, has_grace: bool) -> bool:
        return window > (self.clock or 0) + 1 or (not has_grace and self._is_too_old(window))

    def _is_too_old(self, window: int) -> bool:
        return self.oldest_shown is not None and window < self.oldest_shown

    def _has_room_for(self, window: int, kept: int) -> bool:
        """A long file in no order would otherwise open and drop an old window at every event."""
        is_early = self.next_review < MANY_EVENTS  # `seen` would depend on where a batch ends.
        is_wanted = is_early or window == self.bulk or not self._is_too_old(window)
        return is_wanted or len(self.deadlines) < kept + SPARE_WINDOWS

    def _evict(self, clock: int, kept: int) -> list[int]:
        windows = sorted(self.events)
        split = bisect_right(windows, clock)
        self.oldest_shown = windows[split - kept] if split >= kept else None
        deadlines = {
            window: self.deadlines.get(window) or self.seen + max(MANY_EVENTS, self.events[window])
            for window in windows[: max(0, split - kept)]
        }
        gone = [w for w, deadline in deadlines.items() if deadline <= self.seen and not self.behind]
        # A trickle leaves the clock behind, while other partitions may show its latest windows.
        traffic = max(clock, median_low(self.recent or [clock]))
        for unseen in deadlines.keys() - set(gone), windows[split:]:
            ranked = sorted(
                unseen, key=lambda w: (w in self.recent, self.events[w], -abs(w - traffic))
            )
            gone += ranked[: -(kept + SPARE_WINDOWS)]
        stray = SMALL_SHARE * Pace.of(self.events, clock, kept).events if gone else 0
        self.dropped = including(self.dropped, [w for w in gone if self.events.pop(w) > stray])
        self.deadlines = {w: deadline for w, deadline in deadlines.items() if w in self.events}
        return gone


def shown(retentions: Sequence[Retention], kept: int) -> list[int]:
    """Over all partitions, oldest first. The last is the open one."""
    clocks = sorted((at, r.seen) for r in retentions if (at := r.latest(kept)) is not None)
    if not clocks:
        return []
    events = sum((Counter(retention.events) for retention in retentions), Counter[int]())
    doubtful, traffic = SMALL_PARTITIONS * sum(seen for _, seen in clocks), 0
    latest = next(at for at, seen in reversed(clocks) if (traffic := traffic + seen) >= doubtful)
    pace = Pace.of(events, latest, kept)
    for clock in (at for at, _ in clocks if at > latest):
        since = sum(count for window, count in events.items() if latest < window <= clock)
        latest = clock if since >= pace.evidence(clock - latest - 1) else latest
    return sorted(window for window in events if window <= latest)[-kept:]

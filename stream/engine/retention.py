"""Which windows a partition holds, and which of them are shown.

Any timestamp may be wrong, so the *clock* follows the bulk of the traffic, and no move of it is
final. The newest windows up to the clock are shown. Later ones are held unseen until enough events
bear them out. Those that the clock leaves behind are held for a while, in case it has to go back.
"""

from __future__ import annotations

from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from msgspec import Struct, field

from ..pipeline.slicing.windows import SPARE_WINDOWS

RECENT = 16  # Events that say where the traffic is now.
SMALL_SHARE = 1 / 20
MAJORITY = 4  # Events outvote those that they outnumber this many times.
MANY_EVENTS = 1000
MOST_DROPPED_RUNS = 64
SMALL_PARTITIONS = 0.1  # Those with less than this share of the traffic do not set the time.


class Pace(NamedTuple):
    """The events in a usual window, and the distance from one such window to the next."""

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


class Retention(Struct):
    clock: int | None = None
    events: dict[int, int] = field(default_factory=dict)
    """By held window."""
    deadlines: dict[int, int] = field(default_factory=dict)
    """For each held window before those shown, the value of `seen` at which it goes."""
    next_deadline: int = 0
    oldest_shown: int | None = None
    """None while there is room for more."""
    recent: list[int] = field(default_factory=list)
    """The windows of the latest events."""
    lead: int = 0
    """By how many the events after the clock have lately outnumbered those at it."""
    bulk: int = 0
    """The median of `recent`, when it was last taken."""
    behind: int = 0
    """For how many events that median has been before the clock, and not fallen."""
    seen: int = 0
    late: int = 0
    """Events that came for a window before the clock."""
    out_of_window: int = 0
    """Events that came for a window too old or too new to be shown."""
    dropped: list[tuple[int, int]] = field(default_factory=list)
    """The first and last of each run of windows that went with more than stray events."""

    def admit(self, window: int, kept: int) -> list[int] | None:
        """Note one event. Returns the windows that go, or None if those held stay the same."""
        self.seen += 1
        self.recent.append(window)
        del self.recent[:-RECENT]
        before, is_new = self.clock, window not in self.events
        if not is_new:
            self.events[window] += 1
        elif is_new := self._has_room_for(window, kept):
            self.events[window] = 1
        clock = self.clock = self._vote(window, kept)
        gone = None
        if is_new or clock != before or self.seen == self.next_deadline:
            gone = self._evict(clock, kept)
        if window != clock:
            self.out_of_window += window > clock + 1 or self._is_too_old(window)
        return gone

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
        return any(first <= window <= last for first, last in self.dropped)

    def forget(self, window: int, kept: int) -> list[int]:
        """Returns the windows that go."""
        self.events.pop(window, None)
        if window == self.clock:
            earlier = (held for held in self.events if held < window)
            self.clock = max(earlier, default=min(self.events, default=None))
        return [window, *(self._evict(self.clock, kept) if self.clock is not None else ())]

    def upgrade(self, events: dict[int, int]) -> None:
        """Format 1 kept no counts, and had no clock before its tenth event."""
        self.events, self.seen = events, sum(events.values())
        self.next_deadline = self.seen + 1
        if self.clock is None:
            self.clock = max(events, key=events.__getitem__)

    def _vote(self, window: int, kept: int) -> int:
        """The clock after this event."""
        if (clock := self.clock) is None:
            return window
        if window == clock:
            self.lead -= self.lead > 0
        elif window < clock:
            self.late += 1
        else:
            self.lead += 1
            target, pace = self._target(clock), Pace.of(self.events, clock, kept)
            # After a real gap, most of a window's worth will do, however long the gap was.
            enough = max(2, 0.75 * pace.events, min(self.seen / 100, 100))
            if self.lead >= min(pace.evidence(target - clock), enough):
                self.lead = self.behind = 0
                return target
        if self.seen % RECENT == 0:
            earlier, bulk = self.bulk, median_low(self.recent)
            self.bulk, self.behind = bulk, (self.behind + RECENT) * (earlier <= bulk < clock)
            later = (count for held, count in self.events.items() if bulk < held <= clock)
            if self.behind and bulk in self.events and self.behind >= MAJORITY * sum(later):
                self.lead = self.behind = 0
                return bulk
        return clock

    def _target(self, clock: int) -> int:
        """Where the events are that make up the lead."""
        return median_low([window for window in self.recent if window > clock][-self.lead :])

    def _is_current(self, window: int, clock: int) -> bool:
        """Whether the traffic is moving into it, and not merely straying there now and then."""
        is_busy = MAJORITY * self.recent.count(window) >= min(self.events[window], RECENT)
        return is_busy and window >= self._target(clock)

    def _is_too_old(self, window: int) -> bool:
        return self.oldest_shown is not None and window < self.oldest_shown

    def _has_room_for(self, window: int, kept: int) -> bool:
        """A long file in no order would otherwise open and drop an old window at every event."""
        is_wanted = self.seen < MANY_EVENTS or window == self.bulk or not self._is_too_old(window)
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
        for unseen in deadlines.keys() - set(gone), windows[split:]:
            ranked = sorted(
                unseen, key=lambda w: (w in self.recent, self.events[w], -abs(w - clock))
            )
            gone += ranked[: -(kept + SPARE_WINDOWS)]
        stray = SMALL_SHARE * Pace.of(self.events, clock, kept).events if gone else 0
        for window in gone:
            if self.events.pop(window) > stray and not self.has_dropped(window):
                self._note_dropped(window)
        self.deadlines = {w: deadline for w, deadline in deadlines.items() if w in self.events}
        soonest = min(self.deadlines.values(), default=0)
        self.next_deadline = self.seen + MANY_EVENTS if 0 < soonest <= self.seen else soonest
        return gone

    def _note_dropped(self, window: int) -> None:
        """Runs that touch are joined, and so are the nearest two if there are too many."""
        insort(runs := self.dropped, (window, window))
        while gaps := [later[0] - earlier[1] for earlier, later in pairwise(runs)]:
            if min(gaps) > 1 and len(runs) <= MOST_DROPPED_RUNS:
                break
            at = gaps.index(min(gaps))
            runs[at : at + 2] = [(runs[at][0], runs[at + 1][1])]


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

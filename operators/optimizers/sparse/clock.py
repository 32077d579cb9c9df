"""The time by which a sparse fit forgets, when any event's time may be wrong.

It has the rules of streaming/clock.py, but sets no event aside. One that is too far ahead is taken
to happen now, until such events are the rule. If it also lies in the future, it is skipped.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import median_low

import numpy as np
from msgspec import Struct, field

from ...arrays import Floats
from ..problem.half_lives import FAR_AHEAD, VOTES
from ..streaming.clock import SCANNED, is_future

MOST_DOUBTS = 256


class Clock(Struct):
    """The latest time that one partition believes, and the evidence against it.

    It never goes back, unless it was wrong from the start: it rests on hardly any events, or it
    lies far in the future and the events do not.
    """

    now: float = -math.inf
    believed: int = 0
    doubts: int = 0
    """Net count of recent events that dispute it."""
    doubted: list[float] = field(default_factory=list)
    """The times of the latest of those."""
    skipped: int = 0

    def follow(self, times: Floats, half_life: float, others: Sequence[Clock]) -> Floats:
        """Take some events' times. Returns the time before them, and at each: NaN to skip it."""
        self.now = max([self.now, *(other.now for other in others)])
        elsewhere, reach = sum(other.believed for other in others), FAR_AHEAD * half_life
        nows: list[Floats] = [np.array([self.now])]
        for start in range(0, len(times), SCANNED):
            run = times[start : start + SCANNED]
            latest = np.maximum.accumulate(np.append(self.now, run))
            if (abs(run - latest[:-1]) <= reach).all():
                self.now, self.believed = float(latest[-1]), self.believed + len(run)
                self.doubts = max(0, self.doubts - len(run))
                nows.append(latest[1:])
            else:
                nows.append(np.array([self._take(own, reach, elsewhere) for own in run.tolist()]))
        return np.concatenate(nows)

    def _take(self, time: float, reach: float, elsewhere: int) -> float:
        is_sure = self.believed + elsewhere >= VOTES
        if time > self.now + reach:
            if is_sure and is_future(time) and not is_future(self.now):
                self.skipped += 1
                return math.nan
            self.now = max(self.now, self._dispute(time, self.believed + elsewhere))
        elif time < self.now - reach and (
            not is_sure or (is_future(self.now - reach) and not is_future(time))
        ):
            self.now = min(self.now, self._dispute(time, self.believed))
        else:
            self.now, self.believed = max(self.now, time), self.believed + 1
            self.doubts = max(0, self.doubts - 1)
        return self.now

    def _dispute(self, time: float, support: int) -> float:
        """Returns the time of the disputing events if they now prevail, and otherwise its own."""
        self.doubts += 1
        self.doubted = [*self.doubted, time][-min(self.doubts, VOTES) :]
        if self.doubts <= min(support, MOST_DOUBTS):
            return self.now
        self.believed, self.doubts = self.believed + self.doubts, 0
        return median_low(self.doubted)

"""The time by which a sparse fit forgets, when any event's time may be wrong."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ...arrays import Floats

REACH = 4.0  # Half-lives past the latest believed time within which an event is believed at once.
FAR_BEHIND = 16.0
MOST_DOUBTS = 256
LONGEST_RUN = 4096  # Events that are looked at together, while all of them are believed.


class Clock(Struct):
    """The latest believed time of one partition, in half-lives, and the evidence against it.

    An event from further ahead is taken to happen now, until such events become the rule. The clock
    goes back if more events in a row are far behind it than have ever borne it out.
    """

    now: float = -math.inf
    support: int = 0
    """Events since it last jumped."""
    doubts: int = 0
    """Net count of recent events that were too far ahead."""
    earliest_doubted: float = math.inf
    behind: int = 0

    def follow(self, times: Floats, others: Sequence[Clock]) -> Floats:
        """Take some events' times. Returns the time of all partitions at each of them."""
        elsewhere = max((other.now for other in others), default=-math.inf)
        support, nows, at = sum(other.support for other in others), np.empty(len(times)), 0
        while at < len(times):
            run = times[at : at + LONGEST_RUN]
            latest = np.maximum.accumulate(np.append(self.now, run))
            is_plain = (run <= latest[:-1] + REACH) & (run >= latest[:-1] - FAR_BEHIND)
            if is_plain.all():
                self.now, self.support, self.behind = float(latest[-1]), self.support + len(run), 0
                self.doubts, nows[at : at + len(run)] = max(0, self.doubts - len(run)), latest[1:]
            else:
                for row, time in enumerate(run.tolist(), at):
                    self._take(time, elsewhere, support)
                    nows[row] = self.now
            at += len(run)
        return np.maximum(nows, elsewhere)

    def _take(self, time: float, elsewhere: float, support_elsewhere: int) -> None:
        if time > max(self.now, elsewhere) + REACH:
            self.earliest_doubted = min(time, self.earliest_doubted if self.doubts else math.inf)
            self.doubts += 1
            if self.doubts > min(self.support + support_elsewhere, MOST_DOUBTS):
                self.now, self.support, self.doubts = self.earliest_doubted, self.doubts, 0
            return
        self.doubts = max(0, self.doubts - 1)
        if time < self.now - FAR_BEHIND:
            self.behind += 1
            if self.behind > self.support:
                self.now, self.support, self.behind = time, self.behind, 0
        else:
            self.support = 1 if time > self.now + REACH else self.support + 1
            self.now, self.behind = max(self.now, time), 0

"""Weighs events by their time, for a half-life such as "7d".

An event at time t weighs 2^((t - now) / half_life). `now` moves by whole half-lives, and all that
was learned fades by as much. So the weights are the same in any order of events, and streams add up
once they are faded to one `now`.

One wrong clock far ahead would take all the weight, and for good. So an event that is far past the
latest believed time is set aside. It is learned once time comes near it, or once such events are
the rule, as they are after a true pause.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec import Struct

from ...arrays import Floats
from ...durations import SECONDS
from ..problem.events import POSITION, TIME, Events, empty_table
from ..problem.half_lives import FAR_AHEAD, MOST_HALF_LIVES, VOTES
from .screening import WILD_SHARE, capacity

SCANNED = 4096  # Events at a time, so that many wrong clocks do not make for many long scans.


class Clock(Struct):
    """The time of one stream, and the events that are too far ahead of it to be believed yet."""

    half_life: float
    now: float
    """The time at which an event weighs 1. None that was learned is later."""
    latest: float
    """Of the believed events."""
    ahead: Floats
    believed: int = 0
    dropped: int = 0
    """The events that were ahead, and have had to make room for others."""
    remembered: float = 0.0
    """The summed weights of the learned events."""

    @classmethod
    def start(cls, half_life: float, table: Floats, doubts: bool = True) -> tuple[Clock, Floats]:
        """From a stream's first events, with those that it believes. The very first may be the
        wrong one, so it goes by the gaps between their times."""
        times = np.sort(table[:, TIME])
        later = np.arange(len(times) - 1, 0, -1)
        suspect = (later <= WILD_SHARE * len(times)) | (
            is_future(times[1:]) > is_future(times[:-1])
        )
        gaps = (np.diff(times) > FAR_AHEAD * half_life) & suspect & doubts
        latest = float(times[:-1][gaps].min(initial=times[-1]))
        believed = table[:, TIME] <= latest
        clock = cls(half_life, -math.inf, latest, table[:0].copy(), int(believed.sum()))
        clock.now = clock.step_after(latest)
        ahead = table[~believed]
        ahead[:, POSITION] = np.cumsum(believed)[~believed]
        clock._set_aside(ahead)
        return clock, table[believed]

    def at_start_of(self, table: Floats) -> Clock:
        """Another clock, which has stopped at the time of a table's first events."""
        moment = float(np.median(table[:VOTES, TIME]))
        return Clock(self.half_life, moment, moment, table[:0].copy(), VOTES)

    @property
    def skipped(self) -> int:
        return self.dropped + len(self.ahead)

    def step_after(self, moment: float) -> float:
        return math.ceil(moment / self.half_life) * self.half_life

    def weights(self, times: Floats) -> Floats:
        return np.exp2(np.maximum((times - self.now) / self.half_life, -2.0 * MOST_HALF_LIVES))

    def move_to(self, now: float) -> float:
        """Returns the factor by which all that was learned has to fade."""
        factor = 0.5 ** min(max(now - self.now, 0.0) / self.half_life, MOST_HALF_LIVES)
        self.now, self.remembered = now, factor * self.remembered
        return float(factor)

    def admit(self, events: Events) -> Events:
        """Those to learn now, among which may be some that were set aside before."""
        assert events.times is not None
        tables, start, reach = [], 0, FAR_AHEAD * self.half_life
        while start < events.size:
            times = events.times[start : start + SCANNED]
            latest = np.maximum.accumulate(np.append(self.latest, times))
            is_ahead = times > latest[:-1] + reach
            stops = is_ahead | (latest[1:] + reach >= self.ahead[:, TIME].min(initial=np.inf))
            first = int(stops.argmax()) if stops.any() else len(times) - 1
            count = first + (not is_ahead[first])
            self.latest, self.believed = float(latest[count]), self.believed + count
            if count == events.size and not stops.any():
                return events
            tables.append(events.rows(slice(start, start + count)).table())
            if is_ahead[first]:
                self._set_aside(
                    events.rows(slice(start + first, start + first + 1)).table(self.believed)
                )
            tables.append(self.release(capacity(self.ahead.shape[1])))
            start += first + 1
        return Events.of(np.vstack([empty_table(events.features.shape[1]), *tables]))

    def has_moved_on(self, votes: int) -> bool:
        """Whether this many of the events that are ahead are most of the latest."""
        if len(self.ahead) < votes or self.believed - self.ahead[-votes, POSITION] > votes:
            return False
        return is_future(self.latest) or not is_future(np.median(self.ahead[-VOTES:, TIME]))

    def has_waited_for(self, moment: float) -> bool:
        """Whether it would believe some event that is ahead, if this were the time."""
        return bool((self.ahead[:, TIME] <= moment + FAR_AHEAD * self.half_life).any())

    def release(self, votes: int) -> Floats:
        """The events that were ahead, and are so no more."""
        if self.has_moved_on(votes):
            self.latest = float(np.median(self.ahead[-VOTES:, TIME]))
        times = self.ahead[:, TIME]
        while (near := times[times <= self.latest + FAR_AHEAD * self.half_life]).max(
            initial=-np.inf
        ) > self.latest:
            self.latest = float(near.max())
        released, self.ahead = self.ahead[times <= self.latest], self.ahead[times > self.latest]
        self.believed += len(released)
        return released

    def _set_aside(self, table: Floats) -> None:
        every = np.vstack([self.ahead, table])
        self.ahead = every[-capacity(every.shape[1]) :]
        self.dropped += len(every) - len(self.ahead)


def common_time(streams: Iterable[tuple[float, int]], half_life: float) -> float:
    """The latest time of several streams, given each one's own and its count of events.

    One that is far ahead of the others is not believed if it has hardly any events, or if it lies
    in the future and they do not.
    """
    (latest, _), *later = sorted(streams) or [(-math.inf, 0)]
    for moment, events in later:
        is_near = moment <= latest + FAR_AHEAD * half_life
        if is_near or (events >= VOTES and is_future(moment) == is_future(latest)):
            latest = moment
    return latest


def is_future(times: Any) -> Any:
    """Whether times, in seconds, are over a day ahead, which no time zone explains."""
    return times > time.time() + SECONDS["d"]

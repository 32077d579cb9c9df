"""How far one partition has come in event time, and so which windows it has finished with.

Under `grace`, an event is late if its own partition's earlier events are past its window's grace.
That depends only on the partition's messages, so a backlog or a restart changes nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct, field

from hushstream.operators.arrays import Bools, Floats, Ints

from ..decoding.batch import Batch
from ..pipeline.slicing.windows import TIMESTAMP, Windows
from .retention import RECENT, Turnover
from .runs import Runs, including, within

NO_WINDOW = -(2**62)  # Before every window.


class Watermark(Struct, omit_defaults=True):
    """One partition's record of the windows that it has passed, made final, or finished with."""

    late_before: int = NO_WINDOW
    """The oldest window whose grace its own events have not passed. It goes back with the clock."""
    votes: list[tuple[int, int]] = field(default_factory=list)
    """The recent events that would raise that: each one's number, and the window it would give."""
    left: int = NO_WINDOW
    """The window that the clock has last moved on from."""
    final: Runs = field(default_factory=list)
    """The windows that never take an event again. Only windows that have events are ever added,
    so that a burst of times far ahead cannot end those that are still to come."""
    passed: int = NO_WINDOW
    """The window to which other partitions had come, when this one had nothing left to read."""
    arrived_at: int = 0
    """When an event last came to one of its windows, in seconds since 1970, if that is watched."""
    retired: dict[int, bool] = field(default_factory=dict)
    """The windows that are held only until they are written, and whether each one is whole."""
    released: Runs = field(default_factory=list)
    """In partition 0, the windows that were written for the last time, and so may be dropped."""
    withheld: Runs = field(default_factory=list)
    """Under [privacy] crowd, the windows that may have been shown with other events than it has."""

    @property
    def final_before(self) -> int:
        """The oldest window that takes events. Those that the clock has skipped take them until it
        moves again, in case it was wrong."""
        return min(self.late_before, self.left + 1)

    def admit(
        self,
        batch: Batch,
        numbers: Ints,
        windows: Windows,
        changes: Sequence[tuple[int, Turnover]],
        seen: int,
    ) -> Bools:
        """Note some events that follow `seen` others, and return which of them are late.

        `changes` are the turnovers by row. The first has the clock and windows from before.
        """
        times, late = _finest_times(batch, numbers, windows), np.zeros(batch.size, np.bool_)
        held, clock = set[int](), NO_WINDOW
        stops = [*(row for row, _ in changes[1:]), batch.size]
        for (start, turnover), stop in zip(changes, stops, strict=True):
            if turnover.clock < clock:
                self.late_before, self.votes, self.left = NO_WINDOW, [], NO_WINDOW
            elif held and turnover.clock > clock:
                self.left = clock
            held, clock = held.union(turnover.opened).difference(turnover.gone), turnover.clock
            self.finalize(turnover.gone, self.left + 1)
            # The clock resists wrong times, so no vote counts beyond the end of its window.
            rows, end = slice(start, stop), windows.start_seconds(clock + 1) - 0.5
            votes = windows.numbers(np.minimum(times[rows], end) - windows.grace)
            late[rows] = self._late(numbers[rows], votes, seen + start)
            self.finalize(held, self.final_before)
        return late

    def finalize(self, held: Iterable[int], before: int) -> None:
        self.final = including(self.final, (window for window in held if window < before))

    def _late(self, numbers: Ints, votes: Ints, seen: int) -> Bools:
        late, start = within(self.final, numbers), 0
        while start < len(numbers):
            limit, stop = self.late_before, len(numbers)
            for row in map(int, start + np.flatnonzero(votes[start:] > limit)):
                if self._is_raised_by(seen + row, int(votes[row])):
                    stop = row + 1
                    break
            late[start:stop] |= numbers[start:stop] < min(limit, self.left + 1)
            start = stop
        return late

    def _is_raised_by(self, event: int, vote: int) -> bool:
        """It takes most of the recent events."""
        self.votes = [*((at, own) for at, own in self.votes if at > event - RECENT), (event, vote)]
        if len(self.votes) <= RECENT // 2:
            return False
        self.late_before = min(own for _, own in self.votes)
        self.votes = [(at, own) for at, own in self.votes if own > self.late_before]
        return True


def _finest_times(batch: Batch, numbers: Ints, windows: Windows) -> Floats:
    """A client rounds its time to the window's start. Kafka's, if in that window, tells more."""
    times = batch.columns[windows.field]
    if windows.field == TIMESTAMP or TIMESTAMP not in batch.columns:
        return times
    stamps = np.fmax(batch.columns[TIMESTAMP], times)
    is_rounded = windows.numbers(times - 0.001) < numbers
    return np.where(is_rounded & (windows.numbers(stamps) == numbers), stamps, times)

"""Keeps a worker's partitions in step with the whole stream's time.

A partition's own events tell how far it has come. One that has none left takes the others' time
instead. It must first have read all that its topic held *after* that time was seen, or a backlog
could still hold earlier events.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from ..engine.completeness import window_reached
from ..engine.partition import Partition
from ..engine.runs import common, holds
from ..engine.wall_clock import Arrivals
from ..engine.watermark import NO_WINDOW
from ..pipeline.sizes import most_record_bytes
from ..pipeline.slicing.windows import Windows
from ..state.run_state import RunState
from ..state.snapshots import Header
from ..state.stream_time import StreamTime
from .unfed import BACKLOG

MOST_RETIRED_BYTES = 2**26  # In one partition, before it waits for its windows to be written.


class Goal(NamedTuple):
    """The end that a partition once had, and the stream's time just before that was looked up."""

    end: int
    time: StreamTime
    is_quiet: bool = False
    """Whether no event had come to any of its windows for a while."""


class Alignment:
    """Finds which of a worker's partitions have a backlog, are idle, or are too far ahead."""

    def __init__(
        self, state: RunState, headers: Mapping[int, Header], ends: Sequence[int], writes: bool
    ) -> None:
        """`writes` says whether there is a topic to which each window goes before it is dropped."""
        self._state, self._windows, self._writes = state, state.pipeline.slicing.windows, writes
        self._goals = {n: Goal(ends[n], StreamTime()) for n in state.partitions}
        self._last_offsets = {n: at.offset for n, at in state.positions.items()}
        self._arrivals = {number: Arrivals(own) for number, own in state.partitions.items()}
        self._most_cells = MOST_RETIRED_BYTES / max(sum(most_record_bytes(state.pipeline)), 1)
        for number, partition in state.partitions.items():
            partition.retires_windows, state.positions[number].partitions = writes, len(ends)
            if self._windows and headers and number not in headers:
                inherit(partition, [*headers.values()], self._windows)
        self.waiting = set(state.partitions if self._lacks_partitions(headers, ends) else ())
        """The partitions that may not be read for now."""

    def survey(
        self, headers: Mapping[int, Header], ends: Sequence[int], written: Callable[[], list[int]]
    ) -> list[int]:
        """Update the partitions' positions and watermarks, and return those that changed.

        `ends` are newer than `headers`. `written` gives them with any open transactions.
        """
        before = {number: self._summary(number) for number in self._state.partitions}
        is_early = self._lacks_partitions(headers, ends)
        now = StreamTime() if is_early else StreamTime.of([*headers.values()], self._windows)
        quiet = {number for number, own in self._arrivals.items() if own.is_quiet()}
        # An open transaction may hide events, so a partition is not idle before its end.
        last = written() if quiet and now.held else ends
        positions = (h.position for n, h in headers.items() if n < len(ends) and h.position)
        behind = sum(position.is_behind for position in positions)
        for number, position in self._state.positions.items():
            goal, offset, end = self._goals[number], position.offset, ends[number]
            just_read, self._last_offsets[number] = offset - self._last_offsets[number], offset
            others_behind = behind - position.is_behind
            is_far = end - offset > max(just_read, BACKLOG)
            position.partitions, position.is_behind = (
                len(ends),
                is_far or offset < min(goal.end, end),
            )
            if offset >= goal.end:
                is_quiet = number in quiet
                self._goals[number] = new = Goal(last[number] if is_quiet else end, now, is_quiet)
                reached = new if offset >= new.end else goal
                self._follow(number, reached.time, is_quiet and reached.is_quiet)
            self._settle(number, now, headers, others_behind > 0)
        ahead = (n for n, own in self._state.partitions.items() if self._is_full(own, now.held))
        self.waiting = set(self._state.partitions if is_early else ahead)
        return [number for number, own in before.items() if own != self._summary(number)]

    def _summary(self, number: int) -> tuple[object, ...]:
        at, mark = self._state.positions[number], self._state.partitions[number].watermark
        return at.partitions, at.is_behind, mark.passed, mark.final, len(mark.retired)

    def _lacks_partitions(self, headers: Mapping[int, Header], ends: Sequence[int]) -> bool:
        """Until every partition is in the results, nothing could say that one is behind."""
        known = headers.keys() | self._state.partitions.keys()
        return bool(self._windows) and not known.issuperset(range(len(ends)))

    def _follow(self, number: int, stream: StreamTime, is_idle: bool) -> None:
        """One that is busy with much older times holds back only the windows that are shown."""
        if not (self._windows and stream.held):
            return
        mark = self._state.partitions[number].watermark
        closed = stream.closed_before if is_idle else stream.oldest_shown
        mark.passed = max(min(mark.passed, stream.latest + 1), closed)
        if self._windows.grace:
            follows = is_idle or self._state.pipeline.limit.at_end
            final = max(stream.final_before if follows else NO_WINDOW, stream.oldest_shown)
            mark.finalize(stream.held, final)

    def _settle(
        self, number: int, stream: StreamTime, headers: Mapping[int, Header], others_lag: bool
    ) -> None:
        """Finalize the other partitions' windows that this one has passed, and drop its own."""
        partition = self._state.partitions[number]
        mark, oldest = partition.watermark, partition.retention.oldest_shown
        if self._windows and self._windows.grace:
            passed = max(mark.late_before, NO_WINDOW if oldest is None else oldest)
            mark.finalize(stream.held, min(passed, stream.final_before))
        released = headers[0].watermark.released if 0 in headers else []
        partition.release(lambda window: not self._writes or holds(released, window))
        if stream.held and not others_lag and number in headers:
            # The stream has seen these and will not come to them, so their times are wrong.
            latest, seen = stream.latest, headers[number].watermark.retired
            if not self._is_full(partition, stream.held):
                latest = max(latest, partition.retention.clock or 0)
            partition.release(lambda window: window in seen and window > latest)

    def _is_full(self, partition: Partition, held: Sequence[int]) -> bool:
        cells = sum(len(partition.windows[w].cells) for w in partition.watermark.retired)
        return cells > self._most_cells and bool(held)


def inherit(partition: Partition, headers: Sequence[Header], windows: Windows) -> None:
    """An added partition does not reopen the windows that all the others have closed."""
    mark = partition.watermark
    mark.passed = min(window_reached(h.retention, h.watermark, windows.kept) for h in headers)
    mark.final = reduce(common, (h.watermark.final for h in headers))

"""Keeps a worker's partitions in step with the whole stream's time.

A partition's own events tell how far it has come. One that has none left takes the others' time
instead. It must first have read all that its topic held *after* that time was seen, or a backlog
could still hold earlier events.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from ..engine.completeness import window_reached
from ..engine.partition import Partition
from ..engine.retention import shown
from ..engine.runs import common, holds
from ..engine.watermark import NO_WINDOW
from ..pipeline.sizes import most_record_bytes
from ..pipeline.slicing.windows import Windows
from ..state.run_state import RunState
from ..state.snapshots import Header
from .unfed import BACKLOG

IDLE_SECONDS = 5
MOST_RETIRED_BYTES = 2**26  # In one partition, before it waits for its windows to be written.


class StreamTime(NamedTuple):
    """How far the whole stream has come, by the partitions' committed headers."""

    held: Sequence[int] = ()
    """The windows that any partition has."""
    oldest_shown: int = NO_WINDOW
    latest: int = NO_WINDOW
    closed_before: int = NO_WINDOW
    final_before: int = NO_WINDOW

    @classmethod
    def of(cls, headers: Sequence[Header], windows: Windows | None) -> StreamTime:
        if not (windows and (numbers := shown([h.retention for h in headers], windows.kept))):
            return cls()
        held = {window for h in headers for window in (*h.retention.events, *h.watermark.retired)}
        closed = latest = numbers[-1]
        believed = (h for h in headers if (h.retention.clock or 0) <= latest)
        final = max((h.watermark.late_before for h in believed), default=NO_WINDOW)
        # A stream that was read as it happened keeps the wall clock's time when it falls silent.
        read_at, now = max(h.position.read_at for h in headers if h.position), time.time()
        if 0 < read_at < windows.start_seconds(latest + 1) + windows.grace + IDLE_SECONDS:
            closed += windows.number(now - IDLE_SECONDS) > latest
            final = max(final, windows.number(now - IDLE_SECONDS - windows.grace))
        return cls(sorted(held), numbers[0], latest, closed, final)


class Goal(NamedTuple):
    """The end that a partition once had, and the stream's time just before that was looked up."""

    end: int
    time: StreamTime


class Alignment:
    """Finds which of a worker's partitions have a backlog, are idle, or are too far ahead."""

    def __init__(
        self, state: RunState, headers: Mapping[int, Header], ends: Sequence[int], writes: bool
    ) -> None:
        """`writes` says whether there is a topic to which each window goes before it is dropped."""
        self._state, self._windows, self._writes = state, state.pipeline.slicing.windows, writes
        self._goals = {n: Goal(ends[n], StreamTime()) for n in state.partitions}
        self._last_offsets = {n: at.offset for n, at in state.positions.items()}
        self._quiet_since = {n: (ends[n], time.monotonic()) for n in state.partitions}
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
        headers = {number: own for number, own in headers.items() if number < len(ends)}
        is_early = self._lacks_partitions(headers, ends)
        now = StreamTime() if is_early else StreamTime.of([*headers.values()], self._windows)
        idle = self._idle(ends, written) if now.held else ()
        for number, position in self._state.positions.items():
            goal, offset, end = self._goals[number], position.offset, ends[number]
            just_read, self._last_offsets[number] = offset - self._last_offsets[number], offset
            position.partitions = len(ends)
            position.is_behind = offset < min(goal.end, end) or end - offset > max(
                just_read, BACKLOG
            )
            if offset >= min(goal.end, end):
                self._goals[number] = Goal(end, now)
                self._follow(number, now if offset >= end else goal.time, number in idle)
            self._settle(number, now, headers)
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

    def _idle(self, ends: Sequence[int], written: Callable[[], list[int]]) -> list[int]:
        now, quiet = time.monotonic(), []
        for number, (end, since) in self._quiet_since.items():
            if end != ends[number]:
                self._quiet_since[number] = ends[number], now
            elif now - since >= IDLE_SECONDS:
                quiet.append(number)
        last = written() if quiet else []
        return [n for n in quiet if self._state.positions[n].offset >= last[n]]

    def _follow(self, number: int, stream: StreamTime, is_idle: bool) -> None:
        """One that is busy with much older times holds back only the windows that are shown."""
        if not (self._windows and stream.held):
            return
        mark = self._state.partitions[number].watermark
        closed = stream.closed_before if is_idle else stream.oldest_shown
        mark.passed = max(min(mark.passed, stream.latest + 1), closed)
        if self._windows.grace:
            final = max(stream.final_before if is_idle else NO_WINDOW, stream.oldest_shown)
            mark.finalize(stream.held, final)

    def _settle(self, number: int, stream: StreamTime, headers: Mapping[int, Header]) -> None:
        """Finalize the other partitions' windows that this one has passed, and drop its own."""
        partition = self._state.partitions[number]
        mark, oldest = partition.watermark, partition.retention.oldest_shown
        if self._windows and self._windows.grace:
            mark.finalize(stream.held, max(mark.late_before, oldest or NO_WINDOW))
        released = headers[0].watermark.released if 0 in headers else []
        partition.release(lambda window: not self._writes or holds(released, window))
        others = (h.position for n, h in headers.items() if n != number and h.position)
        if self._is_full(partition, stream.held) and not any(at.is_behind for at in others):
            # The others will not catch up with it, so its times are wrong.
            partition.release(lambda window: window > stream.latest)

    def _is_full(self, partition: Partition, held: Sequence[int]) -> bool:
        cells = sum(len(partition.windows[w].cells) for w in partition.watermark.retired)
        return cells > self._most_cells and bool(held)


def inherit(partition: Partition, headers: Sequence[Header], windows: Windows) -> None:
    """An added partition does not reopen the windows that all the others have closed."""
    mark = partition.watermark
    mark.passed = min(window_reached(h.retention, h.watermark, windows.kept) for h in headers)
    mark.final = reduce(common, (h.watermark.final for h in headers))

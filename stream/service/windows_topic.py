"""What goes to `windows_topic`, and when the partitions may drop a window that it has."""

from __future__ import annotations

import time
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from hushstream.operators.codes import WarningCode

from ..engine.results import Result
from ..engine.retention import shown
from ..engine.runs import holds, including
from ..engine.window_changes import by_itself
from ..pipeline.slicing.windows import Windows
from ..state.run import Run
from ..state.run_state import RunState
from .entry_records import Change, EntryRecords, Span, by_window
from .topics import Output

REWRITE_SECONDS = 10  # So that a trickle of late events does not rewrite a window at every commit.


class HeldWindow(NamedTuple):
    """A window that some partition holds, up to the newest that is shown."""

    number: int
    entries: list[Result]
    is_shown: bool
    is_retired: bool
    """Whether a partition is waiting to drop it."""


def held_windows(run: Run, entries: tuple[Result, ...], windows: Windows) -> list[HeldWindow]:
    """Oldest first, given the `entries` of those that are shown."""
    partitions = run.partitions.values()
    if not (numbers := shown([partition.retention for partition in partitions], windows.kept)):
        return []
    released = run.partitions[0].watermark.released if 0 in run.partitions else []
    retired = {number for partition in partitions for number in partition.watermark.retired}
    held = {n for partition in partitions for n in partition.windows if n is not None}
    earlier = sorted(n for n in held if n < numbers[0] and not holds(released, n))
    found = {w.start: own for w, own in by_window(run.results_in(earlier) + entries).items() if w}
    return [
        HeldWindow(n, found.get(windows.start(n), []), n >= numbers[0], n in retired)
        for n in earlier + numbers
    ]


class WindowsWriter:
    """Writes each window once it is closed, again if it changes, and then lets it be dropped."""

    def __init__(self, state: RunState, topic: Output, windows: Windows) -> None:
        self.topic, self._entries = topic, EntryRecords(state, topic.name)
        self._watermark, self._windows = state.partitions[0].watermark, windows
        self._due: dict[Span, float] = {}
        self._finals = state.positions[0].final_windows  # Unlike the notes, they outlive a restore.
        self._waits_for_final = bool(state.pipeline.crowd)
        self._name = f"{topic.name}/{windows.start(1)}"

    def changes(self, held: list[HeldWindow], is_last: bool) -> Iterator[Change]:
        watermark, tracked, spans = self._watermark, self._entries.spans, set[Span]()
        ends = [last for _, last in watermark.released if held and last <= held[-1].number]
        for number, entries, is_shown, is_retired in held:
            if holds(watermark.released, number):
                continue  # Some partitions may have dropped their part of it.
            spans.add(span := self._span(number))
            window = entries[0].window if entries else None
            if window and not (window.final if self._waits_for_final else window.closed):
                continue
            is_final = bool(window and window.final)
            may_go = (
                is_retired and not is_shown and (is_final or not window or not self._windows.grace)
            )
            # Events that came too late for their window to be kept are only a part of it.
            is_part = number < max(ends, default=number)
            is_part |= any(WarningCode.INCOMPLETE in entry.warnings for entry in entries[:1])
            if (is_shown or span in tracked or not is_part) and not self._is_final(number):
                yield from self._write(number, entries, is_final, may_go or is_last)
            if may_go:
                self._release(number)
        for span in self._entries.spans - spans:
            self._give_up(span)

    def _write(
        self, number: int, entries: list[Result], is_final: bool, is_urgent: bool
    ) -> Iterator[Change]:
        span = self._span(number)
        if is_final or is_urgent or time.monotonic() >= self._due.get(span, 0):
            self._due[span] = time.monotonic() + REWRITE_SECONDS
            # Which earlier windows are kept depends on timing, so no record may rest on them.
            entries = [*map(by_itself, entries)]
            # An estimator that was reset no longer has the window's events.
            yield from self._entries.changes(span, entries, self._entries.outdated(span))
        if is_final:
            self._finals[self._name] = including(self._finals.get(self._name, []), [number])

    def _give_up(self, span: Span) -> None:
        """Its records stay. After a reset, late events must not take their place."""
        number = self._windows.number(datetime.fromisoformat(span[0]).timestamp())
        if self._entries.outdated(span) and span == self._span(number):
            self._release(number)
        self._entries.forget(span)
        self._due.pop(span, None)

    def _release(self, number: int) -> None:
        self._watermark.released = including(self._watermark.released, [number])
        self._entries.forget(span := self._span(number))
        self._due.pop(span, None)

    def _is_final(self, number: int) -> bool:
        return holds(self._finals.get(self._name, []), number)

    def _span(self, number: int) -> Span:
        return self._windows.start(number), self._windows.start(number + 1)

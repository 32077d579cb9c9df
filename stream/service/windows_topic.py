"""What goes to `windows_topic`, and when the partitions may drop a window that it has."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple

from ..engine.results import Result
from ..engine.retention import shown
from ..engine.runs import holds, including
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
        # Unlike the entries' notes, these outlive a restore.
        self._finals, self._name = (
            state.positions[0].final_windows,
            f"{topic.name}/{windows.start(1)}",
        )

    def changes(self, held: list[HeldWindow], is_last: bool) -> Iterator[Change]:
        watermark, tracked, spans = self._watermark, self._entries.spans, set[Span]()
        ends = [last for _, last in watermark.released if held and last <= held[-1].number]
        for number, entries, is_shown, is_retired in held:
            span = self._windows.start(number), self._windows.start(number + 1)
            window = entries[0].window if entries else None
            if holds(watermark.released, number):
                continue  # Some partitions may have dropped their part of it.
            spans.add(span)
            if window and not window.closed:
                continue
            is_final = not window or window.final
            may_go = is_retired and not is_shown and (is_final or not self._windows.grace)
            # Events that came too late for their window to be kept are only a part of it.
            is_stray = not (is_shown or span in tracked) and number < max(ends, default=number)
            finals = self._finals.get(self._name, [])
            if not (is_stray or holds(finals, number)) and self._is_due(
                span, is_final, may_go or is_last
            ):
                yield from self._entries.changes(span, entries)
                if window and window.final:
                    self._finals[self._name] = including(finals, [number])
            if may_go:
                watermark.released = including(watermark.released, [number])
                spans.remove(span)
        for span in self._entries.spans - spans:
            self._entries.forget(span)
            self._due.pop(span, None)

    def _is_due(self, span: Span, is_final: bool, is_urgent: bool) -> bool:
        if is_final:
            return not self._entries.version(span).is_final
        if is_due := is_urgent or time.monotonic() >= self._due.get(span, 0):
            self._due[span] = time.monotonic() + REWRITE_SECONDS
        return is_due

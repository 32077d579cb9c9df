"""How far the whole stream has come in event time, by the partitions or their committed headers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..engine.completeness import own_window
from ..engine.partition import Partition
from ..engine.retention import shown
from ..engine.wall_clock import live_time
from ..engine.watermark import NO_WINDOW
from ..pipeline.slicing.windows import Windows
from .snapshots import Header


class StreamTime(NamedTuple):
    """The windows that an idle partition may take as closed or final, and those that are shown."""

    held: Sequence[int] = ()
    """The windows that any partition has."""
    oldest_shown: int = NO_WINDOW
    """NO_WINDOW while there is room for more, as a backlog's older windows would be shown too."""
    latest: int = NO_WINDOW
    closed_before: int = NO_WINDOW
    final_before: int = NO_WINDOW

    @classmethod
    def of(cls, headers: Sequence[Header | Partition], windows: Windows | None) -> StreamTime:
        if not (windows and (numbers := shown([h.retention for h in headers], windows.kept))):
            return cls()
        held = {window for h in headers for window in (*h.retention.events, *h.watermark.retired)}
        reached = [own_window(h.retention, windows.kept) for h in headers]
        closed = _reached_by_most(headers, numbers, reached)
        final = _reached_by_most(headers, numbers, [h.watermark.final_before for h in headers])
        if now := live_time((h.watermark for h in headers), numbers[-1], windows):
            closed = max(closed, min(windows.number(now), numbers[-1] + 1))
            final = max(final, windows.number(now - windows.grace))
        oldest_shown = numbers[0] if len(numbers) == windows.kept else NO_WINDOW
        return cls(sorted(held), oldest_shown, numbers[-1], closed, final)


def _reached_by_most(
    headers: Sequence[Header | Partition], numbers: Sequence[int], reached: Sequence[int]
) -> int:
    """The first of these windows that most of the traffic has not passed.

    For each window, a partition weighs as much as its events since the window before. So a small
    one with a fast clock ends no window, and one that has gone quiet soon holds none back.
    """
    events = np.array([[h.retention.events.get(n, 0) for n in numbers] for h in headers])
    since = np.cumsum(events[:, ::-1], axis=1)[:, ::-1]
    weights = np.column_stack([since[:, 0], since[:, :-1]])
    has_passed = np.array(reached)[:, None] > np.array(numbers)
    is_passed = 2 * (weights * has_passed).sum(axis=0) > weights.sum(axis=0)
    return numbers[-1] if is_passed.all() else numbers[int(is_passed.argmin())]

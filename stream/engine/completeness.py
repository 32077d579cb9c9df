"""Decides, over all partitions, which windows are closed and which are final.

No worker decides alone that a window is over. Each of these steps is committed before the next:

1. Each partition notes the windows that it has passed, and those that it will never add to
   (watermark.py). With nothing left to read, it takes the others' time or the wall clock's.
2. A window is closed or final when every partition's snapshot says so.
3. The owner of partition 0 writes it to `windows_topic`, and releases it once it is not shown.
4. Only then does a partition drop it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..pipeline.slicing.windows import Windows
from .partition import Partition
from .results import Window
from .retention import Retention
from .runs import holds
from .watermark import NO_WINDOW, Watermark


class Unread(NamedTuple):
    """What is known of the events that have not been read. By default, none are waiting."""

    partitions: Collection[int] | None = None
    """Those of the topic, if Kafka is read. Each may be at its own point in time."""
    is_backlogged: bool = False
    has_ended: bool = False


def own_window(retention: Retention, kept: int) -> int:
    """The oldest window that a partition's own events have not passed. One alone cannot pass it."""
    if retention.clock is None or (latest := retention.latest(kept)) is None:
        return NO_WINDOW
    return max(retention.clock, min([latest, *retention.recent[-2:]]))


def window_reached(retention: Retention, watermark: Watermark, kept: int) -> int:
    """The same, or the time that it has taken from the other partitions."""
    return max(own_window(retention, kept), watermark.passed)


def spans_of(
    numbers: Sequence[int], partitions: Sequence[Partition], windows: Windows, unread: Unread
) -> dict[int | None, Window]:
    """These windows, oldest first, each with its times and whether it is closed or final."""
    reached = max(numbers, default=0)
    if unread.partitions is not None:
        partitions = [own for own in partitions if own.number in unread.partitions]
        reached = min(window_reached(p.retention, p.watermark, windows.kept) for p in partitions)
    found: dict[int | None, Window] = {}
    for n in numbers:
        final = is_final(n, partitions, windows, unread)
        found[n] = Window(windows.start(n), windows.start(n + 1), final or n < reached, final)
    return found


def is_final(n: int, partitions: Sequence[Partition], windows: Windows, unread: Unread) -> bool:
    """A worker may yet go back, so it has to promise that it will not."""
    is_served, marks = unread.partitions is not None, (own.watermark for own in partitions)
    return (unread.has_ended and windows.grace > 0) or all(
        holds(mark.final, n) or (not is_served and n < mark.final_before) for mark in marks
    )

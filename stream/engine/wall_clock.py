"""Lets the wall clock end the windows of a stream that is read as it happens.

Events alone could never end the last window before a silence. Nor can reports under
`send = "at_end"` tell that a grace is over, as they all have their window's first moment as a time.
"""

from __future__ import annotations

import time
from collections.abc import Iterable

from ..pipeline.slicing.windows import Windows
from .partition import Partition
from .watermark import Watermark

IDLE_SECONDS = 5


class Arrivals:
    """Watches when events come to one partition's windows."""

    def __init__(self, partition: Partition) -> None:
        self._partition, self._seen, self._since = (
            partition,
            partition.retention.seen,
            time.monotonic(),
        )

    def is_quiet(self) -> bool:
        """Note any that have come, and say whether none has for a while."""
        partition, now = self._partition, time.time()
        windows, retention = partition.pipeline.slicing.windows, partition.retention
        if windows and retention.seen != self._seen:
            self._seen, self._since = retention.seen, time.monotonic()
            # Some devices always send late, which says nothing of the stream as a whole.
            if not partition.pipeline.limit.at_end or now < _deadline(
                retention.clock or 0, windows
            ):
                partition.watermark.arrived_at = int(now)
        return time.monotonic() - self._since >= IDLE_SECONDS


def live_time(marks: Iterable[Watermark], latest: int, windows: Windows) -> float | None:
    """The time that the stream has reached, or None if its last events came long after theirs."""
    is_live = 0 < max(mark.arrived_at for mark in marks) < _deadline(latest, windows)
    return time.time() - IDLE_SECONDS if is_live else None


def finalize_alone(partition: Partition, arrivals: Arrivals) -> bool:
    """For a stream of one partition. Returns whether any window has become final."""
    windows, mark = partition.pipeline.slicing.windows, partition.watermark
    may_end, before = arrivals.is_quiet() or partition.pipeline.limit.at_end, mark.final
    if windows and windows.grace and may_end:
        latest = partition.retention.latest(windows.kept)
        if latest is not None and (now := live_time([mark], latest, windows)):
            mark.finalize(partition.retention.events, windows.number(now - windows.grace))
    return mark.final != before


def _deadline(window: int, windows: Windows) -> float:
    return windows.start_seconds(window + 1) + windows.grace + IDLE_SECONDS

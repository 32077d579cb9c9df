"""Finds the other partitions' states for an estimator that learns from all partitions at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hushstream.operators.protocols import View

from .cell import Cell, Slice
from .partition import Partition


class Progress(NamedTuple):
    """How many of a partition's messages have been read, and how many are waiting."""

    read: int = 0
    unread: float = math.inf


class SharedView:
    """The partitions of a run as they are now, and those of other workers as last committed."""

    def __init__(self, partitions: Mapping[int, Partition]) -> None:
        self._partitions = partitions
        self.committed: dict[int, Callable[[Slice], Cell | None]] = {}
        """For each partition of another worker, what finds its cell for a slice."""
        self.progress: dict[int, Progress] = {}
        """For each partition of a topic, as far as the states here have counted."""
        self.notes: dict[tuple[Slice, str], dict[str, Any]] = {}

    def of(self, cell: Cell, name: str) -> View[Any]:
        """This estimator's states in the same slice of every other partition, in their order."""
        group, window = cell.place
        others = (p for n, p in sorted(self._partitions.items()) if n != cell.partition)
        held = (p.windows[window].cells.get(group) for p in others if window in p.windows)
        found = (find(cell.place) for _, find in sorted(self.committed.items()))
        live, stale = [*filter(None, held)], [*filter(None, found)]
        return View(
            tuple(own.learners[name].state for own in live),
            tuple(own.learners[name].state for own in stale),
            self.notes.setdefault((cell.place, name), {}) if self.committed else {},
            self._unread(window) * cell.pipeline.share_of(name),
            tuple(self._size_when_read(own, name) for own in (cell, *live, *stale)),
        )

    def _unread(self, window: int | None) -> float:
        """In other workers' partitions, and in those of this run that have not begun the window."""
        return sum(
            self.progress.get(number, Progress()).unread
            for number in {*self._partitions, *self.progress}
            if number not in self._partitions or window not in self._partitions[number].windows
        )

    def _size_when_read(self, cell: Cell, name: str) -> float:
        """0 where it is unknown. With windows, a backlog may belong to later ones."""
        read, unread = self.progress.get(cell.partition, Progress())
        return cell.asked(name) * (1 + unread / read) if read and cell.place.window is None else 0

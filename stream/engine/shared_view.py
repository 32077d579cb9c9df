"""Finds the other partitions' states for an estimator that learns from all partitions at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from hushstream.operators.protocols import View

if TYPE_CHECKING:
    from .cell import Cell, Slice
    from .partition import Partition


class SharedView:
    """The partitions of a run as they are now, and those of other workers as last committed."""

    def __init__(self, partitions: Mapping[int, Partition]) -> None:
        self._partitions = partitions
        self.committed: dict[int, Callable[[Slice], Cell | None]] = {}
        """For each partition of another worker, what finds its cell for a slice."""
        self.unread: dict[int, float] = {}
        """For each partition of a topic, how many of its messages no state here has counted."""
        self.notes: dict[tuple[Slice, str], dict[str, Any]] = {}

    def of(self, cell: Cell, name: str) -> View[Any]:
        """This estimator's states in the same slice of every other partition, in their order."""
        group, window = cell.place
        others = (p for n, p in sorted(self._partitions.items()) if n != cell.partition)
        live = (p.windows[window].cells.get(group) for p in others if window in p.windows)
        stale = (find(cell.place) for _, find in sorted(self.committed.items()))
        unread = sum(
            self.unread.get(number, math.inf)
            for number in {*self._partitions, *self.unread}
            if number not in self._partitions or window not in self._partitions[number].windows
        )
        notes = self.notes.setdefault((cell.place, name), {}) if self.committed else {}
        return View(_states(live, name), _states(stale, name), notes, unread)


def _states(cells: Iterable[Cell | None], name: str) -> tuple[Any, ...]:
    return tuple(cell.learners[name].state for cell in cells if cell)

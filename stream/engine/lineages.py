"""Finds the parent from which a model starts in a new group or window."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hushstream.operators.protocols import Lineage

from ..pipeline.slicing.groups import Group
from .cell import Cell, Slice

MOST_WINDOWS = 16  # That a fit looks back through, where each has too few events.
MOST_SIBLINGS = 8  # Without a total, the largest other groups stand in for it.

Notes = dict[int, dict[str, Any]]


class Lineages:
    """One estimator's lineages, as its cells are now.

    `cells_at` gives a slice's cells in all partitions, and `groups_in` a window's groups with
    their events. A lineage whose cells have not changed keeps its `earlier` notes.
    """

    def __init__(
        self,
        name: str,
        windows: Sequence[int],
        cells_at: Callable[[Slice], Sequence[Cell]],
        groups_in: Callable[[int | None], Mapping[Group, int]],
        earlier: Notes,
    ) -> None:
        self._name, self._windows, self._earlier = name, sorted(windows, reverse=True), earlier
        self._cells_at, self._groups_in = cells_at, groups_in
        self._largest: dict[int | None, list[Group]] = {}
        self.notes: Notes = {}
        """Of the lineages that were asked for, by a hash of their cells and their parents'."""

    def of(self, place: Slice) -> Lineage[Any]:
        return self._lineage([place.group], place.window, MOST_WINDOWS, False)[0]

    def _lineage(
        self, groups: Sequence[Group], window: int | None, depth: int, is_last: bool
    ) -> tuple[Lineage[Any], int]:
        """With its version. One that `is_last` has no parent but its own earlier windows."""
        cells, parent, version = self._cells(groups, window), None, 0
        before = (n for n in self._windows if window is not None and n < window)
        previous = next((n for n in before if self._cells(groups, n)), None) if depth else None
        if previous is not None:
            parent, version = self._lineage(groups, previous, depth - 1, is_last)
        elif not is_last and groups[0] and (wider := self._wider(groups[0], window)):
            parent, version = self._lineage(wider, window, MOST_WINDOWS, True)
            parent = replace(parent, includes_child=wider == [()])
        version = hash((version, *((own.partition, own.place, own.events) for own in cells)))
        notes = self.notes.setdefault(version, self._earlier.get(version, {}))
        return Lineage([own.learners[self._name].state for own in cells], parent, notes), version

    def _wider(self, group: Group, window: int | None) -> list[Group]:
        """The total, or else the largest other groups, of this window and the one before."""
        if window not in self._largest:
            before = [n for n in self._windows if window is not None and n < window][:1]
            sizes = sum((Counter(self._groups_in(n)) for n in (window, *before)), Counter[Group]())
            self._largest[window] = sorted(sizes, key=lambda own: (bool(own), -sizes[own], own))
        largest = self._largest[window][:MOST_SIBLINGS]
        return [()] if () in largest else [own for own in largest if own != group]

    def _cells(self, groups: Sequence[Group], window: int | None) -> list[Cell]:
        cells = (cell for group in groups for cell in self._cells_at(Slice(group, window)))
        return [cell for cell in cells if cell.events and self._name in cell.learners]

"""Finds the other partitions' states for an estimator that learns from all partitions at once.

Sums add across partitions, but a model that takes steps must know what the others have learned. It
changes only its own state, which is committed with its partition's offset. So counts stay exact,
though estimates may depend a little on timing. With one partition the view is empty.

A dense fit takes the view only if it races or publishes scores. A sparse fit learns on the sum of
all partitions' shares.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from hushstream.operators.protocols import Lineage, View

from ..pipeline import Pipeline
from ..pipeline.slicing.groups import Group
from .cell import Cell, Slice
from .group_sizes import has_few_users, is_small
from .lineages import Lineages, Notes
from .partition import Partition

MOST_NOTES = 1024  # On parents, of which a busy one has a new version after each batch.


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
        self._parents: dict[str, Notes] = {}

    def of(self, cell: Cell, name: str) -> View[Any]:
        """This estimator's states in the same slice of every other partition, in their order."""
        live = [own for own in self._live(cell.place) if own.partition != cell.partition]
        stale, window = self._stale(cell.place), cell.place.window
        return View(
            tuple(own.learners[name].state for own in live),
            tuple(own.learners[name].state for own in stale),
            self.notes.setdefault((cell.place, name), {}) if self.committed else {},
            self._unread(window) * cell.pipeline.share_of(name),
            tuple(self._size_when_read(own, name) for own in (cell, *live, *stale)),
            partial(self._parent, cell, name),
        )

    def _live(self, place: Slice) -> list[Cell]:
        windows = (own.windows.get(place.window) for _, own in sorted(self._partitions.items()))
        return [*filter(None, (own.cells.get(place.group) for own in windows if own))]

    def _stale(self, place: Slice) -> list[Cell]:
        return [*filter(None, (find(place) for _, find in sorted(self.committed.items())))]

    def _parent(self, cell: Cell, name: str) -> Lineage[Any] | None:
        windows = {n for own in self._partitions.values() for n in own.windows if n is not None}
        cells_at = cache(partial(self._shown, cell.pipeline, name))
        groups_in = partial(self._groups_in, cell.pipeline)
        known = self._parents.setdefault(name, {})
        lineages = Lineages(name, [*windows], cells_at, groups_in, known)
        parent = lineages.of(cell.place).parent
        if len(known) > MOST_NOTES:
            known.clear()
        known |= lineages.notes
        return parent

    def _shown(self, pipeline: Pipeline, name: str, place: Slice) -> list[Cell]:
        """A slice's cells, unless [input] min_group_size withholds what they know."""
        cells = [own for own in self._live(place) + self._stale(place) if name in own.learners]
        if not pipeline.input.min_group_size:
            return cells
        used = sum(own.asked(name) - own.learners[name].skips.total() for own in cells)
        is_hidden = is_small(pipeline, cells) or has_few_users(pipeline, cells, name, used)
        return [] if is_hidden else cells

    def _groups_in(self, pipeline: Pipeline, window: int | None) -> Counter[Group]:
        sizes = Counter[Group]()
        for own in (own for own in self._partitions.values() if window in own.windows):
            sizes.update({group: cell.events for group, cell in own.windows[window].cells.items()})
        if pipeline.input.min_group_size:  # The total has the events of withheld groups too.
            del sizes[()]
        return sizes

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

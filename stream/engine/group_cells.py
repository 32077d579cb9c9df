"""Deals a window's events to its groups' cells, and decides which groups have a place."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise

import numpy as np

from hushstream.operators.arrays import Edges, Ints
from hushstream.operators.codes import SkipCause

from ..decoding.batch import Batch
from ..pipeline.slicing.groups import Group, Groups
from .cell import Cell, Learned, learn_in_cells
from .overflow import Overflow
from .randomizer import Randomizer

SHORTEST_STEP = 1024  # Events dealt at a time, while groups are changing places.
EVENTS_TOGETHER = 2**15  # Of several groups in one call, so that its arrays stay in the cache.


class GroupCells:
    """The cells of one window of one partition: one for each group that has a place."""

    def __init__(
        self, groups: Groups, new_cell: Callable[[Group], Cell], randomizer: Randomizer
    ) -> None:
        self._groups, self._new_cell, self._randomizer = groups, new_cell, randomizer
        self.cells: dict[Group, Cell] = {}
        self.overflow: Overflow | None = None
        """Once a group has found no room."""

    @property
    def events(self) -> int:
        """With those of groups that lost their place. A total would count them all again."""
        cells = (cell for group, cell in self.cells.items() if group or not self._groups.total)
        return (self.overflow.dropped if self.overflow else 0) + sum(c.events for c in cells)

    def learn(self, batch: Batch) -> Iterator[Learned]:
        if not self._groups.fields:
            yield self._cell(()).learn(batch)
            return
        # In the stream's order, so that an event's noise does not depend on the batches.
        reports = self._randomizer.unplanned(batch, self.events)
        for dealt in self._deal(batch):
            # One gather for each column, after which each group is a slice.
            cells, rows = [*map(self._cell, dealt)], np.concatenate([*dealt.values()])
            events, ordered = batch.take(rows), {n: own.rows(rows) for n, own in reports.items()}
            edges = [*accumulate(map(len, dealt.values()), initial=0)]
            for first, last in pairwise(_cuts(edges)):
                part = slice(edges[first], edges[last])
                own = {name: column.rows(part) for name, column in ordered.items()}
                ends = [edge - part.start for edge in edges[first : last + 1]]
                yield learn_in_cells(cells[first:last], events.take(part), ends, own)
        if self._groups.total:  # From the same reports, so it costs no epsilon.
            learn_in_cells([self._cell(())], batch, [0, batch.size], reports)

    def begin_total(self) -> None:
        """Of a window that had none. The events so far are in the groups' cells alone."""
        earlier, events = [*self.cells.values()], self.events
        total = self._cell(())
        total.events = total.missed = events
        for name, learner in total.learners.items():
            learner.not_asked = sum(cell.learners[name].not_asked for cell in earlier)
            learner.skips[SkipCause.STARTED_LATE] = total.asked(name)

    def _cell(self, group: Group) -> Cell:
        if group not in self.cells:
            self.cells[group] = self._new_cell(group)
        return self.cells[group]

    def _deal(self, batch: Batch) -> Iterator[dict[Group, Ints]]:
        """Each group's rows, while the groups stay in place. They must be learned at once."""
        start, step = 0, batch.size
        while start < batch.size:
            rows, claimant = self._split(batch.take(slice(start, start + step)))
            if rows:
                yield {group: start + own for group, own in rows.items()} if start else rows
            if claimant and self.overflow:
                self._consider(claimant, self.overflow)
            dealt = sum(map(len, rows.values()))
            start, step = start + dealt, max(SHORTEST_STEP, 2 * dealt)

    def _split(self, batch: Batch) -> tuple[dict[Group, Ints], Group]:
        """Each cell's rows, up to the first event of a group that may now deserve a place."""
        groups, cells = self._groups, self.cells
        room = groups.limit - len(cells.keys() - {(), groups.overflow})
        rows, waiting = dict[Group, Ints](), dict[Group, Ints]()
        for group, own in groups.split(batch.columns):
            if group == groups.overflow:
                rows[group] = np.append(rows[group], own) if group in rows else own
            elif group in cells or room > 0:
                rows[group], room = own, room - (group not in cells)
                if group not in cells and self.overflow:
                    self._admit(group, self.overflow)
            else:
                waiting[group] = own
        claim = None
        if waiting:
            self.overflow = self.overflow or Overflow()
            claim = self.overflow.count(waiting, groups.limit)
        overflowing = [*waiting.values(), *(o for g, o in rows.items() if g == groups.overflow)]
        if overflowing:
            rows[groups.overflow] = np.sort(np.concatenate(overflowing))
        if not claim:
            return rows, ()
        claimant, stop = claim
        return {group: own[own < stop] for group, own in rows.items() if own[0] < stop}, claimant

    def _consider(self, claimant: Group, overflow: Overflow) -> None:
        """Admit a group that has grown large, evicting the smallest if the window is full."""
        groups = self._groups
        sizes = sorted(
            (cell.events + cell.missed, group)
            for group, cell in self.cells.items()
            if group and group != groups.overflow
        )
        if overflow.admits(claimant, sizes[-groups.limit][0]):
            if len(sizes) >= groups.limit + groups.spare:
                overflow.dropped += self.cells.pop(sizes[0][1]).events
            self._admit(claimant, overflow)

    def _admit(self, group: Group, overflow: Overflow) -> None:
        self._cell(group).missed = overflow.take(group)


def _cuts(edges: Edges) -> list[int]:
    """Between which parts to cut, for about EVENTS_TOGETHER events at a time."""
    cuts = {bisect_left(edges, events) for events in range(0, edges[-1], EVENTS_TOGETHER)}
    return sorted({*cuts, len(edges) - 1})

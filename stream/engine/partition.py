"""The path of a batch through one partition: the stages, then its window, its group and a cell."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from hushstream.operators.arrays import Bools, Ints, tally

from ..decoding.batch import Batch
from ..pipeline import Pipeline
from ..pipeline.slicing.groups import Group
from ..pipeline.slicing.windows import Windows
from .cell import Cell, Learned, Slice, ViewOf, randomizer_for
from .counts import Counts
from .group_cells import GroupCells
from .people import People
from .recent_ids import RecentIds
from .retention import Retention, Turnover
from .runs import Runs, holds, including, joined, within
from .sampler import Sampler
from .stages import pass_through, stages_of
from .watermark import Watermark


class Partition:
    """The state of one partition, with the stages that its events pass through."""

    def __init__(
        self,
        pipeline: Pipeline,
        number: int,
        seed: int | None,
        people: People | None,
        view_of: ViewOf,
    ) -> None:
        self._view_of = view_of
        self.pipeline, self.number, self.seed, self.people = pipeline, number, seed, people
        self.counts, self.ids = Counts(), RecentIds(pipeline.input.remembered_ids)
        self.retention, self.watermark = Retention(), Watermark()
        self.retires_windows = False
        """Whether it holds the windows that its clock drops, until `release` is called."""
        self.windows: dict[int | None, GroupCells] = {}
        """By number. Without windows, there is one under None."""
        sampler = Sampler(pipeline, number, seed)
        self._stages = stages_of(pipeline, self.ids, people, pipeline.needed_fields, sampler)

    def learn(self, batch: Batch) -> Iterator[Learned]:
        """Yields the events as cells learn them. It must be run to its end."""
        windows = self.pipeline.slicing.windows
        batch = pass_through(self._stages, batch, self.counts)
        for piece in batch.pieces(self.pipeline.events_at_once):
            for window, events in self._by_window(piece, windows) if windows else [(None, piece)]:
                yield from self.window(window).learn(events)

    def window(self, number: int | None) -> GroupCells:
        """Its cells. They are made if it has none."""
        if number not in self.windows:
            groups, new_cell = self.pipeline.slicing.groups, partial(self._new_cell, number)
            randomizer = randomizer_for(self.pipeline, self.number, Slice((), number), self.seed)
            self.windows[number] = GroupCells(groups, new_cell, randomizer)
        return self.windows[number]

    def hold(self, cell: Cell) -> None:
        """Take a cell that was loaded."""
        self.window(cell.place.window).cells[cell.place.group], cell.view_of = cell, self._view_of

    def cells(self) -> Iterator[Cell]:
        return (cell for window in self.windows.values() for cell in window.cells.values())

    def release(self, may_go: Callable[[int], bool]) -> None:
        for number in [*filter(may_go, self.watermark.retired)]:
            if number not in self.retention.events:
                self.drop_window(number)

    def withhold_rest_of_period(self) -> None:
        """For a crowd that forgets who was counted, as they could be shown twice in one period."""
        windows, periods = self.pipeline.slicing.windows, self.pipeline.limit.periods
        if windows and periods and (latest := self.retention.latest(windows.kept)) is not None:
            end = periods.start_seconds(periods.number(windows.start_seconds(latest)) + 1)
            rest = latest, windows.number(end - 1)
            self.watermark.withheld = joined([*self.watermark.withheld, rest])

    def lacks_events(self, window: int) -> bool:
        """Whether it has ever dropped more than strays of this window."""
        return self.retention.has_dropped(window) and not self.watermark.retired.get(window)

    def drop_window(self, number: int | None) -> None:
        if number is not None:
            self.watermark.retired.pop(number, None)
        if window := self.windows.pop(number, None):
            self.counts.expired += window.events
            if self.pipeline.crowd and number is not None and holds(self.watermark.final, number):
                self.watermark.withheld = including(self.watermark.withheld, [number])

    def _new_cell(self, window: int | None, group: Group) -> Cell:
        cell = Cell(self.pipeline, self.number, Slice(group, window), self.seed)
        cell.view_of = self._view_of
        is_overflow = group and group == self.pipeline.slicing.groups.overflow
        if window is not None and not is_overflow and self._would_follow(group, window):
            held = ((n, own) for n, own in self.windows.items() if n is not None and n < window)
            if earlier := {n: own.cells[group] for n, own in held if group in own.cells}:
                cell.follow(earlier[max(earlier)])
        return cell

    def _would_follow(self, group: Group, window: int) -> bool:
        """Whether this group's next event in this window starts a search from an earlier window."""
        own = self.windows.get(window)
        return bool(self.pipeline.steering) and not (own and (own.overflow or group in own.cells))

    def _by_window(self, batch: Batch, windows: Windows) -> Iterator[tuple[int | None, Batch]]:
        """Cuts the batch wherever a window comes or goes, or a cell follows an earlier one, so
        that what it follows does not depend on the batches."""
        batch = batch.only(~np.isnan(batch.columns[windows.field]))
        numbers = windows.numbers(batch.columns[windows.field])
        held, firsts = {*self.retention.events}, self._first_rows(batch, numbers)
        clock, seen, dropped = self.retention.clock, self.retention.seen, self.retention.dropped
        turnovers, start = self.retention.admit(numbers, windows.kept, windows.grace > 0), 0
        counted = ~within(self.watermark.final, numbers)  # These stay final without `grace` too.
        if windows.grace and batch.size:
            changes = [(0, Turnover(clock or 0, [*held])), *turnovers.items()]
            counted = ~self.watermark.admit(batch, numbers, windows, changes, seen)
            self.retention.out_of_window += batch.size - int(np.count_nonzero(counted))
        for row in sorted({*turnovers, *firsts}):
            if row in turnovers or self._would_follow(firsts[row], int(numbers[row])):
                rows, start = slice(start, row), row
                yield from self._held_events(batch.take(rows), numbers[rows], counted[rows], held)
                if turnover := turnovers.get(row):
                    held = held.union(turnover.opened).difference(turnover.gone)
                    self._let_go(turnover, dropped)
        rows = slice(start, None)
        yield from self._held_events(batch.take(rows), numbers[rows], counted[rows], held)

    def _let_go(self, turnover: Turnover, dropped_before: Runs) -> None:
        for window in turnover.gone:
            if self.retires_windows and window in self.windows:
                self.watermark.retired.setdefault(window, not holds(dropped_before, window))
            else:
                self.drop_window(window)

    def _held_events(
        self, batch: Batch, numbers: Ints, counted: Bools, held: set[int]
    ) -> Iterator[tuple[int | None, Batch]]:
        """The counted events of each window that is held, the newest first. The others expire."""
        self.counts.expired += batch.size
        for window, count in reversed(tally(numbers[counted]).items()):
            if window in held:
                self.counts.expired -= count
                yield window, batch.only(counted & (numbers == window))

    def _first_rows(self, batch: Batch, windows: Ints) -> dict[int, Group]:
        """Where each group first appears in each window."""
        groups = self.pipeline.slicing.groups
        if not (self.pipeline.steering and groups.fields and batch.size):
            return {}
        return {
            row: group
            for group, rows in groups.split(batch.columns)
            for row in rows[np.unique(windows[rows], return_index=True)[1]].tolist()
        }

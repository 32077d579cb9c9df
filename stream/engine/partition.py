"""One partition, which is an independent stream: counts its events, and deals them to cells."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate

import numpy as np
from msgspec import Struct

from hushstream.operators.arrays import Ints
from hushstream.operators.contract import Column

from ..decoding.batch import REPORT_ID, Batch
from ..errors import InputError
from ..pipeline import Pipeline
from ..pipeline.columns import Columns
from ..pipeline.slicing.groups import Group
from ..pipeline.slicing.windows import Windows
from .cell import Cell, Slice
from .counts import Counts
from .history import History
from .overflow import Overflow
from .randomizer import gathered
from .recent_ids import RecentIds
from .retention import Retention

Forward = Callable[[Mapping[str, Column], Columns], None]
"""Takes some events' reports, by privatizer, and their fields."""

SHORTEST_STEP = 1024  # Events dealt at a time, while groups are changing places.


class Position(Struct):
    """How far a partition of a topic has been read."""

    topic: str
    topic_id: str
    offset: int
    """Of the next message."""
    lost: int = 0
    """Offsets that were deleted before they were read."""
    committed_at: float = 0.0
    unpublished: int = 0
    """Reports that were too large for their topic."""


class Partition:
    def __init__(self, pipeline: Pipeline, number: int, seed: int | None) -> None:
        self.pipeline, self.number, self.seed = pipeline, number, seed
        self.counts, self.privacy_holds = Counts(), seed is None
        self.position: Position | None = None
        self.cells: dict[int | None, dict[Group, Cell]] = {}
        """By window and group."""
        self.retention, self.ids = Retention(), RecentIds(pipeline.input.remembered_ids)
        self.overflowed: dict[int | None, Overflow] = {}
        """By window, where a group found no room."""
        self.report_versions = 1
        """The most differently noised versions of any one report that were written to Kafka."""
        self.discarded = Counter[str]()
        """By estimator, the events that it lost by a reset when this partition was loaded."""
        self.history = History(pipeline)
        """Of the whole stream, if this partition keeps it."""

    def feed(self, batch: Batch, forward: Forward | None = None) -> None:
        self.privacy_holds &= not batch.seeded
        slicing = self.pipeline.slicing
        if batch.size and slicing.windows and slicing.windows.field not in batch.columns:
            raise InputError("these events have no Kafka timestamps; set [input] time")
        if any(estimator.follows_events for estimator in self.pipeline.estimators.values()):
            batch = batch.numbered(self.counts.read)
        if (
            REPORT_ID in batch.columns
            and (again := self.ids.repeats(batch.columns[REPORT_ID])).any()
        ):
            self.counts.add_repeats(int(again.sum()))
            batch = replace(batch.only(~again), rejections=batch.rejections)
        passing = slicing.filter.passes(batch.columns) if batch.size else None
        wanted = batch if passing is None else batch.only(passing)
        self.counts.add(batch, wanted, self.pipeline.needed_fields)
        self.counts.note_answers(wanted, self.pipeline.exposed_fields)
        for piece in wanted.pieces(self.pipeline.events_at_once):
            parts = self._by_window(piece, slicing.windows) if slicing.windows else [(None, piece)]
            for window, events in parts:
                reports = self._learn(window, events, forward is not None)
                if forward:
                    forward(reports, events.columns)

    def cell(self, group: Group, window: int | None) -> Cell:
        cells = self.cells.setdefault(window, {})
        if group not in cells:
            cells[group] = Cell(self.pipeline, self.number, Slice(group, window), self.seed)
            earlier = [
                w
                for w in self.retention.events
                if self.pipeline.steering and w < (window or 0) and group in self.cells.get(w, ())
            ]
            if earlier and (not group or group != self.pipeline.slicing.groups.overflow):
                cells[group].follow(self.cells[max(earlier)][group])
        return cells[group]

    def events_in(self, window: int | None) -> int:
        total, cells = self.pipeline.slicing.groups.total, self.cells.get(window, {})
        dropped = self.overflowed[window].dropped if window in self.overflowed else 0
        return dropped + sum(cell.events for group, cell in cells.items() if group or not total)

    def drop_window(self, window: int | None) -> None:
        self.counts.expired += self.events_in(window)
        self.cells.pop(window, None)
        self.overflowed.pop(window, None)

    def _by_window(self, batch: Batch, windows: Windows) -> Iterator[tuple[int | None, Batch]]:
        """Cuts the batch wherever a window comes or goes, and takes the newest first, so that
        what a new one follows does not depend on the batches."""
        batch = batch.only(~np.isnan(batch.columns[windows.field]))
        numbers, retention, start = windows.numbers(batch.columns[windows.field]), self.retention, 0

        def held_rows(stop: int, held: set[int]) -> Iterator[tuple[int | None, Batch]]:
            for window in np.unique(numbers[start:stop])[::-1].tolist():
                rows = start + np.flatnonzero(numbers[start:stop] == window)
                if window in held:
                    yield window, batch.take(rows)
                else:
                    self.counts.expired += len(rows)

        held, firsts = set(retention.events), self._first_rows(batch, numbers)
        for row, window in enumerate(numbers.tolist()):
            evicted = retention.admit(window, windows.kept)
            if evicted is not None or (row in firsts and self._may_open(firsts[row], window)):
                yield from held_rows(row, held)
                start, held = row, set(retention.events)
                for gone in evicted or ():
                    self.drop_window(gone)
        yield from held_rows(batch.size, held)

    def _first_rows(self, batch: Batch, windows: Ints) -> dict[int, Group]:
        """Where each group first appears in each window, and so may follow its last one."""
        groups = self.pipeline.slicing.groups
        if not (self.pipeline.steering and groups.fields and batch.size):
            return {}
        return {
            row: group
            for group, rows in groups.split(batch.columns)
            for row in rows[np.unique(windows[rows], return_index=True)[1]].tolist()
        }

    def _may_open(self, group: Group, window: int) -> bool:
        return window not in self.overflowed and group not in self.cells.get(window, ())

    def _learn(self, window: int | None, batch: Batch, forwarding: bool) -> Mapping[str, Column]:
        groups = self.pipeline.slicing.groups
        if not groups.fields:
            return self.cell((), window).learn(batch, _sent(batch))
        parts, start, step = [], 0, batch.size
        while start < batch.size:
            rows, claimant = self._by_group(window, piece := batch.take(slice(start, start + step)))
            if rows:
                # One gather for each column, after which each group is a slice.
                ordered = piece.take(np.concatenate([*rows.values()]))
                ends = accumulate(map(len, rows.values()))
                for (group, own), end in zip(rows.items(), ends, strict=True):
                    events = ordered.take(slice(end - len(own), end))
                    reports = self.cell(group, window).learn(events, _sent(events))
                    parts.append((start + own, reports))
            if claimant:
                self._consider(claimant, window)
            dealt = sum(map(len, rows.values()))
            start, step = start + dealt, max(SHORTEST_STEP, 2 * dealt)
        reports = gathered(parts) if groups.total or forwarding else {}
        if groups.total:  # From the same reports, so it costs no epsilon.
            self.cell((), window).learn(batch, reports)
        return reports

    def _by_group(self, window: int | None, batch: Batch) -> tuple[dict[Group, Ints], Group]:
        """Each cell's rows, up to the first event of a group that may now deserve a place."""
        groups, cells = self.pipeline.slicing.groups, self.cells.get(window, {})
        room = groups.limit - len(cells.keys() - {(), groups.overflow})
        rows, waiting = dict[Group, Ints](), dict[Group, Ints]()
        for group, own in groups.split(batch.columns):
            if group == groups.overflow:
                rows[group] = np.append(rows[group], own) if group in rows else own
            elif group in cells or room > 0:
                rows[group], room = own, room - (group not in cells)
                if group not in cells and window in self.overflowed:
                    self._give_place(group, window)
            else:
                waiting[group] = own
        claim = None
        if waiting:
            claim = self.overflowed.setdefault(window, Overflow()).count(waiting, groups.limit)
        if overflowing := [
            *waiting.values(),
            *(o for g, o in rows.items() if g == groups.overflow),
        ]:
            rows[groups.overflow] = np.sort(np.concatenate(overflowing))
        if not claim:
            return rows, ()
        claimant, stop = claim
        return {group: own[own < stop] for group, own in rows.items() if own[0] < stop}, claimant

    def _consider(self, claimant: Group, window: int | None) -> None:
        """It takes a spare place, or else that of the smallest group."""
        groups, cells = self.pipeline.slicing.groups, self.cells[window]
        sizes = sorted(
            (cell.events + cell.missed, group)
            for group, cell in cells.items()
            if group and group != groups.overflow
        )
        if self.overflowed[window].admits(claimant, sizes[-groups.limit][0]):
            if len(sizes) >= groups.limit + groups.spare:
                self.overflowed[window].dropped += cells.pop(sizes[0][1]).events
            self._give_place(claimant, window)

    def _give_place(self, group: Group, window: int | None) -> None:
        cell = Cell(self.pipeline, self.number, Slice(group, window), self.seed)
        cell.missed = self.overflowed[window].take(group)
        self.cells.setdefault(window, {})[group] = cell


def _sent(batch: Batch) -> dict[str, Column] | None:
    if batch.reports is None:
        return None
    return {name: Column(sent.values, sent.centres) for name, sent in batch.reports.items()}

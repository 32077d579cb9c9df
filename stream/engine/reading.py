"""Reads each estimator's findings from the cells of a group, and withholds those of too few."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from datetime import UTC
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from hushstream.operators.clusters import Clusters, Sums, along_the_stream, by_unit
from hushstream.operators.codes import Status, WarningCode
from hushstream.operators.estimators.dependence import ClusterRobust
from hushstream.operators.estimators.drift import BlockSums, changes
from hushstream.operators.estimators.impossible import SumsReports, checked_by_blocks
from hushstream.operators.estimators.intervals import one_look
from hushstream.operators.findings import Finding, Selection
from hushstream.operators.protocols import FollowsEvents, Lineage, ScoresEvents, Searches, Steers

from ..pipeline import Pipeline
from ..pipeline.slicing.groups import Group
from .cell import Cell, Slice
from .group_sizes import has_few_users, hiding_new_categories
from .lineages import Lineages, Notes
from .served_models import Serve
from .unlisted import unlisted_terms


class Merged(NamedTuple):
    """The cells of all partitions that make up one group of the results, in one window."""

    cells: list[Cell]
    folded: list[Cell]
    """Of other groups, which found no room or were too small once all partitions were counted."""
    events: int
    warning: WarningCode | None = None
    dropped: int = 0
    """Of the events, those that no cell holds: their groups lost their place, or are hidden."""
    ordered: Sequence[Cell] = ()
    """Cells that had nearly the same events in the stream's order, where `folded` have lost it."""
    crowd: int = 0
    """Under [privacy] crowd, the people in the smallest part of it that readers see."""


class Reading(NamedTuple):
    """What one estimator makes of some cells."""

    merged: Merged
    findings: list[Finding]
    withheld: int
    """Events that it has used, and may not show."""
    serve: Serve | None = None
    """Of a group's newest fit."""


Remembered = dict[tuple[Slice, bool], tuple[list[int], list[Finding], int]]


class CellReader:
    """Reads one estimator's findings from cells. It remembers them, as most cells do not change."""

    def __init__(self, pipeline: Pipeline, name: str) -> None:
        self.pipeline, self.name, self.estimator = pipeline, name, pipeline.estimators[name]
        self._fewest = pipeline.input.min_group_size or 0
        self._latest: Remembered = {}
        self._notes: Notes = {}
        self._measured: dict[Slice, tuple[Finding, dict[str, Selection], Finding]] = {}

    def read(self, slices: Mapping[Slice, Merged]) -> dict[Slice, Reading]:
        earlier, self._latest = self._latest, {}
        has_total = self.name in self.pipeline.estimators_in(())
        readings = {
            place: self._reading(place, merged, earlier)
            for place, merged in slices.items()
            if place.group or has_total or not (merged.cells or merged.ordered)
        }
        if self._fewest and has_total:
            by_window: dict[int | None, list[Reading]] = {}
            for place, reading in readings.items():
                if place.group:
                    by_window.setdefault(place.window, []).append(reading)
            for window, parts in by_window.items():
                total = readings.get(place := Slice((), window))
                if total and self._would_reveal(total, parts):
                    readings[place] = self._reading(place, _rebuilt(total.merged, parts), earlier)
        return readings | self._served(readings) | self._with_unlisted(readings)

    def _with_unlisted(self, readings: Mapping[Slice, Reading]) -> dict[Slice, Reading]:
        """Each group that is shown, with its shares of the terms that others list."""
        if not isinstance(self.estimator, Searches):
            return {}
        shown = {
            place: own.findings[0]
            for place, own in readings.items()
            if own.findings[0].n and own.findings[0].status != Status.COLLECTING
        }
        earlier, self._measured = self._measured, {}
        for place, terms in unlisted_terms(shown, self.pipeline.slicing.groups).items():
            found, last = shown[place], earlier.get(place)
            if last and last[0] is found and last[1] == terms:
                self._measured[place] = last
            elif terms:
                cells = readings[place].merged.cells + readings[place].merged.folded
                states = [cell.learners[self.name].state for cell in cells]
                clusterings = self._clusterings_of(readings[place].merged)
                with one_look(bool(self.pipeline.crowd)):
                    unlisted = self.estimator.measure(states, clusterings, terms)
                if WarningCode.IMPOSSIBLE_REPORTS in found.warnings:
                    unlisted = {name: own.without_interval() for name, own in unlisted.items()}
                self._measured[place] = found, terms, replace(found, unlisted=unlisted)
        return {at: readings[at]._replace(findings=[own[2]]) for at, own in self._measured.items()}

    def _clusterings_of(self, merged: Merged) -> list[Clusters]:
        cells = merged.cells + merged.folded
        sums = [cell.learners[self.name].block_sums for cell in merged.ordered or cells]
        return [] if self.pipeline.crowd else self._clusterings(cells, sums)

    def _served(self, readings: Mapping[Slice, Reading]) -> dict[Slice, Reading]:
        """Each group's newest fit, with how to serve it. What is withheld is no one's parent."""
        if not isinstance(self.estimator, ScoresEvents):
            return {}
        shown = {place: own for place, own in readings.items() if own.findings[0].n}
        cells = {place: own.merged.cells + own.merged.folded for place, own in shown.items()}
        sizes: dict[int | None, dict[Group, int]] = {}
        for place, own in shown.items():
            sizes.setdefault(place.window, {})[place.group] = own.findings[0].n
        windows = [number for number in sizes if number is not None]
        lineages = Lineages(
            self.name, windows, lambda at: cells.get(at, ()), sizes.__getitem__, self._notes
        )
        served, encoders = {}, self.pipeline.fingerprints.encoders.get(self.name)
        for place in {at.group: at for at in sorted(shown, key=lambda at: at.window or 0)}.values():
            serve = partial(
                _serve, self.estimator, encoders, shown[place].findings, lineages.of(place)
            )
            served[place] = shown[place]._replace(serve=serve)
        self._notes = lineages.notes
        return served

    def _would_reveal(self, total: Reading, parts: Sequence[Reading]) -> bool:
        """A few people's events that no group shows would be the total less the groups."""
        unseen = total.findings[0].n - sum(part.findings[0].n for part in parts)
        hidden = max(unseen, sum(part.withheld for part in parts))
        cells = [
            c for part in parts if part.withheld for c in part.merged.cells + part.merged.folded
        ]
        return not total.withheld and self._are_few(cells, hidden)

    def _are_few(self, cells: Sequence[Cell], used: int) -> bool:
        return used > 0 and has_few_users(self.pipeline, cells, self.name, used)

    def _reading(self, place: Slice, merged: Merged, earlier: Remembered) -> Reading:
        # A group that lost its place and won it back has missed more.
        cells = (*merged.cells, *merged.folded, *merged.ordered)
        version = [n for cell in cells for n in (cell.events, cell.missed)]
        last = earlier.get(key := (place, bool(merged.ordered)))
        self._latest[key] = (
            last if last and last[0] == version else (version, *self._findings(merged))
        )
        return Reading(merged, *self._latest[key][1:])

    def _findings(self, merged: Merged) -> tuple[list[Finding], int]:
        """And how many events are withheld."""
        name, clock = self.name, self.pipeline.slicing.clock
        # Groups that asked at their own centres do not add up to their mixture.
        cells = merged.cells + ([] if name in self.pipeline.steering else merged.folded)
        estimator = hiding_new_categories(self.pipeline, cells, name)
        ordered, states = merged.ordered or cells, [cell.learners[name].state for cell in cells]
        learners = (cell.learners[name] for cell in ordered)
        sums = [own.block_sums.as_if_upgraded(own.estimator, own.state) for own in learners]
        if isinstance(estimator, ClusterRobust):
            found = estimator.read_clustered(states, self._clusterings(cells, sums))
        else:
            found = estimator.read(states)
        if isinstance(estimator, SumsReports):
            found = checked_by_blocks(
                estimator, found, sums, lambda: self._clusterings(cells, sums)
            )
        if self._are_few(cells, found[0].n):
            blanks = (replace(empty, status=Status.WITHHELD) for empty in estimator.read([]))
            return [blank.warned(WarningCode.SMALL_GROUPS) for blank in blanks], found[0].n
        blocks = [(own, cell.asked(name)) for own, cell in zip(sums, ordered, strict=True)]
        if isinstance(estimator, Steers) and not estimator.shows_drift_in_blocks(states):
            blocks = []
        places = changes(estimator, blocks, clock.zone if clock else UTC)
        needs_order = (
            math.isfinite(estimator.drift_test.memory) or not self.pipeline.input.independent
        )
        lacks_order = _share_a_partition(cells if isinstance(estimator, FollowsEvents) else ordered)
        is_in_doubt = needs_order and lacks_order and found[0].n > 0
        judged = (_with_partitions(f if f.status else f.judged_as_shares(), cells) for f in found)
        return [
            finding.changed(places).warned(WarningCode.POOLED, is_in_doubt) for finding in judged
        ], 0

    def _clusterings(self, cells: Sequence[Cell], streams: Sequence[BlockSums]) -> list[Clusters]:
        name, test = self.name, self.estimator.drift_test
        blocks = [own.for_dependence(test) for own in streams]
        sums = (cell.learners[name].bucket_sums for cell in cells)
        buckets = [Sums.of_rows(own) for own in sums if own is not None]
        return by_unit(buckets) + (
            [] if self.pipeline.input.independent else along_the_stream(blocks)
        )


def _serve(
    model: ScoresEvents, encoders: str | None, findings: list[Finding], lineage: Lineage[Any]
) -> list[Finding]:
    read, served = lineage.notes.get("served", (None, findings))
    if read is not findings:
        lineage.notes["served"] = findings, (served := model.served(findings, lineage))
    return [replace(f, served=f.served and replace(f.served, encoders=encoders)) for f in served]


def _rebuilt(total: Merged, parts: Sequence[Reading]) -> Merged:
    """From the groups that are shown."""
    shown = [
        c for part in parts if not part.withheld for c in part.merged.cells + part.merged.folded
    ]
    left_out = total.events - sum(cell.events for cell in shown)
    ordered = total.ordered or total.cells
    return Merged([], shown, total.events, WarningCode.SMALL_GROUPS, left_out, ordered=ordered)


def _share_a_partition(cells: Sequence[Cell]) -> bool:
    """If so, nothing says in which order their events came."""
    return len({cell.partition for cell in cells}) < len(cells)


def _with_partitions(finding: Finding, cells: Sequence[Cell]) -> Finding:
    """An estimator knows a stream only by its place among the states that it read."""
    outliers = (replace(o, partition=cells[o.partition].partition) for o in finding.outliers)
    return replace(finding, outliers=tuple(outliers)) if finding.outliers else finding

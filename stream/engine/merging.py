"""Merges the partitions' cells into results and plans."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
from msgspec import UNSET, UnsetType

from hushstream.operators.codes import SkipCause, WarningCode
from hushstream.operators.contract import Plan
from hushstream.operators.protocols import CountsSkips

from ..pipeline import Pipeline
from ..pipeline.slicing.groups import Group
from .cell import Cell, Slice
from .comparing import compared
from .completeness import Unread, spans_of
from .crowds import CrowdReader, as_shown
from .group_sizes import has_few_users, is_small
from .misreadings import Misreadings
from .partition import Partition
from .plans import Plans
from .promise import privacy_of
from .reading import CellReader, Merged
from .results import Result, Results, Window
from .retention import shown
from .runs import holds
from .served_models import LazyResults, ServedModels
from .window_changes import WindowChanges


class Merger:
    """Makes a pipeline's results and plans from the cells of all its partitions."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.slicing = pipeline, pipeline.slicing
        reader = CrowdReader if pipeline.crowd else CellReader
        self._readers = {name: reader(pipeline, name) for name in pipeline.estimators}
        self._window_changes = WindowChanges(pipeline)

    def results(
        self,
        partitions: Sequence[Partition],
        holds: bool,
        versions: int,
        unread: Unread,
        only: Sequence[int] = (),
    ) -> LazyResults:
        """`holds` and `versions` are as in `Privacy`. `only` replaces the windows shown."""
        pipeline, counts = self.pipeline, [partition.counts for partition in partitions]
        windows, rejected = only or self._windows(partitions), _total(c.rejected for c in counts)
        spans = self._spans(windows, partitions, unread)
        groups_in = {window: self._groups(partitions, window) for window in windows}
        slices = {
            Slice(group, window): merged
            for window, own in groups_in.items()
            for group, merged in self._shown(own, partitions, window, spans).items()
        }
        parsed = sum(c.parsed - c.repeats for c in counts)
        filtered = sum(c.filtered for c in counts)
        expired = sum(c.expired for c in counts)
        numbers = set(windows)
        held = [(number, own.events) for p in partitions for number, own in p.windows.items()]
        placed = sum(events for number, events in held if number in numbers)
        expired += sum(events for _, events in held) - placed
        if (unplaced := parsed - filtered - expired - placed) or not slices:
            # They were kept out by the limit for a person, have no usable time, or came before the
            # groups or windows were changed.
            place = Slice(
                () if self.slicing.windows else self.slicing.groups.overflow * bool(unplaced)
            )
            merged = slices.get(place, Merged([], [], 0))
            slices[place] = merged._replace(events=merged.events + unplaced)
        late = {name for c in counts for name in c.started_late}
        unusable, clock = _total(c.unusable for c in counts), self.slicing.clock
        kept_out = sum((Counter(c.skipped) for c in counts), Counter[SkipCause]())
        if clock and self.slicing.windows:
            kept_out[SkipCause.NO_TIME] = unusable.get(clock.field.name, 0)
        unkeyed = {spans.get(n) for n in windows if _is_unkeyed(partitions, n)}
        faults = {
            name: _total(c.unusable_reports.get(name, {}) for c in counts)
            for name in pipeline.privatizers
        }
        misreadings = Misreadings(pipeline, counts, (place.group for place in slices))
        lost = {spans[n] for n in spans if any(p.lacks_events(n or 0) for p in partitions)}
        filling = {span for span in spans.values() if unread.is_backlogged and not span.closed}
        models = ServedModels()
        entries = [
            entry.warned(WarningCode.INCOMPLETE, entry.window in lost)
            .warned(WarningCode.UNKEYED, entry.window in unkeyed)
            .warned(WarningCode.CATCHING_UP, entry.window in filling)
            for entry in self._entries(slices, spans, late, kept_out, misreadings, models)
        ]
        if spans and not only:
            entries = self._window_changes.marked(entries)
        entries = compared(entries, pipeline) if self.slicing.groups.baseline else entries
        results = Results(
            pipeline=pipeline.name,
            events=parsed + sum(rejected.values()),
            catching_up=unread.is_backlogged,
            rejected=sum(rejected.values()),
            repeats=sum(c.repeats for c in counts),
            filtered=filtered,
            over_limit=sum(c.over_limit for c in counts),
            changes_ignored=_total(c.changes_ignored for c in counts),
            expired=expired,
            out_of_window=sum(p.retention.out_of_window for p in partitions),
            rejected_by_reason=rejected,
            unusable_by_field=unusable,
            unusable_reports={name: found for name, found in faults.items() if found},
            privacy=privacy_of(
                pipeline,
                self._cells_once(groups_in.values()),
                holds,
                versions,
                sum(c.unknown_reports for c in counts),
            ),
            results=tuple(own.without_selections() for own in entries),
        )
        return LazyResults(results, models)

    def plans(self, partitions: Sequence[Partition]) -> dict[Group, Plans]:
        """For the open window. Under the key () is the plan for a group that has none.

        A plan is public, so groups that the pipeline file does not declare share that one.
        """
        steered, groups = self.pipeline.steered_by, self.slicing.groups
        by_window: dict[Group, list[list[Cell]]] = {(): []}
        latest = [self._groups(partitions, n) for n in self._windows(partitions)[-2:] if steered]
        if groups.fields and not groups.are_declared:
            shared = {n: [self._shared(n, own) for own in latest] for n in steered.values()}
            return {(): {privatizer: self._plan(n, shared[n]) for privatizer, n in steered.items()}}
        for merged in latest:
            for group, own in merged.items():
                if group or not groups.total:
                    by_window.setdefault(group, []).append(own.cells)
        by_window[()] = by_window.get(groups.overflow, by_window[()])
        return {
            group: {privatizer: self._plan(name, own) for privatizer, name in steered.items()}
            for group, own in by_window.items()
        }

    def _shared(self, name: str, groups: Mapping[Group, Merged]) -> list[Cell]:
        """The cells that a shared plan may rest on. One that chose its own centres has asked at
        its group's own value, which the plan would then repeat, however large the other groups."""
        shown = (own.cells for g, own in groups.items() if g and self._may_show(name, own.cells))
        has_own_plan = self.pipeline.steering[name].has_own_plan
        return [c for cells in shown for c in cells if not has_own_plan(c.learners[name].state)]

    def _may_show(self, name: str, cells: Sequence[Cell]) -> bool:
        used = sum(cell.asked(name) - cell.learners[name].skips.total() for cell in cells)
        return not has_few_users(self.pipeline, cells, name, used)

    def _shown(
        self,
        groups: dict[Group, Merged],
        partitions: Sequence[Partition],
        window: int | None,
        spans: Mapping[int | None, Window],
    ) -> dict[Group, Merged]:
        if not self.pipeline.crowd or window is None:
            return groups
        has_changed = any(holds(own.watermark.withheld, window) for own in partitions)
        return as_shown(self.pipeline, groups, spans[window].final, has_changed)

    def _cells_once(self, windows: Iterable[Mapping[Group, Merged]]) -> list[Cell]:
        """A total has all of its window's events, and so those of its groups too."""
        has_total = self.slicing.groups.total
        chosen = (own for groups in windows for g, own in groups.items() if not (has_total and g))
        return [cell for own in chosen for cell in own.cells + own.folded]

    def _plan(self, name: str, windows: Sequence[list[Cell]]) -> Plan:
        """A plan lies near the estimate, so it uses the last window in which that may be shown."""
        estimator = self.pipeline.steering[name]
        for cells in reversed(windows):
            if self._may_show(name, cells):
                return estimator.plan([cell.learners[name].state for cell in cells])
        return estimator.plan([])

    def _windows(self, partitions: Sequence[Partition]) -> list[int | None]:
        windows = self.slicing.windows
        return [*shown([p.retention for p in partitions], windows.kept)] if windows else [None]

    def _spans(
        self, windows: Sequence[int | None], partitions: Sequence[Partition], unread: Unread
    ) -> dict[int | None, Window]:
        calendar, numbers = self.slicing.windows, [n for n in windows if n is not None]
        return spans_of(numbers, partitions, calendar, unread) if calendar and numbers else {}

    def _groups(self, partitions: Sequence[Partition], window: int | None) -> dict[Group, Merged]:
        """The total first, and the overflow last."""
        groups, cells = self.slicing.groups, dict[Group, list[Cell]]()
        held = [
            partition.windows[window] for partition in partitions if window in partition.windows
        ]
        for own_window in held:
            for group, cell in own_window.cells.items():
                cells.setdefault(group, []).append(cell)
        sizes = {group: sum(cell.events for cell in own) for group, own in cells.items()}
        missed = {group: sum(cell.missed for cell in own) for group, own in cells.items()}
        named = sorted(
            cells.keys() - {(), groups.overflow}, key=lambda g: (-sizes[g] - missed[g], g)
        )
        hidden = {group for group in named if is_small(self.pipeline, cells[group])}
        small = [cell for group in named if group in hidden for cell in cells[group]]
        named = [group for group in named if group not in hidden]
        overflowed = [own.cells for own in held if own.overflow]
        merged: dict[Group, Merged] = {(): Merged(cells[()], [], sizes[()])} if () in cells else {}
        for group in sorted(named[: groups.limit]):
            partial = missed[group] or any(group not in own for own in overflowed)
            merged[group] = Merged(
                cells[group], [], sizes[group], WarningCode.PARTIAL if partial else None
            )
        folded = [cell for group in named[groups.limit :] for cell in cells[group]]
        dropped = sum(own.overflow.dropped for own in held if own.overflow)
        if missed.get(()):  # The total began late, so it is made from the groups.
            parts = [cell for group, own in cells.items() if group for cell in own]
            events = dropped + sum(cell.events for cell in parts)
            merged[()] = Merged([], parts, events, None, dropped, ordered=cells[()])
        if groups.fields and ((own := cells.get(groups.overflow, [])) + folded + small or dropped):
            events = dropped + sum(cell.events for cell in own + folded + small)
            warning = (
                WarningCode.TOO_MANY_GROUPS
                if overflowed or folded
                else WarningCode.SMALL_GROUPS
                if small
                else None
            )
            merged[groups.overflow] = Merged(own, folded + small, events, warning, dropped)
        return merged

    def _skips(
        self,
        name: str,
        merged: Merged,
        skipped: int,
        is_withheld: bool,
        kept_out: Counter[SkipCause],
    ) -> dict[str, int]:
        """By cause. What no count explains has the one cause that is not counted."""
        estimator, causes = self.pipeline.estimators[name], Counter[SkipCause]()
        left_out = merged.folded if name in self.pipeline.steering else []
        cells = merged.cells + ([] if left_out else merged.folded)
        for cell in cells:
            causes.update(cell.learners[name].skips)
        if isinstance(estimator, CountsSkips):
            causes.update(estimator.skips([cell.learners[name].state for cell in cells]))
        cause = (
            SkipCause.SMALL_GROUP
            if merged.warning == WarningCode.SMALL_GROUPS
            else SkipCause.NO_ROOM
        )
        causes[cause] += merged.dropped + sum(cell.asked(name) for cell in left_out)
        if merged.ordered:  # These have also counted who was not asked among the dropped.
            causes[cause] -= _not_asked(name, merged.ordered) - _not_asked(name, merged.folded)
        unplaced = merged.events - merged.dropped
        unplaced -= sum(cell.events for cell in merged.cells + merged.folded)
        for cause, count in sorted(kept_out.items()):
            causes[cause] += min(unplaced, count)
            unplaced -= min(unplaced, count)
        causes[SkipCause.STARTED_LATE] += unplaced
        rest = SkipCause.UNRECORDED if SkipCause.UNRECORDED in causes else estimator.spec.skip_cause
        rest = SkipCause.SMALL_GROUP if is_withheld else rest
        causes[rest] += skipped - causes.total()
        return {str(cause): count for cause, count in sorted((+causes).items())}

    def _entries(
        self,
        slices: Mapping[Slice, Merged],
        spans: Mapping[int | None, Window],
        late: set[str],
        kept_out: Counter[SkipCause],
        misreadings: Misreadings,
        models: ServedModels,
    ) -> Iterator[Result]:
        for name, reader in self._readers.items():
            epsilon = self.pipeline.epsilon_of(name)
            for place, (merged, findings, withheld, serve) in reader.read(slices).items():
                unplaced = kept_out if place.window is None else Counter[SkipCause]()
                not_asked = _not_asked(name, merged.ordered or merged.cells + merged.folded)
                for finding in findings:
                    skipped = merged.events - not_asked - finding.n
                    warned = finding.warned(merged.warning) if merged.warning else finding
                    warned = misreadings.warned(name, warned, place.group, spans.get(place.window))
                    causes = skipped and self._skips(name, merged, skipped, withheld > 0, unplaced)
                    entry = Result(
                        operator=name,
                        group=self.slicing.groups.named(place.group),
                        window=spans.get(place.window),
                        skipped=skipped,
                        skipped_by_cause=causes or {},
                        not_asked=not_asked,
                        epsilon=epsilon,
                        epsilon_for_readers=self._epsilon_for_readers(merged),
                        **msgspec.structs.asdict(
                            warned.warned(WarningCode.STARTED_LATE, name in late and skipped > 0)
                        ),
                    )
                    if serve:
                        models.put_off(entry, serve)
                    yield entry

    def _epsilon_for_readers(self, merged: Merged) -> float | UnsetType | None:
        if not (crowd := self.pipeline.crowd):
            return UNSET
        return crowd.epsilon_among(merged.crowd) if merged.crowd else None


def _not_asked(name: str, cells: Sequence[Cell]) -> int:
    return sum(cell.learners[name].not_asked for cell in cells)


def _is_unkeyed(partitions: Sequence[Partition], window: int | None) -> bool:
    """Whether the people lost to wrong partitions may move a share by over its standard error."""
    misplaced = sum(
        p.counts.skipped.get(SkipCause.WRONG_PARTITION, 0)
        if window is None
        else p.counts.misplaced.get(window, 0)
        for p in partitions
    )
    return misplaced**2 > sum(p.windows[window].events for p in partitions if window in p.windows)


def _total(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sorted(sum(map(Counter, counts), Counter[str]()).items()))

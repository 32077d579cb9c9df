"""Tests each closed window against those before it, for each estimator and group.

A step is reported once, and a slow climb as it goes on. Drifting or doubtful windows are passed
over, as are open-ended intervals, unlisted terms and methods other than `newton`. The overflow
group is tested only against windows that show the same groups.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hushstream.operators.codes import Status, WarningCode
from hushstream.operators.estimators.intervals import ALPHA
from hushstream.operators.estimators.shifts import Figures, shifts
from hushstream.operators.findings import Change

from ..pipeline import Pipeline
from .results import Result, lead_first

TRUSTED = {Status.TOO_WIDE, Status.TRACKING, Status.SETTLED}
POOLS = {WarningCode.SMALL_GROUPS, WarningCode.TOO_MANY_GROUPS}


class Tested(NamedTuple):
    """One estimator's windows in one group, and the changes among them, each by its start."""

    figures: dict[str, Figures]
    changes: dict[str, Change]


class WindowChanges:
    """Marks the windows that differ from an earlier one.

    It remembers its tests, as closed windows seldom change. All of them share one chance of a false
    report. The pipeline file alone divides it, so groups that come and go turn no verdict.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        places, windows = pipeline.slicing.groups.usual_cells, pipeline.slicing.windows
        pairs = math.comb(windows.kept, 2) if windows else 0
        self._alpha = ALPHA / max(1, len(pipeline.estimators) * places * pairs)
        self._tested: dict[Hashable, Tested] = {}

    def marked(self, entries: Sequence[Result]) -> list[Result]:
        """The `entries` have the oldest window first."""
        methods = {own.operator: own.method for own in reversed(lead_first(entries))}
        series: dict[Hashable, dict[str, int]] = {}
        groups: dict[Hashable, set[Hashable]] = {}
        for own in entries:
            groups.setdefault(own.window, set()).add(tuple(own.group.values()))
        for at, own in enumerate(entries):
            window, is_lead = own.window, own.method == methods[own.operator]
            if window and window.closed and is_lead and own.status in TRUSTED and own.estimates:
                series.setdefault(_subject(own, groups[window]), {})[window.start] = at
        earlier, self._tested, marked = self._tested, {}, [*entries]
        for subject, places in series.items():
            results = {start: entries[at] for start, at in places.items()}
            self._tested[subject] = self._test(results, earlier.get(subject, Tested({}, {})))
            for start, change in self._tested[subject].changes.items():
                changed = replace(results[start], changes=(change,))
                marked[places[start]] = changed.warned(WarningCode.CHANGED)
        return marked

    def _test(self, results: dict[str, Result], last: Tested) -> Tested:
        known = {
            start: own
            for start, own in last.figures.items()
            if start in results and own.finding.estimates is results[start].estimates
        }
        if len(known) == len(results) == len(last.figures):
            return last
        figures = {start: known.get(start) or Figures.of(own) for start, own in results.items()}
        starts, changes = [*results], {}
        for earlier, later, name in shifts([*figures.values()], self._alpha):
            since, start = starts[earlier], starts[later]
            before, after = (results[own].estimates[name].value or 0.0 for own in (since, start))
            changes[start] = Change(0, start, name, before, after, since)
        return Tested(figures, changes)


def by_itself(entry: Result) -> Result:
    """The entry without its change from earlier windows."""
    if WarningCode.CHANGED not in entry.warnings:
        return entry
    return replace(entry, changes=()).without(WarningCode.CHANGED)


def _subject(entry: Result, groups: set[Hashable]) -> Hashable:
    """What it estimates. That depends on the penalties of a race's leader, and for a pool of
    groups, on which `groups` of its window stand apart from it."""
    apart = frozenset(groups) if entry.group and POOLS.intersection(entry.warnings) else None
    penalties = entry.chosen and tuple(kv for kv in entry.chosen.items() if kv[0] != "half_life")
    return entry.operator, penalties or None, apart, *entry.group.values()

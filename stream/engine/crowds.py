"""[privacy] crowd: which envelopes join a crowd, and what readers see of it.

The promise to readers rests on four things.

1. A crowd's envelopes are one for each person, and all made by the same mechanism
   (`keep_whole_envelopes`).
2. The crowds that are shown are disjoint, and large enough. A total is only their sum (`as_shown`).
3. A result depends on its crowd's reports, but not on their order (`CrowdReader`).
4. A window is shown only once it is final, and never with other events than it had then
   (`Watermark.withheld`, and service/disclosure.py).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from hushstream.operators.arrays import Bools
from hushstream.operators.codes import SkipCause, Status, WarningCode
from hushstream.operators.estimators.intervals import one_look
from hushstream.operators.findings import Finding
from hushstream.operators.privacy.privatizer import fields_needed

from ..decoding.batch import NOT_ASKED, Batch, Fault
from ..errors import InputError
from ..pipeline import Pipeline
from ..pipeline.columns import missing
from ..pipeline.slicing.groups import Group
from .cell import Cell, Slice
from .counts import Counts
from .reading import CellReader, Merged, Reading

NO_PEOPLE = (
    "[privacy] crowd counts people, and raw events do not tell them apart; set [privacy] person, "
    "or make reports with a client and add --privatized"
)


def keep_whole_envelopes(pipeline: Pipeline, batch: Batch, counts: Counts) -> Batch:
    """The stage that skips, for every estimator, an event that would stand out from the crowd."""
    if not batch.size:
        return batch
    if batch.limited is None:
        raise InputError(NO_PEOPLE)
    faults: list[tuple[SkipCause, Bools]] = []
    for name, privatizer in pipeline.privatizers.items():
        if batch.reports is None:
            needed = (field for field in fields_needed([privatizer]) if field.default is None)
            faults += [(SkipCause.MISSING, missing(batch.columns[field])) for field in needed]
        else:
            sent = batch.reports[name]
            faults += [(fault.cause, sent.faults == fault) for fault in Fault]
            faults.append((SkipCause.OTHER_SETTINGS, sent.centres > 0))  # A shorter list.
            if not pipeline.sampling.is_active:  # Otherwise the limit's fingerprint tells.
                faults.append((SkipCause.OUTSIDE_LIMIT, sent.faults == NOT_ASKED))
    is_kept = np.ones(batch.size, np.bool_)
    for cause, rows in [*faults, (SkipCause.OUTSIDE_LIMIT, ~batch.limited)]:
        counts.skip(cause, int(np.count_nonzero(rows & is_kept)))
        is_kept &= ~rows
    return batch.only(is_kept)


def as_shown(
    pipeline: Pipeline, groups: Mapping[Group, Merged], is_final: bool, has_changed: bool
) -> dict[Group, Merged]:
    """One window's groups, each with only the cells that readers may learn from."""
    assert pipeline.crowd
    has_total = pipeline.slicing.groups.total
    parts = {group: own for group, own in groups.items() if group or not has_total}
    events = sum(own.events for own in parts.values())
    # After a reset of who was counted, a person may be in it twice.
    has_changed |= any(c.within_limit < c.events for own in parts.values() for c in _cells(own))
    if has_changed or not is_final:
        warning = WarningCode.CHANGED_CROWD if has_changed else None
        return {(): Merged([], [], events, warning)} if events else {}
    shown = {
        group: _of_crowds(own, [own] * (_people(own) >= pipeline.crowd.size))
        for group, own in parts.items()
    }
    if has_total and shown:
        crowds = [own for own in shown.values() if own.crowd]
        return {(): _of_crowds(Merged([], [], events), crowds), **shown}
    return shown


def _of_crowds(whole: Merged, crowds: Sequence[Merged]) -> Merged:
    """The whole, from only these parts of it. Readers see each part, so the smallest counts."""
    left_out = whole.events - sum(map(_people, crowds))
    return Merged(
        [cell for own in crowds for cell in _cells(own)],
        [],
        whole.events,
        WarningCode.SMALL_GROUPS if left_out > whole.dropped or not crowds else whole.warning,
        left_out,
        crowd=min(map(_people, crowds), default=0),
    )


def _cells(merged: Merged) -> list[Cell]:
    return merged.cells + merged.folded


def _people(merged: Merged) -> int:
    return sum(cell.events for cell in _cells(merged))


class CrowdReader(CellReader):
    """Reads an estimator's findings for one look, with no drift, dependence or history in them."""

    def read(self, slices: Mapping[Slice, Merged]) -> dict[Slice, Reading]:
        earlier, self._latest, readings = self._latest, {}, {}
        # Beside an estimator that has all of a crowd, one that began late would show the rest.
        lacking = {
            place.window
            for place, merged in slices.items()
            if any(cell.learners[self.name].skips[SkipCause.STARTED_LATE] for cell in merged.cells)
        }
        for place, merged in slices.items():
            if place.window is None:
                reading = Reading(merged, self._blanks(Status.WAITING), 0)
            elif place.window in lacking:
                nothing = Merged([], [], merged.events, WarningCode.STARTED_LATE)
                reading = Reading(nothing, self._blanks(Status.WITHHELD), 0)
            elif merged.cells:
                reading = self._reading(place, merged, earlier)
            else:
                status = Status.WITHHELD if merged.warning else Status.COLLECTING
                reading = Reading(merged, self._blanks(status, merged.events - merged.dropped), 0)
            readings[place] = reading
        return readings | self._with_unlisted(readings)

    def _blanks(self, status: Status, n: int = 0) -> list[Finding]:
        """`n` counts envelopes, as the questions that one of them answers would set it apart."""
        return [replace(own, n=n, status=status, anytime=False) for own in self.estimator.read([])]

    def _findings(self, merged: Merged) -> tuple[list[Finding], int]:
        with one_look():
            found = self.estimator.read([cell.learners[self.name].state for cell in merged.cells])
        judged = (own if own.status else own.judged_as_shares() for own in found)
        return [replace(own, anytime=False) for own in judged], 0

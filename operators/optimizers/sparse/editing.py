"""Carries a sparse fit's shares over an edit of its settings.

Penalties and bounds apply only when weights are made from the sums, and the intercept is kept at
the dense features' centres. So most edits only move rows. Two need something of the next events:
a new dense feature needs a centre, and a first half-life needs a time for the events so far.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np

from ...arrays import Floats
from ...protocols import View
from ..methods.sparse_dual_averaging import CURVATURE
from ..problem.half_lives import VOTES
from ..problem.layout import Layout
from .clock import Clock
from .share import FOURTHS, MOMENT, SQUARES, Share, dated

if TYPE_CHECKING:
    from ..compiled.sparse_kernel import Rows

MEASURED = 32  # So many events only measure a new dense feature.


def edited(share: Share, layout: Layout, old_half_life: float, half_life: float) -> Share:
    """A copy. The layout is of the intercept and the dense features."""
    share = deepcopy(share)
    if not layout.is_same:
        share.table, share.dense = (layout.of(own, axis=0) for own in (share.table, share.dense))
        share.largest, share.dense_slots = layout.of(share.largest), np.arange(1, len(share.dense))
        share.uncentred = sorted(layout.moved(share.uncentred) + layout.added * bool(share.n))
        share.measured = []
    if half_life == old_half_life:
        return share
    if math.isfinite(share.clock.now):
        share.move_origin(share.clock.now / old_half_life)
        share.origin, share.dated_at = share.clock.now / half_life, share.clock.now / half_life
    share.is_undated = bool(share.n) and math.isfinite(half_life) and math.isinf(share.clock.now)
    if math.isinf(half_life):
        share.clock, share.dated_at = Clock(skipped=share.clock.skipped), -math.inf
    return share


def centred_rows(share: Share, rows: Rows, targets: Floats, view: View[Share]) -> Rows:
    """A new dense feature is held at its centre until that is known, and so has no effect."""
    if not share.n and view.states:
        share.uncentred = sorted(set.intersection(*({*own.uncentred} for own in view.states)))
    for other in view.states:
        for row in {*share.uncentred} - {*other.uncentred}:
            share.dense[row, MOMENT] = share.dense[0, CURVATURE] * other.centre(row)
            share.uncentred, share.measured = [own for own in share.uncentred if own != row], []
    if not (new := share.uncentred):
        return rows
    dense, columns = rows.dense.copy(), np.array(new) - 1
    taken = np.flatnonzero(~np.isnan(targets))[: MEASURED - len(share.measured)]
    share.measured = [*share.measured, *dense[np.ix_(taken, columns)].tolist()]
    if len(share.measured) < MEASURED:
        dense[:, columns] *= 0.0
        return rows._replace(dense=dense)
    values = np.array(share.measured)
    centres, held = np.median(values, axis=0), slice(taken[-1] + 1)
    dense[held, columns] = centres + 0 * dense[held, columns]
    share.dense[new, MOMENT] = share.dense[0, CURVATURE] * centres
    for column, power in (SQUARES, 2), (FOURTHS, 4):
        share.dense[new, column] = (
            share.unit / share.dispersion * ((values - centres) ** power).sum(0)
        )
    share.largest[new], share.uncentred, share.measured = abs(values).max(axis=0), [], []
    view.notes.clear()  # The forecast of other workers' steps had no centre either.
    return rows._replace(dense=dense)


def is_dated(share: Share, times: Floats, half_life: float, others: Sequence[Share]) -> bool:
    """Whether its events have a time yet. They take that of the first few that have one."""
    share.is_undated |= not share.n and any(own.is_undated for own in others)
    if not share.is_undated:
        return True
    clock = share.clock
    clock.doubted = [*clock.doubted, *times[~np.isnan(times)][:VOTES].tolist()][:VOTES]
    moment = max((own.dated_at for own in others), default=-math.inf)
    if math.isinf(moment) and len(clock.doubted) == VOTES:
        moment = float(np.median(clock.doubted)) / half_life
    if math.isfinite(moment):
        share.origin, share.dated_at, share.is_undated = moment, moment, False
        share.clock = Clock(moment * half_life, VOTES, skipped=clock.skipped)
    return not share.is_undated


def dated_view(view: View[Share], share: Share) -> View[Share]:
    live, stale = (dated([share, *own])[1:] for own in (view.live, view.stale))
    return View(live, stale, view.notes)

"""Converts the sparse states of the first release, in which each partition learned alone.

Only operators/migrations.py comes here, as a snapshot is loaded.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ...arrays import Floats, Ints
from ..methods import sparse_dual_averaging as method
from ..methods.sparse_dual_averaging import CURVATURE, HIGHEST, L1, LOWEST, PRIORS, RIDGE
from . import share as new
from .model import SparseModel
from .share import RUNNERS, Share

ROOT, SCALE = 3, 4  # A row had a z for each of three rates, and then these.
LEARNED, SQUARED_SLOPES, LARGEST_TARGET, WILD, CHANGES, CHANGED_AT = range(6)
SHARED_PRIOR = 3.5
COLLAPSED = 10.0  # An effect on the link's scale that a fit which has diverged would have.
HEAD_START = 10  # Events' worth of loss, by which the prior that has the old weights leads.


class SparseState(Struct):
    """What sparse dual averaging had learned from one stream."""

    table: NDArray[Any]
    totals: Floats
    losses: Floats
    rate: float = 0.0
    damping: float = 0.0
    seen: int = 0
    stage_end: int = 0


def converted(old: SparseState, model: SparseModel, magnitudes: Floats) -> Share:
    """A share with the same weights, which takes steps of about the same size."""
    largest, total, _ = magnitudes
    share, own = Share.empty(len(old.table), np.arange(1, len(total) + 1), False), len(total) + 1
    share.counts[[new.LEARNED, new.WILD]] = old.totals[[LEARNED, WILD]]
    if not (n := share.n):
        return share
    share.counts[new.CHANGES :] = np.repeat(old.totals[[CHANGES, CHANGED_AT]], RUNNERS)
    root, scale = old.table[:, [ROOT, SCALE]].T.astype(np.float64)
    share.largest[:] = old.totals[LARGEST_TARGET], *scale[1:own]
    squared_slope, link = old.totals[SQUARED_SLOPES] / n or 1.0, model.loss.link
    information = 1.0 if link == "identity" else min(squared_slope, share.largest[0] or 1.0)
    d = 3 * information * scale * root / math.sqrt(squared_slope)
    spread = np.divide(largest - total / n, largest, out=np.ones(own - 1), where=largest > 0)
    share.table[own:, CURVATURE] = d[own:] / method.PACES[-1]
    share.dense[1:, new.CURVATURES :] = (d[1:own] * np.maximum(spread**2, 1e-12))[:, None]
    # The centres are 0. Where that is far from a feature's level, the next event must set them.
    share.dense[0, CURVATURE] = model.intercept * d[0] * (1e-30 if (spread < 0.25).any() else 1)
    share.totals[[new.PENALTY, new.SCORED, new.LOSS]] = n, n, old.losses[-1]
    share.totals[new.SCORES : -1] = HEAD_START * abs(old.losses[-1]) + 1e-300
    if link == "log":  # So that the intercept does not start again.
        share.totals[[new.TARGETS, new.SQUARED_TARGETS]] = 1.0
    settle_shares([share], [old], model)
    return share


def settle_shares(shares: Sequence[Share], olds: Sequence[SparseState], model: SparseModel) -> None:
    """Set the shares' sums of gradients so that together they give the old, merged weights."""
    if not (pairs := [(share, old) for share, old in zip(shares, olds, strict=True) if share.n]):
        return
    first, dense = pairs[0][0], len(shares[0].dense)
    is_used = np.any([old.table[:, ROOT] > 0 for _, old in pairs], axis=0)
    is_used[:dense] = True
    limits = model.limits_of(slots := np.flatnonzero(is_used))
    weights = _merged([old for _, old in pairs], slots, limits)
    for share, _ in pairs:
        d = np.outer(method.PACES, share.table[slots, CURVATURE])
        d[:, 0], d[:, 1:dense] = share.dense[0, CURVATURE], share.dense[1:, new.CURVATURES :].T
        z = -weights * (d + limits[:, RIDGE] * share.n)
        z -= np.sign(weights) * limits[:, L1] * share.n
        share.dense[:, :RUNNERS], share.table[slots[dense:], :RUNNERS] = np.split(z.T, [dense])
    first.table[slots[dense:], RUNNERS - 1] -= PRIORS[-1] * weights[dense:]
    effects = abs(weights) * np.max([old.table[slots, SCALE] for _, old in pairs], axis=0)
    if model.loss.link != "identity" and effects.max() > COLLAPSED:
        for share, _ in pairs:  # Two priors start again, and the race will tell if they had to.
            share.table[:, :2] = share.dense[:, :2] = 0


def _weights(old: SparseState, slots: Ints, limits: Floats) -> Floats:
    z, root, scale = old.table[slots][:, [0, ROOT, SCALE]].T.astype(np.float64)
    n = old.totals[LEARNED]
    curvature = scale * (old.damping * scale + root) / (old.rate or 1.0) + limits[:, RIDGE] * n
    return method.weights(z, curvature, limits, n)


def _merged(olds: Sequence[SparseState], slots: Ints, limits: Floats) -> Floats:
    """The streams' weights were averaged, each by its evidence."""
    if len(olds) == 1:
        return _weights(olds[0], slots, limits)
    pulls, evidence, support, prior = np.zeros((4, len(slots)))
    for old in olds:
        root, scale = old.table[slots][:, [ROOT, SCALE]].T.astype(np.float64)
        own, shrinkage = _weights(old, slots, limits), SHARED_PRIOR * (old.damping * scale) ** 2
        pulls, evidence = pulls + (root**2 + shrinkage) * own, evidence + root**2
        support, prior = support + root**2 * (own != 0), np.maximum(prior, shrinkage)
    weights = np.divide(pulls, evidence + prior, out=0 * pulls, where=2 * support > evidence)
    return np.asarray(weights.clip(limits[:, LOWEST], limits[:, HIGHEST]))

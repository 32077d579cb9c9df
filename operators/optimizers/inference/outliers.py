"""Finds the handful of held events that carry a coefficient, and shows how little is sure then."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from ...codes import WarningCode
from ..methods.summary import leave_one_out
from ..problem.events import NUMBER
from .pooled_fit import PooledFit
from .standard_errors import SPARE_EVENTS, Inference, infer

HANDFUL = 8
# An outlier adds more variance than this share of all ordinary events, and than this many of them.
SHARE_OF_THE_REST, ORDINARY_EVENTS = 0.6, 200


class Reference(NamedTuple):
    """`newton`'s point and its inference, against which every method is measured."""

    point: Floats
    inference: Inference
    outliers: dict[int, Floats]
    """By coefficient: rows of the stream and the number of each event that carries it."""


def reference_of(fit: PooledFit, independent: bool) -> Reference:
    """Where a few events carry a coefficient, it claims only what holds without them too."""
    found, carriers = infer(fit, independent), _carriers(fit)
    if not carriers:
        return Reference(fit.point, found, {})
    left_out = np.isin(np.arange(len(fit.held)), np.concatenate([*carriers.values()]))
    other = infer(without := PooledFit(fit.problem, fit.streams, left_out), independent)
    gap = abs(fit.point - without.point)
    # Only where they matter, as a fit without them may fail for reasons of its own.
    affected = np.isin(np.arange(len(gap)), [*carriers]) | (gap > found.stderr / 2)
    stderr = np.where(affected, np.max([found.stderr, other.stderr, gap], axis=0), found.stderr)
    margin = np.max([found.margin, other.margin + gap, found.width * stderr], axis=0)
    spared = np.append(~affected[:-1], np.zeros(len(fit.problem.feasible_set.rows), np.bool_))
    spared &= found.active_set == other.active_set
    agreed = other.binding & (found.active_set == other.active_set)
    shown = stderr[: fit.problem.size + fit.problem.intercept]
    unknown = bool(np.isnan(np.delete(shown, [*found.aliased])).any())
    decide = _contradicts(found, other, gap) or _contradicts(other, found, gap)
    warnings = [*found.warnings, *[WarningCode.UNDETERMINED] * unknown]
    warnings += [WarningCode.OUTLIER] * decide
    curves = fit.problem.curves
    curve_gaps = abs(curves.functions @ (fit.point - without.point)) if curves else 0.0
    both = replace(
        found,
        stderr=stderr,
        margin=np.where(affected, margin, found.margin),
        curves=np.maximum(found.curves, other.curves + curve_gaps),
        binding=found.binding & (agreed | spared),
        clear_of={side: c & (other.clear_of[side] | spared) for side, c in found.clear_of.items()},
        warnings=tuple(dict.fromkeys(warnings)),
    )
    names = np.column_stack([fit.stream_of, fit.held[:, NUMBER]])
    return Reference(fit.point, both, {index: names[rows] for index, rows in carriers.items()})


def _contradicts(one: Inference, other: Inference, gap: Floats) -> bool:
    """Whether the other fit lies outside this one's intervals, or off a constraint that binds it.

    The intervals that are shown allow for any smaller disagreement, which then casts no doubt.
    """
    # An outlier can drag the expansions so far that the fit without it gets no interval.
    has_none = one.is_pinned | (np.isnan(one.margin) & (WarningCode.UNSETTLED in one.warnings))
    margin = np.where(has_none, one.width * one.unconstrained_stderr, one.margin)
    return bool((gap > margin).any() or (one.binding & (one.active_set != other.active_set)).any())


def _carriers(fit: PooledFit) -> dict[int, Ints]:
    """By coefficient, the held events that each add about as much variance as all the rest."""
    terms, expanded, total = fit.held_terms, fit.expanded, fit.total
    if total.effective_n < 2 * len(fit.point) + SPARE_EVENTS or not len(terms.x):
        return {}
    responses = fit.whitening @ fit.whitening.T
    responses[-1] -= expanded.origin @ responses[:-1]
    # An event of high leverage pulls the fit onto itself, and so hides its own residual.
    dispersion = total.score_squares[-1, -1] / (total.hessian[-1, -1] or total.n)
    hidden = np.minimum(fit.held_leverages, 1) * terms.curvatures * dispersion
    squares = np.maximum((terms.slopes * leave_one_out(fit.held_leverages)) ** 2, hidden)
    share = max(SHARE_OF_THE_REST, ORDINARY_EVENTS / total.effective_n)
    with np.errstate(over="ignore", invalid="ignore"):  # In a direction with no curvature.
        variances = (terms.x @ responses.T) ** 2 * terms.weighted(terms.weighted(squares))[:, None]
        others = ((responses @ expanded.score_squares) * responses).sum(axis=1).clip(0)
        # Sorting is slow, and needless where even a handful like the largest would not carry it.
        largest, whole = variances.max(axis=0), others + variances.sum(axis=0)
        suspects = np.flatnonzero(~(largest < share * (whole - HANDFUL * largest)))
        variances, others = variances[:, suspects], others[suspects]
        order = np.argsort(-variances, axis=0, kind="stable")
        ranked = np.take_along_axis(variances, order, axis=0)
        rest = others + np.cumsum(np.vstack([0 * others, ranked[:0:-1]]), axis=0)[::-1]
        carries = (ranked > share * rest)[: min(HANDFUL, len(ranked) - 1)]
    return {
        int(suspects[index]): order[: np.flatnonzero(carries[:, index])[-1] + 1, index]
        for index in np.flatnonzero(carries.any(axis=0))
    }

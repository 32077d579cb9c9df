"""Brings estimators' states of old formats up to date at load. Nothing else knows of them.

A state that has passed through a later release may still have some of format 1 in it. So what to do
is told from the content, and not from the version.
"""

import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct, field

from .arrays import Floats
from .contract import Estimator
from .estimators.averages import Averager
from .estimators.centres import CentreEstimator
from .estimators.drift import BlockSums
from .estimators.histogram import Histogram
from .optimizers.methods.expansion import Expansion, merged
from .optimizers.methods.sample import Sample
from .optimizers.methods.summary import Summary, leave_one_out
from .optimizers.optimizer import Optimizer
from .optimizers.problem.events import EXTRA_COLUMNS, WEIGHT, Events, empty_table
from .optimizers.problem.problem import Problem, centred
from .optimizers.sparse.names import Names
from .optimizers.sparse.optimizer import SparseOptimizer
from .optimizers.sparse.released import SparseState, converted, settle_shares
from .optimizers.sparse.state import SparseFit
from .optimizers.streaming import warm_up
from .optimizers.streaming.conversion import take_slopes_from
from .optimizers.streaming.fitter import stage_end_after
from .optimizers.streaming.screening import Screen
from .optimizers.streaming.stage_means import StageMeans
from .optimizers.streaming.state import Fit
from .private_models.descent import PrivateDescent
from .private_models.one_step import OneStep
from .sealing import decode_state, unseal


class OldExpansion(Struct):
    """What format 1 kept in `newton`'s sums that is no longer there."""

    wander: float = 0.0
    """About the summed squared moves of the events' predictions since they were expanded."""
    unsampled: float = 0.0
    """Their summed weight, where a later release has saved them again."""


class OldNewton(Struct):
    """The way from a fit of format 1 to its `OldExpansion`."""

    expansion: OldExpansion = field(default_factory=OldExpansion)


class OldFit(Struct):
    """The parts of a dense fit of format 1 that today's `Fit` does not decode."""

    newton: OldNewton | None = None


class OldStream(Struct):
    """The same for one stream of a saved `OnlineOptimizer`."""

    fit: OldFit


class OldOptimizer(Struct):
    """The same for a whole saved `OnlineOptimizer`, with its count of skipped rows."""

    streams: list[OldStream]
    skipped: int = 0


class OldSparseFit(Struct):
    """A sparse optimizer's state, which has a `model` if its partition learned alone."""

    names: Names
    magnitudes: Floats
    negative_counts: int = 0
    model: SparseState | None = None


def upgraded_state(estimator: Estimator[Any], encoded: msgspec.Raw) -> tuple[Any, Any]:
    """The state and, if it is a fit that has yet to be settled, what that needs to know of it."""
    if isinstance(estimator, SparseOptimizer):
        old, model = decode_state(encoded, OldSparseFit), estimator.model
        if old.model:
            share = converted(old.model, model, old.magnitudes)
            magnitudes = np.pad(old.magnitudes, [(0, 0), (0, 1)])  # It lacked the target's.
            return SparseFit(share, old.names, magnitudes, old.negative_counts), old.model
    state = decode_state(encoded, estimator.state_type)
    if isinstance(estimator, Optimizer):
        return state, _upgrade_fit(estimator, state, decode_state(encoded, OldFit))
    if isinstance(estimator, PrivateDescent):
        # It kept a part of z apart, as a multiplier for each curved constraint.
        for own in (iterate for iterate in state.iterates if iterate.curved_offsets.any()):
            normals = estimator.problem.feasible_set.normals(own.theta)
            own.z += estimator.stepper.metric * (own.curved_offsets @ normals)
            own.curved_offsets[:] = 0.0
    return state, False


def upgraded_block_sums(estimator: Estimator[Any], sums: BlockSums) -> BlockSums:
    """Format 1 lacked the sums that only the test of dependence needs. They become unknown."""
    if isinstance(estimator, CentreEstimator | OneStep | Histogram | Averager) and len(sums.blocks):
        lacking = estimator.drift_test.size - sums.blocks.shape[1]
        if lacking > 0:
            sums.blocks = np.pad(sums.blocks, [(0, 0), (0, lacking)], constant_values=np.nan)
    return sums


def upgrade_optimizer(optimizer: Optimizer, streams: Sequence[Any], snapshot: bytes) -> None:
    """Those of a saved `OnlineOptimizer`. Format 1 counted only the rows that it had learned."""
    old, old_fits = unseal(snapshot, OldOptimizer), []
    for stream, then in zip(streams, old.streams, strict=True):
        old_fits += [stream.fit] * _upgrade_fit(optimizer, stream.fit, then.fit)
        stream.rows = stream.rows or stream.fit.n
    streams[0].rows += old.skipped
    settle_fits(optimizer, old_fits)


def settle_sparse_fits(
    optimizer: SparseOptimizer, fits: Sequence[SparseFit], olds: Sequence[SparseState]
) -> None:
    settle_shares([fit.share for fit in fits], olds, optimizer.model)


def settle_fits(optimizer: Optimizer, fits: list[Fit]) -> None:
    """Put into the states of one fit's streams what format 1 worked out each time it read them."""
    if not any(fit.newton for fit in fits):
        return
    for fit in (fit for fit in fits if len(fit.warm_up)):
        _end_warm_up(optimizer, fit)
    problem, streams = optimizer.problem, [fit.newton for fit in fits if fit.newton]
    sums = merged([stream.expansion for stream in streams])
    point, damping = _cautious_step(problem, sums)
    if damping.any():
        # The pull of the damping joins the gradient, which makes that point the sums' minimum.
        largest = max(streams, key=lambda stream: stream.expansion.n)
        largest.expansion.gradient += damping * centred(point - sums.point, sums.origin)
        undamped = _largest_move(sums, sums.minimiser(problem)[0])
        _doubt(problem, largest, (undamped / problem.loss.trust_radius) ** 2)


def _upgrade_fit(optimizer: Optimizer, fit: Fit, old: OldFit) -> bool:
    """Format 1 had no screen, kept no clusters or events, and did not number its warm-up.

    Returns whether the fit has learned nothing since then.
    """
    problem = optimizer.problem
    if is_old := len(fit.screen.nonzero) != problem.size + 1:
        fit.screen, rows = Screen.empty(problem.size), fit.warm_up
        numbers = np.arange(1.0, len(rows) + 1)
        fit.warm_up = Events(rows[:, :-1], rows[:, -1], numbers, np.nan * numbers).table()
        if fit.newton:
            fit.newton.prepare()
    _add_slopes(optimizer, fit)
    if not (fit.newton and old.newton):
        return is_old
    if wander := old.newton.expansion.wander:
        mean_square = wander / fit.newton.expansion.n
        _doubt(problem, fit.newton, mean_square / (problem.loss.trust_radius / 2) ** 2)
    return is_old or (old.newton.expansion.unsampled > 0 and not len(fit.newton.held))


def _add_slopes(optimizer: Optimizer, fit: Fit) -> None:
    """Up to format 2, first-order methods had no sample, and kept events had no slope or time.

    The sample and its sums begin now. For the events before them, `newton`'s summary stands in if
    there is one, and otherwise the average so far.
    """
    size = optimizer.problem.size
    tables = [(fit, "warm_up"), (fit.screen, "set_aside")]
    for owner, name in tables + [(fit.newton, "held"), (fit.newton, "sample")] * bool(fit.newton):
        if lacking := size + EXTRA_COLUMNS - (table := getattr(owner, name)).shape[1]:
            setattr(owner, name, np.pad(table, [(0, 0), (0, lacking)], constant_values=np.nan))
    if (state := fit.first_order) and not state.moments.gradient.size:
        state.moments.gradient = np.zeros(size + 1)
        state.stages = StageMeans(*np.zeros((3, size + 2))).after_stage(state.moments)
        if optimizer.fitter.first_order.sampled:
            state.sample = Sample(sample=empty_table(size))
        if fit.newton and len(fit.newton.held) and warm_up.starts_exactly(optimizer.problem):
            take_slopes_from(fit.newton, state, optimizer.problem)


def _doubt(problem: Problem, stream: Summary, excess: float) -> None:
    """Sums whose error is this many times what is trusted must be outweighed, or fade, first."""
    if excess > 1:
        events = min(stream.expansion.n * (excess - 1), problem.half_life * math.log2(excess), 1e18)
        stream.unsettled_until = max(stream.unsettled_until, stream.events + math.ceil(events))


def _end_warm_up(optimizer: Optimizer, fit: Fit) -> None:
    """Its events are expanded at their own fit, with the scores that they would have unseen."""
    problem, ended = optimizer.problem, optimizer.fitter.pooled_warm_up(fit.warm_up)
    if newton := ended.newton:
        features, targets, *_ = Events.of(newton.held)
        sums = Expansion.empty(*warm_up.fit(problem, features, targets))
        terms = sums.terms(problem, sums.design(features), targets)
        x = terms.x[:, : problem.size + problem.intercept] * np.sqrt(terms.curvatures)[:, None]
        sums.add_terms(terms, terms.totals(), leave_one_out(_leverages(x)))
        sums.largest = abs(terms.x).max(axis=0) * (not problem.loss.quadratic)
        sums.fade(float(newton.held[0, WEIGHT]))
        newton.expansion, newton.events = sums, 0
        newton.prepare()
        ended.stage_end = stage_end_after(ended.n, problem.half_life)
        for name in fit.__struct_fields__:
            setattr(fit, name, getattr(ended, name))


def _leverages(x: Floats) -> Floats:
    norms = np.linalg.norm(x, axis=0)
    basis, sizes, _ = np.linalg.svd(x / np.where(norms > 0, norms, 1.0), full_matrices=False)
    return np.asarray((basis[:, sizes > 1e-6] ** 2).sum(axis=1))


def _cautious_step(problem: Problem, sums: Expansion) -> tuple[Floats, Floats]:
    """A point, and the diagonal that damped the step to it. Format 1 held no event to check a step
    by, so it damped one that would move far, as a rare feature's or after a run of one outcome."""
    loss, usual = problem.loss, 0.25 * sums.hessian[-1, -1] / sums.n or 0.25
    damping = 0.0 if loss.quadratic or np.isfinite(loss.trust_radius) else usual
    while True:
        point, _ = sums.minimiser(problem, diagonal := damping * sums.largest**2)
        if _largest_move(sums, point) <= loss.trust_radius or damping > sums.n:
            return point, diagonal
        damping = 4 * damping or 0.25


def _largest_move(sums: Expansion, point: Floats) -> float:
    """The most that any one coefficient's step to this point moves an event's prediction."""
    return float((abs(centred(point - sums.point, sums.origin)) * sums.largest).max())

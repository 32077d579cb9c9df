"""Carries a dense fit over an edit of its settings.

Sums do not depend on the penalties or the constraints, and those of a smaller model are among those
of a larger one. So most edits rearrange the sums, solve again, and restart the first-order methods
from that answer.

Events cannot be given a new feature, nor a time. After such an edit, the stream begins again, and
its fit so far is kept as an `EarlierFit`. edited_reading.py joins the two when results are read.
"""

import math
from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from ...arrays import Floats
from ...codes import SkipCause
from ..inference.pooled_fit import PooledFit
from ..inference.score_shift import with_scores_at
from ..methods.summary import Summary
from ..problem.events import WEIGHT
from ..problem.layout import Layout
from ..problem.problem import Problem
from ..solvers.projection import nearest_point
from ..solvers.sequential import Solution
from .averaging import Answer
from .conversion import first_order_from, newton_from, sample_from
from .correction import corrected
from .fitter import Fitter, stage_end_after
from .stage_means import StageMeans
from .state import EarlierFit, Fit
from .widening import rearrange

EDITABLE_KEYS = "constraints", "default", "equal_weights", "half_life", "l1", "methods", "ridge"


def edited(
    state: Fit, old: Fitter, new: Fitter, layout: Layout, categories: Sequence[int] = ()
) -> Fit:
    """The state of one stream, which `old` has fitted, for `new` to go on from. It is used up.

    `categories` are those of the added columns that are categories of a feature that it had.
    """
    earlier, state.earlier = old.earlier_fits(state), []
    if state.n and (layout.added or new.problem.is_timed > old.problem.is_timed):
        if state.warming_up:
            old.cut_warm_up_short(state)
        earlier, state = [*earlier, EarlierFit(state, [], [])], new.start()
    else:
        state = _carried(state, old, new, layout)
    for own in earlier:
        before, own.lacking = own.lacking, sorted(layout.moved(own.lacking) + layout.added)
        own.categories, own.faded_at = [*layout.moved(own.categories), *categories], state.n
        own.fit = _carried(own.fit, old.without(before), new.without(own.lacking), layout)
    state.earlier = earlier
    return state


def _carried(state: Fit, old: Fitter, new: Fitter, layout: Layout) -> Fit:
    if state.warming_up:
        rearrange(state, layout)
        state.stage_end = max(new.start().stage_end, state.n + 1)
        new.adapt(state)
        return state
    state, problem = old.at_present(state), new.problem
    if not state.newton and "newton" in new.methods:
        assert state.first_order
        point = _corrected(state, old.problem, _average(state, old))
        state.newton = newton_from(state.first_order, old.problem, point, state.n)
    before = deepcopy(state.newton)
    point = np.zeros(0) if before else _nearest(_average(state, old), state, problem, layout)
    rearrange(state, layout)
    _take_half_life(state, old, new, before)
    if summary := state.newton:
        summary.step_inside(problem)
        point = summary.expansion.point
        if before and problem.loss.quadratic:
            sums = with_scores_at(old.problem, before, layout.back(point)).rearranged(layout)
            # A worse fit has larger residuals. To take an estimate off them could leave too little.
            if sums.score_squares[-1, -1] > summary.expansion.score_squares[-1, -1]:
                summary.expansion.scores = sums.scores
                summary.expansion.score_squares = sums.score_squares
        if not layout.is_same:
            summary.active_set = problem.feasible_set.active_set_at(point[:-1])
    _take_methods(state, new, point)
    return state


def _average(state: Fit, fitter: Fitter) -> Floats:
    assert state.first_order
    return fitter.first_order.answer([state.first_order], fitter.methods[0]).point


def _corrected(state: Fit, problem: Problem, point: Floats) -> Floats:
    answer = Answer(point, problem.feasible_set.active_set_at(point[:-1]))
    return corrected(problem, [state], {"": answer})[""].point


def _nearest(point: Floats, state: Fit, problem: Problem, layout: Layout) -> Floats:
    """A feasible point in the new layout, which predicts the same at the features' means."""
    assert state.first_order
    iterate, feasible_set = next(iter(state.first_order.iterates.values())), problem.feasible_set
    metric = layout.of(iterate.metric)
    metric[metric == 0] = metric.max() or 1.0
    start = Solution(problem.feasible, np.zeros(len(feasible_set.rows)), True)
    theta = nearest_point(feasible_set, layout.of(point), metric, feasible_set.bounds, start).theta
    means = iterate.feature_means
    return np.append(theta, point[-1] + point[:-1] @ means - theta @ layout.of(means))


def _take_half_life(state: Fit, old: Fitter, new: Fitter, twin: Summary | None) -> None:
    """The events so far keep their weights among themselves. Together, they weigh no more than
    a half-life in events would have left them. A `twin` of `newton`'s summary fades with it."""
    problem, clock, own, factor = new.problem, state.clock, state.first_order, 1.0
    if clock and clock.half_life != problem.half_life_seconds:
        factor = 2 ** ((clock.now - clock.latest) / clock.half_life)
        clock.half_life, clock.now = problem.half_life_seconds, clock.latest
        clock.remembered *= factor
    if clock and not problem.is_timed:
        state.screen.count(SkipCause.AHEAD, clock.skipped)
        state.clock = None
    if own and problem.is_timed != old.problem.is_timed:
        own.moments, own.stages = own.totals, StageMeans.starting(own.totals)
        own.timed = deepcopy(own.moments) if problem.is_timed else None
    if problem.half_life < old.problem.half_life:
        factor = min(factor, problem.half_life / math.log(2) / _weight(state))
        state.stage_end = min(state.stage_end, stage_end_after(state.n, problem.half_life))
    if own and not problem.forgets:
        own.moments.peak_variances = None
    if factor != 1.0:
        new.fade_all(state, factor)
        if twin:
            twin.fade(factor)


def _weight(state: Fit) -> float:
    if state.newton:
        return float(state.newton.expansion.n + state.newton.held[:, WEIGHT].sum())
    assert state.first_order
    return state.first_order.totals.n


def _take_methods(state: Fit, new: Fitter, point: Floats) -> None:
    """`point` is near the fit."""
    methods, problem = new.first_order, new.problem
    if not methods.roles:
        state.first_order = None
    elif state.newton and not state.first_order:
        state.first_order = first_order_from(state.newton, methods, state.n)
    elif state.first_order and not state.newton:
        methods.restart(state.first_order, _corrected(state, problem, point), state.n)
    new.adapt(state)
    if (own := state.first_order) and state.newton:
        if not (methods.sampled and own.sample):
            own.sample = sample_from(state.newton, methods.sampled) if methods.sampled else None
        methods.restart(own, PooledFit(problem, [state.newton]).point, state.n)
    if "newton" not in new.methods:
        state.newton = None

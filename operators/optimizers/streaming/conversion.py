"""Makes the state of `newton` from that of the first-order methods, and the other way round.

Each keeps a sample of the events, from which the other's sums can be estimated.
"""

import math
from copy import deepcopy

import numpy as np

from ...arrays import Floats, unit_scales
from ..inference.progress import Progress
from ..methods.expansion import Expansion
from ..methods.sample import Sample
from ..methods.summary import Capacity, Summary, exact
from ..problem.events import EXPANDED_AT, INFLUENCE, SLOPE, WEIGHT, Events, empty_table
from ..problem.problem import Problem
from .correction import LEAST_REPRESENTED
from .first_order import FirstOrder, FirstOrderState
from .moments import Moments
from .second_order import NewtonState
from .stage_means import StageMeans


def newton_from(state: FirstOrderState, problem: Problem, point: Floats, n: int) -> NewtonState:
    """Expanded at the methods' fit of n events, with the gradient that correction.py estimates."""
    sums, own = Expansion.empty(state.totals.origin, point), state.sample
    active_set = problem.feasible_set.active_set_at(point[:-1])
    newton = NewtonState(expansion=sums, active_set=active_set, progress=Progress(point, n))
    newton.prepare()
    newton.events = newton.blocks.start = n
    if not own or own.sample[:, WEIGHT] @ own.sample_weights() < LEAST_REPRESENTED * state.totals.n:
        _add_prior(sums, state)
        return newton
    table, inverse_chances = own.sample.copy(), own.sample_weights()
    x, targets, weights = exact(sums, table)
    terms = sums.terms(problem, x, targets, weights * inverse_chances)
    changes = terms.slopes - table[:, SLOPE]
    sums.n, sums.hessian = float(weights @ inverse_chances), terms.hessian()
    sums.faded = float(terms.weighted(1 - weights).sum())
    sums.gradient = state.totals.gradient + terms.weighted(changes) @ x
    sums.scores = sums.gradient.copy()
    # The sample's noise in that gradient adds to the events' own.
    sums.score_squares = terms.gram(terms.slopes**2 + (inverse_chances - 1) * changes**2)
    if Capacity.of(problem).sampled:
        curvature = sums.hessian[-1, -1] / sums.n or 1.0  # The unit of its influences.
        table[:, EXPANDED_AT] = terms.predictions
        table[:, INFLUENCE] *= curvature
        newton.sample, newton.sampled_above = table, own.sampled_above * curvature
    return newton


def _add_prior(sums: Expansion, state: FirstOrderState) -> None:
    """With no sample, nothing tells how the features go together. So the events count for no more
    than one for each parameter, which holds the fit near theirs until new events outweigh them."""
    iterate, (first, second, _) = next(iter(state.iterates.values())), state.totals.sums
    mean = np.append(first / state.totals.n, 1.0)
    variances = np.append(second / state.totals.n, 1.0) - mean**2
    sums.n = len(mean)
    squares = sums.n * (np.diag(variances.clip(0)) + np.outer(mean, mean))
    sums.hessian, sums.score_squares = iterate.curvature * squares, iterate.noise * squares


def first_order_from(newton: Summary, methods: FirstOrder, n: int) -> FirstOrderState:
    """As if the methods had met each of the n events at `newton`'s point."""
    problem, sums, table = methods.problem, newton.expansion, newton.held
    weights = np.append(table[:, WEIGHT], newton.sample[:, WEIGHT] * newton.sample_weights())
    table = np.vstack([table, newton.sample])
    if not len(newton.sample):
        table = np.vstack([table, _alike_events(problem, sums)])
        weights = table[:, WEIGHT].copy()
    terms, events = sums.terms(problem, *exact(sums, table)), Events.of(table)
    moments = Moments.empty(events, sums.origin)
    moments.add(events._replace(weights=weights), terms.slopes)
    state = FirstOrderState(moments, {}, {}, stages=StageMeans.starting(moments))
    state.sample = Sample() if methods.sampled and problem.loss.quadratic else None
    take_slopes_from(newton, state, problem)
    state.timed = deepcopy(moments) if problem.is_timed else None
    means = np.array([terms.curvatures, terms.slopes**2]) @ weights / weights.sum()
    methods.restart(state, sums.point, n, means)
    return state


def sample_from(newton: Summary, capacity: int) -> Sample:
    """Of its held and sampled events, for methods that have used those and must go on alone."""
    table = np.vstack([newton.held, newton.sample])
    usual = newton.mean_curvature * len(newton.expansion.point)
    table[: len(newton.held), INFLUENCE] = max(newton.sampled_above, usual)  # So each is certain.
    table[:, INFLUENCE] /= newton.mean_curvature
    own = Sample(sample=table[:0], sampled_above=newton.sampled_above / newton.mean_curvature)
    own.offer(table, capacity)
    return own


def take_slopes_from(newton: Summary, state: FirstOrderState, problem: Problem) -> None:
    """As if the first-order methods had met every event at `newton`'s point."""
    sums = newton.expansion.moved(newton.expansion.point, state.moments.origin)
    tables = [newton.held, newton.sample]
    if state.sample:  # The loss is quadratic, so made-up events with the same moments will do.
        state.sample.sample = np.vstack([newton.held, _alike_events(problem, sums)])
        state.sample.sample[:, INFLUENCE], tables = np.inf, [state.sample.sample, newton.held]
    for table in tables:
        table[:, SLOPE] = sums.terms(problem, *exact(sums, table)).slopes
    held = sums.terms(problem, *exact(sums, newton.held))
    state.moments.gradient = sums.gradient + held.gradient()


def _alike_events(problem: Problem, sums: Expansion) -> Floats:
    """Two on each principal axis, with the events' mean, covariance and size of residual."""
    if (total := sums.hessian[-1, -1]) <= 0:
        return empty_table(problem.size)
    mean = sums.hessian[-1, :-1] / total
    covariance = sums.hessian[:-1, :-1] / total - np.outer(mean, mean)
    scales = unit_scales(np.diag(covariance).clip(0))
    variances, axes = np.linalg.eigh(covariance / np.outer(scales, scales))
    offsets = (axes * np.sqrt(problem.size * variances.clip(0))).T * scales
    features = sums.origin + mean + np.vstack([offsets, -offsets])
    features[:, problem.extras.of_the_loss] = total / sums.n
    residual = math.sqrt(sums.score_squares[-1, -1] * sums.n) / total
    targets = (problem.predictions(sums.point, features) + residual) * bool(problem.loss.target)
    table = Events(features, targets, *np.full((2, len(targets)), np.nan)).table()
    table[:, WEIGHT] = sums.n / len(table)
    return table

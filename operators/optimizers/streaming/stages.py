"""Sets an iterate's metric and learning rate for each stage, from the stream so far.

The metric standardises the features, so that their units do not matter. After n events with d
parameters, the learning rate is about (1 + n / d)^-0.6 / d.
"""

import math

import numpy as np

from ...arrays import Floats
from ..methods import dual_averaging
from ..problem.problem import Problem, centred, uncentred
from .iterate_state import IterateState
from .moments import Moments

DECAY, NESTEROV_DECAY = 0.6, 0.5
LARGEST_RATE = 0.25  # Times one over the number of parameters.
# Steps this much larger reach the flat directions of correlated data. They cost almost nothing
# where the average is unbiased, which takes a quadratic loss and no bouncing off constraints.
UNBIASED_GAIN = 6.0
SHORTEST_STAGE = 1 / 256  # Of the stream.
MEASURED_STEPS = 48
PRIOR_REACH = 4.0  # The prior takes this many standard deviations for a feature's largest value.
FEEDBACK_SPEED = 8.0  # A clipping error is fed back over about one part in this many of the stream.


def new_iterate(
    problem: Problem, moments: Moments, point: Floats, means: Floats, lazy: bool, anchored: bool
) -> IterateState:
    """One at `point`, given the `means` of the loss's curvature and of its squared slope."""
    rows = len(problem.feasible_set.rows)
    active_set, zero = problem.feasible_set.active_set_at(point[:-1]), np.zeros_like(point)
    state = IterateState(
        lazy=lazy,
        anchor=point if anchored else None,
        feature_means=np.zeros(problem.size),
        metric=zero,
        learning_rate=1.0,
        curvature=1.0,
        noise=0.0,
        feedback_rate=0.0,
        clipping_error=zero.copy(),
        z=point.copy(),
        theta=point.copy(),
        multipliers=np.zeros(rows),
        active_set=active_set,
        unchanged=np.ones(len(active_set), np.bool_),
        settled=np.zeros(len(active_set), np.bool_),
        steps=1,
        theta_sum=zero,
        derivative_sums=means,
        round_sums=np.zeros((0, 0)),
        block_lengths=np.zeros(0, np.int64),
        block_sums=np.zeros((0, len(point))),
    )
    begin_stage(problem, moments, state, bounces=not lazy)
    return state


def begin_stage(problem: Problem, moments: Moments, state: IterateState, bounces: bool) -> None:
    """theta stays the same model. An iterate that `bounces` off the constraints steps less far."""
    curvature, noise = (state.derivative_sums / state.steps).tolist()
    # A few events are a poor measure, so a short stage keeps some of the one before.
    is_running = bool(state.block_lengths.sum() > state.steps)
    kept = is_running * max(0.0, 1 - state.steps / max(MEASURED_STEPS, SHORTEST_STAGE * moments.n))
    column = problem.extras.weight
    weight = 1.0 if column is None else float(moments.sums[0, column] / moments.n) or 1.0
    if problem.variance_inflation > 1:  # A private yes/no has large slopes, however rare it is.
        curvature = min(curvature + weight * (problem.variance_inflation - 1) / 4, weight / 4)
    curvature = weight * problem.loss.step_curvature(curvature / weight) or 1.0
    state.curvature = kept * state.curvature + (1 - kept) * curvature
    state.noise = kept * state.noise + (1 - kept) * noise
    learning_rate = _learning_rate(problem, moments.n, bounces, state.anchor is not None)
    means, variances = moments.standardise(problem.intercept, learning_rate)
    metric, shift = _metric(problem, state, variances), means - state.feature_means

    # z is a base point less a sum of gradients times the step. Carrying that sum at the new step
    # weighs all gradients in it equally. For z - theta, that is the best evidence of which
    # constraints bind, and lets early mistakes fade.
    base = state.theta if state.anchor is None else centred(state.anchor, state.feature_means)
    steps = state.learning_rate * state.metric
    gradients = np.divide(base - state.z, steps, out=np.zeros(len(base)), where=steps > 0)
    for sums in (gradients, state.clipping_error):
        sums[:-1] -= shift * sums[-1]
    state.z = centred(base, shift) - learning_rate * metric * gradients
    state.theta = centred(state.theta, shift)
    state.multipliers *= learning_rate / state.learning_rate
    state.feature_means, state.metric, state.learning_rate = means, metric, learning_rate
    state.feedback_rate = FEEDBACK_SPEED / moments.n
    state.steps, state.theta_sum, state.derivative_sums = 0, np.zeros(len(base)), np.zeros(2)


def fade(state: IterateState, factor: float) -> None:
    """Give the events so far this much of their weight."""
    state.move_to(dual_averaging.discount(state.iterate, factor))
    if state.anchor is not None:
        point = uncentred(state.theta, state.feature_means)
        state.anchor = point + factor * (state.anchor - point)


def prior_gradient(problem: Problem, state: IterateState, factor: float) -> Floats:
    """That of the weak prior, for the share of it that has faded. Without it, nothing would hold
    back the coefficients where the few remembered events are separable."""
    weight = -math.log(factor) * PRIOR_REACH**2 * problem.loss.prior
    pull = weight * state.learning_rate / state.curvature
    steps = state.learning_rate * state.metric[:-1]
    moves = pull / (1 + pull) * state.theta[:-1]
    return np.append(np.divide(moves, steps, out=np.zeros_like(steps), where=steps > 0), 0.0)


def remembered_events(state: IterateState) -> float:
    """As of the start of the stage."""
    return FEEDBACK_SPEED / state.feedback_rate


def gain(problem: Problem, state: IterateState) -> float:
    """By how much `UNBIASED_GAIN` has raised the present learning rate."""
    plain = _learning_rate(problem, remembered_events(state), bounces=True, anchored=False)
    return state.learning_rate / plain


def _metric(problem: Problem, state: IterateState, variances: Floats) -> Floats:
    """The inverse of the objective's diagonal curvature."""
    least = problem.feasible_set.least_curvature(math.sqrt(state.noise / state.curvature))
    curvatures = np.maximum(state.curvature * variances + problem.ridge, least)
    metric = np.divide(1.0, curvatures, out=np.zeros(problem.size), where=curvatures > 1e-200)
    # A constant column takes no steps, but must still give way to the rows that it is in.
    for members in problem.feasible_set.members:
        metric[members & (metric == 0)] = metric[members].max() or 1.0
    return np.concatenate([metric, [problem.intercept / state.curvature]])


def _learning_rate(problem: Problem, n: float, bounces: bool, anchored: bool) -> float:
    parameters = problem.size + problem.intercept
    gain = UNBIASED_GAIN if problem.loss.quadratic and not (bounces or anchored) else 1.0
    decayed = math.pow(1 + n / parameters, -(NESTEROV_DECAY if anchored else DECAY))
    return min(LARGEST_RATE, gain * decayed) / parameters

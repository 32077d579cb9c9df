"""Steps an iterate once for each round of events, with the NumPy code of methods/.

This serves feasible sets with no quick projection, and losses that cannot be compiled.
theta stands still within a round, so a round needs only sums, and never holds its events.
"""

import math

import numpy as np
import scipy

from ...arrays import Floats
from ..methods import dual_averaging, rda, sgd
from ..problem.problem import Problem
from .iterate_state import IterateState, Rule, Steps
from .stages import gain, remembered_events

RECENT_SHARE = 0.5  # Of the stream: about how far back a full metric looks.


class RoundStepper:
    """Steps a first-order iterate once for each round of events, in NumPy."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def advance(
        self, rule: Rule, state: IterateState, features: Floats, targets: Floats, published: Floats
    ) -> Steps:
        problem, size = self.problem, self.problem.size
        length = _round_length(state)
        x = np.column_stack([features - state.feature_means, np.ones(len(targets))])
        changes, last_change, start, taken = 0, -1, 0, np.empty(len(targets))
        while start < len(targets):
            stop = min(len(targets), start + length - state.steps % length)
            rows, y = x[start:stop], targets[start:stop]
            slopes, curvatures = problem.derivatives(rows @ state.theta, y, features[start:stop])
            if not state.round_sums.size:
                state.round_sums = np.zeros((size + 2, size + 1))
            state.round_sums[0] += slopes @ rows
            state.round_sums[1:] += (rows.T * np.maximum(curvatures, state.curvature)) @ rows
            state.derivative_sums += curvatures.sum(), slopes @ slopes
            state.theta_sum += len(rows) * state.theta
            state.steps += len(rows)
            if state.steps % length == 0 and self._end_round(rule, state, length):
                changes, last_change = changes + 1, stop - 1
            taken[start:stop], start = slopes, stop
        return Steps(changes, last_change, self.problem.predictions(published, features), taken)

    def finish_stage(self, rule: Rule, state: IterateState) -> None:
        if state.round_sums.size:
            self._end_round(rule, state, state.steps % _round_length(state))

    def _end_round(self, rule: Rule, state: IterateState, events: int) -> bool:
        """Returns whether the reported active set changed."""
        sums, state.round_sums = state.round_sums, np.zeros((0, 0))
        gradient, hessian = sums[0], sums[1:]
        gradient[:-1] += events * self.problem.ridge * state.theta[:-1]
        gradient += events * self.problem.linear_gradient(state.feature_means)
        if rule == "rda" and self.problem.feasible_set.smooth_rows:
            self._step_in_full_metric(state, sums, events)
            return False
        roots = np.sqrt(state.metric)
        largest_curvature = np.linalg.eigvalsh(hessian * np.outer(roots, roots))[-1]
        learning_rate = min(state.learning_rate, 1 / max(largest_curvature, events))
        return take_step(self.problem, rule, state, gradient, learning_rate)

    def _step_in_full_metric(self, state: IterateState, sums: Floats, events: int) -> None:
        """The metric is of earlier rounds: one that depended on this gradient would bias it."""
        problem = self.problem
        manifold = rda.Manifold(problem.feasible_set, state.active_set, state.metric)
        # They start again when features are added.
        recent = state.recent_sums if state.recent_sums.shape == sums.shape else np.zeros_like(sums)
        count = recent[-1, -1] / state.curvature
        ridge = np.diag(np.append(np.full(problem.size, count * problem.ridge), 0.0))
        hessian = rda.lagrangian_hessian(
            manifold, state.theta, recent[0], recent[1:] + ridge, count
        )
        # This metric has no flat directions to reach, so longer steps would only add bias.
        hessian *= gain(problem, state)
        moving = np.append(manifold.free_metric()[:-1] > 0, False)
        own = sums[1:] * np.outer(moving, moving)
        own[-1, -1] = sums[-1, -1]
        hessian = _at_least(hessian, state.learning_rate * own)
        state.move_to(rda.full_step(manifold, state.iterate, sums[0], state.learning_rate, hessian))
        kept = math.exp(-events / (RECENT_SHARE * remembered_events(state)))
        state.recent_sums = kept * recent + sums


def take_step(
    problem: Problem, rule: Rule, state: IterateState, gradient: Floats, learning_rate: float
) -> bool:
    """The plain twin of the kernel's step. Returns whether the reported active set changed."""
    feasible_set = problem.feasible_set
    if rule == "rda":
        manifold = rda.Manifold(feasible_set, state.active_set, state.metric)
        state.move_to(rda.step(manifold, state.iterate, gradient, learning_rate))
        return False
    step = sgd.step if rule == "sgd" else dual_averaging.step
    state.move_to(step(feasible_set, state.iterate, gradient, learning_rate, state.metric))

    before, active_set = state.reported_active_set(), feasible_set.active_set_at(state.theta[:-1])
    same = active_set == state.active_set
    state.active_set, state.unchanged = active_set, state.unchanged & same
    state.settled = state.settled & same
    return not np.array_equal(before, state.reported_active_set())


def _round_length(state: IterateState) -> int:
    """As long as the step can grow with it, within reason: a projection costs much."""
    return max(16, math.ceil(0.25 / state.learning_rate))


def _at_least(hessian: Floats, least: Floats) -> Floats:
    """Raised in only those directions in which a round's step would overshoot."""
    scales = np.outer(*[np.sqrt(np.diag(hessian))] * 2)
    ratios, axes = scipy.linalg.eigh(least / scales, hessian / scales)
    raised = (hessian / scales) @ axes[:, ratios > 1] * np.sqrt(ratios[ratios > 1] - 1)
    return np.asarray(hessian + scales * (raised @ raised.T))

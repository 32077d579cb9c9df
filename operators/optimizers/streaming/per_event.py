"""Steps an iterate once for each event, with the compiled twin of the code in methods/."""

import numpy as np

from ...arrays import Floats
from ..compiled import kernels as k
from ..compiled.compiling import pointer_to
from ..compiled.simd import from_table, to_table
from ..compiled.tables import bounded_vectors, rows_of
from ..methods import rda
from ..problem.losses.squared import Squared
from ..problem.problem import Problem
from .iterate_state import IterateState, Rule, Steps

RULES = {"sgd": k.SGD, "dual_averaging": k.DUAL_AVERAGING, "rda": k.RIEMANNIAN}


class EventStepper:
    """Steps a first-order iterate once for each event, in the compiled kernel."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def advance(
        self, rule: Rule, state: IterateState, features: Floats, targets: Floats, published: Floats
    ) -> Steps:
        problem, feasible_set, size = self.problem, self.problem.feasible_set, self.problem.size
        bounds, metric = feasible_set.bounds, state.metric
        if rule == "rda":
            bounds = feasible_set.pinned(state.active_set)
            metric = rda.Manifold(feasible_set, state.active_set, metric).free_metric()
        vectors = (padded := bounded_vectors(feasible_set, bounds, k.VECTORS))[:, : size + 1]
        vectors[k.Z], vectors[k.THETA], vectors[k.METRIC] = state.z, state.theta, metric
        vectors[k.CLIPPING_ERROR], vectors[k.THETA_SUM] = state.clipping_error, state.theta_sum
        vectors[k.HAS_KINK, :size], vectors[k.RIDGE, :size] = feasible_set.has_kink, problem.ridge
        # The kernel reads 0 past the last feature, so a mean of -1 gives the intercept its 1.
        vectors[k.MEAN, :size], vectors[k.MEAN, size] = state.feature_means, -1.0
        vectors[k.PUBLISHED] = published
        if problem.loss.linear_term:
            vectors[k.LINEAR_GRADIENT] = problem.linear_gradient(state.feature_means)

        events = k.Events(features, targets, *np.empty((2, len(targets))))
        iterate = k.Iterate(to_table(padded), state.multipliers, state.derivative_sums)
        changes = k.advance(
            self._objective(),
            rows_of(feasible_set, bounds),
            k.Schedule(RULES[rule], state.learning_rate, state.curvature, state.feedback_rate),
            events,
            iterate,
            k.ActiveSet(state.active_set, state.unchanged, state.settled),
        )
        vectors = from_table(iterate.vectors)[:, : size + 1]
        state.z[:], state.theta[:] = vectors[k.THETA if rule == "sgd" else k.Z], vectors[k.THETA]
        state.clipping_error[:], state.theta_sum[:] = vectors[[k.CLIPPING_ERROR, k.THETA_SUM]]
        state.steps += len(targets)
        events.predictions[:] += published[-1]
        return Steps(*changes, events.predictions, events.slopes)

    def finish_stage(self, rule: Rule, state: IterateState) -> None:
        """Every event has been stepped on already."""

    def _objective(self) -> k.Objective:
        """Never kept: its address would mean nothing in the process that a pickle is sent to."""
        loss = self.problem.loss
        squared = loss.derivatives is Squared.derivatives  # Which is spared the call.
        address = 0 if squared else pointer_to(loss.derivatives).address
        penalised, weight = bool(self.problem.ridge or loss.linear_term), self.problem.extras.weight
        return k.Objective(address, loss.parameter, penalised, -1 if weight is None else weight)

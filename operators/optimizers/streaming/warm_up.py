"""The exact fit of a stream's first events, from which every method starts."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ..methods.expansion import Expansion
from ..problem.problem import Problem, centred

MOST_ITERATIONS, BISECTIONS = 100, 50


class Start(NamedTuple):
    """The fit of the warm-up, and a point among its events about which to take sums."""

    origin: Floats
    point: Floats


def warm_up_length(problem: Problem) -> int:
    """Twenty events' worth a feature and at least 256, as far as 8 MB allows."""
    wanted = int(max(256, 20 * problem.size) * problem.variance_inflation)
    return max(16, min(wanted, 2**20 // problem.size))


def starts_exactly(problem: Problem) -> bool:
    """Whether first-order methods start from the fit. Wider ones fit a `level`, to stay O(d)."""
    return problem.size <= 200


def level(problem: Problem, features: Floats, targets: Floats, origin: Floats) -> Floats:
    """A feasible point with the best intercept, which small steps would take long to reach."""
    point = problem.start(origin)
    if problem.intercept and problem.loss.target:
        u, shift = problem.predictions(point, features), 0.0
        reach = abs(targets).max() + abs(u).max() + np.log(len(u))  # The last is for a link.
        prior = problem.loss.prior * problem.least_weight(features)
        with np.errstate(over="ignore", invalid="ignore"):
            for step in reach * 0.5 ** np.arange(1, BISECTIONS):
                slope = problem.derivatives(u + shift, targets, features)[0].sum() + prior * shift
                shift -= step * np.sign(np.nan_to_num(slope, nan=shift))
        point[-1] += shift
    return point


def fit(problem: Problem, features: Floats, targets: Floats, resists_noise: bool = False) -> Start:
    """The events' own constrained fit."""
    origin = problem.origin_of(features)
    solve = partial(_fit, problem, features, targets, origin, resists_noise)
    return Start(
        origin, problem.smoothing.fit(solve, features, targets) if problem.smoothing else solve()
    )


def _fit(
    problem: Problem, features: Floats, targets: Floats, origin: Floats, resists_noise: bool
) -> Floats:
    def expanded(point: Floats) -> Expansion:
        expansion = Expansion.empty(origin, point)
        expansion.add(problem, features, targets)
        return expansion

    expansion = expanded(problem.start(origin))
    if problem.loss.quadratic:
        return expansion.minimiser(problem)[0]
    strength = problem.loss.prior * problem.variance_inflation**2
    strength += resists_noise * problem.noise_prior(len(targets))
    prior = strength * expansion.largest**2 * problem.least_weight(features)

    def cost(point: Floats) -> float:
        ridge = problem.ridge * len(targets) * point[:-1] @ point[:-1]
        penalty = ridge + prior @ centred(point, origin) ** 2
        penalty += 2 * len(targets) * problem.l1_weights @ abs(point[:-1])
        predictions = problem.predictions(point, features)
        return problem.total_loss(point, predictions, targets, features) + float(penalty) / 2

    # Levenberg and Marquardt's method: damp Newton's step until it lowers the cost.
    damping, least_cost = 1.0, cost(expansion.point)
    for _ in range(MOST_ITERATIONS):
        diagonal = prior + damping * expansion.largest**2
        point, _ = expansion.minimiser(problem, diagonal, prior * centred(expansion.point, origin))
        gain = least_cost - cost(point)
        if abs(gain) <= 1e-10 * abs(least_cost):
            break
        if gain > 0:
            expansion, least_cost, damping = expanded(point), least_cost - gain, damping / 8
        else:
            damping *= 8
    return expansion.point

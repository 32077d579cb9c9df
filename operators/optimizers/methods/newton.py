"""`newton`: minimise the summed loss, with most events replaced by quadratic expansions.

With g and H the gradient and Hessian of one event's loss at the present theta:

    Q(v)  <- Q(v) + g . (v - theta) + (v - theta)' H (v - theta) / 2     for most events
    theta <- the v in the feasible set with the least
             Q(v) + the exact loss of the held events                    at intervals     `minimise`

For a quadratic loss, Q is the summed loss itself, and so theta is the batch fit in any order of
events. expansion.py holds Q in O(d^2) numbers.

For other losses, an expansion is poor once the event's prediction has moved far. summary.py guards
against that twice. It holds the events that are least well predicted, such as those with an extreme
or a new feature, unexpanded. And it keeps a sample of the others, from which it estimates the error
of Q, to take that out of the answer.

Source: summing expansions is dual averaging with the Hessian as its metric, also known as "follow
the approximate leader". The minimum is found by Newton's method with a line search.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ..problem.problem import Problem, centred
from ..solvers.quadratic_program import Solution
from .expansion import Expansion

MOST_ITERATIONS, MOST_HALVINGS = 60, 40
PRIOR_EVENTS = 100  # Beyond this many, the prior that keeps a separable fit finite fades as 1 / n.


class Exact(NamedTuple):
    """Events whose loss is not expanded. x is their design in the sums' coordinates."""

    x: Floats
    targets: Floats
    weights: Floats


class Minimum(NamedTuple):
    """The point that Newton's method reached, and whether it `settled` there."""

    point: Floats
    solution: Solution
    settled: bool = True


def minimise(
    problem: Problem, sums: Expansion, exact: Exact, tolerance: float, resists_noise: bool = False
) -> Minimum:
    """It stops once a step changes the objective as its quadratic model said, to `tolerance` times
    the dispersion. That is about the square of the remaining error, in standard errors."""
    if problem.loss.quadratic:  # One step is exact.
        return Minimum(*sums.plus(sums.terms(problem, *exact).totals()).minimiser(problem))
    loss, n = problem.loss, sums.n + exact.weights.sum()
    squares = exact.weights @ exact.x**2 / (exact.weights.sum() or 1.0)
    prior = loss.prior * problem.variance_inflation**2 * min(1.0, PRIOR_EVENTS / n) * squares
    prior += resists_noise * problem.noise_prior(n) * squares
    prior *= problem.least_weight(exact.x)
    penalty = prior + n * problem.ridge * (np.arange(len(prior)) < problem.size)
    damping = 0.0 if loss.prior else 0.25  # In events. It stands in for a prior.

    for _ in range(MOST_ITERATIONS):
        terms, theta = sums.terms(problem, *exact), centred(sums.point, sums.origin)
        model = sums.plus(terms.totals())
        gradient, hessian = model.gradient, model.hessian
        if not is_convex(hessian + np.diag(penalty)):  # By a sample's noise.
            return Minimum(sums.point, _unsolved(problem, sums), False)
        damped = damping * (hessian[-1, -1] / n or 1.0) * squares
        point, solution = model.minimiser(problem, prior + damped, prior * theta)
        if np.isinf(tolerance) or not solution.converged:
            return Minimum(point, solution)

        step = centred(point - sums.point, sums.origin)
        moves, before = exact.x @ step, problem.losses(terms.predictions, exact.targets, exact.x)
        slope = (gradient + penalty * theta + n * problem.linear_gradient(sums.origin)) @ step
        slope += n * problem.l1_weights @ (abs(point) - abs(sums.point))[:-1]
        curvature = step @ (hessian @ step + penalty * step)
        squared_slopes = sums.score_squares[-1, -1] + exact.weights @ terms.slopes**2
        allowed = tolerance * squared_slopes / (hessian[-1, -1] or n)
        allowed += 1e-13 * exact.weights @ abs(before)  # Rounding.
        for share in 0.5 ** np.arange(MOST_HALVINGS):
            modelled = share * moves * (terms.slopes + share * moves * terms.curvatures / 2)
            after = problem.losses(terms.predictions + share * moves, exact.targets, exact.x)
            misfit = exact.weights @ (after - before - modelled)
            if share == 1 and abs(misfit) + damped @ step**2 <= allowed:
                return Minimum(point, solution)
            if misfit + share * (0.9 * slope + share * curvature / 2) <= 0:  # Armijo's condition.
                break
        sums = sums.moved(sums.point + share * (point - sums.point))
        damping = min(damping / 4 / share, 1e30)  # With no residuals, every search may fail.
    return Minimum(point if share == 1 else sums.point, solution, False)


def is_convex(hessian: Floats) -> bool:
    try:
        np.linalg.cholesky(hessian + np.diag(1e-9 * abs(np.diag(hessian)) + 1e-300))
    except np.linalg.LinAlgError:
        return False
    return True


def _unsolved(problem: Problem, sums: Expansion) -> Solution:
    return Solution(sums.point[:-1], np.zeros(len(problem.feasible_set.rows)), False)

"""Constraints that are hard on the methods: an l1 ball of many features, and a tilted ellipsoid."""

import numpy as np
import pytest

from hushstream.operators import L1Ball, Nonnegative, OnlineOptimizer, Quadratic
from hushstream.operators.optimizers.problem.feasible_set import FeasibleSet
from hushstream.operators.optimizers.problem.rows import UPPER, Row
from hushstream.operators.optimizers.solvers import quadratic_program
from hushstream.operators.optimizers.solvers.sequential import minimise_sequentially

WIDE = 220


def lasso(design, radius):
    random = np.random.default_rng(0)
    x = random.standard_normal((100 if design == "few events" else 1000, WIDE))
    x = {
        "random walk": x.cumsum(axis=1) + 30 * x[:, :1],
        "doubled column": x[:, [1, *range(1, WIDE)]],
    }.get(design, x)
    y = x[:, :20].sum(axis=1) + 5 * random.standard_normal(len(x))
    if design == "mixed units":
        x *= 10 ** random.uniform(-4, 4, WIDE)
    ball = Row.of({UPPER: "ball"}, upper=radius, absolute=np.ones(WIDE))
    feasible_set = FeasibleSet([f"x{index}" for index in range(WIDE)], [ball])
    return feasible_set, x.T @ x / len(x), -x.T @ y / len(x), np.zeros(WIDE)


@pytest.mark.parametrize("radius", [15, 500])
@pytest.mark.parametrize(
    "design", ["plain", "few events", "random walk", "doubled column", "mixed units"]
)
def test_a_wide_l1_ball_has_the_same_solution_by_either_solver(design, radius):
    problem = lasso(design, radius)
    found, expected = quadratic_program.minimise(*problem), minimise_sequentially(*problem)
    assert found.converged
    np.testing.assert_array_equal(found.theta == 0, expected.theta == 0)
    np.testing.assert_allclose(found.theta, expected.theta, rtol=1e-7, atol=1e-7)
    np.testing.assert_allclose(found.multipliers, expected.multipliers, rtol=1e-7, atol=1e-12)


def test_a_wide_l1_ball_takes_no_qp_for_each_orthant(monkeypatch):
    monkeypatch.delattr(quadratic_program, "minimise_sequentially")
    optimizer = OnlineOptimizer(WIDE, constraints=[L1Ball(radius=5)], methods=["newton"])
    x = np.random.default_rng(0).standard_normal((1000, WIDE))
    optimizer.update(x, x[:, :10].sum(axis=1))
    assert abs(optimizer.coefficients()[:-1]).sum() == pytest.approx(5)


@pytest.mark.slow
def test_rda_is_near_the_batch_fit_on_the_ellipsoid_of_correlated_features():
    """An efficient estimate's error is uncorrelated with another's gap from it. So a mean squared
    gap of 0.3 times the batch fit's error is 1.3 times its excess risk."""
    size, events = 6, 10_000
    covariance = 0.99 + 0.01 * np.eye(size)
    free = np.array([6.0, -6, 3, -3, 0.5, 0])
    signal = free @ covariance @ free
    ellipsoid, gaps = Quadratic(matrix=covariance.tolist(), upper=signal / 4), []
    for seed in range(2):
        random = np.random.default_rng(seed)
        x = random.multivariate_normal(np.zeros(size), covariance, events, method="cholesky")
        optimizer = OnlineOptimizer(size, constraints=[ellipsoid], intercept=False)
        optimizer.update(x, x @ free + random.standard_normal(events))
        gap = optimizer.coefficients("rda") - optimizer.coefficients("newton")
        gaps.append(gap @ covariance @ gap)
    # The solution is free / 2, where the Lagrangian curves twice as much as the loss.
    batch_error = (size - 1) * (1 + signal / 4) / 4 / events
    assert np.mean(gaps) < 0.3 * batch_error


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_rda_on_an_ellipsoid_copes_with_a_bound_and_idle_and_doubled_features(loss):
    random = np.random.default_rng(0)
    x = random.standard_normal((3000, 6)) + 2
    x[:, 4], x[:, 5] = x[:, 0], 7.0
    y = (x[:, :4] - 2) @ [1, 1, -1, 0.5] + random.logistic(size=len(x))
    constraints = [
        Quadratic(matrix=[[2, 1, 0], [1, 2, 1], [0, 1, 2]], upper=0.5, features=("b", "c", "d")),
        Nonnegative(features=("c",)),
    ]
    optimizer = OnlineOptimizer(list("abcdef"), loss, constraints=constraints)
    optimizer.update(x, y > 0 if loss == "logistic" else y)
    found = optimizer.result("rda")
    assert all(constraint.active for constraint in found.constraints)
    assert found.convergence.distance < 1

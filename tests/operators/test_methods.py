"""The plain methods follow their published rules, written out here for simple sets."""

import numpy as np
import pytest
from scipy import linalg

from hushstream.operators import L1Ball, L2Ball, Nonnegative, OnlineOptimizer, Quadratic, Simplex
from hushstream.operators.optimizers.methods import dual_averaging, rda, sgd
from hushstream.operators.optimizers.methods.iterate import Iterate, project
from hushstream.operators.optimizers.problem.constraints import Features
from hushstream.operators.optimizers.problem.losses import LOSSES
from hushstream.operators.optimizers.settings import build_problem

EUCLIDEAN, RATE = np.ones(5), 0.05
GRADIENTS = np.random.default_rng(0).standard_normal((200, 5)) + np.array([-1, -1, -0.8, 1, 0])
ELLIPSOID = np.array([[2, 1, 0, 0], [1, 3, 1, 0], [0, 1, 1, 0], [0, 0, 0, 0.5]])


def started(*constraints, z=(0, 0, 0, 0, 0), metric=EUCLIDEAN):
    features = Features(dict.fromkeys("abcd", ()))
    problem = build_problem(LOSSES["squared"](), features, constraints, True, 0.0)
    inside, rows = np.append(problem.feasible, 0), len(problem.feasible_set.rows)
    last = Iterate(inside, inside, np.zeros(rows))
    return problem.feasible_set, project(problem.feasible_set, np.array(z, float), metric, last)


def clipped(point):
    return np.append(point[:-1].clip(0), point[-1])


def test_sgd_projects_each_step():
    (feasible_set, x), expected = started(Nonnegative()), np.zeros(5)
    for gradient in GRADIENTS:
        x = sgd.step(feasible_set, x, gradient, RATE, EUCLIDEAN)
        expected = clipped(expected - RATE * gradient)
        np.testing.assert_allclose(x.theta, expected)


def test_dual_averaging_projects_the_sum_of_all_steps():
    feasible_set, x = started(Nonnegative())
    for gradient, total in zip(GRADIENTS, GRADIENTS.cumsum(axis=0), strict=True):
        x = dual_averaging.step(feasible_set, x, gradient, RATE, EUCLIDEAN)
        np.testing.assert_allclose(x.theta, clipped(-RATE * total))


def test_rda_on_a_sphere_steps_along_the_tangent_and_normalises():
    feasible_set, x = started(L2Ball(radius=1), z=[3, 0, 4, 0, 0])
    manifold = rda.Manifold(feasible_set, feasible_set.active_set_at(x.theta[:-1]), EUCLIDEAN)
    y, expected = x._replace(z=x.theta), x.theta[:-1]
    for gradient in GRADIENTS:
        y = rda.step(manifold, y, gradient, RATE)
        expected = expected - RATE * (np.eye(4) - np.outer(expected, expected)) @ gradient[:-1]
        expected /= np.linalg.norm(expected)
        np.testing.assert_allclose(y.theta[:-1], expected, atol=1e-9)


def test_rda_keeps_to_an_ellipsoid_and_a_bound_in_any_metric():
    constraints = Quadratic(matrix=ELLIPSOID.tolist(), upper=1), Nonnegative(features=("d",))
    metric = np.array([1, 0.2, 3, 0.5, 1])
    feasible_set, x = started(*constraints, z=[3, 1, 4, -2, 0], metric=metric)
    manifold = rda.identify(feasible_set, x, feasible_set.active_set_at(x.theta[:-1]), metric, 9.0)
    iterate = manifold.take_up(x, metric)
    for gradient in GRADIENTS[:30]:
        y = iterate.theta
        basis = linalg.null_space([np.append(ELLIPSOID @ y[:-1], 0), np.eye(5)[3]])
        steepest = basis @ np.linalg.solve(basis.T / manifold.metric @ basis, basis.T @ gradient)
        np.testing.assert_allclose(manifold.tangent(y, gradient), steepest, atol=1e-12)
        iterate, stepped = rda.step(manifold, iterate, gradient, RATE), y - RATE * steepest
        y = iterate.theta
        assert (y[:-1] @ ELLIPSOID @ y[:-1], y[3]) == pytest.approx((1, 0))
        # A nearest point lies along the normal.
        pull, normal = ((stepped - y) / manifold.metric)[:3], (ELLIPSOID @ y[:-1])[:3]
        np.testing.assert_allclose(np.cross(pull, normal), 0, atol=1e-7)


@pytest.mark.parametrize("constraint", [Nonnegative(), Simplex(), L1Ball(radius=6)])
def test_on_flat_constraints_dual_averaging_takes_the_riemannian_step(constraint):
    metric = np.array([1, 0.2, 3, 0.5, 1])
    feasible_set, x = started(constraint, z=[5, 2, 9, -0.1, 0], metric=metric)
    compared = 0
    for gradient in GRADIENTS - GRADIENTS.mean(axis=0) + [0, 0, 0, 0.1, 0]:
        before, active_set = x, feasible_set.active_set_at(x.theta[:-1])
        x = dual_averaging.step(feasible_set, x, gradient, RATE, metric)
        assert not rda.is_curved(feasible_set, active_set)
        if active_set.any() and (feasible_set.active_set_at(x.theta[:-1]) == active_set).all():
            y = rda.step(
                rda.Manifold(feasible_set, active_set, metric),
                before._replace(z=before.theta),
                gradient,
                RATE,
            )
            np.testing.assert_allclose(x.theta, y.theta, atol=1e-9)
            compared += 1
    assert compared > 50


@pytest.mark.slow
@pytest.mark.parametrize("constraint", [L2Ball(radius=1), Quadratic(matrix=ELLIPSOID, upper=1)])
def test_rda_leaves_a_curved_constraint_that_stops_binding(constraint):
    random = np.random.default_rng(0)
    optimizer = OnlineOptimizer(4, constraints=[constraint], half_life=500, intercept=False)
    for truth, binds in (([2, -1, 1, 0], True), ([0.2, 0, 0.1, 0], False), ([0, 2, 0, 2], True)):
        x = random.standard_normal((12_000, 4))
        optimizer.update(x, x @ truth + random.standard_normal(len(x)))
        found = optimizer.result("rda")
        assert found.constraints[0].active == binds
        assert found.convergence.distance < 3


def test_rda_recovers_when_its_second_iterate_is_caught_at_a_wrong_point():
    """Along the circle, this loss has a second minimum opposite the true one."""
    x = np.tile([[1.0, 1], [1, -1], [-1, 1], [-1, -1]], (2500, 1)) * [0.2, 1]
    optimizer = OnlineOptimizer(2, constraints=[L2Ball(radius=1)], intercept=False)
    optimizer.update(x, 1.2 * x[:, 0])
    caught = optimizer._streams[0].fit.first_order.iterates["manifold"]
    caught.z, caught.theta = -caught.z, -caught.theta
    for _ in range(10):
        optimizer.update(x, 1.2 * x[:, 0])
    np.testing.assert_allclose(optimizer.coefficients("rda"), [1, 0], atol=0.01)

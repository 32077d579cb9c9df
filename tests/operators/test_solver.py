"""The QP solver and the projections, against cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from experiments.reference import in_cvxpy
from hushstream.operators import (
    Box,
    L1Ball,
    L2Ball,
    Linear,
    Nonnegative,
    Quadratic,
    SettingError,
    Simplex,
)
from hushstream.operators.optimizers.problem.constraints import Features
from hushstream.operators.optimizers.problem.losses import LOSSES
from hushstream.operators.optimizers.settings import build_problem
from hushstream.operators.optimizers.solvers.projection import nearest_point
from hushstream.operators.optimizers.solvers.quadratic_program import Solution, minimise

NAMES = tuple("abcdef")
subsets = st.none() | st.lists(st.sampled_from(NAMES), min_size=1, unique=True).map(tuple)
sizes = st.sampled_from([0.13, 0.7, 1.0, 3.1])
weights = st.dictionaries(
    st.sampled_from(NAMES), st.sampled_from([-2.3, -1.0, 0.4, 1.0]), min_size=1
)


@st.composite
def ellipsoids(draw):
    features = draw(subsets)
    size = len(features or NAMES)
    root = np.random.default_rng(draw(st.integers(0, 99))).standard_normal(
        (draw(st.integers(1, 7)), size)
    )
    matrix = np.diag(root[0] ** 2) if draw(st.booleans()) else root.T @ root
    return Quadratic(matrix=matrix.tolist(), upper=draw(sizes), features=features)


constraints = st.one_of(
    ellipsoids(),
    st.builds(Linear, coefficients=weights, equals=st.sampled_from([-0.57, 0.0, 0.93])),
    st.builds(
        Linear, coefficients=weights, lower=st.sampled_from([None, -0.61, 0.11]), upper=sizes
    ),
    st.builds(Nonnegative, features=subsets),
    st.builds(Box, lower=st.sampled_from([-1.0, -0.1, 0.05]), upper=sizes, features=subsets),
    st.builds(Simplex, total=sizes, features=subsets),
    st.builds(L1Ball, radius=sizes, features=subsets),
    # A ball that only just touches the other constraints has no multiplier, so avoid that.
    st.builds(L2Ball, radius=sizes.map(lambda size: 1.01 * size), features=subsets),
)


def reference(chosen, root, target):
    """The feasible point of least |root (theta - target)|^2, and that least value."""
    theta = cp.Variable(len(NAMES))
    problem = cp.Problem(
        cp.Minimize(cp.sum_squares(root @ (theta - target))),
        [part for constraint in chosen for part in in_cvxpy(constraint, theta, NAMES)],
    )
    try:
        problem.solve(cp.CLARABEL)
    except cp.SolverError:  # It cannot always prove that equalities conflict.
        problem.solve(cp.SCS, eps=1e-9)
    return theta.value, problem.value


def posed(chosen):
    named = [c.__replace__(name=f"c{position}") for position, c in enumerate(chosen)]
    return build_problem(LOSSES["squared"](), Features(dict.fromkeys(NAMES, ())), named, False, 0.0)


def assert_optimal(chosen, theta, root, target):
    variable = cp.Variable(len(NAMES), value=theta)
    for constraint in chosen:
        assert all(
            np.max(part.violation()) < 1e-8 for part in in_cvxpy(constraint, variable, NAMES)
        )
    least = reference(chosen, root, target)[1]
    assert np.sum((root @ (theta - target)) ** 2) <= least * (1 + 1e-6) + 1e-7


@pytest.mark.slow
@settings(max_examples=400)
@given(st.lists(constraints, min_size=1, max_size=3), st.integers(0, 10**6), st.integers(2, 12))
def test_the_solver_finds_the_optimum_or_start_up_refuses_the_constraints(chosen, seed, rank):
    random = np.random.default_rng(seed)
    root = random.standard_normal((rank, 6)) * 10 ** random.uniform(-1.5, 1.5, 6)
    target = 2 * random.standard_normal(6)
    if reference(chosen, np.eye(6), target)[0] is None:
        with pytest.raises(SettingError, match="no coefficients satisfy"):
            posed(chosen)
        return
    problem, hessian = posed(chosen), root.T @ root
    solution = minimise(
        problem.feasible_set, hessian, hessian @ (problem.feasible - target), problem.feasible
    )
    assert solution.converged
    assert_optimal(chosen, solution.theta, root, target)


@pytest.mark.slow
@settings(max_examples=400)
@given(st.lists(constraints, min_size=1, max_size=3), st.integers(0, 10**6))
def test_every_projection_is_the_nearest_point_in_its_metric(chosen, seed):
    random = np.random.default_rng(seed)
    metric, z = 10 ** random.uniform(-3, 3, 6), 2 * random.standard_normal(6)
    assume(reference(chosen, np.eye(6), z)[0] is not None)
    problem = posed(chosen)
    last = Solution(problem.feasible, np.zeros(len(problem.feasible_set.rows)), True)
    theta = nearest_point(problem.feasible_set, z, metric, problem.feasible_set.bounds, last).theta
    assert_optimal(chosen, theta, np.diag(metric**-0.5), z)

"""Each compiled kernel computes what its plain NumPy twin does."""

from copy import deepcopy

import numpy as np
import pytest

from hushstream.operators import Box, L1Ball, L2Ball, Linear, Nonnegative, Simplex
from hushstream.operators.optimizers.compiled import kernels, tables
from hushstream.operators.optimizers.methods.rda import Manifold
from hushstream.operators.optimizers.problem.constraints import Features
from hushstream.operators.optimizers.problem.losses import LOSSES
from hushstream.operators.optimizers.settings import build_problem
from hushstream.operators.optimizers.solvers.projection import nearest_point
from hushstream.operators.optimizers.solvers.quadratic_program import minimise
from hushstream.operators.optimizers.streaming import columns
from hushstream.operators.optimizers.streaming.per_event import EventStepper
from hushstream.operators.optimizers.streaming.per_round import take_step
from hushstream.operators.optimizers.streaming.stages import new_iterate
from support import moments_of

FIRST, OTHERS = ("0", "1", "2"), ("3", "4", "5")
CASES = {
    **{f"box of {size}": (size, [Box(lower=0, upper=0.05)]) for size in (1, 7, 8, 9, 23)},
    "simplex": (9, [Simplex()]),
    "l1 ball": (9, [L1Ball(radius=0.5)]),
    "l2 ball": (17, [L2Ball(radius=0.5)]),
    "l2 ball and signs": (9, [L2Ball(radius=0.3), Nonnegative()]),
    "three rows": (
        8,
        [
            L2Ball(radius=0.2, features=FIRST),
            L1Ball(radius=0.3, features=OTHERS),
            Linear(coefficients={"6": 1, "7": -2}, lower=-0.1, upper=0.1),
        ],
    ),
}


def problem_of(name, loss="squared", ridge=0.0):
    size, constraints = CASES[name]
    features = Features(dict.fromkeys(map(str, range(size)), ()))
    return build_problem(LOSSES[loss](), features, constraints, True, ridge)


def plain_step(problem, rule, state, row, target):
    """One event's gradient, clipped with error feedback, and then the step of methods/."""
    x, metric = np.append(row - state.feature_means, 1), state.metric
    if rule == "rda":
        metric = Manifold(problem.feasible_set, state.active_set, metric).free_metric()
    slope, curvature = problem.loss.derivatives(x @ state.theta, target, problem.loss.parameter)
    gradient = slope * x + problem.ridge * np.append(state.theta[:-1], 0)
    gradient += problem.linear_gradient(state.feature_means)
    residuals_closed = state.learning_rate * max(curvature, state.curvature) * (metric @ x**2)
    now, in_all = (min(1, f / residuals_closed) for f in (kernels.FIT_AT_ONCE, kernels.FIT_IN_ALL))
    state.clipping_error += (in_all - now) * gradient
    fed_back = state.feedback_rate * state.clipping_error
    state.clipping_error -= fed_back
    changed = take_step(problem, rule, state, now * gradient + fed_back, state.learning_rate)
    state.theta_sum += state.theta
    return changed


@pytest.mark.slow_repeats
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("rule", ["sgd", "dual_averaging", "rda"])
@pytest.mark.parametrize(
    ("loss", "ridge"), [("squared", 0), ("logistic", 0.3), ("mean_variance", 0)]
)
def test_the_kernel_takes_the_steps_of_the_plain_methods(name, rule, loss, ridge):
    problem, random, events = problem_of(name, loss, ridge), np.random.default_rng(0), 150
    x = random.standard_normal((events, problem.size)) * random.uniform(0.5, 2, problem.size) + 1
    x[20::40] *= 8  # These are clipped.
    y = 1.0 * (x @ random.standard_normal(problem.size) > random.logistic(size=events))
    feasible_set, outside = problem.feasible_set, random.standard_normal(problem.size)
    start = nearest_point(feasible_set, outside, np.ones(problem.size), feasible_set.bounds).theta
    moments, lazy = moments_of(x), rule == "dual_averaging"
    plain = new_iterate(problem, moments, np.append(start, 0), np.ones(2), lazy, False)
    plain.learning_rate, plain.settled[:] = 0.3 / problem.size, True
    stepper, published = EventStepper(problem), random.standard_normal(problem.size + 1)
    one_by_one, whole, changed, clipped = deepcopy(plain), deepcopy(plain), [], False

    def assert_same(state):
        for part in ("theta", "z", "theta_sum", "clipping_error"):
            np.testing.assert_allclose(getattr(state, part), getattr(plain, part), atol=1e-9)
        np.testing.assert_array_equal(state.reported_active_set(), plain.reported_active_set())

    slopes = np.empty(events)
    for event in range(events):
        u = plain.theta @ np.append(x[event] - plain.feature_means, 1)
        slopes[event] = problem.derivatives(u, y[event], x[event])[0]
        changed.append(plain_step(problem, rule, plain, x[event], y[event]))
        rows, clipped = slice(event, event + 1), clipped or plain.clipping_error.any()
        assert stepper.advance(rule, one_by_one, x[rows], y[rows], published).changes == changed[-1]
        assert_same(one_by_one)
    steps = stepper.advance(rule, whole, x, y, published)
    assert_same(whole)
    assert clipped or (rule == "rda" and name.startswith("box"))  # Which pins the coefficients.
    assert steps.changes == sum(changed)
    assert steps.last_change == max(np.flatnonzero(changed), default=-1)
    np.testing.assert_allclose(steps.slopes, slopes, atol=1e-9)
    np.testing.assert_allclose(steps.predictions, x @ published[:-1] + published[-1])


@pytest.mark.parametrize("name", CASES)
def test_the_projection_is_that_of_the_quadratic_program(name):
    problem, random = problem_of(name), np.random.default_rng(1)
    feasible_set, start = problem.feasible_set, problem.feasible
    for _ in range(20):
        z, metric = random.standard_normal(problem.size), 10 ** random.uniform(-1, 1, problem.size)
        plain = minimise(feasible_set, np.diag(1 / metric), (start - z) / metric, start)
        multipliers = np.zeros(len(feasible_set.rows))
        theta = tables.project(feasible_set, z, metric, feasible_set.bounds, multipliers)
        np.testing.assert_allclose(theta, plain.theta, atol=1e-8)
        np.testing.assert_allclose(multipliers, plain.multipliers, atol=1e-7)


@pytest.mark.parametrize("size", [1, 8, 11])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_moments_are_numpys(size, is_weighted):
    random = np.random.default_rng(size)
    features, (origin, scales) = random.standard_normal((37, size)), random.random((2, size))
    x, (slopes, weights) = features - origin, random.random((2, 37)) ** [[1], [is_weighted]]
    norms = np.minimum(scales * x**2, 1.5).sum(axis=1)
    expected = [weights @ x, weights @ x**2, weights * norms @ x**2, weights * slopes @ x]
    found = tables.moments(features, slopes, weights if is_weighted else None, origin, scales, 1.5)
    np.testing.assert_allclose(found[0], expected)
    np.testing.assert_allclose(found[1], norms)


@pytest.mark.parametrize("size", [3, 8, 21])
@pytest.mark.parametrize("events", [45, columns.LONG_BLOCK + 5])
def test_the_column_summaries_are_numpys(size, events):
    x = np.random.default_rng(0).normal(size=(events, size))
    x[7, 1], y = np.nan, x[:, 0] + 1
    both, parts = np.column_stack([x, y]), [slice(0, 3), slice(3, 40), slice(40, None)]
    np.testing.assert_array_equal(columns.ranges(x, y), [both.min(axis=0), both.max(axis=0)])
    expected = [[x[part].sum(axis=0), y[part] @ x[part]] for part in parts]
    np.testing.assert_allclose(columns.sums(x, y, [0, 3, 40, len(x)]), expected)

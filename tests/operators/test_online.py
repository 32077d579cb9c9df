"""The optimizers on arrays, with every loss, and with the user's own functions."""

from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from experiments.reference import in_cvxpy
from hushstream.operators import (
    Box,
    L1Ball,
    L2Ball,
    Linear,
    Nonnegative,
    OnlineOptimizer,
    Quadratic,
    SettingError,
    Simplex,
    SmoothConstraint,
    SmoothLoss,
)
from hushstream.operators.optimizers.problem.losses import LOSSES
from support import METHODS, values

N, NAMES = 12_000, ["x0", "x1", "x2"]
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((N, 3)) + 0.5 * RANDOM.standard_normal((N, 1))
U = X @ [0.8, -0.4, 0.2] + 0.3
RETURNS = 0.2 * X * [1, 0.7, 0.5] + [0.04, 0.0, 0.01]
EVENTS = {
    "squared": (X, U + RANDOM.standard_normal(N)),
    "huber": (X, U + RANDOM.standard_t(3, N)),
    "logistic": (X, 1.0 * (RANDOM.random(N) < special.expit(U))),
    "poisson": (X, RANDOM.poisson(np.exp(U))),
    "min_variance": (RETURNS, None),
    "mean_variance": (RETURNS, None),
    "log_return": (RETURNS, None),
}
CONSTRAINTS = {
    "simplex and cap": [Simplex(), Box(upper=0.6)],
    "two groups": [L1Ball(radius=0.7, features=("x0", "x1")), Box(lower=0.3, features=("x2",))],
    "ball and plane": [L2Ball(radius=0.6), Linear(coefficients={"x0": 1, "x2": 1}, lower=0.7)],
    "ellipse": [
        Quadratic(matrix=[[2, 1], [1, 3]], upper=0.4, features=("x0", "x1")),
        Linear(coefficients={"x2": 1}, equals=0.5),
    ],
}


def fit(loss, constraints, x, y, **keys):
    optimizer = OnlineOptimizer(x.shape[1], loss, constraints, methods=METHODS, **keys)
    optimizer.update(x, y)
    return optimizer


def batch_fit(loss, constraints):
    """SciPy's SLSQP on the loss written out, with the constraints as cvxpy evaluates them."""
    (x, y), theta = EVENTS[loss], cp.Variable(3)
    limits = [limit for constraint in constraints for limit in in_cvxpy(constraint, theta, NAMES)]

    def cost(point):
        r = x @ point[:3]
        u = r + point[3]
        return {
            "squared": lambda: np.mean((u - y) ** 2) / 2,
            "huber": lambda: special.huber(1, u - y).mean(),
            "logistic": lambda: np.mean(np.logaddexp(0, u) - y * u),
            "poisson": lambda: np.mean(np.exp(u) - y * u),
            "min_variance": lambda: r.var(),
            "mean_variance": lambda: r.var() / 2 - r.mean(),
            "log_return": lambda: -np.log(np.maximum(1 + r, 1e-9)).mean(),
        }[loss]()

    def room(limit, point):
        theta.value = point[:3]
        return -np.ravel(limit.expr.value)

    conditions = [
        {
            "type": "eq" if isinstance(limit, cp.constraints.Equality) else "ineq",
            "fun": partial(room, limit),
        }
        for limit in limits
    ]
    best = optimize.minimize(cost, [0.3, -0.01, 0.4, 0], constraints=conditions, tol=1e-13)
    return best.x[: 3 if y is None else 4]


def test_every_loss_has_events():
    assert EVENTS.keys() == LOSSES.keys() - {"quantile"}  # Only newton takes that one.


@pytest.mark.slow_repeats
@pytest.mark.parametrize(
    "loss", [pytest.param(n, marks=[pytest.mark.slow] * (n != "squared")) for n in EVENTS]
)
@pytest.mark.parametrize("name", CONSTRAINTS)
def test_every_method_finds_the_batch_fit_for_every_loss_and_constraint(loss, name):
    optimizer, best = (
        fit(loss, CONSTRAINTS[name], *EVENTS[loss]),
        batch_fit(loss, CONSTRAINTS[name]),
    )
    free = OnlineOptimizer(3, loss, methods=["newton"])
    free.update(*EVENTS[loss])
    errors = (
        np.maximum(values(free.result(), "stderr"), values(optimizer.result(), "stderr")) + 1e-3
    )
    for method, allowed in zip(METHODS, (0.5, 3, 3, 12), strict=True):
        point = optimizer.coefficients(method)
        assert (abs(point - best) < allowed * errors).all(), method
        theta = cp.Variable(3, value=point[:3])
        limits = [limit for c in CONSTRAINTS[name] for limit in in_cvxpy(c, theta, NAMES)]
        assert max(np.max(limit.violation()) for limit in limits) < 1e-8


@pytest.mark.slow_repeats
@pytest.mark.parametrize("loss", ["squared", "huber", "logistic", "poisson"])
@pytest.mark.parametrize("unit", [1e6, 1e-6])
@pytest.mark.parametrize("kind", ["nonnegative", "linear", "quadratic"])
def test_a_features_unit_changes_no_prediction(loss, unit, kind):
    def predictions(scales):
        constraint = {
            "nonnegative": Nonnegative(),
            "linear": Linear(coefficients=dict(zip(NAMES, scales, strict=True)), upper=0.3),
            "quadratic": Quadratic(matrix=np.diag(scales**2), upper=0.3),
        }[kind]
        x, y = EVENTS[loss]
        optimizer = fit(loss, [constraint], x * scales, y)
        return [optimizer.predict(x[:50] * scales, method) for method in METHODS]

    np.testing.assert_allclose(
        predictions(np.array([unit, 1, 1])), predictions(np.ones(3)), rtol=1e-6, atol=1e-8
    )


def test_equal_weights_are_another_method_with_the_same_goal():
    usual, equal = (
        fit("squared", [Nonnegative()], *EVENTS["squared"], equal_weights=e) for e in (False, True)
    )
    assert usual.result("rda") == equal.result("rda")
    assert usual.result("dual_averaging").estimates != equal.result("dual_averaging").estimates
    assert equal.result("dual_averaging").convergence.distance < 2
    assert [c.active for c in equal.result("dual_averaging").constraints] == [False, True, False]


@pytest.mark.parametrize("curvature", [None, lambda u, y: special.expit(u) * special.expit(-u)])
def test_a_users_loss_gives_what_the_built_in_one_does(curvature):
    loss = SmoothLoss(
        lambda u, y: np.logaddexp(0, u) - y * u, lambda u, y: special.expit(u) - y, curvature
    )
    own, built_in = (fit(each, [Nonnegative()], *EVENTS["logistic"]) for each in (loss, "logistic"))
    errors = values(built_in.result(), "stderr")
    assert (abs(own.coefficients() - built_in.coefficients()) <= 0.1 * errors).all()
    np.testing.assert_allclose(values(own.result(), "stderr"), errors, rtol=0.01)
    assert own.result("rda").convergence.distance < 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "gradient", "upper", "in_cvxpy_terms"),
    [
        (lambda t: np.sum(t**4), lambda t: 4 * t**3, 0.05, lambda t: cp.sum(t**4)),
        (
            lambda t: special.logsumexp(9 * t),
            lambda t: 9 * special.softmax(9 * t),
            0.5,
            lambda t: cp.log_sum_exp(9 * t),
        ),
        (
            lambda t: np.sum((t - 2) ** 2),
            lambda t: 2 * (t - 2),
            1.0,
            lambda t: cp.sum_squares(t - 2),
        ),
    ],
)
def test_a_users_constraint_gives_cvxpys_fit_and_multiplier(
    function, gradient, upper, in_cvxpy_terms
):
    (x, y), theta, intercept = EVENTS["squared"], cp.Variable(3), cp.Variable()
    limit = in_cvxpy_terms(theta) <= upper
    cp.Problem(cp.Minimize(cp.sum_squares(x @ theta + intercept - y) / (2 * N)), [limit]).solve(
        cp.CLARABEL
    )
    optimizer = fit("squared", [SmoothConstraint(function, gradient, upper=upper)], x, y)
    np.testing.assert_allclose(optimizer.coefficients()[:3], theta.value, atol=2e-4)
    assert optimizer.result().constraints[0].multiplier == pytest.approx(limit.dual_value, rel=2e-3)
    assert optimizer.result("rda").convergence.distance < 2
    assert function(optimizer.coefficients("rda")[:3]) == pytest.approx(upper)


def test_a_users_constraint_that_conflicts_is_refused_by_name():
    far = SmoothConstraint(
        lambda t: np.sum((t + 2) ** 2), lambda t: 2 * (t + 2), upper=1, name="far"
    )
    with pytest.raises(SettingError, match=r"nonnegative .* together with far"):
        OnlineOptimizer(3, constraints=[Nonnegative(), far])


@pytest.mark.slow_repeats
@pytest.mark.parametrize("constraints", [[Simplex()], [Simplex(), L2Ball(radius=0.8)]])
def test_added_features_count_as_zero_so_far(constraints):
    x, y = EVENTS["squared"][0].copy(), EVENTS["squared"][1]
    x[:1000, 2] = 0
    grown = OnlineOptimizer(2, "squared", constraints, methods=METHODS)
    grown.update(x[:1000, :2], y[:1000])
    grown.add_features(["x2"])
    grown.update(x[1000:], y[1000:])
    np.testing.assert_allclose(
        grown.coefficients(), fit("squared", constraints, x, y).coefficients()
    )
    assert grown.result("rda").convergence.distance < 3


def test_a_data_frame_is_matched_by_name_and_bad_rows_are_counted():
    frame = pd.DataFrame({"b": [0.0, 1, 0, np.nan], "a": [1.0, 0, 0, 1]})
    optimizer = OnlineOptimizer(["a", "b"])
    optimizer.update(frame, [3, 2, 1, 9])
    assert (optimizer.n, optimizer.skipped) == (3, 1)
    np.testing.assert_allclose(optimizer.coefficients(), [2, 1, 1])
    np.testing.assert_allclose(optimizer.predict(frame), [3, 2, 1, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: OnlineOptimizer(2, constraints=[L1Ball(radius=-1)]),
            "radius: expected a number > 0",
        ),
        (lambda: OnlineOptimizer(2, constraints=[{"type": "simplx"}]), "did you mean 'simplex'"),
        (lambda: OnlineOptimizer(2, ridg=1), "did you mean 'ridge'"),
        (lambda: OnlineOptimizer(2).update(np.ones((3, 3)), np.ones(3)), "rows of 2 features"),
        (lambda: OnlineOptimizer(2).update(np.ones((3, 2)), np.ones(2)), "expected 3 targets"),
        (lambda: OnlineOptimizer(2).update(np.ones((3, 2))), "needs targets"),
        (lambda: OnlineOptimizer(2).result("sgd"), "'sgd' is not one of newton, rda"),
    ],
)
def test_a_wrong_call_says_why(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_masked_and_missing_values_are_skipped():
    x = np.random.default_rng(0).standard_normal((300, 2))
    y, row = x @ [1, 3], np.arange(300)
    frame = pd.DataFrame(x, columns=["a", "b"], dtype="Float64")
    frame.loc[row < 10, "a"] = pd.NA
    optimizer = OnlineOptimizer(["a", "b"], methods=["newton"])
    optimizer.update(frame, np.ma.masked_equal(np.where(row >= 280, -9, y), -9))
    assert optimizer.skipped_by_cause == {"missing": 30}
    assert optimizer.coefficients() == pytest.approx([1, 3, 0], abs=1e-9)


def test_a_frame_is_not_matched_by_position_against_its_names():
    def frame(*names):
        return pd.DataFrame([[1, 2]], columns=names)

    with pytest.raises(ValueError, match="'b' is in the place of 'a'"):
        OnlineOptimizer(["a", "b"]).update(frame("b", "A"), [1])
    for features, names in [(["a", "b"], "AB"), (["a", "b"], "uv"), (2, ["x1", "x2"])]:
        (optimizer := OnlineOptimizer(features)).update(frame(*names), [1])
        assert optimizer.n == 1


@pytest.mark.parametrize("unit", [None, np.nan, "", pd.NA])
def test_rows_that_name_no_unit_are_independent(unit):
    x, y = np.random.default_rng(0).standard_normal((2, 2000))
    (optimizer := OnlineOptimizer(1)).update(x[:, None], y, units=[unit] * 2000)
    assert optimizer.result().design_effect < 1.5


def test_weights_survive_a_snapshot_and_rows_without_any_weigh_one():
    random = np.random.default_rng(0)
    x, y, weights = random.normal(size=(900, 2)), random.normal(size=900), random.random(900)
    weights[:300] = weights[600:] = 1
    weights[450] = 1e5  # No weight is wild.
    optimizer = OnlineOptimizer(["weight", "height"], intercept=False)
    optimizer.update(x[:300], y[:300])
    optimizer.update(x[300:600], y[300:600], weights=weights[300:600])
    (optimizer := OnlineOptimizer.restore(optimizer.save())).update(x[600:], y[600:])
    best = np.linalg.solve(x.T * weights @ x, x.T * weights @ y)
    np.testing.assert_allclose(optimizer.coefficients(), best, 1e-8)
    np.testing.assert_allclose(optimizer.predict(x), x @ best, atol=1e-8)

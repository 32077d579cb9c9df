"""scikit-learn's `fit` against other solvers, at any width, in any order and with weights."""

import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.datasets import load_diabetes

from hushstream.operators import L1Ball, Nonnegative, Simplex
from hushstream.operators.sklearn import ConstrainedClassifier, ConstrainedRegressor

FORMS = pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])


def table(rows, columns, density=1.0):
    """Features, a linear predictor, noise and weights."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns)) * (random.random((rows, columns)) < density)
    return x, x[:, :3] @ [1, -0.5, 0.25], random.normal(size=rows), random.exponential(3, rows)


@FORMS
def test_padding_a_table_past_a_thousand_columns_changes_nothing(form):
    x, y = load_diabetes(return_X_y=True)
    model = ConstrainedRegressor().fit(form(np.pad(x, [(0, 0), (0, 991)])), y)
    theirs = sm.OLS(y, sm.add_constant(x)).fit(cov_type="HC0")
    np.testing.assert_allclose(model.coef_, np.pad(theirs.params[1:], (0, 991)), 1e-9)
    assert model.result().estimates["x2"].stderr == pytest.approx(theirs.bse[3], rel=0.05)


@FORMS
@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic"])
def test_a_weighted_fit_of_sorted_rows_is_statsmodels(form, loss):
    x, u, noise, weights = table(3000, 4)
    y, model, family = {
        "squared": (u + noise, ConstrainedRegressor(), sm.families.Gaussian),
        "poisson": (np.exp(u + noise) // 1, ConstrainedRegressor(loss=loss), sm.families.Poisson),
        "logistic": (1.0 * (u + noise > 0), ConstrainedClassifier(), sm.families.Binomial),
    }[loss]
    theirs = sm.GLM(y, sm.add_constant(x), family(), var_weights=weights).fit(cov_type="HC0")
    x[:, 3] += 1e6  # A level, as of a timestamp, moves only the intercept.
    for order in np.argsort(y), np.arange(len(y)):
        model.fit(form(x[order]), y[order], weights[order])
        np.testing.assert_allclose(model.coef_.ravel(), theirs.params[1:], atol=1e-7)
    errors = [estimate.stderr for estimate in model.result().estimates.values()]
    np.testing.assert_allclose(errors[:2], theirs.bse[1:3], rtol=0.1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ConstrainedRegressor(ridge=0.1), linear_model.Ridge(30, tol=1e-13)),
        (ConstrainedRegressor(l1=0.01), linear_model.Lasso(0.01, tol=1e-13)),
        (
            ConstrainedRegressor([Nonnegative()], l1=0.01),
            linear_model.Lasso(0.01, positive=True, tol=1e-13),
        ),
        (
            ConstrainedClassifier(ridge=0.01),
            linear_model.LogisticRegression(C=1 / 3, solver="newton-cg", tol=1e-12),
        ),
    ],
)
def test_a_wide_sparse_fit_is_scikit_learns_own(ours, theirs):
    x, u, noise, weights = table(300, 2500, 0.05)
    x, y, weights = sparse.csr_array(x), 1.0 * (u + noise > 0), weights / weights.mean()
    ours.fit(x, y, 7 * weights), theirs.fit(x, y, weights)
    assert np.count_nonzero(theirs.coef_) > 5
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6)
    found = ours.result()
    assert (found.status, found.estimates["x0"].value) == ("no_intervals", ours.coef_.flat[0])


@pytest.mark.parametrize("constraint", [Simplex(), L1Ball(radius=1)])
def test_a_wide_constrained_fit_is_cvxpys(constraint):
    x, u, noise, _ = table(60, 1100, 0.2)
    theta, y = cp.Variable(1100), u + noise
    limits = [theta >= 0, cp.sum(theta) == 1] if constraint == Simplex() else [cp.norm1(theta) <= 1]
    cp.Problem(cp.Minimize(cp.sum_squares(x @ theta - y)), limits).solve("CLARABEL")
    model = ConstrainedRegressor([constraint], fit_intercept=False).fit(x, y)
    np.testing.assert_allclose(model.coef_, theta.value, atol=1e-4)


def test_weighted_quantile_and_huber_fits_are_those_of_other_solvers():
    x, u, noise, weights = table(1000, 3)
    y = 1000 * (u + noise)
    ours = ConstrainedRegressor(loss="quantile", q=0.8).fit(x, y, weights)
    theirs = linear_model.QuantileRegressor(quantile=0.8, alpha=0).fit(x, y, weights)
    errors = [estimate.stderr for estimate in ours.result().estimates.values()]
    assert (abs(ours.coef_ - theirs.coef_) < errors[:3]).all()  # Its corner is rounded.

    theta = cp.Variable(3)
    cp.Problem(cp.Minimize(weights @ cp.huber(x @ theta - y / 1000, 0.02))).solve("CLARABEL")
    ours = ConstrainedRegressor(loss="huber", delta=20, fit_intercept=False).fit(x, y, weights)
    np.testing.assert_allclose(ours.coef_ / 1000, theta.value, atol=1e-5)


@pytest.mark.parametrize("level", [0, 5])
def test_a_feature_that_separates_some_outcomes_gets_the_documented_prior(level):
    x, u, noise, _ = table(500, 3)
    y = u + noise > 0
    x[:, 2] = level + (y & (np.arange(500) < 40))
    model = ConstrainedClassifier().fit(x, y)
    usual = x.std(axis=0) / np.sqrt((x != 0).mean(axis=0))
    theirs = linear_model.LogisticRegression(solver="newton-cg", tol=1e-12).fit(x / usual, y)
    np.testing.assert_allclose(model.coef_, theirs.coef_ / usual, atol=1e-6)
    assert "undetermined" in model.result().warnings


def test_a_constraint_or_one_far_row_is_not_taken_for_separation():
    x, y = np.array([[-2.0], [-1], [1], [2]]), [0, 0, 1, 1]
    assert ConstrainedClassifier([L1Ball(radius=9)]).fit(x, y).coef_[0, 0] == pytest.approx(9)
    x, u, noise, _ = table(500, 3)
    y = u + noise > 0
    clean = ConstrainedClassifier().fit(x, y).coef_
    far = ConstrainedClassifier().fit(np.vstack([x, [1e6, 0, 0]]), np.append(y, True)).coef_
    np.testing.assert_allclose(far, clean, atol=1e-6)


def test_partial_fit_goes_on_from_fit_with_the_same_weights_and_penalty():
    x, u, noise, weights = table(2000, 3)
    weights[1000:] *= weights[:1000].mean() / weights[1000:].mean()
    model, y = ConstrainedRegressor(ridge=0.5), u + noise
    whole = clone(model).fit(x, y, weights)
    model.fit(x[:1000], y[:1000], weights[:1000]).partial_fit(x[1000:], y[1000:], weights[1000:])
    theirs = linear_model.Ridge(0.5 * weights.sum()).fit(x, y, weights)
    np.testing.assert_allclose([model.coef_, whole.coef_], [theirs.coef_] * 2, 1e-9)
    assert model.result().n == 2000


def test_least_squares_keeps_a_row_that_a_stream_would_skip():
    x, u, noise, _ = table(1000, 3)
    x[500, 0] = 1e5
    theirs = linear_model.LinearRegression().fit(x, u + noise)
    model = ConstrainedRegressor().fit(x, u + noise)
    np.testing.assert_allclose(model.coef_, theirs.coef_, 1e-8)
    assert (model.result().status, model.result().outliers[0].events) == ("doubtful", (501,))


def test_a_sparse_one_pass_fit_has_a_result():
    x, u, _, _ = table(500, 5, 0.3)
    model = ConstrainedRegressor(method="dual_averaging").fit(sparse.csr_array(x), u)
    assert model.result().estimates["x0"].value == model.coef_[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("weights", [[1, -1, 1], [1, np.nan, 1], [1, 1], [0, 0, 0]])
def test_wrong_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weight"):
        ConstrainedRegressor().fit([[0], [1], [2]], [0, 1, 2], weights)


def test_targets_with_no_noise_are_fitted_under_every_loss():
    x, u, _, weights = table(400, 3, 0.3)
    for keys in {}, {"loss": "huber"}, {"loss": "quantile", "q": 0.5}:
        model = ConstrainedRegressor(**keys).fit(x, u, weights)
        np.testing.assert_allclose(model.coef_, [1, -0.5, 0.25], atol=1e-7)


def test_fit_solves_exactly_with_the_penalty_that_wins_the_race_on_sorted_rows():
    x, u, noise, _ = table(300, 60)
    order = np.argsort(y := u + 2 * noise)
    model = ConstrainedRegressor(l1=[0, 0.2, 50]).fit(x[order], y[order])
    assert model.result().chosen == {"l1": 0.2}
    np.testing.assert_allclose(
        model.coef_, linear_model.Lasso(0.2, tol=1e-13).fit(x, y).coef_, atol=1e-8
    )
    for keys, rows in ({}, np.pad(x, [(0, 0), (0, 1000)])), ({"method": "dual_averaging"}, x):
        with pytest.raises(ValueError, match="l1: takes one value"):
            ConstrainedRegressor(l1="auto", **keys).fit(rows, y)

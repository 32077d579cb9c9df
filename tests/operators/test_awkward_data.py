"""Whatever the data, results are finite and feasible, and claim no more than is known."""

import numpy as np
import pytest

from support import fitted, optimizer, values

N = 6000
CONSTRAINTS = {
    "none": ("", lambda theta: True),
    "nonnegative": ('{ type = "nonnegative" }', lambda theta: theta.min() >= 0),
    "simplex": ('{ type = "simplex" }', lambda t: t.min() >= 0 and abs(t.sum() - 1) < 1e-8),
    "l1_ball": ('{ type = "l1_ball", radius = 1 }', lambda theta: abs(theta).sum() < 1 + 1e-8),
    "l2_ball": ('{ type = "l2_ball", radius = 1 }', lambda theta: theta @ theta < 1 + 1e-8),
    "overlapping": (
        '{ type = "l1_ball", radius = 1.2 }, { type = "l2_ball", radius = 1 }',
        lambda theta: theta @ theta < 1 + 1e-8 and abs(theta).sum() < 1.2 + 1e-8,
    ),
}
THIRD_COLUMNS = {
    "zero": lambda x: np.zeros(N),
    "constant": lambda x: np.full(N, 0.1),
    "duplicate": lambda x: x[:, 0],
    "collinear": lambda x: 0.3 * x[:, 0] - 7 * x[:, 1] + 5,
    "timestamps": lambda x: 1.7e9 + np.arange(N),
    "late": lambda x: np.where(np.arange(N) < N // 2, 4.0, x[::-1, 0]),
    "rare": lambda x: 1.0 * (np.arange(N) % 1000 == 999),
    "outlier": lambda x: np.where(np.arange(N) == 3000, 1e11, x[::-1, 0]),
    "tiny": lambda x: 1e-12 * x[::-1, 0],
}


def events(third, loss="squared"):
    random = np.random.default_rng(0)
    x = random.standard_normal((N, 2))
    y = x @ [1, 0.5] + (random.logistic(size=N) if loss == "logistic" else random.normal(size=N))
    return np.column_stack([x, THIRD_COLUMNS[third](x)]), y > 0 if loss == "logistic" else y


@pytest.mark.slow_repeats
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("constraint", CONSTRAINTS)
@pytest.mark.parametrize("third", THIRD_COLUMNS)
def test_a_useless_column_does_no_harm(third, constraint, loss):
    toml, feasible = CONSTRAINTS[constraint]
    x, y = events(third, loss)
    results = fitted(optimizer(3, toml, loss), x, y, partitions=2).results
    for result in results:
        assert result.n == N - (third == "outlier")
        assert feasible(values(result)[:3])
        assert "not_converged" not in result.warnings
        predictions = np.delete(x @ values(result)[:3] + values(result)[3], 3000)
        truth = np.delete(x[:, :2] @ [1, 0.5], 3000)
        # Bouncing off a bound biases SGD, and a trending column magnifies that.
        allowed = truth.var() * (1 if result.method == "sgd" else 0.4)
        assert np.mean((predictions - truth) ** 2) < allowed, result.method


@pytest.mark.parametrize(
    ("third", "unknown"),
    [
        ("zero", {"x2"}),
        ("constant", {"x2", "intercept"}),
        ("duplicate", {"x0", "x2"}),
        ("collinear", {"x0", "x1", "x2", "intercept"}),
        ("timestamps", set()),
        ("tiny", set()),
    ],
)
def test_what_the_data_cannot_determine_has_no_interval(third, unknown):
    result = fitted(optimizer(3), *events(third)).of("fit", "newton")
    assert {name for name, e in result.estimates.items() if e.lower is None} == unknown
    warning = "not_seen" if third == "zero" else "collinear"
    assert set(result.subjects_of(warning)) == unknown
    assert "undetermined" not in result.warnings


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("decimals", [5, 6, 8])
def test_a_rounded_copy_of_a_column_changes_no_prediction(decimals, loss):
    x, y = events("duplicate", loss)
    x[:, 2] = (1.8 * x[:, 2] + 32).round(decimals)
    result = fitted(optimizer(3, loss=loss), x, y).of("fit", "newton")
    alone = values(fitted(optimizer(2, loss=loss), x[:, :2], y).of("fit", "newton"))
    predictions = x @ values(result)[:3] + values(result)[3]
    assert predictions == pytest.approx(x[:, :2] @ alone[:2] + alone[2], abs=0.01)
    assert "not_converged" not in result.warnings


def test_separable_classes_give_a_finite_fit_with_no_interval():
    x = np.random.default_rng(1).standard_normal((N, 2))
    y = x @ [1, -1] > 0
    for result in fitted(optimizer(2, loss="logistic"), x, y).results:
        assert np.mean((x @ values(result)[:2] + values(result)[2] > 0) == y) > 0.98
        assert np.isnan(values(result, "lower")[:2]).all()


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("constraint", CONSTRAINTS)
@pytest.mark.parametrize("n", [1, 3])
def test_a_few_events_give_a_feasible_fit_with_no_interval(n, constraint, loss):
    toml, feasible = CONSTRAINTS[constraint]
    x, y = events("late", loss)
    for result in fitted(optimizer(3, toml, loss), x[:n], y[:n]).results:
        assert np.isfinite(values(result)).all()
        assert feasible(values(result)[:3])
        assert np.isnan(values(result, "stderr")).all()


def test_a_value_too_large_for_the_sums_is_a_counted_skip():
    x, y = events("late")
    clean = fitted(optimizer(3), np.delete(x, [5, 900, 901], axis=0), np.delete(y, [5, 900, 901]))
    x[5, 0], y[900], x[901, 1] = 1e300, -1e300, 2.0**63
    for result, expected in zip(fitted(optimizer(3), x, y).results, clean.results, strict=True):
        assert result.skipped == 3
        np.testing.assert_allclose(values(result), values(expected), rtol=1e-9)


def test_a_rounding_error_in_the_warm_up_does_not_make_real_values_look_wild():
    x, y = events("late")
    x[:, 2] = np.where(np.arange(N) < 300, 0.0, x[::-1, 0])
    x[7, 2] = 0.1 + 0.2 - 0.3
    for result in fitted(optimizer(3), x, y).results:
        assert result.skipped == 0
        np.testing.assert_allclose(values(result), [1, 0.5, 0, 0], atol=0.1)


def test_a_stream_sorted_by_outcome_is_fitted_or_says_that_it_is_not():
    x, y = events("late", "logistic")
    order, pipeline = np.argsort(y), optimizer(3, loss="logistic")
    right, result = (fitted(pipeline, x[rows], y[rows]).of("fit") for rows in (slice(None), order))
    unsure = np.isnan(values(result, "lower"))
    assert ((abs(values(result) - values(right)) < values(right, "stderr")) | unsure).all()
    assert ("unsettled" in result.warnings) == unsure.any()


def test_huber_says_when_delta_is_far_too_small():
    x, y = events("late")
    for delta, warned in ((1.0, True), (1e4, False)):
        results = fitted(optimizer(3, loss="huber", keys=f"delta = {delta}"), x, 1e4 * y).results
        assert all(np.isfinite(values(result)).all() for result in results)
        assert ("small_delta" in results[0].warnings) == warned

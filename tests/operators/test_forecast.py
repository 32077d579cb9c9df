"""A dense fit's forecast of each event, and the race that it scores."""

import pickle

import numpy as np
import pytest

from hushstream.operators import OnlineOptimizer, SettingError, SmoothLoss

L2_BALL = {"type": "l2_ball", "radius": 1}
SIMPLEX = {"type": "simplex"}
PROBLEMS = {
    "ridge": {"ridge": 2.0},
    "lasso": {"l1": 0.3},
    "signs": {"constraints": [{"type": "nonnegative"}]},
    "simplex": {"constraints": [SIMPLEX], "intercept": False},
    "l1 ball": {"constraints": [{"type": "l1_ball", "radius": 1.5}]},
    "l2 ball": {"constraints": [L2_BALL]},
    "portfolio": {"loss": "mean_variance", "constraints": [SIMPLEX]},
    "several": {
        "l1": 0.1,
        "constraints": [
            L2_BALL,
            {"type": "linear", "coefficients": {"x0": 1, "x1": 1}, "lower": 0.9},
            {"type": "box", "lower": -0.3},
        ],
    },
}


def wandering(n, pace, seed=0):
    """Rows whose two coefficients take a random walk."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2))
    means = (x * (1 + pace * rng.normal(size=(n, 2)).cumsum(axis=0))).sum(axis=1)
    return x, means + rng.normal(size=n)


def weighted_least_squares(x, y, half_life):
    roots = 0.5 ** (np.arange(len(y))[::-1] / half_life / 2)
    return np.linalg.lstsq(np.c_[x, np.ones(len(y))] * roots[:, None], y * roots)[0]


def refitted_predictions(x, y):
    """Of each row from the tenth on, by least squares on all the rows before it."""
    x = np.c_[x, np.ones(len(y))]
    grams, moments = np.cumsum(x[:, :, None] * x[:, None], 0), np.cumsum(x * y[:, None], 0)
    points = np.linalg.solve(grams[9:-1], moments[9:-1, :, None])[..., 0]
    return np.append(np.full(10, np.nan), (points * x[10:]).sum(axis=1))


@pytest.mark.parametrize("keys", PROBLEMS.values(), ids=PROBLEMS)
def test_the_kernel_solves_as_the_quadratic_programming_solver_does(keys):
    rng = np.random.default_rng(0)
    for _ in range(10):
        x = rng.normal(size=(60, 6)) @ (np.eye(6) + 0.7 * rng.normal(size=(6, 6)))
        x = x * 10 ** rng.uniform(-1, 1, 6) + 5 * rng.normal(size=6)
        y = x @ (rng.normal(size=6) / x.std(axis=0)) + rng.normal(size=60)
        fit = OnlineOptimizer(6, methods=["newton"], **keys)
        for rows in np.split(np.arange(60), [20, 21]):
            fit.update(x[rows], None if "loss" in keys else y[rows])
            gaps = fit._fits()[0].forecast.points[0, 0, :-1] - fit.coefficients()[:6]
            assert abs(gaps * x.std(axis=0)).max() < 1e-3  # A standard error is over 0.1.


@pytest.mark.parametrize("n", [3000, 200_000])
def test_the_loss_is_that_of_a_refit_before_every_row(n):
    """On a trend that the model lacks, a fit from a fifth of the stream ago has a sixth more."""
    rng = np.random.default_rng(1)
    time = np.linspace(0, 1, n)
    x, y = np.c_[time, rng.normal(size=n)], 100 * time**2 + rng.normal(size=n)
    fit = OnlineOptimizer(2)
    fit.update(x, y)
    fresh = np.mean((refitted_predictions(x, y) - y)[256:] ** 2) / 2
    assert fit.result().convergence.loss == pytest.approx(fresh, rel=0.04)


@pytest.mark.parametrize("methods", [["newton", "rda", "sgd"], ["dual_averaging"]])
def test_a_first_order_loss_is_that_of_the_fit_that_is_reported(methods):
    """Its iterates lag so far behind this trend that they have three times the loss."""
    time = np.linspace(0, 1, 3000)
    noise = np.random.default_rng(1).normal(size=(2, 3000))
    x, y = np.c_[time, noise[0]], 100 * time**2 + noise[1]
    fit = OnlineOptimizer(2, methods=methods)
    fit.update(x, y)
    exact = weighted_least_squares(x, y, np.inf)
    fresh = np.mean((refitted_predictions(x, y) - y)[256:] ** 2) / 2
    for method in methods:
        assert fit.coefficients(method) == pytest.approx(exact, abs=0.3)
        assert fit.result(method).convergence.loss == pytest.approx(fresh, rel=0.04)


def test_methods_differ_in_loss_as_their_coefficients_do():
    x, y = wandering(3000, 0.0)
    limits = [{"type": "box", "upper": 0.5}]
    fit = OnlineOptimizer(2, methods=["newton", "sgd"], constraints=limits)
    fit.update(x, y)
    best, own = (np.mean((fit.predict(x, m) - y) ** 2) / 2 for m in ("newton", "sgd"))
    gap = fit.result("sgd").convergence.loss - fit.result("newton").convergence.loss
    assert gap == pytest.approx(own - best, rel=1e-6)
    assert gap > 1e-6


@pytest.mark.parametrize(("pace", "best"), [(0.0, {None}), (0.03, {30, 100}), (0.3, {10})])
def test_auto_picks_the_half_life_that_suits_the_pace_of_change(pace, best):
    x, y = wandering(6000, pace)
    fit = OnlineOptimizer(2, half_life="auto")
    fit.update(x, y)
    found = fit.result()
    half_life = found.chosen["half_life"]
    assert half_life in best
    assert (found.n, found.anytime, len(found.race)) == (6000, half_life is None, 9)
    exact = weighted_least_squares(x, y, half_life or np.inf)
    assert fit.coefficients() == pytest.approx(exact, abs=0.02)  # It keeps ten half-lives.


def test_a_race_turns_to_a_short_half_life_after_a_change_and_back_again():
    x, y = wandering(12_000, 0.0)
    y[4000:] += 5 * x[4000:, 0]
    fit = OnlineOptimizer(2, half_life=[10, 1000, "none"])
    chosen = []
    for rows in np.split(np.arange(12_000), [4000, 4100]):
        fit.update(x[rows], y[rows])
        chosen.append(fit.result().chosen["half_life"])
    assert chosen == [None, 10, 1000]


def test_times_race_and_the_leader_is_the_fit_that_it_would_be_alone():
    x, y = wandering(3000, 0.02)
    times = 1.7e9 + 3600.0 * np.arange(3000)
    race, alone = (OnlineOptimizer(2, half_life=own) for own in (["90d", "2d", "none"], "2d"))
    for fit in race, alone:
        fit.update(x, y, times=times)
    assert race.result().chosen == {"half_life": "2d"}
    assert race.coefficients() == pytest.approx(alone.coefficients())


@pytest.mark.parametrize("key", ["l1", "ridge"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_raced_penalty_predicts_about_as_well_as_the_best_in_hindsight(key, loss):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(5300, 40))
    signal = x[:, :3].sum(axis=1) if key == "l1" else 0.1 * x.sum(axis=1)
    y = signal + rng.logistic(size=len(x))
    y = (y > 0) * 1.0 if loss == "logistic" else y

    def fitted(value):
        fit = OnlineOptimizer(40, loss, methods=["newton"], **{key: value})
        fit.update(x[:300], y[:300])
        return fit, np.mean((fit.predict(x[300:]) - y[300:]) ** 2)

    race, error = fitted("auto")
    errors = [fitted(value)[1] for value in (0.0, 0.01, 0.03, 0.1, 0.3, 1.0)]
    assert error < min(1.03 * min(errors), errors[0])
    alone = fitted(race.result().chosen[key])[0]
    assert race.coefficients() == pytest.approx(alone.coefficients(), abs=1e-4)


@pytest.mark.parametrize("keys", [{}, {"loss": "huber"}, {"loss": "quantile", "q": 0.8}])
def test_a_race_does_not_depend_on_batches_nor_on_a_restore(keys):
    x, y = wandering(1500, 0.1)
    y[::7] = np.nan
    whole, parts = (OnlineOptimizer(2, half_life="auto", ridge=[0, 1], **keys) for _ in range(2))
    whole.update(x, y)
    for rows in np.split(np.arange(1500), [1, 77, 300, 301, 1111]):
        parts = OnlineOptimizer.restore(parts.save())
        parts.update(x[rows], y[rows])
    ours, theirs = parts.result(), whole.result()
    assert ours.chosen == theirs.chosen
    assert ours.chosen["half_life"] <= 30
    assert [c.loss for c in ours.race] == pytest.approx([c.loss for c in theirs.race], rel=1e-6)
    assert parts.coefficients() == pytest.approx(whole.coefficients())


@pytest.mark.parametrize("row", [100, 1000])
def test_a_wild_value_does_not_decide_a_race(row):
    x, y = wandering(2000, 0.3)
    clean, spoilt = (OnlineOptimizer(2, half_life="auto") for _ in range(2))
    clean.update(x, y)
    spoilt.update(x, np.where(np.arange(2000) == row, 1e12, y))
    assert (spoilt.result().chosen, spoilt.skipped_by_cause) == ({"half_life": 10}, {"wild": 1})
    loss = clean.result().convergence.loss
    assert spoilt.result().convergence.loss == pytest.approx(loss, rel=0.05)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"half_life": [100, "7d"]}, "not both"),
        ({"half_life": [100, 100]}, "half_life"),
        ({"half_life": [5, 100]}, "half_life"),
        ({"half_life": "automatic"}, '"auto"'),
        ({"ridge": "atuo"}, "auto"),
        ({"l1": []}, "l1"),
        ({"half_life": "auto", "methods": ["rda"]}, "a race needs newton"),
        (dict.fromkeys(["half_life", "l1", "ridge"], "auto"), "the limit is 400"),
        ({"half_life": "auto", "loss": "mean_variance"}, "takes one value"),
        ({"ridge": "auto", "loss": SmoothLoss(np.subtract, np.subtract)}, "takes one value"),
    ],
)
def test_a_race_that_cannot_be_run_is_refused(keys, message):
    with pytest.raises(SettingError, match=message):
        OnlineOptimizer(2, **keys)


def test_a_skewed_target_that_does_not_change_is_not_forgotten():
    rng = np.random.default_rng(3)
    x, fit = rng.normal(size=(5000, 2)), OnlineOptimizer(2, half_life="auto")
    fit.update(x, (rng.random(5000) < 0.05) * rng.exponential(100, 5000))
    assert fit.result().chosen == {"half_life": None}
    assert pickle.loads(pickle.dumps(fit)).result() == fit.result()


@pytest.mark.parametrize("vast", [1e31, 1e200])
def test_a_first_row_that_is_too_large_to_use_moves_no_forecast(vast):
    (x, y), fit = wandering(30, 0), OnlineOptimizer(2, methods=["newton"])
    x[0, 0] = vast
    fit.update(x, y)
    slopes = weighted_least_squares(x[1:], y[1:], np.inf)[:-1]
    assert fit._fits()[0].forecast.points[0, 0, :-1] == pytest.approx(slopes, abs=0.01)

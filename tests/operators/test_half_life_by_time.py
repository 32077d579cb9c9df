"""A half-life by time gives weighted least squares, however the events arrive."""

import time

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from hushstream.operators import OnlineOptimizer
from hushstream.operators.errors import SettingError
from hushstream.stream import Run, parse_pipeline

DAY, START, EVENTS = 86_400.0, 1.6e9, 3000
ROWS = np.arange(EVENTS)
PRICES_TEXT = """
    name = "prices"
    input.time = "at"
    [operators.fit]
    type = "optimizer"
    loss = "squared"
    target = "y"
    features = ["a", "b"]
    half_life = "24h"
"""
PRICES = parse_pipeline(PRICES_TEXT)


def stream(events=EVENTS, days=12):
    random = np.random.default_rng(0)
    day = np.sort(random.uniform(0, days, events))
    x = random.standard_normal((events, 2)) + np.sin(day)[:, None]
    return START + DAY * day, x, x @ [1, -1] + x[:, 0] * np.cos(day) + random.normal(size=events)


def weighted_fit(times, x, y):
    weights = 2 ** ((times - times.max()) / DAY)
    return sm.WLS(y, sm.add_constant(x, prepend=False), weights).fit().params


def fitted(times, x, y, parts=(ROWS,), loss="squared"):
    fits = [OnlineOptimizer(2, loss, half_life="1d") for _ in parts]
    for fit, rows in zip(fits, parts, strict=True):
        fit.update(x[rows], y[rows], times=times[rows])
    return OnlineOptimizer.restore(fits[0].merge(*fits[1:]).save())


def assert_weighted(fit, times, x, y):
    np.testing.assert_allclose(fit.coefficients("newton"), weighted_fit(times, x, y), rtol=1e-9)
    np.testing.assert_allclose(fit.coefficients("rda"), weighted_fit(times, x, y), atol=1e-3)
    assert fit.n == fit.result().n == len(y)


ARRIVALS = {
    "in order": [ROWS],
    "backwards": [ROWS[::-1]],
    "shuffled": [np.random.default_rng(0).permutation(EVENTS)],
    "keyed": [np.sort(rows) for rows in np.array_split(stream()[1][:, 0].argsort(), 6)],
    "idle since": np.array_split(ROWS, 6),
    "some warming up": np.split(ROWS, [10, 200, 2900, 2998]),
    "all warming up": [ROWS[k::20] for k in range(20)],
}


@pytest.mark.parametrize("arrival", ARRIVALS)
def test_it_is_weighted_least_squares(arrival):
    assert_weighted(fitted(*stream(), ARRIVALS[arrival]), *stream())


@pytest.mark.parametrize("arrival", ["in order", "backwards", "keyed"])
def test_a_curved_loss_gets_its_weighted_fit(arrival):
    times, x, y = stream()
    weights, design = 2 ** ((times - times.max()) / DAY), sm.add_constant(x, prepend=False)
    best = sm.GLM(y > 0, design, sm.families.Binomial(), var_weights=weights).fit().params
    fit = fitted(times, x, 1.0 * (y > 0), ARRIVALS[arrival], "logistic")
    for method in "newton", "rda":
        for estimate, value in zip(fit.result(method).estimates.values(), best, strict=True):
            assert estimate.value == pytest.approx(value, abs=estimate.stderr / 4)


@pytest.mark.parametrize("events", [100, EVENTS])
def test_wrong_clocks_are_skipped_and_counted(events):
    times, x, y = stream(events)
    wrong = np.arange(events) % 33 == 0  # The very first too.
    fit = fitted(times + 400 * DAY * wrong, x, y, [np.arange(events)])
    assert_weighted(fit, times[~wrong], x[~wrong], y[~wrong])
    assert fit.skipped_by_cause == {"ahead": wrong.sum()}


@pytest.mark.parametrize(
    ("burst", "ahead"),
    [(200, 400 * DAY), (600, time.time() + 9 * DAY - START)],
    ids=["short", "future"],
)
def test_a_burst_of_wrong_clocks_leaves_no_trace(burst, ahead):
    times, x, y = stream()
    wrong = (ROWS >= 2000) & (2000 + burst > ROWS)
    assert_weighted(fitted(times + ahead * wrong, x, y), times[~wrong], x[~wrong], y[~wrong])


def test_a_partition_with_one_wrong_clock_does_not_take_all_the_weight():
    times, x, y = stream()
    fit = fitted(times + 400 * DAY * (ROWS == 0), x, y, np.split(ROWS, [1]))
    np.testing.assert_allclose(fit.coefficients(), weighted_fit(times[1:], x[1:], y[1:]), 1e-9)
    assert (fit.n, fit.skipped_by_cause) == (EVENTS - 1, {"ahead": 1})


@pytest.mark.slow_repeats
@pytest.mark.parametrize("after", [8, 300, EVENTS - 100])
@pytest.mark.parametrize("days", [6, 2000])
def test_it_goes_on_after_a_pause(after, days):
    times, x, y = stream()
    times = times - days * DAY * (EVENTS - after > ROWS)
    assert_weighted(fitted(times, x, y), times, x, y)


def test_batching_does_not_show():
    times, x, y = stream()
    times += DAY * (400 * (ROWS % 50 == 7) + 9 * (ROWS > 1500))
    whole, batched = fitted(times, x, y), OnlineOptimizer(2, half_life="1d")
    for rows in np.array_split(ROWS, 37):
        batched.update(x[rows], y[rows], times=times[rows])
        batched.coefficients()
    assert batched.skipped_by_cause == whole.skipped_by_cause
    for method in "newton", "rda":
        np.testing.assert_allclose(batched.coefficients(method), whole.coefficients(method), 1e-9)
        assert batched.result(method).convergence.loss == pytest.approx(
            whole.result(method).convergence.loss
        )


def test_a_pipeline_takes_the_time_from_its_events_and_skips_those_without_one():
    times, x, y = stream()
    frame = pd.DataFrame(
        {"at": np.where(ROWS == 500, np.nan, times), "a": x[:, 0], "b": x[:, 1], "y": y}
    )
    run = Run(PRICES)
    for partition, rows in enumerate(ARRIVALS["keyed"]):
        run.update(frame.iloc[rows], partition=partition)
    found, timed = Run.restore(PRICES, run.save()).results().of("fit"), ROWS != 500
    values = [estimate.value for estimate in found.estimates.values()]
    np.testing.assert_allclose(values, weighted_fit(times[timed], x[timed], y[timed]), rtol=1e-9)
    assert (found.n, found.skipped, found.anytime) == (EVENTS - 1, 1, False)
    assert "heterogeneous" not in found.warnings


def test_times_may_be_dates_and_must_go_with_the_half_life():
    times, x, y = stream()
    dates = pd.to_datetime(times, unit="s", utc=True)
    for given in pd.Series(dates), list(dates.tz_localize(None).to_numpy()), list(dates):
        (fit := OnlineOptimizer(2, half_life="1d")).update(x, y, times=given)
        np.testing.assert_allclose(fit.coefficients(), weighted_fit(times, x, y), rtol=1e-8)
    with pytest.raises(ValueError, match="it needs them"):
        fit.update(x, y)
    with pytest.raises(SettingError, match=r'half_life.*number of events, or like "30s"'):
        OnlineOptimizer(2, half_life="a week")


@pytest.mark.parametrize("arrival", ["in order", "shuffled"])
def test_independent_events_get_the_weighted_fits_standard_errors(arrival):
    times, x, _ = stream()
    y = x @ [1, -1] + np.random.default_rng(1).standard_normal(EVENTS)
    weights, design = 2 ** ((times - times.max()) / DAY), sm.add_constant(x, prepend=False)
    found = fitted(times, x, y, ARRIVALS[arrival]).result()
    errors = [estimate.stderr for estimate in found.estimates.values()]
    np.testing.assert_allclose(
        errors, sm.WLS(y, design, weights).fit(cov_type="HC0").bse, rtol=0.15
    )
    assert found.warnings == ()


def test_the_warning_of_drift_clears_once_the_change_is_forgotten():
    random, fit, warned = np.random.default_rng(0), OnlineOptimizer(1, half_life="1d"), []
    for day, days, slope in (0, 10, 1), (10, 3, -1), (13, 25, -1):
        x = random.standard_normal((400 * days, 1))
        times = START + DAY * np.linspace(day, day + days, len(x))
        fit.update(x, slope * x[:, 0] + random.standard_normal(len(x)), times=times)
        warned.append("drift" in fit.result().warnings)
    assert warned == [False, True, False]


@pytest.mark.parametrize("methods", [["rda"], ["newton", "sgd"]], ids="+".join)
@pytest.mark.slow
def test_no_method_diverges_where_events_are_many_half_lives_apart(methods):
    _, x, y = stream(1200)
    times, fit = (
        START + 7 * DAY * (np.arange(len(y)) // 4),
        OnlineOptimizer(2, methods=methods, half_life="1d"),
    )
    losses = []  # Of the average of the iterates, before each week's events are learned.
    for rows in np.split(np.arange(len(y)), 300):
        if state := fit._fits()[0].first_order if rows[0] else None:
            point = state.progress[methods[-1]].published
            losses.append((x[rows] @ point[:-1] + point[-1] - y[rows]) ** 2 / 2)
        fit.update(x[rows], y[rows], times=times[rows])
        if (rows[-1] + 1) % 300 == 0:
            assert abs(fit.coefficients(methods[-1])).max() < 20
    assert np.mean(losses) < y.var()


@pytest.mark.slow_repeats
@pytest.mark.parametrize(("every", "keys"), [(50, ""), (50, 'weight = "w"'), (3, 'weight = "w"')])
def test_a_partition_that_lives_in_the_future_is_left_out_and_counted(every, keys):
    times, x, y = stream()
    times, wrong = times + time.time() * (ROWS % every == 0), ROWS % every == 0
    frame = pd.DataFrame({"at": times, "a": x[:, 0], "b": x[:, 1], "y": y, "w": 1.0})
    run = Run(parse_pipeline(PRICES_TEXT + keys))
    run.update(frame[wrong], partition=0)
    run.update(frame[~wrong], partition=1)
    found = run.results().of("fit")
    values = [estimate.value for estimate in found.estimates.values()]
    np.testing.assert_allclose(values, weighted_fit(times[~wrong], x[~wrong], y[~wrong]), rtol=1e-9)
    assert found.skipped_by_cause == {"ahead": wrong.sum()}

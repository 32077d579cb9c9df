import math

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments import densities, quantiles, watching
from experiments.chains import chain, one_stream, partitioned
from hushstream.operators.estimators.distributions import project
from hushstream.operators.estimators.intervals import events_needed, watched_width
from support import binomial_margin, values

AVERAGES = [name for name in watching.CASES if "private_mle" not in name]
RUNS = 210  # With these, a coverage of 95% shows as over 90% in all but 1 of 1,000 tries.


@pytest.mark.slow_repeats
@pytest.mark.parametrize("name", watching.CASES)
def test_a_watched_interval_holds(name):
    held = watching.measure(name, 1.0, RUNS, events=3000, looks=8)
    assert held > 0.95 - binomial_margin(0.95, RUNS)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("name", AVERAGES)
def test_averages_are_unbiased_with_the_stated_error_and_within_the_promised_one(name):
    case, runs, n = watching.CASES[name], 150, 4000
    pipeline = case.pipeline(4.0)
    found = [one_stream(pipeline, case.draw(np.random.default_rng(s), n), s) for s in range(runs)]
    estimates = np.array([values(f) for f in found])
    stderrs = np.mean([values(f, "stderr") for f in found], axis=0)
    assert (abs(estimates.mean(axis=0) - case.truth) < 4 * stderrs / math.sqrt(runs)).all()
    np.testing.assert_allclose(estimates.std(axis=0), stderrs, rtol=4 / math.sqrt(2 * runs))
    promised = pipeline.estimators["fit"].spec.precision.deviation / math.sqrt(n)
    assert stderrs.mean() < 1.05 * promised


@pytest.mark.slow
@pytest.mark.parametrize(("data", "q"), [("normal", 0.5), ("lognormal", 0.9)])
def test_a_quantile_is_within_three_times_the_least_variance(data, q):
    efficiency, one_look, held, _, _ = quantiles.measure(data, q, 1.0, RUNS)
    assert efficiency.value < 3
    assert min(one_look.value, held.value) > 0.95 - binomial_margin(0.95, RUNS)


@pytest.mark.slow
@pytest.mark.parametrize("q", [0.5, 0.9])
def test_a_quantile_of_tied_visits_is_covered(q):
    _, _, held, _, _ = quantiles.measure(quantiles.TIED, q, 1.0, RUNS, events=20_000, looks=6)
    assert held.value > 0.95 - binomial_margin(0.95, RUNS)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("arrival", [one_stream, partitioned])
def test_a_tied_median_is_exactly_the_tied_value(arrival):
    x = np.random.default_rng(0).choice([1.0, 3.0, 8.0], 200_000)
    (estimate,) = arrival(quantiles.pipeline(0.5, 2.0), x, 0).estimates.values()
    assert estimate.lower <= estimate.value == 3 <= estimate.upper < estimate.lower + 1


@pytest.mark.parametrize(
    ("pipeline", "value", "edge"),
    [
        (quantiles.pipeline(0.5, 1.0), 1e9, 3000),
        (quantiles.pipeline(0.9, 1.0), -1e300, -1000),
        (chain("mean", 1.0, privatizer="range = [0, 5]"), 1e300, 5),
    ],
)
def test_an_estimate_at_the_edge_of_its_range_says_so(pipeline, value, edge):
    found = [one_stream(pipeline, np.full(20_000, value), seed) for seed in range(6)]
    at_edge = [values(finding)[0] == edge for finding in found]
    assert any(at_edge)
    assert [finding.warnings == ("at_range_edge",) for finding in found] == at_edge


@pytest.mark.slow
@pytest.mark.parametrize("smoothness", [1, 2])
def test_the_densitys_error_falls_at_about_the_theoretical_rate(smoothness):
    slope = densities.slope(smoothness, 12, (3000, 300_000))
    assert slope == pytest.approx(densities.theory(smoothness), abs=0.15)  # Of two noisy points.


@pytest.mark.slow
@given(st.lists(st.tuples(st.floats(-2, 2), st.floats(0.1, 2)), min_size=2, max_size=8))
def test_the_projection_is_the_nearest_distribution(pairs):
    shares, weights = np.array(pairs).T
    nearest = cp.Variable(len(shares), nonneg=True)
    cp.Problem(cp.Minimize(weights @ (nearest - shares) ** 2), [weights @ nearest == 1]).solve()
    np.testing.assert_allclose(project(shares, weights), nearest.value, atol=1e-3)


@pytest.mark.parametrize("error", [1e-4, 0.01, 0.5])
def test_the_events_needed_give_the_error_asked_for(error):
    n = events_needed(2.0, error, watched=True)
    assert watched_width(n) * 2.0 / math.sqrt(n) == pytest.approx(error)

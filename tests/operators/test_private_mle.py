import math

import numpy as np
import pytest
from scipy import stats

from experiments.private_mle import CASES, measure, pipeline
from hushstream.operators.contract import Column
from hushstream.operators.encoders.families import FAMILIES
from hushstream.operators.estimators.centres import KEPT_CENTRES, MOST_CENTRES
from hushstream.operators.estimators.likelihood import Likelihood
from hushstream.stream import Run
from support import binomial_margin

CENTRE_SHARE = 0.9  # The other reports test the family, and at worst say nothing of the parameter.


def test_every_family_has_an_experiment():
    assert CASES.keys() == FAMILIES.keys() - {"quantile"}


@pytest.mark.slow
@pytest.mark.parametrize("family", CASES)
def test_it_reaches_the_least_variance_from_a_far_start(family):
    runs = 200
    efficiency, one_look, stated = measure(family, 1.0, runs)
    assert stated.value < 1.05 / CENTRE_SHARE
    assert efficiency.value <= 1.25 + 2 * math.sqrt(2 / runs)  # The error of a mean of chi-squares.
    assert abs(one_look.value - 0.95) < binomial_margin(0.95, runs)


@pytest.mark.slow
@pytest.mark.parametrize("arrival", ["8 partitions", "half late"])
@pytest.mark.parametrize("family", CASES)
def test_partitions_and_late_reports_lose_little_information(family, arrival):
    *_, stated_variance = measure(family, 1.0, 10, arrival)
    assert 0.97 < stated_variance.value < 1.25


@pytest.mark.parametrize("family", CASES)
def test_the_stated_precision_is_the_closed_form(family):
    estimator, case = pipeline(family, 1.0).estimators["fit"], CASES[family]
    coordinate = estimator.family.to_working(case.truth)
    jacobian = case.truth if estimator.family.logarithmic else 1
    assert estimator.least_variance(coordinate) * jacobian**2 == pytest.approx(
        case.variance(math.tanh(0.5))
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_tabulated_likelihood_matches_brute_force(seed):
    random, estimator = np.random.default_rng(seed), pipeline("gaussian", 1.0).estimators["fit"]
    centres = np.append(random.uniform(-5000, 5000, 4), random.normal(100, 3, 4))
    reports = random.integers(10, 2000, 8)

    def chance(location):
        return 0.5 + math.tanh(0.5) * (stats.norm.sf(centres, location, 2) - 0.5)

    ones = random.binomial(reports, chance(100))
    likelihood = Likelihood(
        estimator.family, estimator.mechanism, (-5000, 5000), centres, reports * 1.0, ones * 1.0
    )
    grid = np.linspace(90, 110, 200_001)
    heights = stats.binom.logpmf(ones, reports, chance(grid[:, None])).sum(axis=1)
    density = np.exp(heights - heights.max())
    kept = grid[density > 0.05 * density.sum() * (grid[1] - grid[0]) / 10_000]
    width = kept[-1] - kept[0]
    assert likelihood.maximiser() == pytest.approx(grid[heights.argmax()], abs=1e-4)
    assert likelihood.interval() == pytest.approx((kept[0], kept[-1]), abs=0.005 * width)
    median = grid[np.searchsorted(density.cumsum(), density.sum() / 2)]
    assert likelihood.quantiles([0.5]) == pytest.approx([median], abs=0.005 * width)


def test_partitions_that_follow_their_own_centres_merge():
    run = Run(pipeline("gaussian", 1.0), insecure_seed=0)
    for partition in range(8):
        run.update(
            {"x": np.random.default_rng(partition).normal(7, 2, 10_000)}, partition=partition
        )
    estimate = run.results().of("fit").estimates["location"]
    least = math.sqrt(CASES["gaussian"].variance(math.tanh(0.5)) / 80_000)
    assert least <= estimate.stderr < 1.15 * least
    assert abs(estimate.value - 7) < 3.3 * estimate.stderr


@pytest.mark.parametrize(
    ("family", "value", "edge"),
    [("gaussian", 1e300, 5000), ("gaussian", -6000, -5000), ("exponential", -1.0, 1e6)],
)
def test_a_parameter_outside_the_range_gives_its_edge_and_says_so(family, value, edge):
    run = Run(pipeline(family, 1.0), insecure_seed=0)
    run.update({"x": np.full(20_000, value)})
    result = run.results().of("fit")
    assert (result.n, result.warnings) == (20_000, ("at_range_edge",))
    assert next(iter(result.estimates.values())).value == edge


def test_the_table_of_centres_is_capped_by_dropping_the_smallest_rows():
    estimator = pipeline("gaussian", 4.0).estimators["fit"]
    state = estimator.start()
    estimator.update(state, [Column(np.tile([[0.0], [1.0]], (500, 1)), np.full(1000, 2**47))])
    for centre in range(MOST_CENTRES + 50):
        estimator.update(state, [Column(np.ones((1, 1)), np.array([centre]))])
    assert len(state.table) <= MOST_CENTRES
    assert estimator.read([state])[0].n == 1000 + len(state.table) - 1


@pytest.mark.parametrize("batches", [1, 7])
def test_the_table_of_centres_is_that_of_a_plain_loop(batches):
    rng = np.random.default_rng(0)
    centres, bits = rng.integers(3 * MOST_CENTRES, size=3000), rng.integers(2, size=3000)
    counts = {}
    for centre, bit in zip(centres.tolist(), bits.tolist(), strict=True):
        reports, ones = counts.get(centre, (0, 0))
        counts[centre] = reports + 1, ones + bit
        if len(counts) == MOST_CENTRES:
            kept = sorted(counts, key=lambda own: (-counts[own][0], own))[:KEPT_CENTRES]
            counts = {own: counts[own] for own in kept}
    estimator = pipeline("gaussian", 4.0).estimators["fit"]
    state = estimator.start()
    for rows in np.array_split(np.arange(len(bits)), batches):
        estimator.update(state, [Column(1.0 * bits[rows, None], centres[rows])])
    assert state.table.tolist() == [[centre, *counts[centre]] for centre in sorted(counts)]

"""`crosstab`, `distribution`, and `quantile` where it is hard."""

import numpy as np
import pytest
from scipy import stats

from experiments import crosstabs, quantiles
from experiments.chains import chain
from hushstream.operators.privacy.mechanisms.subset import Subset
from hushstream.operators.privacy.noise import Noise
from hushstream.stream import Run
from hushstream.stream.decoding.batch import Batch, Reports
from hushstream.stream.engine.plans import read_plans
from hushstream.stream.engine.randomizer import Randomizer


def test_intervals_hold_at_every_look_on_real_rows_with_ties():
    assert min(crosstabs.measure(2, runs=30, events=30_000, looks=6)) >= 0.9


def test_with_hardly_any_noise_the_estimates_are_the_rows_own():
    run, rows = Run(crosstabs.pipeline(20), insecure_seed=0), crosstabs.rows()
    run.update({name: rows[name] for name in rows.dtype.names})
    for (operator, name), truth in crosstabs.truths().items():
        found = run.results().of(operator).estimates[name]
        assert found.lower <= truth <= found.upper
        assert name.startswith("p") or found.value == pytest.approx(truth, abs=1e-3)


def test_the_covariance_of_subsets_is_that_of_their_reports():
    mechanism, shares = Subset(0.5, 7), np.arange(7) / 21
    truths = np.random.default_rng(0).choice(7, (200_000, 1), p=shares).astype(float)
    debiased = mechanism.debias(mechanism.privatize(truths, Noise(0).draws(0, len(truths))))
    np.testing.assert_allclose(np.cov(debiased.T), mechanism.covariance(shares), atol=0.15)


def test_a_row_that_may_be_empty_has_no_rate():
    run = Run(crosstabs.pipeline(1), insecure_seed=0)
    run.update({"hlthp": np.zeros(5000), "idp": np.ones(5000), "mdvis": np.arange(5000) % 6})
    found = run.results().of("rates")
    empty, full = (found.estimates[f"often=yes | hlthp={a}, idp=yes"] for a in ("yes", "no"))
    assert (empty.value, empty.lower, empty.upper) == (None, 0, 1)
    assert full.lower < 0.5 < full.upper < 0.7
    assert "often=yes | hlthp=yes, idp=yes" not in found.too_wide


def test_a_quantile_beyond_the_last_edge_has_no_upper_end():
    bins = 'type = "bins"\nedges = [1, 2]'
    run = Run(chain("distribution", 3, bins, "", "quantiles = [0.1, 0.9]"), insecure_seed=0)
    run.update({"x": np.random.default_rng(0).uniform(0.9, 3, 20_000)})
    low, high = (run.results().of("fit").estimates[name] for name in ("p10", "p90"))
    assert (low.lower, low.upper, high.lower, high.upper) == (1, 2, 2, None)
    assert low.value == pytest.approx(1.11, abs=0.03)
    assert "at_range_edge" in run.results().of("fit").warnings


@pytest.mark.slow
def test_a_far_tail_has_a_standard_error_only_where_it_covers():
    _, one_look, held, given, _ = quantiles.measure("lognormal", 0.99, 1, 10)
    assert (one_look.value, held.value, given.value) == (1, 1, 0)


@pytest.mark.parametrize("fetches", [1, 2, 3, 5])
def test_a_plan_that_is_seldom_fetched_gives_a_fair_value_or_a_warning(fetches):
    keys = 'type = "score_binarizer"\nfamily = "quantile"\nq = 0.9\nparameter_range = [0, 60000]'
    pipeline, data = chain("quantile", 1, keys), stats.lognorm(0.6, scale=40)
    run, randomizer, size = Run(pipeline), Randomizer(pipeline, 0, 0), 100_000 // fetches
    for fetch in range(fetches):
        plans, x = read_plans(pipeline, run.plan())[0], data.rvs(size, random_state=fetch)
        column = randomizer.follow(plans, Batch.of({pipeline.fields[0]: x}), fetch * size)["report"]
        run.feed(Batch(size, {}, reports={"report": Reports(*column, np.zeros(size, np.int64))}))
    found, truth = run.results().of("fit"), data.ppf(0.9)
    estimate = found.estimates["quantile"]
    assert estimate.lower <= truth <= estimate.upper
    assert "stale_plan" in found.warnings or estimate.value == pytest.approx(truth, rel=0.2)


@pytest.mark.slow
def test_a_median_that_lies_just_within_a_tie_is_not_put_between_two():
    _, _, held, given, _ = quantiles.measure(quantiles.TIED, 0.5, 1, 12)
    assert held.value > 0.9
    assert given.value < 0.2

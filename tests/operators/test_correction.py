"""First-order methods give the batch fit in any order and on any partitions, or say so if not."""

from functools import cache

import numpy as np
import pytest
from river.datasets import Phishing
from statsmodels.datasets import co2

from experiments import any_order, ordered_data
from experiments.ordered_data import Case, rides
from experiments.real_data import Table
from hushstream.operators import L2Ball, Linear, Nonnegative, OnlineOptimizer
from hushstream.operators.optimizers.methods.sample import Sample
from hushstream.operators.optimizers.problem.events import INFLUENCE, TARGET, Events, empty_table
from hushstream.stream import Run, parse_pipeline


def carbon():
    """Weekly, since 1958: a trend that bends, and a season."""
    weeks = co2.load().data.dropna()
    years = np.asarray((weeks.index - weeks.index[0]).days) / 365.25
    x = np.column_stack([years, np.sin(2 * np.pi * years), np.cos(2 * np.pi * years)])
    return Table(["years", "sine", "cosine"], x, weeks.co2.to_numpy())


def phishing():
    rows, labels = zip(*Phishing(), strict=True)
    return Table([*rows[0]], np.array([[*row.values()] for row in rows]), np.array(labels, float))


CASES = {
    "rides": Case(rides(), "poisson", "warm"),
    "carbon": Case(carbon(), "squared", "sine"),
    "phishing": Case(phishing(), "logistic", "empty_server_form_handler"),
}


@cache
def batch_point(name, constraint):
    return any_order.batch_point(CASES[name], constraint)


def excess(case, found, best=None):
    least = any_order.deviance(case, any_order.batch_point(case, None) if best is None else best)
    return any_order.deviance(case, any_order.point_of(found)) / least - 1


@pytest.mark.slow_repeats
@pytest.mark.parametrize("methods", [["rda"], ["sgd"], ["newton", "dual_averaging"]], ids="+".join)
@pytest.mark.parametrize("constraint", [None, Nonnegative(), L2Ball(radius=1)], ids=type)
@pytest.mark.parametrize("name", CASES)
def test_each_method_gives_the_batch_fit_in_order_sorted_and_keyed(name, constraint, methods):
    for parts in any_order.arrivals(case := CASES[name]).values():
        found = any_order.streamed(case, constraint, methods, parts)
        assert excess(case, found, batch_point(name, constraint)) < 0.015
        assert "small_sample" not in found.warnings


def test_a_method_that_runs_in_rounds_is_corrected_too():
    case, same = CASES["carbon"], [Linear(coefficients={"sine": 1, "cosine": 1}, upper=0)]
    constraints = [*same, Linear(coefficients={"years": 1, "sine": 1}, upper=2)]
    fit = OnlineOptimizer(case.table.names, constraints=constraints, methods=["newton", "rda"])
    fit.update(case.table.x, case.table.y)
    np.testing.assert_allclose(fit.coefficients("rda"), fit.coefficients("newton"), atol=1e-3)
    for method in "newton", "rda":
        assert [own.active for own in fit.result(method).constraints] == [True, False]


@pytest.mark.parametrize("methods", [["rda"], ["newton", "rda"]], ids="+".join)
def test_a_skewed_feature_gets_the_batch_fits_coefficient(methods):
    case = Case(table := ordered_data.skewed_counts(5, 30_000), "poisson", "spend")
    (best, _), (error, _) = ordered_data.batch_fit(table, "poisson", False)
    found = any_order.streamed(case, None, methods, [np.arange(len(table.y))])
    assert found.estimates["spend"].value == pytest.approx(best, abs=error)


def test_rare_categories_of_one_outcome_do_not_run_off():
    random, events = np.random.default_rng(0), 30_000
    kinds, age = random.zipf(1.6, events).clip(max=40), np.linspace(-2, 2, events)
    x = np.column_stack([age, kinds[:, None] == np.arange(2, 41)]).astype(float)
    y = 1.0 * (random.logistic(size=events) < 1 - 2 * age**2 + random.normal(-2, 1, 41)[kinds])
    case = Case(Table([f"x{i}" for i in range(40)], x, y), "logistic", "x0")
    assert excess(case, any_order.streamed(case, None, ["rda"], [np.arange(events)])) < 0.015


def test_on_independent_events_the_average_stands():
    random = np.random.default_rng(0)
    x = random.standard_normal((50_000, 5))
    fit = OnlineOptimizer(5, methods=["rda"])
    fit.update(x, x.sum(axis=1) + random.standard_normal(len(x)))
    average = fit._operator.fitter.first_order.answer([fit._fits()[0].first_order], "rda")
    np.testing.assert_array_equal(fit.coefficients(), average.point)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("size", [150, 250])
def test_with_too_many_features_for_the_sample_it_warns_only_where_events_differ(size):
    random, events = np.random.default_rng(0), 24_000
    x = random.standard_normal((events, size)) + 0.5 * random.standard_normal((events, 1))
    y = x.mean(axis=1) + x[:, 0] ** 2 + random.standard_normal(events)
    case = Case(Table([f"x{i}" for i in range(size)], x, y), "squared", "x0")
    for order, parts in any_order.arrivals(case).items():
        found = any_order.streamed(case, None, ["rda"], parts)
        assert ("small_sample" in found.warnings) == (excess(case, found) > 0.025), order


def test_a_wide_fit_warns_until_it_has_forgotten_its_start():
    random, fit, warned = np.random.default_rng(0), OnlineOptimizer(250, methods=["rda"]), []
    for _ in range(2):
        fit.update(x := random.standard_normal((6000, 250)), x.sum(axis=1))
        warned.append("small_sample" in fit.result().warnings)
    assert warned == [True, False]


def test_a_sum_over_the_sample_is_unbiased_and_batching_does_not_show():
    random, events, errors = np.random.default_rng(0), 5000, []
    for _ in range(100):
        values = random.lognormal(size=events)
        table = Events(values[:, None], values, values, values).table(np.arange(events))
        table[:, INFLUENCE] = np.sqrt(values)
        whole, batched = (Sample(sample=empty_table(1)) for _ in range(2))
        whole.offer(table, 100)
        for rows in np.array_split(np.arange(events), 7):
            batched.offer(table[rows[batched.candidates(rows[0], table[rows, INFLUENCE])]], 100)
        assert sorted(whole.sample[:, TARGET]) == sorted(batched.sample[:, TARGET])
        errors.append(whole.sample_weights() @ whole.sample[:, TARGET] / values.sum() - 1)
    assert abs(np.mean(errors)) < 3 * np.std(errors) / 10


def test_weights_and_offsets_are_corrected_as_newton_fits_them():
    pipeline = parse_pipeline("""
        name = "weighted"
        [operators.fit]
        type = "optimizer"
        loss = "poisson"
        target = "y"
        features = ["warm", "year"]
        weight = "w"
        offset = "o"
    """)
    table, random = rides(), np.random.default_rng(0)
    columns = dict(zip(table.names, table.x.T, strict=True)) | {"y": table.y}
    run = Run(pipeline)
    run.update(columns | {"w": random.gamma(2, 3, len(table.y)), "o": columns["h8"]})
    newton, rda = (result.estimates for result in run.results().results)
    for name, estimate in newton.items():
        assert rda[name].value == pytest.approx(estimate.value, abs=estimate.stderr)

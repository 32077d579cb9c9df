"""The warnings wrong_family, other_covariates and impossible_reports."""

import json

import numpy as np
import pytest

import operator_examples
from experiments import assumptions
from experiments.assumptions import PARTS, WRONG, mle, one_step, patients, rand, visits
from experiments.chains import ARRIVALS, chain, one_stream
from experiments.private_mle import CASES
from hushstream.operators.clusters import BUCKETS, Sums, by_unit
from hushstream.operators.contract import Column
from hushstream.operators.estimators.impossible import Ceilings
from hushstream.operators.estimators.proportion import Tally
from hushstream.stream import Run, parse_pipeline
from hushstream.stream.client import Client
from hushstream.stream.decoding.batch import Batch, Reports
from hushstream.stream.engine.plans import read_plans
from hushstream.stream.engine.randomizer import Randomizer


def has_no_interval(found):
    estimates = found.estimates.values()
    return all((own.stderr, own.lower, own.upper) == (None,) * 3 for own in estimates)


@pytest.mark.parametrize("arrival", ARRIVALS)
@pytest.mark.slow_repeats
def test_visits_are_not_poisson_however_they_arrive(arrival):
    found = ARRIVALS[arrival](mle("poisson"), visits(np.random.default_rng(0), 60_000), 0)
    assert (found.warnings, found.status) == (("wrong_family",), "doubtful")
    assert has_no_interval(found)


@pytest.mark.parametrize("case", WRONG)
def test_every_family_is_tested_and_a_wrong_one_is_no_drift(case):
    assert assumptions.wrong_family(case, "one stream", 0) == [True, False]


@pytest.mark.slow_repeats
@pytest.mark.parametrize("family", CASES)
def test_a_right_family_is_not_blamed_at_any_look(family):
    assert not assumptions.right_family(family, 2)


@pytest.mark.parametrize("change", ["early step", "step", "late step", "trend"])
def test_drift_is_no_wrong_family(change):
    time = np.linspace(0, 1, 100_000)
    start = {"early step": 0.1, "step": 0.5, "late step": 0.9}.get(change)
    x = np.random.default_rng(0).normal(6 * (time > start if start else time), 2)
    warnings = one_stream(mle("gaussian"), x, 0).warnings
    assert "drift" in warnings
    assert "wrong_family" not in warnings


@pytest.mark.parametrize("seed", range(3))
def test_a_small_early_change_is_no_wrong_family(seed):
    x = np.random.default_rng(seed).normal(np.arange(50_000) > 8000, 2)
    assert "wrong_family" not in one_stream(mle("gaussian"), x, seed).warnings


def test_side_centres_are_no_part_of_the_signal_of_drift():
    """At a whole rate, the plan swings between two counts, and their side centres differ."""
    estimator = mle("poisson").estimators["fit"]
    sides = np.array(estimator.plan([])[-2:])
    assert estimator.summarise([Column(np.ones((2, 1)), sides)])[:2].tolist() == [2, 0]


def test_each_group_and_window_has_its_own_verdict():
    keys = 'type = "score_binarizer"\nfamily = "poisson"\nparameter_range = [0.1, 100]'
    top = 'input = { group_by = ["g"], time = "t", window = "1h" }'
    run, n = Run(chain("private_mle", 2.0, keys, top=top), insecure_seed=0), 20_000
    random, groups = np.random.default_rng(0), ["a", "b"] * n
    for hour, expected in enumerate([[True, False], [False, True]]):
        x = [visits(random, n) if wrong else random.poisson(2.86, n) for wrong in expected]
        run.update({"x": np.ravel(x, "F"), "g": groups, "t": [1.8e9 + 3600 * hour] * 2 * n})
        found = [run.results().of("fit", group={"g": name}) for name in "ab"]
        assert ["wrong_family" in own.warnings for own in found] == expected


def test_partitions_with_different_rates_have_no_one_rate():
    run, random = Run(mle("poisson"), insecure_seed=0), np.random.default_rng(0)
    for turn in range(40):
        run.update({"x": random.poisson((1, 10)[turn % 2], 2000)}, partition=turn % 2)
    assert "wrong_family" in run.results().of("fit").warnings


def test_the_centre_asked_does_not_depend_on_the_value():
    pipeline = mle("gaussian")
    plans = read_plans(pipeline, Run(pipeline).plan())[0]
    low, high = (
        Randomizer(pipeline, 0, 0).follow(
            plans, Batch.of({pipeline.fields[0]: np.full(500, x)}), 0
        )["report"]
        for x in (-1e9, 1e9)
    )
    assert len(set(low.centres)) == 3
    assert (low.centres == high.centres).all()


@pytest.mark.parametrize("part", [*PARTS][:3])
def test_covariates_from_part_of_the_population_are_caught(part):
    run = Run(one_step(rand().query(PARTS[part])), insecure_seed=0)
    run.update(patients(np.random.default_rng(0), 200_000))
    found = run.results().of("fit")
    assert found.n == 200_000
    if part == "everyone":
        assert "other_covariates" not in found.warnings
        assert found.estimates["functional"].lower < -0.71 < found.estimates["functional"].upper
    else:
        assert ("other_covariates" in found.warnings, found.status) == (True, "doubtful")
        assert has_no_interval(found)


@pytest.mark.slow
def test_clients_report_the_features_moments():
    pipeline = one_step(rand().query(PARTS["those with fewer"]), epsilon=8.0)
    run, client = Run(pipeline), Client(pipeline, insecure_seed=0)
    event = {"physlm": 1, "disea": 30, "lncoins": 4, "idp": 1, "seen": False}
    sent = [client.report(event, {}) for _ in range(2000)]
    for envelope in sent:
        run.receive(envelope)
    found = run.results().of("fit")
    assert (found.n, "other_covariates" in found.warnings) == (2000, True)
    assert {json.loads(own)["reports"]["report"]["value"][0] for own in sent} == {0, 3, 4}


HIDDEN = 'epsilon = 1.0, missing = "hide"'
PRIVATE = {
    name: text for name, text in operator_examples.EXAMPLES.items() if '"privatizer"' in text
} | {
    "hidden_share": operator_examples.EXAMPLES["proportion"].replace("epsilon = 1.0", HIDDEN),
    "hidden_mean": operator_examples.EXAMPLES["mean"].replace("epsilon = 3.0", HIDDEN),
    "laplace": operator_examples.EXAMPLES["mean"].replace("3.0", '3.0, mechanism = "laplace"'),
    "sparse": """
        operators.report = { type = "privatizer", input = "bit", epsilon = 1.0 }
        operators.ids = { type = "hashed", inputs = ["count"], bits = 8 }
        operators.fit = { type = "optimizer", loss = "squared", target = "report", features = ["ids"] }
    """,  # noqa: E501
}


def private(name):
    return parse_pipeline(f'name = "test"\n{PRIVATE[name]}', operator_examples.SAVED)


def at_the_edge(n):
    table = {name: np.full(n, 1e3) for name in ("a", "b", "y")}
    others = {name: np.resize(operator_examples.events()[name], n) for name in ("c", "count")}
    return table | others | {"bit": np.ones(n), "pair": np.zeros((n, 2))}


@pytest.mark.parametrize("name", PRIVATE)
def test_honest_reports_at_the_edge_of_the_range_are_possible(name):
    run = Run(private(name), insecure_seed=0)
    for n in (30, 300, 5000):
        run.update(at_the_edge(n))
        assert not any("impossible_reports" in own.warnings for own in run.results().results)


@pytest.mark.parametrize("name", PRIVATE)
def test_one_report_over_and_over_is_impossible(name):
    pipeline, n = private(name), 3000
    run, mechanism = Run(pipeline), pipeline.privatizers["report"].mechanism
    ones = {own: np.ones((n, own.row_length) if own.row_length else n) for own in pipeline.fields}
    plans = read_plans(pipeline, run.plan())[0]
    sent = Randomizer(pipeline, 0, 0).follow(plans, Batch.of(ones), 0)["report"]
    # Some reports of a number are near the middle of its range, where their mean could well be.
    row = 0
    if mechanism.shape == "number" or name == "gradient":
        row = abs(mechanism.debias(sent.values.astype(int))).max(axis=1).argmax()
    reports = Reports(*sent.rows(np.full(n, row)), np.zeros(n, np.int64))
    run.feed(Batch(n, ones, reports={"report": reports}))
    for found in run.results().results:
        assert "impossible_reports" in found.warnings
        assert found.status in ("doubtful", "drifting")
        assert has_no_interval(found)


@pytest.mark.parametrize("epsilon", [2.0, 3.0, 6.0])
def test_numbers_that_are_closer_together_than_their_noise_are_impossible(epsilon):
    pipeline, n = chain("mean", epsilon, privatizer="range = [0, 10]"), 3000
    middle = np.full((n, 1), pipeline.privatizers["report"].mechanism.alphabet[0] // 2, float)
    forged, honest = Run(pipeline), Run(pipeline, insecure_seed=0)
    forged.feed(Batch(n, {}, reports={"report": Reports(middle, None, np.zeros(n, np.int64))}))
    honest.update({"x": np.full(100 * n, 5.0)})
    assert forged.results().of("fit").warnings == ("impossible_reports",)
    assert honest.results().of("fit").warnings == ()


def test_senders_who_repeat_one_report_count_once():
    estimator = chain("proportion", 1.0).estimators["fit"]

    def warnings(senders):
        counts = np.bincount(
            np.random.default_rng(0).integers(BUCKETS, size=senders), None, BUCKETS
        )
        buckets = Sums.of_rows(np.outer(counts, [1000.0, 1000.0]))
        tally = Tally(1000 * senders, 1000 * senders)
        return estimator.read_clustered([tally], by_unit([buckets]))[0].warnings

    assert "impossible_reports" not in warnings(10)  # All ten say 1 with a chance of 4%.
    assert "impossible_reports" in warnings(1000)


@pytest.mark.parametrize("highest", [0.02, 0.73])
def test_the_chance_of_ever_crossing_is_within_its_bound(highest):
    """Exactly, by following the chance of each count of ones that has not yet crossed."""
    alive, alpha = np.ones(1), 0.05
    for n in range(1, 120):
        alive = np.convolve(alive, [1 - highest, highest])
        for ones in range(n, -1, -1):
            if alive[ones] and Ceilings(ones / n, n, highest).evidence(1.0) < -np.log(alpha):
                break
            alive[ones] = 0
    assert alpha / 10 < 1 - alive.sum() <= alpha


@pytest.mark.parametrize("ones", range(7400, 7700, 25))
def test_a_share_past_the_edge_never_has_an_interval_of_one_point(ones):
    (found,) = chain("proportion", 1.0).estimators["fit"].read([Tally(10_000, ones)])
    assert found.estimates["proportion"].width > 0

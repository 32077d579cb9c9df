"""Partitions that hold different kinds of events, as in a topic that is keyed by a field."""

import numpy as np
import pytest

from hushstream.operators import OnlineOptimizer
from hushstream.stream import Run, parse_pipeline
from hushstream.stream.client import Client

FAMILIES = {
    "quantile": 'family = "quantile", q = 0.5, parameter_range = [-9, 9]',
    "private_mle": 'family = "gaussian", scale = 1, parameter_range = [-9, 9]',
}


def steered(kind):
    return parse_pipeline(f"""
        name = "test"
        operators.bit = {{ type = "score_binarizer", input = "v", {FAMILIES[kind]} }}
        operators.report = {{ type = "privatizer", input = "bit", epsilon = 2 }}
        operators.centre = {{ type = "{kind}", input = "report" }}
    """)


def centre_of(kind, partitions, seed=0):
    run = Run(steered(kind), insecure_seed=seed)
    for partition, values in enumerate(partitions):
        run.update({"v": values}, partition=partition)
    return run.results().of("centre")


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize("shift", [0.2, 3])
def test_partitions_that_steer_to_different_answers_span_them(kind, shift):
    many, few = np.split(np.random.default_rng(0).standard_normal(40_000), [30_000])
    found = centre_of(kind, [many, few + shift])
    (estimate,) = found.estimates.values()
    assert (found.status, found.warnings) == ("doubtful", ("heterogeneous",))
    whole = np.append(many, few + shift)
    assert estimate.lower < min(np.median(whole), whole.mean())
    assert estimate.upper > max(np.median(whole), whole.mean())


@pytest.mark.parametrize(("kind", "size"), [("quantile", 200), ("private_mle", 35)])
def test_many_small_partitions_are_not_overlooked(kind, size):
    random = np.random.default_rng(0)
    found = centre_of(kind, [random.normal(0, 1, 30 * size), *random.normal(3, 1, (11, size))])
    assert "heterogeneous" in found.warnings


def test_tied_medians_that_differ_do_not_close_the_interval():
    random = np.random.default_rng(0)
    young, old = random.integers(-6, 1, 20_000), random.integers(-1, 6, 10_000)
    found = centre_of("quantile", [young, old])
    estimate = found.estimates["quantile"]
    assert found.status == "doubtful"
    assert estimate.lower < np.median(np.append(young, old)) < estimate.upper


@pytest.mark.parametrize("kind", FAMILIES)
def test_like_partitions_are_not_in_doubt(kind):
    for seed in range(5):
        values = np.random.default_rng(seed).standard_normal((4, 5000))
        assert centre_of(kind, values, seed).status == "settled"


def test_unlike_partitions_that_follow_one_plan_add_up():
    run, random = Run(pipeline := steered("quantile")), np.random.default_rng(0)
    client = Client(pipeline, insecure_seed=0)
    for size in np.geomspace(20, 600, 20).astype(int):
        client.follow(run.plan())
        for partition, mean in enumerate([0, 2]):
            reports = [client.report({"v": v}, {}) for v in random.normal(mean, 1, size).tolist()]
            run.receive(reports, partition=partition)
    found = run.results().of("centre")
    assert "heterogeneous" not in found.warnings
    assert found.estimates["quantile"].value == pytest.approx(1, abs=0.15)


def merged(slopes, means=(0, 0), **keys):
    random, optimizers = np.random.default_rng(0), []
    for size, slope, mean in zip([18_000, 2000], slopes, means, strict=True):
        x = random.normal(mean, 1, (size, 1))
        optimizers.append(OnlineOptimizer(["x"], methods=["newton"], **keys))
        optimizers[-1].update(x, slope * x[:, 0] + random.standard_normal(size))
    optimizers[0].merge(optimizers[1])
    return optimizers[0].result()


@pytest.mark.parametrize("half_life", [30, 300])
def test_a_half_life_over_unlike_partitions_is_in_doubt(half_life):
    found = merged([1, 3], half_life=half_life)
    assert (found.status, "heterogeneous" in found.warnings) == ("doubtful", True)


def test_partitions_may_differ_in_their_features_or_if_nothing_is_forgotten():
    assert merged([1, 1], means=[0, 3], half_life=300).status == "tracking"
    found = merged([1, 2])
    assert "heterogeneous" not in found.warnings
    assert found.estimates["x"].value == pytest.approx(1.1, abs=0.03)

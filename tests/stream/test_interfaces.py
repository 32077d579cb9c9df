"""The mechanisms and private estimators on arrays."""

import math
import pickle

import numpy as np
import pytest

from hushstream.operators import SettingError
from hushstream.stream import (
    InputError,
    PrivateDensity,
    PrivateHistogram,
    PrivateMean,
    PrivateMLE,
    PrivateProportion,
    PrivateQuantile,
    Privatizer,
)
from support import binomial_margin, values

N = 40_000
UNIFORM = np.random.default_rng(0).random(N)
WIDE = {"parameter_range": (0.01, 100)}
CASES = [
    (PrivateProportion, {}, UNIFORM < 0.3, [0.3]),
    (PrivateHistogram, {"categories": [0, 1]}, (UNIFORM * 4).astype(int), [0.25, 0.25, 0.5]),
    (PrivateMean, {"range": (0, 10)}, UNIFORM * 4, [2]),
    (PrivateMean, {"norm": 2, "size": 2}, np.column_stack([UNIFORM, -UNIFORM]), [0.5, -0.5]),
    (PrivateDensity, {"range": (0, 2), "terms": 3, "points": 3}, UNIFORM * 2, [0.5] * 3),
    (PrivateQuantile, {"q": 0.75, **WIDE}, UNIFORM * 8, [6]),
    (PrivateMLE, {"family": "exponential", **WIDE}, -np.log(UNIFORM) / 3, [3]),
]


@pytest.mark.parametrize("in_two_steps", [False, True])
@pytest.mark.parametrize(("kind", "keys", "sample", "truth"), CASES)
def test_estimates_find_the_truth(kind, keys, sample, truth, in_two_steps):
    estimator = kind(epsilon=2, insecure_seed=1, **keys)
    for part in np.array_split(sample, 40):
        estimator.receive(estimator.privatize(part)) if in_two_steps else estimator.update(part)
    result = estimator.result()
    assert (result.n, result.epsilon) == (N, 2)
    assert np.all(abs(values(result) - truth) < 4 * values(result, "stderr"))
    assert np.all(values(result, "stderr") < 0.1 * np.abs(truth))


def test_a_yes_is_kept_with_the_chance_that_epsilon_gives():
    kept, chance = Privatizer(epsilon=1, insecure_seed=1).privatize([1] * N), 1 / (1 + math.exp(-1))
    assert abs(kept.mean() - chance) < binomial_margin(chance, N)


@pytest.mark.parametrize("seed", [None, 1])
def test_noise_is_never_used_twice(seed):
    privatizer = Privatizer(epsilon=1, insecure_seed=seed)
    assert not np.array_equal(privatizer.privatize([1] * 500), privatizer.privatize([1] * 500))


def test_unusable_values_and_impossible_reports_are_skipped():
    privatizer = Privatizer(epsilon=1, categories=["a", "b"])
    assert np.isnan(privatizer.debias(privatizer.privatize(["a", None]))).tolist() == [
        [False] * 3,
        [True] * 3,
    ]
    (estimator := PrivateProportion(epsilon=1)).receive([[1], [0], [2], [0.5], [np.inf], [np.nan]])
    assert (estimator.result().n, estimator.result().skipped) == (2, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: PrivateProportion(epsilon=-1), SettingError, "^epsilon"),
        (lambda: PrivateMean(epsilon=1), SettingError, "^range"),
        (lambda: Privatizer(epsilon=1).privatize("yes"), InputError, "a value for each person"),
        (lambda: Privatizer(epsilon=1).privatize(np.ones((2, 2))), InputError, "one value"),
        (lambda: Privatizer(epsilon=1).debias([[1, 1]]), InputError, "a report of 1 numbers"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_wrong_setting_can_be_reported_from_another_process():
    with pytest.raises(SettingError) as raised:
        Privatizer(epsilon=-1)
    received = pickle.loads(pickle.dumps(raised.value))
    assert (received.key, str(received)) == ("epsilon", str(raised.value))


def test_raw_values_given_as_reports_stay_out_of_the_error():
    with pytest.raises(InputError, match="raw values go to `update`") as raised:
        PrivateHistogram(epsilon=1, categories=["hiv", "flu"]).receive(["hiv"])
    assert "hiv" not in str(raised.value)
    assert raised.value.__suppress_context__


@pytest.mark.parametrize("mean", [-310, 310])
def test_a_parameter_beyond_its_range_has_an_open_end(mean):
    keys = {"epsilon": 1, "parameter_range": (-100, 100), "insecure_seed": 0}
    for estimator in PrivateQuantile(q=0.5, **keys), PrivateMLE(family="gaussian", scale=5, **keys):
        estimator.update(mean + UNIFORM)
        (estimate,) = (found := estimator.result()).estimates.values()
        assert (found.status, estimate.upper if mean > 0 else estimate.lower) == ("too_wide", None)


def test_a_quantile_is_found_above_a_bulk_of_zeros_at_the_end_of_its_range():
    random = np.random.default_rng(0)
    spent = random.lognormal(3, 0.7, 100_000) * (random.random(100_000) < 0.2)
    quantile = PrivateQuantile(q=0.9, epsilon=1, parameter_range=(0, 1000), insecure_seed=0)
    quantile.update(spent)
    assert quantile.result().estimates["quantile"].value == pytest.approx(np.exp(3), rel=0.1)

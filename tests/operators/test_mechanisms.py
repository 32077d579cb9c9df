import itertools
import math
from collections import Counter
from functools import cache

import numpy as np
import pytest
from scipy import stats

from exact import WORDS, chances, exp_from_below, worst_ratio
from experiments.mechanisms import errors, measure
from hushstream.operators.privacy.mechanisms import MECHANISMS, choose_mechanism
from hushstream.operators.privacy.mechanisms.hypercube import Hypercube
from hushstream.operators.privacy.mechanisms.mechanism import floyd
from hushstream.operators.privacy.mechanisms.randomized_response import RandomizedResponse
from hushstream.operators.privacy.mechanisms.subset import Subset
from hushstream.operators.privacy.noise import Noise

FALSE_ALARM = 1e-6  # For each of the few thousand comparisons here.
SAMPLES = 50_000
SMALL_SIZES = {"yes_no": [1], "category": [2, 7, 8, 9], "number": [1], "box": [2, 3], "ball": [2]}
SMALL = [
    (name, size, epsilon)
    for name, kind in MECHANISMS.items()
    for size in SMALL_SIZES.get(kind.shape, [])
    for epsilon in (0.01, 0.25, 1.0, 4.0)
] + [(name, 1, 12.0) for name in ("square_wave", "exponential")]
SMALL += [("subset", 7, 20.0), ("hypercube", 3, 20.0), ("randomized_response", 1, 20.0)]


def values_of(shape, size):
    """The extreme ones, and some between."""
    if shape in ("yes_no", "category"):
        return [[value] for value in range(max(size, 2))]
    if shape == "ball":
        return [[1, 0], [-1, 0], [0.6, 0.8], [0.1, -0.3], [0, 0]]
    return [*itertools.product([-1, 1], repeat=size), [0] * size, [0.3, -0.77, 0.9][:size]]


@cache
def enumerated(name, size, epsilon):
    mechanism = MECHANISMS[name](epsilon, size)
    if name == "codebook":  # The seed is public, so two of them stand for all.
        mechanism.alphabet = (2, mechanism.alphabet[1])
    values = values_of(mechanism.shape, size)
    return mechanism, values, [chances(mechanism, value) for value in values]


def sample(mechanism, value):
    values = np.tile(np.array(value, float), (SAMPLES, 1))
    return mechanism.privatize(values, Noise(1).draws(0, SAMPLES))


def agrees(counts, expected):
    tails = np.minimum(
        stats.binom.cdf(counts, SAMPLES, expected),
        stats.binom.sf(np.subtract(counts, 1), SAMPLES, expected),
    )
    return tails.min() > FALSE_ALARM / np.size(counts)


def matches(reports, table):
    seen = Counter(zip(*reports.T.tolist(), strict=True))
    every = list(seen.keys() | table.keys())
    return agrees([seen[r] for r in every], [float(table.get(r, 0)) for r in every])


def subset_positions(k, w, epsilon, truth):
    """The chance that the j-th smallest member is c, by counting the sets with and without it."""

    def ways(n, r):
        return math.comb(n, r) if min(n, r) >= 0 else 0

    def weight(j, c):
        before, after = (c, j), (k - 1 - c, w - 1 - j)
        holding = ways(*np.subtract(before, truth < c)) * ways(*np.subtract(after, truth > c))
        return ways(*before) * ways(*after) + math.expm1(epsilon) * holding

    weights = np.array([[weight(j, c) for c in range(k)] for j in range(w)], float)
    return weights / weights.sum(axis=1, keepdims=True)


def subset_matches(mechanism, truth):
    k, reports = mechanism.size, sample(mechanism, [truth])
    counts = [np.bincount(position, minlength=k) for position in reports.T]
    return agrees(counts, subset_positions(k, mechanism.members, mechanism.epsilon, truth))


@pytest.mark.parametrize(("name", "size", "epsilon"), SMALL)
def test_the_exact_likelihood_ratio_is_within_a_thousandth_below_e_to_the_epsilon(
    name, size, epsilon
):
    limit = exp_from_below(epsilon)
    assert 0.999 * limit < worst_ratio(enumerated(name, size, epsilon)[2]) <= limit


@pytest.mark.slow_repeats
@pytest.mark.parametrize("epsilon", [0.25, 1.0])
def test_the_exact_likelihood_ratio_of_texts_is_just_below_e_to_the_epsilon(epsilon):
    mechanism = MECHANISMS["prefixes"](epsilon, 2)
    tables = [chances(mechanism, text) for text in ([97, 0], [97, 98], [195, 169])]
    assert 0.999 * exp_from_below(epsilon) < worst_ratio(tables) <= exp_from_below(epsilon)


@pytest.mark.parametrize("epsilon", [0.01, 0.1, 0.3, 1.1, 7.7, 20.0])
def test_no_smaller_flip_threshold_would_do(epsilon):
    flips = RandomizedResponse(epsilon).flip_threshold
    assert (WORDS - flips) <= flips * exp_from_below(epsilon)
    assert (WORDS - flips + 1) > (flips - 1) * exp_from_below(epsilon)


@pytest.mark.parametrize(("name", "size", "epsilon"), SMALL)
def test_the_real_noise_gives_the_enumerated_chances(name, size, epsilon):
    mechanism, values, tables = enumerated(name, size, epsilon)
    for value, table in ((values[0], tables[0]), (values[-1], tables[-1])):
        reports = sample(mechanism, value)
        assert mechanism.could_send(reports).all()
        assert matches(reports, table)


@pytest.mark.parametrize(("name", "size", "epsilon"), [c for c in SMALL if c[0] != "codebook"])
def test_the_exact_chances_give_no_bias_and_the_stated_variance_and_level(name, size, epsilon):
    mechanism, values, tables = enumerated(name, size, epsilon)
    reports = sorted(tables[0])
    channel = np.array([[float(table[report]) for report in reports] for table in tables])
    debiased = mechanism.debias(np.array(reports))
    truths = np.eye(size) if mechanism.shape == "category" else np.array(values, float)
    np.testing.assert_allclose(channel @ debiased, truths, atol=1e-7)
    variances = channel @ (debiased**2).sum(axis=1) - (truths**2).sum(axis=1)
    assert variances.max() <= mechanism.variance * (1 + 1e-6)
    assert abs(debiased).max() == pytest.approx(mechanism.max_magnitude)
    level = math.log((channel**2 @ (1 / channel).T).max())
    assert level == pytest.approx(mechanism.average_level, rel=1e-3)


@pytest.mark.parametrize("epsilon", [0.25, 1.0, 4.0])
@pytest.mark.parametrize("size", [2, 7, 8, 9, 65])
class TestEveryPosition:
    def test_subset(self, size, epsilon):
        assert all(subset_matches(Subset(epsilon, size), t) for t in (0, size // 2, size - 1))

    def test_hypercube(self, size, epsilon):
        mechanism, corner = Hypercube(epsilon, size), np.arange(size) % 3 == 0
        agreeing = sample(mechanism, 2.0 * corner - 1) == corner
        counts = np.arange(size + 1)
        favoured = np.where(counts >= mechanism.agreements, math.exp(epsilon), 1)
        expected = stats.binom.pmf(counts, size, 0.5) * favoured
        expected /= expected.sum()
        assert agrees(np.bincount(agreeing.sum(axis=1), minlength=size + 1), expected)
        assert agrees(agreeing.sum(axis=0), np.full(size, expected @ counts / size))

    def test_sampled_bits(self, size, epsilon):
        mechanism, corner = MECHANISMS["sampled_bits"](epsilon, size), np.arange(size) % 3 == 0
        k, reports = mechanism.coordinates, sample(mechanism, 2.0 * corner - 1)
        kept = 1 / (1 + math.exp(-epsilon / k))
        bits = np.where(corner[:, None] == [False, True], kept, 1 - kept)
        expected = (subset_positions(size, k, 0, 0)[:, :, None] * bits).reshape(k, -1)
        assert agrees([np.bincount(place, minlength=2 * size) for place in reports.T], expected)


class Textbook(RandomizedResponse):
    """Keeps a bit with the chance (1 + epsilon / 2) / 2."""

    def privatize(self, values, draws):
        return ((values == 1) ^ draws.below(int(WORDS * (1 - self.epsilon / 2) / 2))).astype(int)


class TruthFirst(Subset):
    """Sends the right set, in the order in which it was chosen."""

    def privatize(self, values, draws):
        truth, others = values.astype(int), self.size - 1
        misses = draws.below(self.miss_threshold)[:, 0]
        candidates = draws.integers(np.arange(others - self.members, others) + 1)
        candidates[~misses, 0] = others
        chosen = floyd(candidates, others)
        return np.where(chosen == others, truth, chosen + (chosen >= truth))


@pytest.mark.parametrize(
    ("broken", "name"), [(Textbook(1.0), "randomized_response"), (TruthFirst(1.0, 7), "subset")]
)
def test_both_checks_fail_a_broken_mechanism(broken, name):
    _, values, tables = enumerated(name, broken.size, 1.0)
    assert worst_ratio([chances(broken, value) for value in values]) > exp_from_below(1.0)
    assert not matches(sample(broken, values[0]), tables[0])


def test_the_check_of_positions_fails_a_broken_mechanism():
    assert not subset_matches(TruthFirst(0.25, 65), 64)


@pytest.mark.slow_repeats
@pytest.mark.parametrize(
    ("case", "known"),
    [
        ("a number in [-1, 1]", (4.68, 0.159)),
        ("one of 16 categories", (51.0, 0.64)),
        ("a corner of a box, d = 10", (458, 33.5)),
        ("a unit vector, d = 10", (60.2, 3.7)),
        ("a unit vector, d = 100", (635, 43.3)),
    ],
)
def test_the_default_is_within_a_twentieth_of_the_best_known_variance(case, known):
    for epsilon, variance in zip((1, 4), known, strict=True):
        _, measured = measure(case, epsilon, 2000 if "unit" in case else 100_000)
        assert measured.value - 3.3 * measured.stderr < 1.05 * variance


@pytest.mark.slow_repeats
@pytest.mark.parametrize("epsilon", [1.0, 8.0])
@pytest.mark.parametrize("value", [[0.6, -0.8], [0.1, 0.3], [0, 0], [0.2, -0.1] * 10])
def test_the_codebook_is_unbiased(epsilon, value):
    found = errors(MECHANISMS["codebook"](epsilon, len(value)), value, 10_000)
    assert (abs(found.mean(axis=0)) < 4.5 * found.std(axis=0) / 100).all()


def test_laplace_noise_has_its_classical_variance_and_is_never_the_default():
    for epsilon in (0.25, 1.0, 4.0):
        laplace = choose_mechanism("number", 1, epsilon, "laplace")
        assert laplace.variance == pytest.approx(8 / epsilon**2, rel=0.05)
        assert choose_mechanism("number", 1, epsilon, None).variance < 0.6 * laplace.variance

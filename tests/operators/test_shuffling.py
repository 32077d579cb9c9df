"""The epsilon of shuffled reports, against published figures and against enumeration."""

import math
from collections import defaultdict
from itertools import combinations_with_replacement, pairwise, permutations

import numpy as np
import pytest
from scipy.stats import binom

from hushstream.operators.privacy.shuffling import largest_local_epsilon, shuffled_epsilon

# By people: the epsilons for a local one of 1, 2 and 4, and the local one that gives 1.
TABLE = {
    10**3: ([0.189, 0.497, 2.85], 2.94),
    10**4: ([0.056, 0.146, 0.514], 5.10),
    10**5: ([0.017, 0.044, 0.151], 7.39),
    10**6: ([0.005, 0.013, 0.045], 9.69),
}


def delta_between(p, q, epsilon):
    return np.maximum(p - math.exp(epsilon) * q, 0).sum()


@pytest.mark.parametrize("people", TABLE)
def test_it_matches_the_table(people):
    epsilons, local = TABLE[people]
    found = [shuffled_epsilon(own, people, 1e-8) for own in (1, 2, 4)]
    assert found == pytest.approx(epsilons, abs=1e-3)
    allowed = largest_local_epsilon(1, people, 1e-8)
    assert round(local - allowed, 2) in (0, 0.01)  # Ours is rounded down.
    at, above = (shuffled_epsilon(allowed + more, people, 1e-8) for more in (0, 0.01))
    assert at <= 1 < above


@pytest.mark.parametrize(("local", "people", "delta"), [(2, 300, 1e-8), (0.5, 900, 1e-15)])
def test_it_is_the_formula_summed_term_by_term_and_rounded_up(local, people, delta):
    a, clones, k = 1 / (1 + math.exp(-local)), *np.ogrid[:people, : people + 1]
    before, at = binom.pmf(clones, people - 1, 2 * (1 - a)) * binom.pmf([k - 1, k], clones, 0.5)
    p, q = a * before + (1 - a) * at, (1 - a) * before + a * at
    epsilon = shuffled_epsilon(local, people, delta)
    assert delta_between(p, q, epsilon) <= delta < delta_between(p, q, 0.998 * epsilon)


@pytest.mark.parametrize("delta", [1e-3, 1e-8])
@pytest.mark.parametrize("local", [0.1, 1, 3])
@pytest.mark.parametrize("people", [1, 2, 7, 40, 150])
def test_it_is_never_below_the_exact_epsilon_of_randomized_response(people, local, delta):
    keep, epsilon = 1 / (1 + math.exp(-local)), shuffled_epsilon(local, people, delta)
    counts = [
        np.convolve(
            binom.pmf(range(yes + 1), yes, keep),
            binom.pmf(range(people - yes + 1), people - yes, 1 - keep),
        )
        for yes in range(people + 1)
    ]
    for one, other in pairwise(counts):
        assert max(delta_between(one, other, epsilon), delta_between(other, one, epsilon)) <= delta


def sampled_questions(keep):
    """By the answers to two questions, the chances of each question and report."""
    one = np.array([[keep, 1 - keep], [1 - keep, keep]]) / 2
    return np.array([np.concatenate([a, b]) for a in one for b in one])


def three_categories(keep):
    weights = 1 + np.eye(3) * (keep / (1 - keep) - 1)
    return weights / weights.sum(axis=1, keepdims=True)


def joined_by(counts, chances):
    """The chance of each multiset of reports, after one more person's."""
    more = defaultdict(float)
    for reports, chance in counts.items():
        for report, own in enumerate(chances):
            more[tuple(sorted((*reports, report)))] += chance * own
    return more


@pytest.mark.parametrize("mechanism", [sampled_questions, three_categories])
def test_it_holds_for_other_mechanisms_whatever_the_others_answer(mechanism):
    people, local, delta = 8, 0.5, 1e-2
    channel, epsilon = mechanism(1 / (1 + math.exp(-local))), shuffled_epsilon(local, people, delta)
    assert epsilon < 0.8 * local
    for others in combinations_with_replacement(channel, people - 1):
        counts = {(): 1.0}
        for chances in others:
            counts = joined_by(counts, chances)
        views = [np.array([*joined_by(counts, own).values()]) for own in channel]
        assert max(delta_between(p, q, epsilon) for p, q in permutations(views, 2)) <= delta


def test_it_never_exceeds_the_local_epsilon_nor_grows_with_the_crowd():
    for local in 0.01, 5, 20, 1000:
        found = [shuffled_epsilon(local, round(n), 1e-8) for n in np.geomspace(1, 1e10, 15)]
        assert found == sorted(found, reverse=True)
        assert 0 <= found[-1] <= found[0] <= local

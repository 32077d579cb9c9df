"""The black-box audit. Its noise is the real one, so each bound errs once in 1,000 runs at most,
and far less often, as it is a bound for every set of outcomes at once."""

import math

import numpy as np
import pytest

from experiments import audit


def test_the_bound_is_close_below_the_epsilon_of_randomized_response():
    random, kept = np.random.default_rng(0), math.e / (1 + math.e)
    samples = ((random.random(40_000) < chance).astype(str) for chance in (kept, 1 - kept))
    assert 0.9 < audit.epsilon_shown(*samples, 0.001) < 1


@pytest.mark.slow_repeats
@pytest.mark.parametrize("name", audit.CASES)
def test_nothing_that_a_device_emits_tells_two_histories_apart_beyond_epsilon(name):
    in_one, in_all = audit.measure(case := audit.CASES[name], people=400)
    assert in_one <= audit.promised(case)
    assert in_all <= audit.PERIODS * audit.promised(case)


def test_it_finds_the_leak_of_a_missing_value_that_is_shown():
    assert audit.measure(audit.LEAKS['`missing = "show"`'], people=200)[0] > 2

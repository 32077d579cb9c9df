import copy
import hashlib
import multiprocessing
import pickle
from fractions import Fraction
from math import factorial

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from hushstream.operators.privacy.noise import Noise
from hushstream.operators.privacy.randomized_response import RandomizedResponse
from support import binomial_margin

EPSILONS = [0.01, 0.1, 0.25, 0.3, 1.0, 1.1, 4.0, 7.7, 20.0]


def exp_from_below(x):
    return sum(x**k / factorial(k) for k in range(150))


@pytest.mark.parametrize("epsilon", EPSILONS)
def test_the_likelihood_ratio_is_at_most_e_to_the_epsilon_and_tight(epsilon):
    flips = RandomizedResponse(epsilon).flip_threshold
    limit = exp_from_below(min(Fraction(epsilon), Fraction(str(epsilon))))
    assert Fraction(2**64 - flips, flips) <= limit < Fraction(2**64 - flips + 1, flips - 1)


def test_the_threshold_decides_each_flip_exactly():
    mechanism = RandomizedResponse(1.0)
    words = np.array([mechanism.flip_threshold - 1, mechanism.flip_threshold] * 3, np.uint64)
    reports = mechanism.privatize(np.array([0, 0, 1, 1, np.nan, np.nan]), words)
    np.testing.assert_array_equal(reports, [1, 0, 0, 1, np.nan, np.nan])


@pytest.mark.parametrize("epsilon", [0.25, 1.0, 4.0])
@pytest.mark.parametrize("bit", [0.0, 1.0])
def test_reports_flip_as_often_as_epsilon_says(epsilon, bit):
    n, chance = 400_000, 1 / (1 + np.exp(epsilon))
    reports = RandomizedResponse(epsilon).privatize(np.full(n, bit), Noise(1).words(0, n))
    assert abs((reports != bit).mean() - chance) < binomial_margin(chance, n)


def test_words_are_aes_of_their_position():
    cipher = Cipher(algorithms.AES(hashlib.sha256(b"5/s").digest()), modes.ECB()).encryptor()
    blocks = b"".join(cipher.update(block.to_bytes(16, "big")) for block in range(10))
    expected = np.frombuffer(blocks, "<u8")
    for first, count in [(0, 20), (3, 4), (7, 1), (12, 0)]:
        np.testing.assert_array_equal(Noise(5, "s").words(first, count), expected[first:][:count])


def test_no_way_of_asking_twice_repeats_secure_noise():
    noise = Noise()
    forking = multiprocessing.get_context("fork")
    queue = forking.SimpleQueue()
    child = forking.Process(target=lambda: queue.put(noise.words(0, 4)))
    child.start()
    draws = [
        queue.get(),
        copy.copy(noise).words(0, 4),
        pickle.loads(pickle.dumps(noise)).words(0, 4),
        Noise().words(0, 4),
        noise.words(0, 4),
        noise.words(0, 4),
    ]
    child.join()
    assert len(np.unique(draws)) == 4 * len(draws)

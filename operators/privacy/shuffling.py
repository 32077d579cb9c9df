"""Amplification by shuffling: the epsilon of n people's reports, once their order is lost.

The bound is that of Feldman, McMillan and Talwar (arXiv 2012.12803), in the tighter form of Wang
and others (2304.05007). With E = e^local, let C ~ Binomial(n - 1, 2 / (E + 1)), let B be the mass
function of Binomial(C, 1/2), and a = E / (E + 1). Then

    P(k) = a B(k - 1) + (1 - a) B(k),    Q(k) = (1 - a) B(k - 1) + a B(k),
    delta(epsilon) = mean over C of the sum over k of max(0, P(k) - e^epsilon Q(k)).

It holds for any mechanism that all n people share. Let one person's report have the chances p or
q. Everyone else's has at least m = max(p, q) / E. So by Balle and others (1903.02837, lemma 5.3),
delta <= mean(max(0, G_1 + ... + G_n)) / n, where each G is (p - e^epsilon q) / m at a report drawn
with chance m, and otherwise 0. Randomized response keeps G's mean and moves its mass to the ends
of its range, which can only raise a convex function's mean. Its G gives the formula above.
"""

import math
from bisect import bisect_left
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import lru_cache

import numpy as np
import scipy

from ..arrays import Floats

MOST_STEPS = 256  # Values of C. A larger C hides more, so each stands for those up to the next.
TAIL = 1e-4  # Of delta: the chance of a C below the first, which is taken to hide nothing.
MARGIN = 1e-6  # Of delta, which outweighs the rounding of floats.
PEOPLE, EPSILON = Context(3, ROUND_FLOOR), Context(4, ROUND_CEILING)  # Both round against us.
LARGEST_LOCAL = 20


def shuffled_epsilon(local: float, people: int, delta: float) -> float:
    """The epsilon, at `delta`, of these people's shuffled reports. It is never above `local`.

    >>> shuffled_epsilon(4.0, 100_000, 1e-8)
    0.1508
    """
    return _shuffled_epsilon(local, int(PEOPLE.create_decimal(people)), delta)


def largest_local_epsilon(wanted: float, people: int, delta: float) -> float:
    """The largest, in hundredths and up to 20, whose shuffled epsilon is at most `wanted`.

    >>> largest_local_epsilon(1.0, 10_000, 1e-8)
    5.09
    """

    def is_too_large(hundredths: int) -> bool:
        return shuffled_epsilon(hundredths / 100, people, delta) > wanted

    return bisect_left(range(1, 100 * LARGEST_LOCAL + 1), True, key=is_too_large) / 100


@lru_cache(maxsize=2**14)
def _shuffled_epsilon(local: float, people: int, delta: float) -> float:
    if local > math.log(2 * people):  # Most people's reports are then like nobody else's.
        return local
    chance = 2 * scipy.special.expit(-local)
    mean, log_tail = (people - 1) * chance, -math.log(TAIL * delta)
    reach = math.sqrt(2 * mean * (1 - chance) * log_tail) + log_tail  # By Bernstein's inequality.
    ends = max(0.0, mean - reach), min(people - 1.0, mean + reach)
    clones = np.unique(np.floor(np.linspace(*ends, MOST_STEPS)))
    below = _at_least(people - clones, np.array(people - 1.0), 1 - chance)
    weights, allowed = np.diff(below, append=1.0), delta * (1 - MARGIN) - below[0]

    def excess(epsilon: float) -> float:
        return float(weights @ _deltas(local, epsilon, clones) - allowed)

    if excess(0.0) <= 0:
        return 0.0
    root = scipy.optimize.brentq(excess, 0.0, local, xtol=1e-12, rtol=1e-7)
    return min(local, float(EPSILON.create_decimal_from_float(root * (1 + 1e-6) + 1e-11)))


def _deltas(local: float, epsilon: float, clones: Floats) -> Floats:
    """For each C. A term is gain B(k - 1) - loss B(k), and is positive from some k on."""
    a = scipy.special.expit(local)
    gain, loss = -a * math.expm1(epsilon - local), a * (math.exp(epsilon) - math.exp(-local))
    first = np.minimum(np.floor((clones + 1) * loss / (gain + loss)), clones) + 1
    return np.asarray(gain * _at_least(first - 1, clones) - loss * _at_least(first, clones))


def _at_least(successes: Floats, trials: Floats, chance: float = 0.5) -> Floats:
    """The upper tail of a binomial distribution."""
    tail = scipy.special.betainc(successes, trials - successes + 1, chance)
    return np.where(successes <= 0, 1.0, np.where(successes > trials, 0.0, tail))

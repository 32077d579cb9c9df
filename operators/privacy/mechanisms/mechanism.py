"""What every mechanism is, and the pieces that several share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...arrays import Bools, Floats, Ints, Words
from ...domains import Shape
from ...draws import WORD_VALUES, Draws

# Taken off epsilon. It outweighs the rounding of thresholds and the unevenness of `word % count`.
MARGIN = 1e-6


class Mechanism(ABC):
    """A way to turn a private value into a random report of a few integers.

    A report is at most e^epsilon times likelier under one value than under another.

    Values come in standard form, a row for each event: a bit, the position of one of `size`
    categories, a number in [-1, 1], `size` numbers in that box or in the unit ball, or `size` bytes
    of text.
    """

    name: str
    shape: Shape

    alphabet: tuple[int, ...]
    """How many integers, from 0 up, each place of a report may hold."""
    variance: float
    """The variance of a debiased report, summed over its coordinates, at the worst value."""
    least_variance = 0.0
    """A lower bound on that of one coordinate, at any value."""
    max_magnitude: float
    """The largest magnitude of a debiased report's coordinate."""
    average_level: float
    """ln max E_x[q(Z|x) / q(Z|x')]: the average privacy level, which is below epsilon."""

    def __init__(self, epsilon: float, size: int = 1) -> None:
        self.epsilon, self.size = epsilon, size

    @property
    def width(self) -> int:
        """About how many numbers it holds for an event while it works."""
        return self.size

    @abstractmethod
    def privatize(self, values: Floats, draws: Draws) -> Ints: ...

    @abstractmethod
    def debias(self, reports: Ints) -> Floats:
        """For each report, `size` numbers whose expectation is the value."""

    @abstractmethod
    def describe(self) -> str: ...

    def under(self, plan: tuple[int, ...]) -> Mechanism:
        """The mechanism as it is under a plan, which never changes its epsilon."""
        return self

    def parameters(self) -> dict[str, int]:
        """The sizes that it chose. With its name and epsilon, they fix what a report means."""
        return {}

    @abstractmethod
    def thresholds(self) -> dict[str, Any]:
        """The thresholds with which it compares its random 64-bit words."""

    def could_send(self, reports: Ints) -> Bools:
        return np.asarray(((reports >= 0) & (reports < self.alphabet)).all(axis=1))


class Blanketed(Mechanism):
    """A mechanism that sometimes sends its *blanket*: a uniform report, whatever the value."""

    blanket: int
    """The threshold below which a random word means that."""

    @property
    def blanket_chance(self) -> float:
        return self.blanket / WORD_VALUES

    @abstractmethod
    def privatize(self, values: Floats, draws: Draws, forced: Bools | bool = False) -> Ints:
        """`forced` is a column that says which events must send the blanket."""


def least_guessing_error(epsilon: float) -> float:
    """The least error of a guess between two equally likely values: 1 / (1 + e^epsilon)."""
    return math.exp(-epsilon) / (1 + math.exp(-epsilon))


def favour(epsilon: float) -> float:
    """The weight of a favoured report, where every other has weight 1."""
    return math.exp(epsilon - MARGIN)


def blanket_threshold(epsilon: float, favoured_share: float) -> int:
    """The threshold below which a random word means: send any report, and not a favoured one."""
    return math.ceil(WORD_VALUES / (1 + favoured_share * (favour(epsilon) - 1)))


def favoured_average_level(epsilon: float, share: float, overlap: float = 0.0) -> float:
    """The average level, if each value favours `share` of the reports and two share `overlap`."""
    weight, apart = favour(epsilon), share - overlap
    total = weight * overlap + (weight**2 + 1 / weight) * apart + 1 - share - apart
    return math.log(total / (1 + share * (weight - 1)))


def cumulative_thresholds(chances: Floats) -> Words:
    """Thresholds for `Draws.pick`. Rounding gives no outcome over its due, except the likeliest."""
    words = [int(chance * 2.0**64) for chance in chances.tolist()]
    words[int(np.argmax(chances))] += WORD_VALUES - sum(words)
    ends = np.cumsum(np.array(words, object))
    return np.array([end for end in ends if end < WORD_VALUES], np.uint64)


def round_at_random(values: Floats, levels: int, draws: Draws) -> Ints:
    """Round to one of `levels` even steps from -1 to 1, keeping the expectation."""
    steps = (values + 1) / 2 * (levels - 1)
    below = np.floor(steps)
    return below.astype(np.int64) + draws.happens(steps - below)


def worst_variance(second_moments: Floats, scale: float = 1.0) -> float:
    """The most that scale * E z^2 - x^2 can be, given E z^2 at each level that x is rounded to."""
    levels = np.linspace(-1, 1, len(second_moments))
    slopes = scale * np.diff(second_moments) / np.diff(levels)
    worst = np.clip(slopes / 2, levels[:-1], levels[1:])
    return float((scale * second_moments[:-1] + slopes * (worst - levels[:-1]) - worst**2).max())


def distinct_integers(count: int, among: int, draws: Draws) -> Ints:
    """Floyd's sample: a uniform set of integers below `among`, for each event."""
    return floyd(draws.integers(np.arange(among - count, among) + 1), among)


def floyd(candidates: NDArray[np.signedinteger], among: int) -> Ints:
    """Turn each row of random candidates into distinct integers, by Floyd's algorithm.

    Each column keeps its candidate unless that is taken, and else takes its own upper limit. A
    candidate equal to `among` takes no part.
    """
    events, count = candidates.shape
    if count == 1:
        return candidates
    by_value = np.zeros((among + 1, events), np.bool_)
    taken, places = by_value.ravel(), np.multiply(candidates.T, np.int64(events), order="C")
    places += np.arange(events)
    clashes = np.empty(places.shape, np.bool_)
    for limit, (place, clash) in enumerate(zip(places, clashes, strict=True), among - count):
        by_value[limit] = taken.take(place, out=clash, mode="clip")
        taken[place] = True
    limits = np.arange(among - count, among, dtype=candidates.dtype)
    return np.asarray(candidates + np.ascontiguousarray(clashes.T) * (limits - candidates))

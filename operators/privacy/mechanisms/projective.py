"""Projective geometry response: one small integer for one of very many categories.

A category's number, written in base q, is a point x in a space over the integers modulo a prime q.
A report is a random direction d, and d . x under randomized response. With q near e^epsilon + 1,
its variance is close to that of subset selection, which is the least possible.

Source: Feldman, Nelson, Nguyen and Talwar (2022) introduced it. This is an affine form.
"""

import math
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import scipy

from ...arrays import Floats, Ints
from ...draws import WORD_VALUES, Draws
from .mechanism import Mechanism, blanket_threshold, favour, favoured_average_level

NEAR_ENOUGH = 1.01  # Of variances. Within it, the one with fewer reports is better.


class Projective(Mechanism):
    """Projective geometry response: the mechanism that sends one of many categories as one number.

    A report *supports* the points x that would have given it with no noise.
    """

    name, shape = "projective", "category"

    def __init__(self, epsilon: float, size: int, most_reports: int = 0) -> None:
        super().__init__(epsilon, size)
        q, m = self.prime, self.dimension = _geometry(
            epsilon, size, most_reports or max(2**20, round(2.5 * size))
        )
        self.points, self.directions = q**m, (q**m - 1) // (q - 1)
        self.alphabet, self.blanket = (q * self.directions,), blanket_threshold(epsilon, 1 / q)
        self.true_chance, self.other_chance = _chances(self.blanket / WORD_VALUES, q, m)
        self.contrast = self.true_chance - self.other_chance
        self.variance = _variance(self.true_chance, self.other_chance, size)
        self.max_magnitude = (1 - self.other_chance) / self.contrast
        self.average_level = favoured_average_level(epsilon, 1 / q, _collision(q, m) / q)

    @property
    def width(self) -> int:
        return self.dimension

    def describe(self) -> str:
        return f"one of {self.alphabet[0]:,} numbers for one of {self.size:,} categories"

    def parameters(self) -> dict[str, int]:
        return {"prime": self.prime, "dimension": self.dimension}

    def thresholds(self) -> dict[str, Any]:
        return {"blanket": self.blanket}

    def privatize(self, values: Floats | Ints, draws: Draws) -> Ints:
        direction = draws.integers(np.array([self.directions]))
        is_blanket, anywhere = draws.below(self.blanket), draws.integers(np.array([self.prime]))
        truth = self._dot(direction, values.astype(np.int64))
        return np.asarray(direction * self.prime + np.where(is_blanket, anywhere, truth))

    def supports(self, reports: Ints, points: Ints) -> Floats:
        """A row for each report, with 1 for each of the points that it supports."""
        direction, value = np.divmod(reports, self.prime)
        return np.asarray(self._dot(direction, points) == value, np.float64)

    def support_counts(self, counts: Floats | Ints) -> Floats:
        """How many reports support each point, from the count of each report, along the last axis.

        It is a back projection. So each direction's spectrum is a line of the whole spectrum.
        """
        q, others = self.prime, counts.shape[:-1]
        if self.dimension == 1:
            return counts.astype(np.float64)
        spectra = scipy.fft.fft(counts.reshape(*others, -1, q))[..., 1:]
        whole = np.empty((*others, self.points), np.complex128)
        whole[..., 0] = counts.sum(axis=-1)
        whole[..., _lines(q, self.dimension)] = spectra
        axes = tuple(range(-self.dimension, 0))
        cube = scipy.fft.ifftn(whole.reshape(*others, *(q,) * self.dimension), axes=axes)
        return np.asarray(np.rint(cube.real.reshape(*others, -1) * self.points / q))

    def debias(self, reports: Ints) -> Floats:
        return self.debias_shares(self.supports(reports, np.arange(self.size)))

    def debias_shares(self, shares: Floats) -> Floats:
        """Estimate the categories' shares, from the share of reports that support each."""
        return (shares - self.other_chance) / self.contrast

    def _dot(self, directions: Ints, points: Ints) -> Ints:
        q, numbers = self.prime, _direction_numbers(self.prime, self.dimension)[directions]
        places = (q**place for place in range(self.dimension))
        # Modulo q, a quotient is its last digit, so one slow remainder serves for all the places.
        return np.asarray(sum((numbers // p) * (points // p) for p in places) % q)


@cache
def _direction_numbers(q: int, m: int) -> Ints:
    """The directions, as the numbers whose first digit in base q, after any zeros, is 1."""
    return np.concatenate([np.arange(q**place, 2 * q**place) for place in range(m)])


@cache
def _lines(q: int, m: int) -> Ints:
    """For each direction, its multiples from 1 to q - 1."""
    numbers, multiples = _direction_numbers(q, m)[:, None], np.arange(1, q)
    return np.asarray(sum(numbers // q**place % q * multiples % q * q**place for place in range(m)))


def _collision(q: int, m: int) -> float:
    """The chance that a direction gives two different points the same value."""
    return float((q ** (m - 1) - 1) / (q**m - 1))


def _chances(blanket: float, q: int, m: int) -> tuple[float, float]:
    """The chances that a report supports the true point, and any one other."""
    return 1 - blanket + blanket / q, (1 - blanket) * _collision(q, m) + blanket / q


def _variance(true: float, other: float, size: int) -> float:
    return (true * (1 - true) + (size - 1) * other * (1 - other)) / (true - other) ** 2


@cache
def _geometry(epsilon: float, size: int, most_reports: int) -> tuple[int, int]:
    """Choose the prime and the dimension. The best prime is next to the ideal, or to a limit."""
    found = {}
    for m in range(1, size.bit_length() + 1):
        least, most = size ** (1 / m), most_reports ** (1 / m)
        ideal = min(max(favour(epsilon) + 1 if m > 1 else 0, least), most)
        for start, step in product((ideal, least, most - 1), (1, -1)):
            q = _prime_from(round(start), step)
            if q**m >= size and (reports := q * (q**m - 1) // (q - 1)) <= most_reports:
                blanket = blanket_threshold(epsilon, 1 / q) / WORD_VALUES
                found[reports, q, m] = _variance(*_chances(blanket, q, m), size)
    _, q, m = min(key for key, own in found.items() if own <= NEAR_ENOUGH * min(found.values()))
    return q, m


def _prime_from(number: int, step: int) -> int:
    while number > 2 and any(number % d == 0 for d in range(2, math.isqrt(number) + 1)):
        number += step
    return max(number, 2)

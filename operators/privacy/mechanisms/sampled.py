"""Sampled coordinates: k of a vector's d, each sent as a number at epsilon / k."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...draws import Draws
from .mechanism import Blanketed, distinct_integers, worst_variance
from .square_wave import SquareWave, best_sizes


class Sampled(Blanketed):
    """The base of mechanisms for a vector in a box that send only a few random coordinates.

    A report lists, in order of coordinate, coordinate * symbols + symbol.
    """

    shape = "box"

    def __init__(self, epsilon: float, size: int) -> None:
        super().__init__(epsilon, size)
        counts = range(1, min(size, math.ceil(epsilon)) + 1)  # A share below 1 never pays.
        self.coordinates = k = min(counts, key=self._variance)
        self.each = self._each(k)
        (self.symbols,) = self.each.alphabet
        self.alphabet, self.variance = (size * self.symbols,) * k, self._variance(k)
        self.max_magnitude = self.each.max_magnitude * size / k
        self.average_level = k * self.each.average_level

    @property
    def blanket_chance(self) -> float:
        return self.each.blanket_chance**self.coordinates

    @abstractmethod
    def _each(self, k: int) -> SquareWave: ...

    def describe(self) -> str:
        return (
            f"takes {self.coordinates:,} of {self.size:,} coordinates, and {self.each.describe()}"
        )

    def parameters(self) -> dict[str, int]:
        return {"coordinates": self.coordinates, **self.each.parameters()}

    def thresholds(self) -> dict[str, Any]:
        return self.each.thresholds()

    def privatize(self, values: Floats, draws: Draws, forced: Bools | bool = False) -> Ints:
        chosen = np.sort(distinct_integers(self.coordinates, self.size, draws), axis=1)
        symbols = self.each.privatize(np.take_along_axis(values, chosen, axis=1), draws, forced)
        return chosen * self.symbols + symbols

    def could_send(self, reports: Ints) -> Bools:
        ascending = (np.diff(reports // self.symbols) > 0).all(axis=1)
        return super().could_send(reports) & np.asarray(ascending)

    def debias(self, reports: Ints) -> Floats:
        chosen, symbols = np.divmod(reports, self.symbols)
        vectors = np.zeros((len(reports), self.size))
        scaled = self.each.debias(symbols) * (self.size / self.coordinates)
        np.put_along_axis(vectors, chosen, scaled, axis=1)
        return vectors

    def _variance(self, k: int) -> float:
        return self.size * worst_variance(self._each(k).second_moments, self.size / k)


class SampledBits(Sampled):
    """Sends k of d coordinates as bits, with variance (d^2 / k) coth^2(epsilon / 2k) - |x|^2."""

    name = "sampled_bits"

    def _each(self, k: int) -> SquareWave:
        return SquareWave(self.epsilon / k, sizes=(2, 1))


class SampledWaves(Sampled):
    """Sends k of d coordinates by the best square wave, which wins where epsilon is large for d."""

    name = "sampled_waves"

    def _each(self, k: int) -> SquareWave:
        return SquareWave(self.epsilon / k, sizes=best_sizes(self.epsilon / k, self.size / k))

"""The square wave: a number's report is likelier within a window that moves with it."""

import math
from functools import cache
from typing import Any

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...draws import Draws
from .mechanism import (
    Blanketed,
    blanket_threshold,
    favour,
    favoured_average_level,
    round_at_random,
    worst_variance,
)

WIDEST_WINDOW = 8


class SquareWave(Blanketed):
    """The mechanism for a number that favours a window of reports, which moves with the number.

    It rounds to level i of G, and sends one of G + w - 1 integers, favouring i to i + w - 1.
    """

    name, shape = "square_wave", "number"

    def __init__(self, epsilon: float, size: int = 1, sizes: tuple[int, int] | None = None) -> None:
        super().__init__(epsilon, size)
        self.levels, self.window = sizes or best_sizes(epsilon, 1.0)
        symbols = self.levels + self.window - 1
        self.alphabet = (symbols,)
        self.blanket = blanket_threshold(epsilon, self.window / symbols)
        self.gain, self.second_moments = _moments(epsilon, self.levels, self.window)
        self.variance = worst_variance(self.second_moments)
        at_levels = self.second_moments - np.linspace(-1, 1, self.levels) ** 2
        self.least_variance = float(at_levels.min())
        self.max_magnitude = (symbols - 1) / 2 / self.gain
        overlap = max(0, self.window - self.levels + 1) / symbols
        self.average_level = favoured_average_level(epsilon, self.window / symbols, overlap)

    def describe(self) -> str:
        return f"rounds to {self.levels:,} levels, then sends one of {self.alphabet[0]:,} symbols"

    def parameters(self) -> dict[str, int]:
        return {"levels": self.levels, "window": self.window}

    def thresholds(self) -> dict[str, Any]:
        return {"blanket": self.blanket}

    def privatize(self, values: Floats, draws: Draws, forced: Bools | bool = False) -> Ints:
        width = values.shape[1]
        level = round_at_random(values, self.levels, draws)
        blanket = draws.below(self.blanket, width) | forced
        anywhere = draws.integers(np.full(width, self.alphabet[0]))
        return np.where(blanket, anywhere, level + draws.integers(np.full(width, self.window)))

    def debias(self, reports: Ints) -> Floats:
        return (reports - (self.alphabet[0] - 1) / 2) / self.gain


@cache
def best_sizes(epsilon: float, scale: float) -> tuple[int, int]:
    """The G and w of least worst variance, where the second moment counts `scale` times."""

    def variance(sizes: tuple[int, int]) -> float:
        return worst_variance(_moments(epsilon, *sizes)[1], scale)

    most = 4 + 3 * math.exp(epsilon / 3)  # The best G grows as e^(epsilon / 3).
    levels = np.unique(np.round(np.geomspace(2, most, 80))).astype(int).tolist()
    return min(((g, w) for w in range(1, WIDEST_WINDOW + 1) for g in levels), key=variance)


def _moments(epsilon: float, levels: int, window: int) -> tuple[float, Floats]:
    """The mean of a centred report at the value 1, and a debiased one's E z^2 at each level."""
    symbols, extra = levels + window - 1, window * (favour(epsilon) - 1)
    informative = extra / (symbols + extra)
    gain, offsets = informative * (levels - 1) / 2, np.arange(levels) - (levels - 1) / 2
    in_window, anywhere = offsets**2 + (window**2 - 1) / 12, (symbols**2 - 1) / 12
    return gain, (informative * in_window + (1 - informative) * anywhere) / gain**2

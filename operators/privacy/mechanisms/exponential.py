"""The exponential mechanism over a grid, with minus the distance as its score."""

import math

import numpy as np

from ...arrays import Floats
from .mechanism import MARGIN, worst_variance
from .tabulated import Tabulated

MOST_LEVELS = 32


class Exponential(Tabulated):
    """The exponential mechanism for a number, which is rounded to one of G levels.

    Level j is sent from level i with weight exp(-epsilon |i - j| / (G - 1)).

    The usual halving of epsilon is not needed: the worst pair is the two ends, whose weights have
    the same sum. Solving the channel for the levels debiases it.
    """

    name = "exponential"

    def tabulate(self) -> tuple[Floats, Floats]:
        tables = map(self._table, range(2, MOST_LEVELS + 1))
        return min(tables, key=lambda table: worst_variance(table[0] @ table[1] ** 2))

    def _table(self, levels: int) -> tuple[Floats, Floats]:
        grid = np.linspace(-1, 1, levels)
        # NumPy's exp has other last bits on some processors, and the table is published.
        exp = np.vectorize(math.exp)
        weights = exp(-(self.epsilon - MARGIN) * abs(grid - grid[:, None]) / 2)
        channel = weights / weights.sum(axis=1, keepdims=True)
        return channel, np.asarray(np.linalg.solve(channel, grid), np.float64)

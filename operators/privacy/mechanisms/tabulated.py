"""Mechanisms for a number that are given by a table of chances."""

from abc import abstractmethod
from typing import Any

import numpy as np

from ...arrays import Floats, Ints
from ...draws import Draws
from .mechanism import Mechanism, cumulative_thresholds, round_at_random, worst_variance


class Tabulated(Mechanism):
    """The base of mechanisms that round a number to a level, and draw from that row of a table."""

    shape = "number"

    def __init__(self, epsilon: float, size: int = 1) -> None:
        super().__init__(epsilon, size)
        channel, self.symbol_values = self.tabulate()
        self.levels, self.alphabet = len(channel), (len(self.symbol_values),)
        self.rows = np.array([cumulative_thresholds(row) for row in channel])
        self.variance = worst_variance(channel @ self.symbol_values**2)
        self.max_magnitude = float(abs(self.symbol_values).max())
        self.average_level = float(np.log((channel**2 @ (1 / channel).T).max()))

    @abstractmethod
    def tabulate(self) -> tuple[Floats, Floats]:
        """The chance of each symbol at each level, and what each symbol debiases to."""

    def describe(self) -> str:
        return f"rounds to {self.levels:,} levels, then sends one of {self.alphabet[0]:,} symbols"

    def parameters(self) -> dict[str, int]:
        return {"levels": self.levels, "symbols": self.alphabet[0]}

    def thresholds(self) -> dict[str, Any]:
        return {"rows": self.rows.tolist()}

    def privatize(self, values: Floats, draws: Draws) -> Ints:
        return draws.pick(self.rows, round_at_random(values, self.levels, draws)[:, 0])[:, None]

    def debias(self, reports: Ints) -> Floats:
        return self.symbol_values[reports]

"""Warner's randomized response: send a bit, or with a known chance its opposite."""

import math
from decimal import Context, Decimal, localcontext
from typing import Any

import numpy as np

from ...arrays import Floats, Ints
from ...draws import WORD_VALUES, Draws
from .mechanism import Mechanism


class RandomizedResponse(Mechanism):
    """The mechanism for a yes/no, which sends the bit or, with a known chance, its opposite.

    It flips the bit when a 64-bit word is below floor(2^64 / (1 + e^epsilon)) + 1. `contrast` is t
    = tanh(epsilon / 2), the chance of keeping a bit less that of flipping it.
    """

    name, shape, alphabet = "randomized_response", "yes_no", (2,)

    def __init__(self, epsilon: float, size: int = 1) -> None:
        super().__init__(epsilon, size)
        # Floats would overshoot epsilon half the time. The promise holds both for the decimal
        # that the user typed and for the float that it became.
        strictest = min(Decimal(epsilon), Decimal(repr(epsilon)))
        with localcontext(Context(prec=60)):
            self.flip_threshold = int(WORD_VALUES / (1 + strictest.exp())) + 1
        self.flip_chance = self.flip_threshold / WORD_VALUES
        self.contrast = (WORD_VALUES - 2 * self.flip_threshold) / WORD_VALUES
        self.variance = self.flip_chance * (1 - self.flip_chance) / self.contrast**2
        self.max_magnitude = (1 - self.flip_chance) / self.contrast
        self.average_level = math.log(2 * math.cosh(epsilon) - 1)

    def describe(self) -> str:
        return f"flips {self.flip_chance:.1%} of answers"

    def thresholds(self) -> dict[str, Any]:
        return {"flip": self.flip_threshold}

    def privatize(self, values: Floats, draws: Draws) -> Ints:
        return np.asarray(((values == 1) ^ draws.below(self.flip_threshold)).view(np.int8))

    def debias(self, reports: Ints | Floats) -> Floats:
        """Debias each report or, just as well, the share of ones among reports."""
        return (reports - self.flip_chance) / self.contrast

    def report_chance(self, bit_chance: Floats) -> Floats:
        """The chance that a report is 1, from the chance that its bit is."""
        return self.flip_chance + self.contrast * bit_chance

"""One more symbol, "no answer", for a mechanism of a number or a vector.

Under any value, the inner mechanism gives each report between L and L e^epsilon times its chance
under the blanket, which is uniform. Someone who answered sends the new symbol with chance s, and
else that report. Someone who did not sends it with chance s e^epsilon, and else the blanket. The
largest s that keeps every ratio within e^epsilon has 1 - s e^epsilon = (1 - s) L.

Where the inner mechanism sends one bit, this is three-way randomized response.
"""

import math
from typing import Any

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...draws import WORD_VALUES, Draws
from .mechanism import Blanketed, Mechanism, favour, favoured_average_level


class OrNoAnswer(Mechanism):
    """The mechanism for a number or a vector that may be missing, which is a row of NaN.

    A report is 1 and the inner mechanism's report, or 0 and a uniform one, which is only padding.
    """

    def __init__(self, inner: Blanketed) -> None:
        super().__init__(inner.epsilon, inner.size)
        self.inner, self.name, self.shape = inner, inner.name, inner.shape
        floor = inner.blanket_chance
        self.deny = math.ceil(WORD_VALUES * (1 - floor) / (favour(self.epsilon) - floor))
        self._kept = 1 - self.deny / WORD_VALUES
        self.pretend = math.ceil(WORD_VALUES * self._kept * floor)
        self.contrast = self._kept - self.pretend / WORD_VALUES
        self.alphabet = (2, *inner.alphabet)
        self.variance = self.inflated(inner.variance, self.size if self.shape == "box" else 1)
        self.max_magnitude = inner.max_magnitude / self._kept
        # The new symbol is favoured as a value's own reports are. For sampled coordinates, a bound.
        favoured = (1 / floor - 1) / (favour(self.epsilon) - 1)
        self.average_level = favoured_average_level(self.epsilon, favoured / (1 + favoured))

    def describe(self) -> str:
        return self.inner.describe()

    def parameters(self) -> dict[str, int]:
        return self.inner.parameters()

    def thresholds(self) -> dict[str, Any]:
        return {"deny": self.deny, "pretend": self.pretend, **self.inner.thresholds()}

    def privatize(self, values: Floats, draws: Draws) -> Ints:
        missing = np.isnan(values[:, :1])
        denies, pretends = draws.below(self.deny), draws.below(self.pretend)
        sent = self.inner.privatize(np.where(missing, 0, values), draws, missing | denies)
        return np.column_stack([np.where(missing, pretends, ~denies), sent])

    def could_send(self, reports: Ints) -> Bools:
        return super().could_send(reports) & self.inner.could_send(reports[:, 1:])

    def debias(self, reports: Ints) -> Floats:
        """Its expectation is the value, or 0 where that is missing."""
        return np.asarray(self.inner.debias(reports[:, 1:]) * (reports[:, :1] / self._kept))

    def answered(self, claims: Ints | Floats) -> Floats:
        """Debias reports' first integers, to an expectation of 1 for a value and 0 for none."""
        return np.asarray((claims - self.pretend / WORD_VALUES) / self.contrast)

    def inflated(self, variance: float, squared_mean: float) -> float:
        """What the inner mechanism's variance becomes in a mean among answers, if all answer."""
        kept = self._kept
        return (
            variance / kept + squared_mean * kept * (1 - kept) * (1 / kept - 1 / self.contrast) ** 2
        )

"""Warner's randomized response: send a bit, or with a known chance its opposite."""

from decimal import Context, Decimal, localcontext

import numpy as np

from ..arrays import Floats, Words

WORD_VALUES = 2**64


class RandomizedResponse:
    """Flips a bit when a 64-bit word is below floor(2^64 / (1 + e^epsilon)) + 1.

    A report is then at most e^epsilon times likelier under one input than under the other.
    `contrast` is t = tanh(epsilon / 2), the chance of keeping a bit less that of flipping it.
    """

    def __init__(self, epsilon: float) -> None:
        self.epsilon = epsilon
        # Floats would overshoot epsilon half the time. The promise holds both for the decimal
        # that the user typed and for the float that it became.
        strictest = min(Decimal(epsilon), Decimal(repr(epsilon)))
        with localcontext(Context(prec=60)):
            self.flip_threshold = int(WORD_VALUES / (1 + strictest.exp())) + 1
        self.flip_chance = self.flip_threshold / WORD_VALUES
        self.contrast = (WORD_VALUES - 2 * self.flip_threshold) / WORD_VALUES

    def privatize(self, bits: Floats, words: Words) -> Floats:
        reports: Floats = np.abs(bits - (words < np.uint64(self.flip_threshold)))
        return reports

    def report_chance(self, bit_chance: Floats) -> Floats:
        """The chance that a report is 1, from the chance that its bit is."""
        return self.flip_chance + self.contrast * bit_chance

    def debias(self, report_share: float) -> float:
        """The inverse of `report_chance`."""
        return (report_share - self.flip_chance) / self.contrast

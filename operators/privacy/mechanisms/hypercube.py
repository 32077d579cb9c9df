"""The hypercube: send a corner of the box, likelier if it is near the value's own corner."""

from typing import Any

import numpy as np
import scipy

from ...arrays import Bools, Floats, Ints
from ...draws import Draws
from .mechanism import (
    Blanketed,
    blanket_threshold,
    cumulative_thresholds,
    favour,
    favoured_average_level,
    round_at_random,
)


class Hypercube(Blanketed):
    """The mechanism for a vector in a box that sends a corner: a bit for each coordinate.

    It rounds to a corner v, and favours the corners that agree with v in at least tau places. The
    least tau above d / 2 gives the minimax mechanism of Duchi, Jordan and Wainwright. This takes
    the tau of least variance.
    """

    name, shape = "hypercube", "box"

    def __init__(self, epsilon: float, size: int) -> None:
        super().__init__(epsilon, size)
        # By the number of places in which a corner differs from v, for fewer than half.
        differences, gammaln = np.arange((size + 1) // 2), scipy.special.gammaln
        logs = gammaln(size + 1) - gammaln(differences + 1) - gammaln(size - differences + 1)
        shares = np.exp(logs - size * np.log(2))
        extra, favoured = favour(epsilon) - 1, np.cumsum(shares)
        gains = extra * np.cumsum(shares * (1 - 2 * differences / size)) / (1 + extra * favoured)
        most = int(np.argmax(gains))

        self.agreements, self.gain = size - most, float(gains[most])
        # The far corners' chances are too small for any threshold. The blanket covers them evenly.
        self.blanket = blanket_threshold(epsilon, favoured[most])
        self.differences = cumulative_thresholds(shares[: most + 1] / favoured[most])
        self.alphabet = (2,) * size
        self.variance = size / self.gain**2
        self.max_magnitude = 1 / self.gain
        self.average_level = favoured_average_level(epsilon, favoured[most])

    def describe(self) -> str:
        return f"sends {self.size:,} signs, likelier if {self.agreements:,} or more are right"

    def parameters(self) -> dict[str, int]:
        return {"agreements": self.agreements}

    def thresholds(self) -> dict[str, Any]:
        return {"blanket": self.blanket, "differences": self.differences.tolist()}

    def privatize(self, values: Floats, draws: Draws, forced: Bools | bool = False) -> Ints:
        corner = round_at_random(values, 2, draws)
        blanket = (draws.below(self.blanket) | forced)[:, 0]
        wanted = draws.pick(self.differences[None])
        left = np.arange(self.size, 0, -1)
        chances = draws.integers(2 * left).T
        for place in range(self.size):
            flips = chances[place] < np.where(blanket, left[place], 2 * wanted)
            corner[:, place] ^= flips
            wanted -= flips
        return corner

    def debias(self, reports: Ints) -> Floats:
        return (2 * reports - 1) / self.gain

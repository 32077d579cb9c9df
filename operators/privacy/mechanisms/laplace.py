"""The classical baseline: Laplace noise, on a grid because floating point would leak the value."""

import math

import numpy as np

from ...arrays import Floats
from .mechanism import MARGIN
from .tabulated import Tabulated

STEPS_PER_SCALE = 4
CLAMP_SCALES = 6


class Laplace(Tabulated):
    """The Laplace mechanism for a number, on a grid of levels.

    It adds two-sided geometric noise to the level, and clamps the sum far outside the range. The
    noise is memoryless, so a clamped sum debiases to its end plus the mean overshoot.
    """

    name = "laplace"

    def tabulate(self) -> tuple[Floats, Floats]:
        steps = math.ceil(STEPS_PER_SCALE * self.epsilon)
        decay = math.exp(-(self.epsilon - MARGIN) / steps)
        outside = math.ceil(CLAMP_SCALES * steps / self.epsilon)
        sums = np.arange(-outside, steps + outside + 1.0)
        # NumPy's power has other last bits on some processors, and the table is published.
        powers = np.array([decay**distance for distance in range(len(sums))])
        distances = abs(sums - np.arange(steps + 1)[:, None]).astype(np.int64)
        channel = powers[distances] * (1 - decay) / (1 + decay)
        channel[:, [0, -1]] /= 1 - decay
        sums[[0, -1]] += np.array([-1, 1]) * decay / (1 - decay)
        return channel, 2 * sums / steps - 1

"""The Poisson loss e^u - y u, for a count.

Once e^u passes about 3,000 times 1 + y, it goes on as a quadratic, so that one wild prediction
cannot overflow or swamp the sums.
"""

import math

import numpy as np

from ....arrays import Floats
from .loss import Loss

LARGEST_LOG_RATIO = 8.0


class Poisson(Loss):
    """The loss of Poisson regression, whose predictions are logarithms of mean counts."""

    link = "log"
    least_target = 0.0
    trust_radius = 2.0
    prior = 0.02
    least_dispersion = 0.02  # Real counts can be much calmer than Poisson's; all zeros are calmer.

    def step_curvature(self, mean_curvature: float) -> float:
        # With rare counts the mean is small, yet each has a slope near 1.
        return max(mean_curvature, math.sqrt(mean_curvature) / 2, 1e-3)

    def capped_slopes(self, slopes: Floats, y: Floats, weights: Floats | float) -> Floats:
        return np.asarray(np.minimum(slopes, 4 * weights * (1 + y)))

    def response(self, u: Floats) -> Floats:
        return np.exp(np.minimum(u, 700.0))

    def value(self, u: Floats, y: Floats) -> Floats:
        beyond: Floats = np.maximum(u - np.log1p(y) - LARGEST_LOG_RATIO, 0.0)
        mean: Floats = np.exp(np.minimum(u, np.log1p(y) + LARGEST_LOG_RATIO))
        return mean * (1 + beyond + beyond**2 / 2) - y * u

    @staticmethod
    def derivatives(u: Floats, y: Floats, parameter: float) -> tuple[Floats, Floats]:
        within = np.minimum(u, np.log1p(y) + LARGEST_LOG_RATIO)
        mean = np.exp(within)
        return mean * (1.0 + (u - within)) - y, mean

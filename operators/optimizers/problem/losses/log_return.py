"""Kelly's loss -ln(1 + r), for returns given as fractions.

Below a tenth of the wealth it goes on as a quadratic, so that ruin costs much but stays finite.
"""

import numpy as np

from ....arrays import Floats
from .loss import Loss

LEAST_WEALTH = 0.1


class LogReturn(Loss):
    """The negative log growth of a portfolio's wealth."""

    target = None

    def step_curvature(self, mean_curvature: float) -> float:
        return max(mean_curvature, 1e-3)

    def value(self, u: Floats, y: Floats) -> Floats:
        shortfall: Floats = np.maximum(1 - (1 + u) / LEAST_WEALTH, 0.0)
        growth: Floats = np.log1p(np.maximum(u, LEAST_WEALTH - 1))
        return shortfall + shortfall**2 / 2 - growth

    @staticmethod
    def derivatives(u: Floats, y: Floats, parameter: float) -> tuple[Floats, Floats]:
        wealth = np.maximum(1.0 + u, LEAST_WEALTH)
        curvature = 1.0 / (wealth * wealth)
        return (1.0 + u - 2.0 * wealth) * curvature, curvature

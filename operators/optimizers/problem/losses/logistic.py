"""The logistic loss log(1 + e^u) - y u, for a yes/no target."""

import math

import numpy as np

from ....arrays import Floats
from .loss import Loss


class Logistic(Loss):
    """The loss of logistic regression, whose predictions are log odds."""

    target = "yes_no"
    link = "logit"
    trust_radius = 2.0
    prior = 0.02
    least_dispersion = 0.55  # A fit that is right has 1; separable classes give 0.39 or less.

    def step_curvature(self, mean_curvature: float) -> float:
        # With a rare class the mean is small, yet each rare event has a slope near 1.
        return max(math.sqrt(mean_curvature) / 2, 1e-3)

    def response(self, u: Floats) -> Floats:
        return self.derivatives(u, np.zeros_like(u), 0.0)[0]

    def value(self, u: Floats, y: Floats) -> Floats:
        softplus: Floats = np.maximum(u, 0) + np.log1p(np.exp(-np.abs(u)))
        return softplus - y * u

    @staticmethod
    def derivatives(u: Floats, y: Floats, parameter: float) -> tuple[Floats, Floats]:
        odds_against = np.exp(np.minimum(-u, 300.0))
        chance = 1.0 / (1.0 + odds_against)
        return chance - y, chance * chance * odds_against

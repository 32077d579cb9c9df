"""Huber's loss: half the squared error up to `delta`, and linear beyond it."""

from dataclasses import dataclass

import numpy as np

from ....arrays import Floats
from ....codes import WarningCode
from ..constraints.constraint import Positive
from .loss import Loss

FEW_INLIERS = 0.05


@dataclass(frozen=True)
class Huber(Loss):
    """Huber's loss, a regression that large residuals cannot dominate."""

    delta: Positive = 1.0

    def step_curvature(self, mean_curvature: float) -> float:
        return max(mean_curvature, FEW_INLIERS / 5)

    def warnings(self, mean_curvature: float) -> tuple[WarningCode, ...]:
        return (WarningCode.SMALL_DELTA,) if mean_curvature < FEW_INLIERS else ()

    def value(self, u: Floats, y: Floats) -> Floats:
        slope: Floats = np.clip(u - y, -self.delta, self.delta)
        return slope * (u - y - slope / 2)

    @staticmethod
    def derivatives(u: Floats, y: Floats, parameter: float) -> tuple[Floats, Floats]:
        slope = np.minimum(np.maximum(u - y, -parameter), parameter)
        return slope, u * 0.0 + (np.abs(u - y) <= parameter)

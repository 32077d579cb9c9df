"""A loss that the user gives as functions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....arrays import Floats
from .loss import Loss

Elementwise = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True)
class SmoothLoss(Loss):
    """A smooth convex loss. Each function takes arrays of predictions and of targets.

    `slope` and `curvature` are the first and second derivatives of `function` by the prediction.
    Without `curvature`, differences of `slope` stand in.

    >>> from hushstream.operators import OnlineOptimizer
    >>> log_cosh = SmoothLoss(lambda u, y: np.log(np.cosh(u - y)), lambda u, y: np.tanh(u - y))
    >>> optimizer = OnlineOptimizer(1, log_cosh, intercept=False)
    >>> optimizer.update([[1]] * 101, [2] * 100 + [30])  # The wild last target hardly counts.
    >>> optimizer.coefficients().round(2).tolist()
    [2.01]
    """

    compilable, parameter = False, 0.0
    function: Elementwise
    slope: Elementwise
    curvature: Elementwise | None = None

    def step_curvature(self, mean_curvature: float) -> float:
        return mean_curvature or 1.0

    def value(self, u: Floats, y: Floats) -> Floats:
        return np.asarray(self.function(u, y), np.float64)

    def derivatives(self, u: Floats, y: Floats, parameter: float) -> tuple[Floats, Floats]:  # type: ignore[override]
        slopes = np.asarray(self.slope(u, y), np.float64)
        if self.curvature:
            curvatures = np.broadcast_to(self.curvature(u, y), u.shape).astype(np.float64)
        else:
            step = 1e-6 * (np.abs(u) + np.abs(y)) + 1e-9
            curvatures = (self.slope(u + step, y) - self.slope(u - step, y)) / (2 * step)
        if not (np.isfinite(slopes).all() and np.isfinite(curvatures).all()):
            raise ValueError("the loss's derivatives must be finite at every prediction")
        return slopes, np.maximum(curvatures, 0.0)

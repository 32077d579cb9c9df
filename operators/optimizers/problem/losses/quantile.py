"""The quantile, or pinball, loss, with its corner rounded so that Newton's method applies.

It is written for a rounding of width 1. Each event scales that to its own bandwidth, which
smoothing.py shrinks as the stream grows, so that the bias stays under half a standard error.

Source: He, Pan, Tan and Zhou (2023), "Smoothed quantile regression with large-scale inference".
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Annotated

import numpy as np
from msgspec import Meta

from ....arrays import Floats
from .loss import Loss

BANDWIDTH = 0.3  # Of the residuals' spread, over the fourth root of the number of events.


@dataclass(frozen=True)
class Quantile(Loss):
    """The loss whose minimum is the quantile `q` of the target."""

    q: Annotated[float, Meta(gt=0, lt=1)]

    needs_newton, own_columns = True, ("bandwidth",)

    def bandwidth(self, residuals: Floats, counts: Floats) -> float:
        """From predictions less targets, each of which stands for that many events."""
        n, normal = counts.sum(), NormalDist()
        sizes = np.maximum((1 - self.q) * residuals, -self.q * residuals)
        usual = np.quantile(sizes, 0.9, weights=counts, method="inverted_cdf")
        spread = (
            counts @ sizes.clip(max=3 * usual or np.inf) / n / normal.pdf(normal.inv_cdf(self.q))
        )
        return float(max(BANDWIDTH * spread / n**0.25, 1e-30))

    def rounding_errors(self, slopes: Floats) -> Floats:
        """What each slope would gain at a quarter of the bandwidth."""
        below = slopes + self.q
        return below**4 / (below**4 + (1 - below) ** 4) - below

    def value(self, u: Floats, y: Floats) -> Floats:
        return np.asarray(np.logaddexp(0, u - y) - self.q * (u - y))

    @staticmethod
    def derivatives(u: Floats, y: Floats, parameter: float) -> tuple[Floats, Floats]:
        below = (1 + np.tanh((u - y) / 2)) / 2
        return below - parameter, below * (1 - below)

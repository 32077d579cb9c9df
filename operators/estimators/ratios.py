"""Ratios of two noisy means, with intervals by Fieller's method."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..arrays import Floats


class Ratios(NamedTuple):
    """The means of numerators and denominators over n reports, with one report's covariances.

    A ratio r has the *residual* numerator - r * denominator, whose mean is 0 at the true r.
    """

    n: int
    numerators: Floats
    denominators: Floats | float
    variances: Floats
    covariances: Floats
    denominator_variances: Floats | float

    @property
    def values(self) -> Floats:
        """0 where the denominator is not positive."""
        return self._divided(self.numerators)

    def residual_variances(self, ratios: Floats) -> Floats:
        shared = ratios * (2 * self.covariances - ratios * self.denominator_variances)
        return np.asarray((self.variances - shared).clip(min=0))

    def stderrs(self, ratios: Floats) -> Floats:
        return self._divided(np.sqrt(self.residual_variances(ratios) / self.n))

    def ends(self, widths: Floats) -> tuple[Floats, Floats]:
        """Of the ratios whose residuals are within `widths` standard errors of 0.

        That holds however small a denominator is. While it may be 0, the ends are infinite.
        """
        values, scale = self.values, widths**2 / self.n
        # A step d from the value is inside while a d^2 + 2 b d <= c.
        a = np.maximum(self.denominators, 0) ** 2 - scale * self.denominator_variances
        b = scale * (self.covariances - values * self.denominator_variances)
        c = scale * self.residual_variances(values)
        with np.errstate(all="ignore"):
            lower, upper = (
                np.where(a > 0, values + (side * np.sqrt(b**2 + a * c) - b) / a, side * np.inf)
                for side in (-1, 1)
            )
        return lower, upper

    def _divided(self, numbers: Floats) -> Floats:
        divisors = np.where(np.greater(self.denominators, 0), self.denominators, np.inf)
        return np.asarray(numbers / divisors)

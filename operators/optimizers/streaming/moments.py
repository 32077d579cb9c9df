"""The features' running moments, from which first-order methods take their coordinates."""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct

from ...arrays import Floats
from ..problem.events import TARGET, WEIGHT

UNSEEN = 1e-200  # A variance below this is that of a constant column.
PEAK_FADING = 1 / 32  # How fast a peak variance is forgotten, beside the events.


class Moments(Struct):
    """The features' running moments, from which first-order methods take their step sizes.

    The sums are of x = features - origin, of x^2, and of x^2 times the event's squared norm.
    `weights` are the inverse mean squares as of `weighed_at` events, which standardise that norm.
    """

    origin: Floats
    n: float
    sums: Floats
    weights: Floats
    weighed_at: float
    target_origin: float = 0.0
    target_squares: float = math.inf
    """Of the target less its origin; infinite where they are unknown."""
    peak_variances: Floats | None = None
    """Under a half-life, the largest that each feature has had, slowly forgotten."""

    @classmethod
    def of(cls, features: Floats, targets: Floats, origin: Floats) -> Moments:
        weights = 1 / np.maximum(((features - origin) ** 2).mean(axis=0), UNSEEN)
        moments = cls(origin, 0, np.zeros((3, len(origin))), weights, len(features))
        moments.target_origin, moments.target_squares = float(np.median(targets)), 0.0
        moments.add(features, targets)
        return moments

    def add(self, features: Floats, targets: Floats) -> None:
        from ..compiled import tables  # Imports numba, which checking a pipeline can spare.

        self.sums += tables.moments(features, self.origin, self.weights, float(self.weighed_at))
        self.n += len(features)
        self.target_squares += float((shifted := targets - self.target_origin) @ shifted)

    def remove(self, table: Floats) -> None:
        """As nearly as it can: the third sums only shrink with the second."""
        x, weights = table[:, :TARGET] - self.origin, table[:, WEIGHT]
        second = np.maximum(self.sums[1] - weights @ x**2, 0.0)
        kept = np.divide(second, self.sums[1], out=np.ones_like(second), where=self.sums[1] > 0)
        self.sums = np.array([self.sums[0] - weights @ x, second, self.sums[2] * kept])
        self.n -= float(weights.sum())

    def squares_with_target(self) -> tuple[Floats, Floats]:
        """The origin, and the summed squares about it."""
        origin = np.append(self.origin, self.target_origin)
        return origin, np.append(self.sums[1], self.target_squares)

    def fade(self, factor: float) -> None:
        self.peak_variances = factor**PEAK_FADING * self._variances(True)[1]
        self.n, self.sums = factor * self.n, factor * self.sums
        self.target_squares *= factor

    def reweigh(self) -> None:
        self.weights, self.weighed_at = 1 / np.maximum(self.sums[1] / self.n, UNSEEN), self.n

    def standardise(self, centre: bool, rate: float) -> tuple[Floats, Floats]:
        """Each feature's mean and variance, or its mean square where it may not be centred.

        A feature that comes with large events, such as a rare category, would overshoot on them at
        this rate. Its variance is overstated until it does not.
        """
        offset, variances = self._variances(centre)
        usual_norms = self.sums[2] / np.maximum(self.sums[1], UNSEEN * self.n)
        return self.origin + offset, variances * np.maximum(1.0, rate * usual_norms)

    def _variances(self, centre: bool) -> tuple[Floats, Floats]:
        """Steps sized for a quiet spell would build a coefficient that explodes when it ends."""
        first, second, _ = self.sums / self.n
        offset = first * centre
        variances = np.where(second - offset**2 > UNSEEN, second - offset**2, 0.0)
        peaks = 0.0 if self.peak_variances is None else self.peak_variances
        return offset, np.maximum(variances, peaks)

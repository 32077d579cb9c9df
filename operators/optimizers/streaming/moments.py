"""The features' running moments, from which first-order methods take their coordinates."""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct, field

from ...arrays import Floats
from ..problem.events import SLOPE, TARGET, WEIGHT, Events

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
    target_sum: float = math.nan
    gradient: Floats = field(default_factory=lambda: np.zeros(0))
    """The sum of (x, 1) times each event's slope, as the methods found it."""

    @classmethod
    def empty(cls, warm_up: Events, origin: Floats) -> Moments:
        """In the scales of the warm-up's events, which are still to be added."""
        weights = 1 / np.maximum(((warm_up.features - origin) ** 2).mean(axis=0), UNSEEN)
        moments = cls(origin, 0, np.zeros((3, len(origin))), weights, warm_up.size)
        moments.target_origin = float(np.median(warm_up.targets))
        moments.target_sum = moments.target_squares = 0.0
        moments.gradient = np.zeros(len(origin) + 1)
        return moments

    def add(self, events: Events, slopes: Floats) -> Floats:
        """Returns each event's standardised squared norm."""
        from ..compiled import tables  # Imports numba, which checking a pipeline can spare.

        weights, shifted = events.weights, events.targets - self.target_origin
        sums, norms = tables.moments(
            events.features, slopes, weights, self.origin, self.weights, float(self.weighed_at)
        )
        weighted = shifted if weights is None else weights * shifted
        self.n += events.size if weights is None else float(weights.sum())
        self.sums += sums[:-1]
        self.gradient[:-1] += sums[-1]
        self.gradient[-1] += slopes.sum() if weights is None else weights @ slopes
        self.target_sum += float(weighted.sum())
        self.target_squares += float(weighted @ shifted)
        return norms

    def remove(self, table: Floats) -> None:
        """As nearly as it can: the third sums only shrink with the second."""
        x, weights = table[:, :TARGET] - self.origin, table[:, WEIGHT]
        second = np.maximum(self.sums[1] - weights @ x**2, 0.0)
        kept = np.divide(second, self.sums[1], out=np.ones_like(second), where=self.sums[1] > 0)
        self.sums = np.array([self.sums[0] - weights @ x, second, self.sums[2] * kept])
        self.n -= float(weights.sum())
        slopes = weights * np.nan_to_num(table[:, SLOPE])
        self.gradient -= np.append(slopes @ x, slopes.sum())
        self.target_sum -= float(weights @ (table[:, TARGET] - self.target_origin))

    def sums_with_target(self) -> Floats:
        """Of x and of the target, each less its origin, and last of 1."""
        return np.append(self.sums[0], [self.target_sum, self.n])

    def squares_with_target(self) -> tuple[Floats, Floats]:
        """The origin, and the summed squares about it."""
        origin = np.append(self.origin, self.target_origin)
        return origin, np.append(self.sums[1], self.target_squares)

    def fade(self, factor: float) -> None:
        self.peak_variances = factor**PEAK_FADING * self._variances(True)[1]
        self.n, self.sums = factor * self.n, factor * self.sums
        self.target_sum, self.target_squares = (
            factor * self.target_sum,
            factor * self.target_squares,
        )
        self.gradient *= factor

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

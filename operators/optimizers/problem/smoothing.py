"""Chooses the bandwidth by which the quantile loss is rounded, on a stream and in passes.

Each event carries in one column the bandwidth that it was given, so that an expansion can be
checked later against the very loss that was expanded.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from .events import TARGET, WEIGHT, Events
from .losses.quantile import Quantile

FIRST_BANDWIDTHS, NARROWING = 16, 5  # Of a solve: where it starts, and its steps from there.


class Smoothing(NamedTuple):
    """The rounding of a quantile loss, with the columns of each event's bandwidth and weight."""

    loss: Quantile
    column: int
    weight: int | None

    def applied(self, events: Events, bandwidth: float) -> Events:
        features = events.features.copy()
        features[:, self.column] = bandwidth
        return events._replace(features=features)

    def unrounded(self, events: Events) -> Events:
        """For scoring, by the quantile loss itself."""
        return self.applied(events, 1e-30)

    def renew(self, point: Floats, held: Floats, sample: Floats, sample_weights: Floats) -> float:
        """The bandwidth for coming events. The held ones, not yet expanded, are given it too."""
        table = np.vstack([held, sample])
        counts = table[:, WEIGHT] * np.append(np.ones(len(held)), sample_weights)
        residuals = _residuals(point, table[:, :TARGET], table[:, TARGET])
        held[:, self.column] = bandwidth = self.loss.bandwidth(residuals, counts)
        return bandwidth

    def fit(self, solve: Callable[[], Floats], features: Floats, targets: Floats) -> Floats:
        """Set the events' bandwidth in place, and `solve` for their point, a few times in turn."""
        residuals = np.median(targets) - targets
        for _ in range(3):
            features[:, self.column] = self.loss.bandwidth(residuals, np.ones(len(targets)))
            residuals = _residuals(point := solve(), features, targets)
        return point

    def rounding_errors(self, x: Floats, slopes: Floats, counts: Floats | None) -> Floats:
        """Their sum and their summed squares. They cancel, unless many targets tie near the fit."""
        weights = x[:, -1 if self.weight is None else self.weight]
        slopes = np.divide(slopes, weights, out=0 * weights, where=weights > 0)
        errors = weights * self.loss.rounding_errors(slopes) * (1.0 if counts is None else counts)
        return np.array([errors.sum(), errors @ errors])


class Continuation:
    """Narrows the bandwidth over a solve's passes, as a narrow loss is hard to reach from afar."""

    def __init__(
        self, smoothing: Smoothing, read: Callable[[], Iterable[Events]], start: Floats
    ) -> None:
        self._smoothing, self._read, self._is_narrowest = smoothing, read, False
        self._bandwidth = FIRST_BANDWIDTHS * self._wanted_at(start)

    def blocks(self) -> Iterator[Events]:
        """One pass, with the present bandwidth."""
        return (self._smoothing.applied(events, self._bandwidth) for events in self._read())

    def narrow(self, point: Floats) -> bool:
        """False if it was as narrow as it should be already."""
        if self._is_narrowest:
            return False
        wanted = self._wanted_at(point)
        self._is_narrowest = wanted > self._bandwidth / NARROWING
        self._bandwidth = max(wanted, self._bandwidth / NARROWING)
        return True

    def _wanted_at(self, point: Floats) -> float:
        """It takes a pass."""
        total, n = 0.0, 0
        for x, y, *_ in self._read():
            own = self._smoothing.loss.bandwidth(_residuals(point, x, y), np.ones(len(y)))
            total, n = total + own * len(y) ** 1.25, n + len(y)
        return float(total / n**1.25)


def _residuals(point: Floats, features: Floats, targets: Floats) -> Floats:
    return np.asarray(features @ point[:-1] + point[-1] - targets)

"""What is being minimised: a mean loss and its penalties, over a feasible set."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ...findings import Curve, Estimate
from .feasible_set import FeasibleSet
from .losses import Loss
from .losses.quantile import Quantile
from .smoothing import Smoothing

NOISY_REACH = 4.0  # In log odds: about how far a private target's noise may pull a fit.
REMEMBERED_HALF_LIVES = 10
SHORTEST_HALF_LIFE = 100  # In events, by which stages are timed: shorter ones would cost much.


class Extras(NamedTuple):
    """The columns of an event's numbers that are no features.

    They travel as its last features, whose coefficients are fixed: 1 for the offset, else 0.
    """

    offset: int | None = None
    weight: int | None = None
    bandwidth: int | None = None

    @property
    def columns(self) -> list[int]:
        return [column for column in self if column is not None]

    @property
    def of_the_loss(self) -> list[int]:
        return [column for column in (self.weight, self.bandwidth) if column is not None]


class Curves(NamedTuple):
    """The splines among a fit's features, and the way from its coefficients to their curves."""

    knots: dict[str, tuple[float, ...]]
    functions: Floats
    """Of a point, with a row for each knot of each spline."""

    def named(self, effects: Iterator[Estimate]) -> dict[str, Curve]:
        return {n: Curve(own, tuple(islice(effects, len(own)))) for n, own in self.knots.items()}


@dataclass(frozen=True, eq=False)
class Problem:
    """A constrained fit's objective: its loss, its penalties and its feasible set.

    A point is the coefficients and then the intercept (0 if none), in the user's units.
    """

    loss: Loss
    feasible_set: FeasibleSet
    feasible: Floats
    """Some coefficients within the feasible set."""
    intercept: bool
    ridge: float
    half_life: float = math.inf
    """In events of one stream."""
    half_life_seconds: float = math.inf
    variance_inflation: float = 1.0
    """How many reports of a private yes/no say as much as one answer."""
    l1: float = 0.0
    extras: Extras = Extras()  # noqa: RUF009
    curves: Curves | None = None

    @property
    def size(self) -> int:
        return self.feasible_set.size

    @property
    def forgets(self) -> bool:
        return math.isfinite(self.half_life) or self.is_timed

    @property
    def is_timed(self) -> bool:
        """Whether events fade by their time."""
        return math.isfinite(self.half_life_seconds)

    @property
    def memory(self) -> float:
        """How many events back a change still matters."""
        return REMEMBERED_HALF_LIVES * self.half_life

    def half_life_among(self, remembered: float) -> float:
        """In events, given their summed weights. One by time is taken at the latest pace."""
        return (
            max(math.log(2) * remembered, SHORTEST_HALF_LIFE) if self.is_timed else self.half_life
        )

    @cached_property
    def smoothing(self) -> Smoothing | None:
        """Of a loss that has a corner to round."""
        if not isinstance(self.loss, Quantile) or self.extras.bandwidth is None:
            return None
        return Smoothing(self.loss, self.extras.bandwidth, self.extras.weight)

    @cached_property
    def l1_weights(self) -> Floats:
        return np.where(np.arange(self.size) < self.size - len(self.extras.columns), self.l1, 0.0)

    def derivatives(self, u: Floats, y: Floats, rows: Floats) -> tuple[Floats, Floats]:
        """Of each event's loss, by its prediction. `rows` begin with the events' features."""
        if not self.extras.of_the_loss:
            return self.loss.derivatives(u, y, self.loss.parameter)
        weights, widths = self._weights_and_bandwidths(rows)
        slopes, curvatures = self.loss.derivatives(u / widths, y / widths, self.loss.parameter)
        return weights * slopes, weights / widths * curvatures

    def losses(self, u: Floats, y: Floats, rows: Floats) -> Floats:
        if not self.extras.of_the_loss:
            return self.loss.value(u, y)
        weights, widths = self._weights_and_bandwidths(rows)
        return np.asarray(weights * widths * self.loss.value(u / widths, y / widths))

    def capped_slopes(self, slopes: Floats, y: Floats, rows: Floats) -> Floats:
        return self.loss.capped_slopes(slopes, y, self.weights_of(rows))

    def weights_of(self, rows: Floats) -> Floats | float:
        return self._weights_and_bandwidths(rows)[0]

    def noise_prior(self, n: float) -> float:
        """The strength of a prior for the points from which a fit of a private yes/no goes on.

        Where the outcome is rare, only this resists the noise in n events' summed gradient, and
        neither steps nor expansions return from far away. An answer is read without it.
        """
        return math.sqrt(n * (self.variance_inflation - 1) / 4) / NOISY_REACH

    def least_weight(self, rows: Floats) -> float:
        """Above 0. It is the unit of what is tuned for events of weight 1."""
        weights = np.atleast_1d(self.weights_of(rows))
        return float(weights[weights > 0].min()) if weights.any() else 1.0

    def _weights_and_bandwidths(self, rows: Floats) -> list[Floats | float]:
        columns = self.extras.weight, self.extras.bandwidth
        return [1.0 if column is None else rows[:, column] for column in columns]

    def predictions(self, point: Floats, features: Floats) -> Floats:
        predictions: Floats = features @ point[:-1] + point[-1]
        return predictions

    def responses(self, point: Floats, features: Floats) -> Floats:
        """Predictions on the target's scale, and NaN where they are not finite."""
        with np.errstate(over="ignore", invalid="ignore"):
            return self.loss.finite_response(self.predictions(point, features))

    def total_loss(self, point: Floats, u: Floats, y: Floats, rows: Floats) -> float:
        """Of the point's predictions, summed over events, without the penalties."""
        if self.extras.of_the_loss:
            return float(self.losses(u, y, rows).sum())
        return self.loss.total(u, y) + len(y) * self.loss.linear_term * float(point[-1])

    def linear_gradient(self, origin: Floats) -> Floats:
        """The gradient of the loss's linear term, in coordinates centred on `origin`."""
        gradient: Floats = self.loss.linear_term * np.append(-origin, 1.0)
        return gradient

    def origin_of(self, features: Floats) -> Floats:
        """A point among the events to take sums about. Only a free intercept can absorb a shift."""
        origin = np.zeros(self.size)
        if self.intercept:  # The median, which NumPy's own function finds several times slower.
            ordered, n = np.sort(np.ascontiguousarray(features.T)), len(features)
            origin = (ordered[:, (n - 1) // 2] + ordered[:, n // 2]) / 2
        origin[self.extras.of_the_loss] = 0.0  # So that they can be read from centred rows too.
        return origin

    def start(self, origin: Floats) -> Floats:
        """A feasible point that predicts 0 at the origin."""
        return np.append(self.feasible, -self.feasible @ origin)


def centred(point: Floats, origin: Floats) -> Floats:
    """The same model with its intercept replaced by its prediction at `origin`."""
    moved = point.copy()
    moved[-1] += point[:-1] @ origin
    return moved


def uncentred(point: Floats, origin: Floats) -> Floats:
    return centred(point, -origin)

"""A density: the cosine series whose coefficients are the mean of debiased reports."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta

from ..arrays import Floats
from ..clusters import Clusters
from ..contract import Precision, Settings, Spec, Wiring
from ..encoders.series import Series
from ..errors import SettingError
from ..findings import Estimate, Finding, are_narrow_together
from ..privacy.privatizer import Privatizer, privatized_encoder
from .averages import Average, Averager
from .dependence import vector_clusters, widening
from .distributions import distribution
from .intervals import watched_width


class DensitySettings(Settings, frozen=True, tag="density"):
    """The keys of a `density` operator."""

    input: str
    points: Annotated[int, Meta(ge=2, le=1001)] | None = None

    def build(self, wiring: Wiring) -> Density:
        privatizer, series = privatized_encoder(wiring, self.input, Series, "a series")
        return Density(privatizer, series, self.points or 50 * math.ceil(series.width / 16) + 1)


class Density(Averager):
    """Estimates a density at even steps, from private terms of its cosine series."""

    def __init__(self, privatizer: Privatizer, series: Series, points: int) -> None:
        super().__init__(privatizer)
        grid = np.linspace(series.lowest, series.highest, points)
        span = series.highest - series.lowest
        self.names, self.flat = _labels(grid), 1 / span
        self.basis = math.sqrt(2) * series.basis(grid) / span
        """Turns coefficients, in the mechanism's standard form, into heights at the points."""
        self.weights = np.full(points, span / (points - 1))
        self.weights[[0, -1]] /= 2

    def describe(self) -> str:
        return f"density at {len(self.names):,} points, debiased"

    @cached_property
    def spec(self) -> Spec:
        deviation = self.flat * math.sqrt(2 * self.mechanism.variance + self.mechanism.size)
        return Spec("density", Precision(deviation, "density, on average", 10 * self.flat))

    def most_state_bytes(self) -> int:
        return 8 * (self.mechanism.size + 1) ** 2

    def start(self) -> Average:
        return Average.empty(self.mechanism.size, pairs=True)

    def read_clustered(
        self, states: Sequence[Average], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        total = self.start().merge(states)
        if total.n == 0:
            return [Finding(n=0, estimates=dict.fromkeys(self.names, Estimate()))]
        # As for a mean, each coefficient gets one imagined report at the far end.
        squares = total.squares + np.diag((self.mechanism.max_magnitude + abs(total.mean)) ** 2)
        values = self.flat + self.basis @ total.mean
        stderrs = np.sqrt(((self.basis @ squares) * self.basis).sum(axis=1)) / total.n
        of_terms = vector_clusters(clusterings, self.mechanism.size)
        wider = widening([terms.mapped(self.basis) for terms in of_terms], stderrs**2 * total.n)
        margins, stderrs = watched_width(total.n) * stderrs * wider.interval, stderrs * wider.stderr
        ends = values - margins, values + margins
        found = distribution(total.n, self.names, self.weights, values, stderrs, *ends)
        return [wider.marked(found).judged(are_narrow_together(found.estimates.values()))]


def _labels(grid: Floats) -> list[str]:
    """Name the grid's points, to a thousandth of a step."""
    decimals = 3 - math.floor(math.log10((grid[-1] - grid[0]) / (len(grid) - 1)))
    labels = [f"{round(point, decimals) + 0.0:.15g}" for point in grid.tolist()]
    if len(set(labels)) < len(labels):
        raise SettingError("points", "the series' range is too narrow to tell so many apart")
    return labels

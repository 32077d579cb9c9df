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
from .among_answers import if_all_answer, too_few_answers, with_answered
from .averages import Averager, Sums
from .dependence import widening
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

    keeps_pairs = True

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
        precision = Precision(deviation, "density, on average", 10 * self.flat)
        return Spec("density", if_all_answer(precision) if self.hiding else precision)

    def most_state_bytes(self) -> int:
        return 8 * (self.row_length + 1) ** 2

    def findings(self, states: Sequence[Sums], clusterings: Sequence[Clusters]) -> list[Finding]:
        total = self.total(states)
        if total.n == 0:
            return [Finding(n=0, estimates=dict.fromkeys(self.names, Estimate()))]
        n, size, terms = total.n, self.mechanism.size, self.ratios(total)
        covariance = total.squares[-size:, -size:] / n
        np.fill_diagonal(covariance, terms.variances)
        heights = terms._replace(
            numerators=self.basis @ terms.numerators,
            variances=((self.basis @ covariance) * self.basis).sum(axis=1),
            covariances=self.basis @ terms.covariances,
        )
        likely = self.basis @ terms.values.clip(-1, 1)
        residuals = [own.mapped(self.basis) for own in self.clusters(clusterings, terms.values)]
        wider = widening(residuals, heights.residual_variances(likely))
        lower, upper = (self.flat + end for end in heights.ends(watched_width(n) * wider.interval))
        if np.isinf(upper).any():
            found = too_few_answers(n, self.names, [(0.0, None)] * len(self.names))
        else:
            values, stderrs = self.flat + heights.values, heights.stderrs(likely) * wider.stderr
            found = distribution(n, self.names, self.weights, values, stderrs, lower, upper)
            found = found.judged(are_narrow_together(found.estimates))
        found = wider.marked(found)
        return [with_answered(found, terms, clusterings) if self.hiding else found]


def _labels(grid: Floats) -> list[str]:
    """Name the grid's points, to a thousandth of a step."""
    decimals = 3 - math.floor(math.log10((grid[-1] - grid[0]) / (len(grid) - 1)))
    labels = [f"{round(point, decimals) + 0.0:.15g}" for point in grid.tolist()]
    if len(set(labels)) < len(labels):
        raise SettingError("points", "the series' range is too narrow to tell so many apart")
    return labels

"""Any number of quantiles from one report of a bin, with no plan."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import numpy as np
import scipy
from msgspec import Meta

from ..arrays import Floats
from ..clusters import Clusters
from ..codes import WarningCode
from ..contract import Precision, Settings, Spec, Wiring
from ..encoders.bins import Bins
from ..errors import refuse_repeats
from ..findings import WIDE_SHARE, Estimate, Finding, known
from ..privacy.privatizer import Privatizer, privatized_encoder
from ..protocols import Migrates
from .among_answers import if_all_answer, too_few_answers, with_answered
from .dependence import Widening
from .histogram import CategoryCounts, Histogram
from .intervals import ALPHA, watched_width
from .ratios import Ratios
from .share_sums import ShareSums, subset_of


class DistributionSettings(Settings, frozen=True, tag="distribution"):
    """The keys of a `distribution` operator."""

    input: str
    quantiles: Annotated[tuple[Annotated[float, Meta(gt=0, lt=1)], ...], Meta(max_length=100)] = (
        0.5,
    )

    def build(self, wiring: Wiring) -> Distribution:
        return Distribution(
            *privatized_encoder(wiring, self.input, Bins, "a `bins`"), self.quantiles
        )


class Distribution(Histogram, Migrates[CategoryCounts]):
    """Estimates quantiles, and the share up to each edge, from a private histogram of bins."""

    adaptable_keys = ("quantiles",)

    def __init__(self, privatizer: Privatizer, bins: Bins, quantiles: Sequence[float]) -> None:
        super().__init__(privatizer, subset_of(privatizer))
        self.edges, self.quantiles = bins.edges, quantiles
        self.estimate_names = [f"p{100 * q:.10g}" for q in quantiles]
        refuse_repeats("quantiles", self.estimate_names)
        self.estimate_names += [f"<= {edge}" for edge in bins.edge_names]
        self._up_to = np.tri(len(self.edges), len(self.names))

    def describe(self) -> str:
        return f"quantiles, and the share up to each of {len(self.edges)} edges"

    @cached_property
    def spec(self) -> Spec:
        even, first = np.full(len(self.names), 1 / len(self.names)), int(self.hides)
        covariance = self.mechanism.covariance(np.pad(even, (first, 0)))[first:, first:]
        residuals = self._up_to - (self._up_to @ even)[:, None]
        variance = np.diag(residuals @ covariance @ residuals.T).max()
        precision = Precision(math.sqrt(variance), "share up to an edge")
        return Spec("distribution", if_all_answer(precision) if self.hides else precision)

    def findings(
        self, states: Sequence[CategoryCounts], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        if not any(state.reports for state in states):
            return [Finding(n=0, estimates=dict.fromkeys(self.estimate_names, Estimate()))]
        sums = ShareSums(self, states, clusterings)
        ratios = sums.ratios(self._up_to, np.ones(self._up_to.shape))
        wider = sums.widening(self._up_to - ratios.values.clip(0, 1)[:, None])
        found = self._finding(ratios, wider)
        return [with_answered(found, ratios, clusterings) if self.hides else found]

    def _finding(self, ratios: Ratios, wider: Widening) -> Finding:
        """From the shares of the answers that are up to each edge."""
        n, shares = ratios.n, ratios.values
        lower, upper = ratios.ends(watched_width(n) * wider.interval)
        if np.isinf(upper).any():
            ranges = [(None, None)] * len(self.quantiles) + [(0.0, 1.0)] * len(shares)
            return wider.marked(too_few_answers(n, self.estimate_names, ranges))
        errors, lower, upper = ratios.stderrs(shares.clip(0, 1)), lower.clip(0, 1), upper.clip(0, 1)
        rising = scipy.optimize.isotonic_regression(shares, weights=errors**-2).x.clip(0, 1)
        # A quantile's interval rests on every edge at once.
        band = ratios.ends(watched_width(n, ALPHA / len(shares)) * wider.interval)
        quantiles = [self._quantile(q, rising, *band) for q in self.quantiles]
        rows = zip(shares.clip(0, 1), errors * wider.stderr, lower, upper, strict=True)
        estimates = [*quantiles, *(Estimate.of(*row) for row in rows)]
        found = Finding(n=n, estimates=dict(zip(self.estimate_names, estimates, strict=True)))
        named = [*zip(self.estimate_names, quantiles, strict=False)]
        outside = [name for name, own in named if own.value is None]
        unsure = [name for name, own in named if own.value is not None and math.isinf(own.width)]
        found = wider.marked(found).warned_about(WarningCode.AT_RANGE_EDGE, outside)
        # The shares decide, as a quantile can be placed no better than between two edges.
        edges = self.estimate_names[len(quantiles) :]
        is_narrow = dict(zip(edges, (upper - lower <= WIDE_SHARE).tolist(), strict=True))
        return found.warned_about(WarningCode.UNDETERMINED, unsure).judged(is_narrow)

    def _quantile(self, q: float, rising: Floats, least: Floats, most: Floats) -> Estimate:
        """Interpolate a quantile within its bin. The outer bins are open, and give no value."""
        lower = self.edges[most < q].max(initial=-math.inf)
        upper = self.edges[least >= q].min(initial=math.inf)
        if (after := int(np.searchsorted(rising, q))) == 0:
            return Estimate(upper=known(upper))
        if after == len(rising):
            return Estimate(lower=known(lower))
        around = slice(after - 1, after + 1)
        value = float(np.interp(q, rising[around], self.edges[around]))
        return Estimate.of(value, math.nan, min(lower, value), max(upper, value))

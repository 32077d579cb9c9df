"""The mean of numbers or vectors: a running average of debiased reports."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..clusters import Clusters
from ..codes import WarningCode
from ..contract import Field, Precision, Settings, Spec, Wiring
from ..domains import Ranges
from ..errors import SettingError
from ..findings import NARROW_SHARE, WIDE_SHARE, Estimate, Finding
from ..privacy.privatizer import Privatizer
from .averages import Average, Averager
from .dependence import vector_widening
from .intervals import watched_width


class MeanSettings(Settings, frozen=True, tag="mean"):
    """The keys of a `mean` operator."""

    input: str

    def build(self, wiring: Wiring) -> Mean:
        source = wiring.source("input", Field(self.input, "number"))
        if isinstance(source, Privatizer) and isinstance(source.domain, Ranges):
            return Mean(source, source.domain)
        raise SettingError(
            "input", "must be a privatizer with a `range`, a `norm` or several inputs"
        )


class Mean(Averager):
    """Estimates the mean of a private number, or of each entry of a private vector."""

    def __init__(self, privatizer: Privatizer, domain: Ranges) -> None:
        super().__init__(privatizer)
        self.domain, self.half_widths = domain, (domain.highest - domain.lowest) / 2

    def describe(self) -> str:
        return "mean, debiased" if self.mechanism.size == 1 else "mean of each, debiased"

    @cached_property
    def spec(self) -> Spec:
        mechanism, widest = self.mechanism, float(self.half_widths.max())
        # The values' own variance adds at most 1, or for a ball 1 over all coordinates.
        own = 1 / mechanism.size if mechanism.shape == "ball" else 1
        variance = min(mechanism.variance / mechanism.size + own, mechanism.max_magnitude**2)
        measure = "mean" if np.ptp(self.half_widths) == 0 else "mean with the widest range"
        return Spec(
            precision=Precision(widest * math.sqrt(variance), measure, 2 * widest),
            meanings={self.domain.names[0]: "its mean"} if mechanism.size == 1 else {},
        )

    def most_state_bytes(self) -> int:
        return 8 * (2 * self.mechanism.size + 1)

    def start(self) -> Average:
        return Average.empty(self.mechanism.size)

    def read_clustered(
        self, states: Sequence[Average], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        total = self.start().merge(states)
        if total.n == 0:
            return [Finding(n=0, estimates=dict.fromkeys(self.domain.names, Estimate()))]
        # One imagined report at the far end keeps a rare value from being taken for impossible.
        errors = (
            np.sqrt(total.squares + (self.mechanism.max_magnitude + abs(total.mean)) ** 2) / total.n
        )
        wider = vector_widening(clusterings, errors**2 * total.n)
        margins = watched_width(total.n) * errors * wider.interval
        values, lower, upper = (
            self.domain.restore(np.clip(total.mean + side * margins, -1, 1)) for side in (0, -1, 1)
        )
        rows = zip(values, errors * wider.stderr * self.half_widths, lower, upper, strict=True)
        estimates = {n: Estimate.of(*row) for n, row in zip(self.domain.names, rows, strict=True)}
        found = Finding(n=total.n, estimates=estimates)
        found = wider.marked(found.warned(WarningCode.AT_RANGE_EDGE, abs(total.mean).max() >= 1))
        spanned = zip(estimates.values(), 2 * self.half_widths, strict=True)
        is_narrow = all(e.is_narrow(NARROW_SHARE * span, WIDE_SHARE * span) for e, span in spanned)
        return [found.judged(is_narrow)]

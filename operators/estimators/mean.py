"""The mean of numbers or vectors: a running average of debiased reports."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from ..clusters import Clusters
from ..codes import WarningCode
from ..contract import Field, Precision, Settings, Spec, Wiring
from ..domains import Ranges
from ..errors import SettingError
from ..findings import NARROW_SHARE, WIDE_SHARE, Estimate, Finding
from ..privacy.privatizer import Privatizer
from .among_answers import if_all_answer, too_few_answers, with_answered
from .averages import Averager, ExactSums, Sums
from .dependence import Widening, vector_widening
from .intervals import watched_width
from .ratios import Ratios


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
        mechanism = self.hiding.inner if self.hiding else self.mechanism
        widest = float(self.half_widths.max())
        # The values' own variance adds at most 1, or for a ball 1 over all coordinates.
        own = 1 / mechanism.size if mechanism.shape == "ball" else 1
        variance = min(mechanism.variance / mechanism.size + own, mechanism.max_magnitude**2)
        variance = self.hiding.inflated(variance, 1) if self.hiding else variance
        measure = "mean" if np.ptp(self.half_widths) == 0 else "mean with the widest range"
        precision = Precision(widest * math.sqrt(variance), measure, 2 * widest)
        meaning = "its mean among answers" if self.hiding else "its mean"
        return Spec(
            precision=if_all_answer(precision) if self.hiding else precision,
            meanings={self.domain.names[0]: meaning} if mechanism.size == 1 else {},
        )

    def most_state_bytes(self) -> int:
        return 8 * (2 * self.row_length + 1) + 8 * self.row_length * (self.state_type is ExactSums)

    def findings(self, states: Sequence[Sums], clusterings: Sequence[Clusters]) -> list[Finding]:
        total = self.total(states)
        if total.n == 0:
            return [Finding(n=0, estimates=dict.fromkeys(self.domain.names, Estimate()))]
        ratios = self.ratios(total)
        means = ratios.values.clip(-1, 1)
        wider = vector_widening(self.clusters(clusterings, means), ratios.residual_variances(means))
        found = wider.marked(self._finding(ratios, wider))
        return [with_answered(found, ratios, clusterings) if self.hiding else found]

    def _finding(self, ratios: Ratios, wider: Widening) -> Finding:
        n, domain, means = ratios.n, self.domain, ratios.values.clip(-1, 1)
        ends = ratios.ends(watched_width(n) * wider.interval)
        if np.isinf(ends).any():
            ranges = np.column_stack([domain.lowest, domain.highest]).tolist()
            return too_few_answers(n, domain.names, ranges)
        # Far past an edge, a mean is no surer than at the edge.
        is_past = (ends[0] >= 1) | (ends[1] <= -1)
        lowest, highest = (end - is_past * (ratios.values - means) for end in ends)
        ends = lowest, highest
        values, lower, upper = (domain.restore(own.clip(-1, 1)) for own in (means, *ends))
        errors = ratios.stderrs(means) * wider.stderr * self.half_widths
        rows = zip(values, errors, lower, upper, strict=True)
        estimates = {name: Estimate.of(*row) for name, row in zip(domain.names, rows, strict=True)}
        found = Finding(n=n, estimates=estimates)
        found = found.warned_about(WarningCode.AT_RANGE_EDGE, compress(estimates, abs(means) >= 1))
        spanned = zip(estimates.items(), 2 * self.half_widths, strict=True)
        return found.judged(
            {
                name: e.is_narrow(NARROW_SHARE * span, WIDE_SHARE * span)
                for (name, e), span in spanned
            }
        )

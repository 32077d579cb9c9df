"""How one answer varies with others: the share of each combination, and conditional rates."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np
from msgspec.structs import replace

from ..clusters import Clusters
from ..codes import WarningCode
from ..contract import Settings, Spec, Wiring
from ..encoders.cross import Cross
from ..findings import WIDE_SHARE, Estimate, Finding, are_narrow_together
from ..privacy.privatizer import Privatizer, privatized_encoder
from .histogram import CategoryCounts, Histogram
from .intervals import watched_width
from .share_sums import ShareSums, subset_of


class CrosstabSettings(Settings, frozen=True, tag="crosstab"):
    """The keys of a `crosstab` operator."""

    input: str

    def build(self, wiring: Wiring) -> Crosstab:
        return Crosstab(*privatized_encoder(wiring, self.input, Cross, "a `cross`"))


class Crosstab(Histogram):
    """Estimates the share of each combination of answers, and the last answer's rates."""

    def __init__(self, privatizer: Privatizer, cross: Cross) -> None:
        super().__init__(privatizer, subset_of(privatizer))
        *given, last = cross.answers
        self.rate_names = [f"{own} | {', '.join(row)}" for row in product(*given) for own in last]
        rows = np.arange(len(self.names)) // len(last)
        self._same_row = (rows[:, None] == rows).astype(np.float64)

    def describe(self) -> str:
        return f"shares of {len(self.names)} combinations, and of the last answer given the others"

    @cached_property
    def spec(self) -> Spec:
        return super().spec._replace(shape="crosstab")

    def findings(
        self, states: Sequence[CategoryCounts], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        (joint,) = super().findings(states, clusterings)
        rates = [Estimate()] * len(self.names)
        if joint.n:
            rates = self._rates(ShareSums(self, states, clusterings))
        estimates = joint.estimates | dict(zip(self.rate_names, rates, strict=True))
        found = replace(joint, estimates=estimates)
        # A row that may be empty has no rates to wait for, so only its shares are judged.
        empty = [name for name in self.rate_names if estimates[name].value is None]
        if len(empty) == len(rates):
            return [found.warned(WarningCode.UNDETERMINED, bool(joint.n)).judged(False)]
        return [
            found.judged(are_narrow_together(estimates, WIDE_SHARE) | dict.fromkeys(empty, True))
        ]

    def _rates(self, sums: ShareSums) -> list[Estimate]:
        """Each cell's share of its row, which is from 0 to 1 while the row may be empty."""
        cells = np.eye(len(self.names))
        ratios = sums.ratios(cells, self._same_row)
        rates = np.where(np.greater(ratios.denominators, 0), ratios.values.clip(0, 1), 0.5)
        wider = sums.widening(cells - rates[:, None] * self._same_row)
        lower, upper = ratios.ends(watched_width(sums.n) * wider.interval)
        errors = ratios.stderrs(rates) * wider.stderr
        parts = zip(rates, errors, lower.clip(0, 1), upper.clip(0, 1), strict=True)
        return [
            Estimate.of(*row) if is_known else Estimate(None, None, 0.0, 1.0)
            for is_known, row in zip(np.isfinite(upper), parts, strict=True)
        ]

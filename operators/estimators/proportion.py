"""The share of yes answers: a running average of reports, debiased."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ..contract import Column, Estimator, Field, Settings, Transform, Wiring
from ..findings import Estimate, Finding
from ..privacy.privatizer import Privatizer
from .intervals import ONE_LOOK, share_interval


class ProportionSettings(Settings, frozen=True, tag="proportion"):
    input: str

    def build(self, wiring: Wiring) -> Proportion:
        return Proportion(wiring.source("input", Field(self.input, "yes_no")))


class Tally(Struct):
    reports: int = 0
    ones: int = 0


class Proportion(Estimator[Tally]):
    state_type = Tally

    def __init__(self, source: Field | Transform) -> None:
        self.inputs = (source,)
        self.mechanism = source.mechanism if isinstance(source, Privatizer) else None
        self.contrast = self.mechanism.contrast if self.mechanism else 1.0

    def describe(self) -> str:
        return "share of yes, debiased" if self.mechanism else "share of yes"

    def precision(self, events: int) -> str:
        return f"±{ONE_LOOK / (2 * self.contrast * math.sqrt(events)):.2g}"

    def most_state_bytes(self) -> int:
        return 16

    def start(self) -> Tally:
        return Tally()

    def update(self, state: Tally, columns: Sequence[Column]) -> None:
        reports = columns[0].values
        state.reports += len(reports) - int(np.count_nonzero(np.isnan(reports)))
        state.ones += int(np.count_nonzero(reports == 1))

    def read(self, states: Sequence[Tally]) -> list[Finding]:
        n = sum(state.reports for state in states)
        ones = sum(state.ones for state in states)
        if n == 0:
            return [Finding(n=0, estimates={"proportion": Estimate()})]
        share = ones / n
        value, lower, upper = (self._debias(r) for r in (share, *share_interval(ones, n)))
        # Privacy noise remains even when every report happens to agree.
        variance = max(share * (1 - share) / self.contrast**2, (self.contrast**-2 - 1) / 4)
        return [
            Finding(
                n=n,
                warnings=("at_range_edge",) if value in (0, 1) else (),
                estimates={"proportion": Estimate.of(value, math.sqrt(variance / n), lower, upper)},
            )
        ]

    def _debias(self, share: float) -> float:
        return min(max(self.mechanism.debias(share), 0.0), 1.0) if self.mechanism else share

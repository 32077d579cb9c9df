"""The share of yes answers: a running average of reports, debiased."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from ..arrays import Edges, Floats, as_yes_no, sums_of_parts
from ..clusters import Clusters
from ..codes import SkipCause, WarningCode
from ..contract import (
    Column,
    DriftTest,
    Field,
    Operator,
    Precision,
    Settings,
    Spec,
    Transform,
    Wiring,
    subject_of,
)
from ..domains import Choice
from ..encoders.threshold import Threshold
from ..errors import SettingError
from ..findings import NARROW_SHARE, WIDE_SHARE, Estimate, Finding
from ..privacy.mechanisms.randomized_response import RandomizedResponse
from ..privacy.mechanisms.subset import Subset
from ..privacy.privatizer import Privatizer
from .among_answers import (
    if_all_answer,
    too_few_answers,
    with_answered,
)
from .dependence import widening, widening_without_spread
from .histogram import CategoryCounts, Histogram
from .impossible import Ceilings, ReportEstimator, count_limits
from .intervals import share_intervals, watched_width


class ProportionSettings(Settings, frozen=True, tag="proportion"):
    """The keys of a `proportion` operator."""

    input: str
    default: bool | None = None

    def build(self, wiring: Wiring) -> Proportion | HiddenProportion:
        default = None if self.default is None else float(self.default)
        source = wiring.source("input", Field(self.input, "yes_no", default=default))
        if not isinstance(source, Privatizer):
            domain = source.domain if isinstance(source, Transform) else None
            if isinstance(domain, Choice) and len(domain.names) > 2:
                raise SettingError("input", f"{self.input!r} is no yes/no; use a `threshold`")
            return Proportion(source, None)
        if isinstance(source.mechanism, RandomizedResponse):
            return Proportion(source, source.mechanism)
        if isinstance(source.mechanism, Subset) and source.domain.shape == "yes_no":
            return HiddenProportion(source, source.mechanism)
        raise SettingError("input", f"{self.input!r} reports no yes/no; use `histogram` or `mean`")


class Tally(Struct):
    """The state of a proportion: how many reports it has had, and how many said yes."""

    reports: int = 0
    ones: int = 0


class Proportion(ReportEstimator[Tally]):
    """Estimates the share of yes, from plain answers or from randomized response."""

    state_type, drift_test = Tally, DriftTest(2)

    def __init__(self, source: Field | Transform, mechanism: RandomizedResponse | None) -> None:
        self.inputs, self.mechanism = (source,), mechanism
        self.contrast = self.mechanism.contrast if self.mechanism else 1.0
        self._takes_any_number = isinstance(source, Transform) and source.domain is None

    def describe(self) -> str:
        return "share of yes, debiased" if self.mechanism else "share of yes"

    @cached_property
    def spec(self) -> Spec:
        return Spec(
            precision=Precision(1 / (2 * self.contrast), "share"),
            meanings={"proportion": f"the share of events in which {_question(self)}"},
            skip_cause=SkipCause.MISSING,
        )

    def most_state_bytes(self) -> int:
        return 16

    def start(self) -> Tally:
        return Tally()

    def update(self, state: Tally, columns: Sequence[Column]) -> None:
        if size := len(columns[0].values):
            self.update_parts([state], columns, [0, size])

    def update_parts(
        self, states: Sequence[Tally], columns: Sequence[Column], edges: Edges
    ) -> None:
        tallies = self.summarise_parts(columns, edges).tolist()
        for state, (reports, ones) in zip(states, tallies, strict=True):
            state.reports, state.ones = state.reports + int(reports), state.ones + int(ones)

    def summarise(self, columns: Sequence[Column]) -> Floats:
        self.update(block := Tally(), columns)
        return np.array([block.reports, block.ones], np.float64)

    def summarise_parts(self, columns: Sequence[Column], edges: Edges) -> Floats:
        # A product is a yes/no by the same rule as a field.
        values = columns[0].values.ravel()
        reports = as_yes_no(values) if self._takes_any_number else values
        summaries = np.array([np.subtract(edges[1:], edges[:-1]), sums_of_parts(reports, edges)])
        if math.isnan(summaries.sum()):
            summaries[:] = [sums_of_parts(own, edges) for own in (~np.isnan(reports), reports == 1)]
        return summaries.T

    def limits(self, states: Sequence[Tally]) -> list[Ceilings]:
        if not self.mechanism:
            return []
        n, ones = sum(own.reports for own in states), sum(own.ones for own in states)
        return count_limits(ones, n, self.mechanism.flip_chance, 1 - self.mechanism.flip_chance)

    def findings(self, states: Sequence[Tally], clusterings: Sequence[Clusters]) -> list[Finding]:
        n = sum(state.reports for state in states)
        ones = sum(state.ones for state in states)
        if n == 0:
            return [Finding(n=0, estimates={"proportion": Estimate()})]
        share = ones / n
        wider = widening(clusterings, np.array([share * (1 - share)]))
        if ones in (0, n):
            wider = widening_without_spread(clusterings)
        worth = wider.interval**-2
        value, lower, upper = self._value_and_ends(share, worth * n)
        if self.mechanism and lower == upper:  # Far past an edge, it is no surer than at the edge.
            edge = float(self.mechanism.report_chance(value))
            _, lower, upper = self._value_and_ends(edge, worth * n)
        # Privacy noise remains even when every report happens to agree.
        variance = max(share * (1 - share) / self.contrast**2, (self.contrast**-2 - 1) / 4)
        estimate = Estimate.of(value, math.sqrt(variance / n) * wider.stderr[0], lower, upper)
        return [wider.marked(_finding(n, estimate))]

    def _value_and_ends(self, share: float, n: Floats) -> Floats:
        shares = np.concatenate([[share], *share_intervals(share * n, n)])
        return self.mechanism.debias(shares).clip(0, 1) if self.mechanism else shares


class HiddenProportion(Histogram):
    """Estimates the share of yes among answers, from reports of no answer, no or yes."""

    def describe(self) -> str:
        return "share of yes among answers, debiased"

    @cached_property
    def spec(self) -> Spec:
        of_each = super().spec.precision
        assert of_each
        precision = if_all_answer(Precision(of_each.deviation, "share"))
        return Spec(
            None, precision, {"proportion": f"the share of answers in which {_question(self)}"}
        )

    def findings(
        self, states: Sequence[CategoryCounts], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        if not any(state.reports for state in states):
            return [Finding(n=0, estimates={"proportion": Estimate()})]
        ratios, wider = self._ratios(states, clusterings)
        if not np.sum([state.counts[1:] for state in states], axis=0).all():
            wider = widening_without_spread(clusterings)
        values = ratios.values.clip(0, 1)
        ends = np.array(ratios.ends(watched_width(ratios.n) * wider.interval))[:, -1]
        if np.isinf(ends).any():
            found = too_few_answers(ratios.n, ["proportion"], [(0.0, 1.0)])
        else:
            stderr = (ratios.stderrs(values) * wider.stderr)[-1]
            estimate = Estimate.of(values[-1], stderr, *ends.clip(0, 1))
            found = _finding(ratios.n, estimate)
        return [with_answered(wider.marked(found), ratios, clusterings)]


def _finding(n: int, share: Estimate) -> Finding:
    found = Finding(n=n, estimates={"proportion": share})
    found = found.warned_about(WarningCode.AT_RANGE_EDGE, ["proportion"] * (share.value in (0, 1)))
    return found.judged(share.is_narrow(NARROW_SHARE, WIDE_SHARE))


def _question(proportion: Operator) -> str:
    (source,) = proportion.inputs
    (source,) = source.inputs if isinstance(source, Privatizer) else proportion.inputs
    question = source.question if isinstance(source, Threshold) else "yes"
    return f"{subject_of(proportion)} is {question}"

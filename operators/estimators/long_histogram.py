"""The share of each of very many categories: a count of each report, decoded when it is read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ..arrays import Floats, Ints
from ..clusters import Clusters
from ..contract import MOST_SIGNALS, Column, DriftTest, Precision, Spec
from ..findings import Estimate, Finding
from ..privacy.mechanisms.codebook import split_mix
from ..privacy.mechanisms.mechanism import Mechanism
from ..privacy.mechanisms.projective import Projective
from ..privacy.privatizer import Privatizer, usable_reports
from .among_answers import category_ratios, if_all_answer, shares_among_answers, with_answered
from .dependence import unlisted_widening, vector_summary
from .distributions import distribution
from .impossible import Ceilings, ReportEstimator, count_limits
from .intervals import share_intervals

SIGNAL_BITS = np.min_scalar_type(2**MOST_SIGNALS - 1)  # The narrowest type is the quickest.


class ReportCounts(Struct):
    """How often each possible report has come, in the narrowest type that holds the counts."""

    counts: NDArray[Any]


class ReportCounter(ReportEstimator[ReportCounts]):
    """The base of estimators that only count each possible report, and decode when read."""

    state_type, drift_test = ReportCounts, DriftTest(1 + MOST_SIGNALS)
    mechanism: Mechanism

    def most_state_bytes(self) -> int:
        return 4 * math.prod(self.mechanism.alphabet)

    def start(self) -> ReportCounts:
        return ReportCounts(np.zeros(math.prod(self.mechanism.alphabet), np.uint8))

    def update(self, state: ReportCounts, columns: Sequence[Column]) -> None:
        seen, added = np.unique(self._positions(columns), return_counts=True)
        counts = state.counts[seen] + added
        wide = np.promote_types(state.counts.dtype, np.min_scalar_type(counts.max(initial=0)))
        state.counts = state.counts.astype(wide, copy=False)
        state.counts[seen] = counts

    def summarise(self, columns: Sequence[Column]) -> Floats:
        """Sums of bits of the reports' hashes, from which drift and dependence are judged."""
        positions = self._positions(columns)
        hashes = split_mix(positions.astype(np.uint64) + np.uint64(1)).astype(SIGNAL_BITS)
        bits = [np.count_nonzero(hashes & (1 << bit)) for bit in range(MOST_SIGNALS)]
        return vector_summary(len(positions), np.array(bits, np.float64))

    def _positions(self, columns: Sequence[Column]) -> Ints:
        """Each usable report's position among the counts."""
        return usable_reports(columns[0].values)


def total_counts(states: Sequence[ReportCounts]) -> Floats:
    return np.asarray(sum((state.counts.astype(np.float64) for state in states), np.zeros(1)))


def support_limits(mechanism: Projective, counts: Floats) -> list[Ceilings]:
    """For the reports that support each point, from one or more rows of counts of reports."""
    supports, n = mechanism.support_counts(counts), counts.sum(axis=-1, keepdims=True)
    return count_limits(supports, n, mechanism.other_chance, mechanism.true_chance)


class LongHistogram(ReportCounter):
    """Estimates the share of each of very many categories, from projective geometry response."""

    mechanism: Projective

    def __init__(self, privatizer: Privatizer, mechanism: Projective) -> None:
        self.inputs, self.mechanism, self.names = (privatizer,), mechanism, privatizer.domain.names
        self.hides = privatizer.hides
        """If so, the first point is no answer, and the categories follow it."""

    def describe(self) -> str:
        return f"shares of {len(self.names) - 1:,} categories and of other, debiased"

    @cached_property
    def spec(self) -> Spec:
        rare = self.mechanism.other_chance
        deviation = math.sqrt(rare * (1 - rare)) / self.mechanism.contrast
        precision = Precision(deviation, "each small share")
        return Spec("histogram", if_all_answer(precision) if self.hides else precision)

    def findings(
        self, states: Sequence[ReportCounts], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        mechanism, reports = self.mechanism, total_counts(states)
        if not (n := int(reports.sum())):
            return [Finding(n=0, estimates=dict.fromkeys(self.names, Estimate()))]
        if self.hides:
            return [self._among_answers(reports, clusterings)]
        supports = mechanism.support_counts(reports)
        chances = np.clip(supports / n, mechanism.other_chance, mechanism.true_chance)
        variances, size = chances * (1 - chances), len(self.names)
        values = mechanism.debias_shares(supports[:size] / n)
        wider = unlisted_widening(clusterings, variances[:size] / mechanism.contrast**2, values)
        # Categories with equal counts have equal intervals, and most counts are shared.
        counts, first, places = np.unique(supports[:size], return_index=True, return_inverse=True)
        worth = wider.interval[first] ** -2
        ends = (
            mechanism.debias_shares(e)[places] for e in share_intervals(worth * counts, worth * n)
        )
        lower, upper = (end.clip(max=1) for end in ends)
        stderrs = np.sqrt(variances[:size] / n) / mechanism.contrast * wider.stderr
        return [
            wider.marked(distribution(n, self.names, np.ones(size), values, stderrs, lower, upper))
        ]

    def limits(self, states: Sequence[ReportCounts]) -> list[Ceilings]:
        return support_limits(self.mechanism, total_counts(states))

    def _among_answers(self, reports: Floats, clusterings: Sequence[Clusters]) -> Finding:
        mechanism, n = self.mechanism, int(reports.sum())
        blank = reports * (np.arange(len(reports)) % mechanism.prime == 0)  # They support point 0.
        supports, both = (
            mechanism.support_counts(np.array([reports, blank]))[:, : mechanism.size] / n
        )
        chances = np.clip(supports, mechanism.other_chance, mechanism.true_chance)
        ratios = category_ratios(
            n,
            mechanism.debias_shares(supports),
            chances * (1 - chances) / mechanism.contrast**2,
            (both - supports * supports[0])[1:] / mechanism.contrast**2,
            mechanism.contrast,
        )
        variances = ratios.residual_variances(ratios.values.clip(0, 1))
        wider = unlisted_widening(clusterings, variances, ratios.numerators)
        found = wider.marked(shares_among_answers(self.names, ratios, wider))
        return with_answered(found, ratios, clusterings, is_summed=False)

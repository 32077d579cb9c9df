"""The share of each of very many categories: a count of each report, decoded when it is read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ..arrays import Floats
from ..clusters import Clusters
from ..contract import MOST_SIGNALS, Column, DriftTest, Precision, Spec
from ..findings import Estimate, Finding
from ..privacy.mechanisms.codebook import split_mix
from ..privacy.mechanisms.projective import Projective
from ..privacy.privatizer import Privatizer, usable_reports
from .dependence import ClusterRobust, unlisted_widening, vector_summary
from .distributions import distribution
from .intervals import share_intervals

SIGNAL_BITS = np.min_scalar_type(2**MOST_SIGNALS - 1)  # The narrowest type is the quickest.


class ReportCounts(Struct):
    counts: NDArray[Any]

    @classmethod
    def empty(cls, size: int) -> ReportCounts:
        return cls(np.zeros(size, np.uint8))

    def add(self, reports: NDArray[Any]) -> None:
        """The counts take as few bytes as they can, since they are many."""
        seen, added = np.unique(reports, return_counts=True)
        counts = self.counts[seen] + added
        wide = np.promote_types(self.counts.dtype, np.min_scalar_type(counts.max(initial=0)))
        self.counts = self.counts.astype(wide, copy=False)
        self.counts[seen] = counts


def total_counts(states: Sequence[ReportCounts]) -> Floats:
    return np.asarray(sum((state.counts.astype(np.float64) for state in states), np.zeros(1)))


def hashed_summary(reports: NDArray[Any]) -> Floats:
    """Sums of bits of the reports' hashes, from which drift and dependence are judged."""
    hashes = split_mix(reports.astype(np.uint64) + np.uint64(1)).astype(SIGNAL_BITS)
    bits = [np.count_nonzero(hashes & (1 << bit)) for bit in range(MOST_SIGNALS)]
    return vector_summary(len(reports), np.array(bits, np.float64))


class LongHistogram(ClusterRobust[ReportCounts]):
    """Estimates the share of each of very many categories, from projective geometry response."""

    state_type, drift_test = ReportCounts, DriftTest(1 + MOST_SIGNALS)

    def __init__(self, privatizer: Privatizer, mechanism: Projective) -> None:
        self.inputs, self.mechanism, self.names = (privatizer,), mechanism, privatizer.domain.names

    def describe(self) -> str:
        return f"shares of {len(self.names) - 1:,} categories and of other, debiased"

    @cached_property
    def spec(self) -> Spec:
        rare = self.mechanism.other_chance
        deviation = math.sqrt(rare * (1 - rare)) / self.mechanism.contrast
        return Spec("histogram", Precision(deviation, "each small share"))

    def most_state_bytes(self) -> int:
        return 4 * self.mechanism.alphabet[0]

    def start(self) -> ReportCounts:
        return ReportCounts.empty(self.mechanism.alphabet[0])

    def update(self, state: ReportCounts, columns: Sequence[Column]) -> None:
        state.add(usable_reports(columns[0].values))

    def summarise(self, columns: Sequence[Column]) -> Floats:
        return hashed_summary(usable_reports(columns[0].values))

    def read_clustered(
        self, states: Sequence[ReportCounts], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        mechanism, reports = self.mechanism, total_counts(states)
        if not (n := int(reports.sum())):
            return [Finding(n=0, estimates=dict.fromkeys(self.names, Estimate()))]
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

"""The share of each category: counts of the reports that name it, debiased."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from ..arrays import Floats, Ints
from ..clusters import Clusters
from ..codes import WarningCode
from ..contract import (
    Column,
    DriftTest,
    Field,
    Precision,
    Settings,
    Spec,
    Wiring,
    folded,
)
from ..errors import SettingError
from ..findings import Estimate, Finding
from ..privacy.mechanisms.projective import Projective
from ..privacy.mechanisms.subset import Subset
from ..privacy.privatizer import Privatizer, usable_reports
from .dependence import (
    MOST_COLUMNS,
    ClusterRobust,
    vector_clusters,
    vector_summary,
    vector_summary_size,
    vector_widening,
)
from .distributions import distribution
from .intervals import share_intervals
from .long_histogram import LongHistogram


class HistogramSettings(Settings, frozen=True, tag="histogram"):
    """The keys of a `histogram` operator."""

    input: str

    def build(self, wiring: Wiring) -> Histogram | LongHistogram:
        source = wiring.source("input", Field(self.input, "number"))
        if isinstance(source, Privatizer) and isinstance(source.mechanism, Subset):
            return Histogram(source, source.mechanism, wiring.min_group_size)
        if isinstance(source, Privatizer) and isinstance(source.mechanism, Projective):
            return LongHistogram(source, source.mechanism)
        raise SettingError("input", "must be a privatizer that has `categories`")


class CategoryCounts(Struct, omit_defaults=True):
    """The state of a histogram: its reports, and how many of them named each category."""

    reports: int
    counts: Ints
    earlier: dict[int, int] = {}
    """How many reports were made under each shorter list of categories, by that list's length."""


class Histogram(ClusterRobust[CategoryCounts]):
    """Estimates the share of each category, from reports of the subset mechanism.

    A report under a shorter list has that list's length as its centre, and is padded with -1.
    It says nothing of the later categories, nor of `other`, which then included them.
    """

    state_type = CategoryCounts

    def __init__(self, privatizer: Privatizer, mechanism: Subset, fewest_reports: int = 1) -> None:
        self.inputs, self.mechanism, self.names = (privatizer,), mechanism, privatizer.domain.names
        self.drift_test = DriftTest(vector_summary_size(len(self.names)))
        self.fewest_reports = fewest_reports

    def describe(self) -> str:
        return f"shares of {len(self.names) - 1:,} categories and of other, debiased"

    @cached_property
    def spec(self) -> Spec:
        worst = min(max(0.5, self.mechanism.other_chance), self.mechanism.true_chance)
        deviation = math.sqrt(worst * (1 - worst)) / self.mechanism.contrast
        return Spec("histogram", Precision(deviation, "each share"))

    def most_state_bytes(self) -> int:
        return 8 * (len(self.names) + 1) + 16 * min(len(self.names), 256)

    def start(self) -> CategoryCounts:
        return CategoryCounts(0, np.zeros(len(self.names), np.int64))

    def update(self, state: CategoryCounts, columns: Sequence[Column]) -> None:
        reports = usable_reports(columns[0].values)
        state.reports += len(reports)
        if (centres := columns[0].centres) is not None and centres.any():
            lengths = centres[~np.isnan(columns[0].values[:, 0])]
            state.earlier = dict(Counter(state.earlier) + Counter(lengths[lengths > 0].tolist()))
            limits = np.where(lengths > 0, lengths, len(self.names))[:, None]
            reports = reports[(reports >= 0) & (reports < limits)]
        state.counts += np.bincount(reports.ravel(), minlength=len(self.names))

    def lengthen(self, state: CategoryCounts) -> int:
        """Carry on from a state of fewer categories. Returns how many it had."""
        length = len(state.counts) - 1
        state.earlier = state.earlier | {length: state.reports - sum(state.earlier.values())}
        state.counts = np.pad(state.counts[:length], (0, len(self.names) - length))
        return length

    def lengthened_summary(self, summary: Floats, length: int) -> Floats:
        sums = summary[-min(length + 1, MOST_COLUMNS) :][:length]
        return vector_summary(int(summary[0]), np.pad(sums, (0, len(self.names) - len(sums))))

    def summarise(self, columns: Sequence[Column]) -> Floats:
        self.update(block := self.start(), columns)
        return vector_summary(block.reports, block.counts.astype(np.float64))

    def read_clustered(
        self, states: Sequence[CategoryCounts], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        n = sum(state.reports for state in states)
        if n == 0:
            return [Finding(n=0, estimates=dict.fromkeys(self.names, Estimate()))]
        counts = np.sum([state.counts for state in states], axis=0)
        listing, floor, contrast = self._listing(states)
        known, listing = listing >= self.fewest_reports, np.maximum(listing, 1)
        # Privacy noise remains even where no report has named a category.
        chances = np.clip(counts / listing, floor, floor + contrast)
        variances = chances * (1 - chances)
        clusterings = [_as_of_all_reports(c, variances, listing, n) for c in clusterings]
        wider = vector_widening(clusterings, variances * listing / n)
        stderrs, worth = np.sqrt(variances / listing) / contrast, wider.interval**-2
        values, lower, upper = (
            known * (share - floor) / contrast
            for share in (counts / listing, *share_intervals(worth * counts, worth * listing))
        )
        ends, weights = (lower, upper.clip(max=1)), np.ones(len(counts))
        found = distribution(n, self.names, weights, values, stderrs * wider.stderr, *ends)
        for name in (name for name, own in zip(self.names, known, strict=True) if not own):
            found.estimates[name] = Estimate(projected=found.estimates[name].projected)
        return [wider.marked(found).warned(WarningCode.UNDETERMINED, not known.all())]

    def _listing(self, states: Sequence[CategoryCounts]) -> tuple[Floats, Floats, Floats]:
        """For each category, the reports whose list had it. Then their mean chance of naming it if
        it is false, and how much greater that is if it is true."""
        earlier = sum((Counter(state.earlier) for state in states), Counter[int]())
        size, latest = len(self.names), sum(state.reports for state in states) - earlier.total()
        floor, contrast = np.full(
            (2, size), [[self.mechanism.other_chance], [self.mechanism.contrast]]
        )
        listing = np.full(size, float(latest))
        for length, count in (+earlier).items():
            then = Subset(self.mechanism.epsilon, length + 1)
            listing[:length] += count
            floor[:length] += (then.other_chance - floor[:length]) * count / listing[:length]
            contrast[:length] += (then.contrast - contrast[:length]) * count / listing[:length]
        return listing, floor, contrast


def _as_of_all_reports(clusters: Clusters, variances: Floats, listing: Floats, n: int) -> Clusters:
    """Rescale the clusters for categories that only the later reports could name.

    Blocks start again when a category is added, so more of their reports list it than of all.
    """
    if listing.min() == n:
        return clusters
    (finest,) = vector_clusters([clusters], len(listing))
    shares = listing / n, np.minimum(1, listing / clusters.events)
    of_all, of_own = (folded(variances * share, MOST_COLUMNS) for share in shares)
    return finest._replace(deviations=finest.deviations * np.sqrt(of_all / of_own))

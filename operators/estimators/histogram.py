"""The share of each category: counts of the reports that name it, debiased."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..arrays import Edges, Floats, Ints, tally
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
from ..privacy.privatizer import Privatizer, usable_parts
from ..protocols import TakesOlderReports
from .among_answers import (
    answers_drift_test,
    answers_summary,
    category_ratios,
    if_all_answer,
    residual_clusters,
    shares_among_answers,
    with_answered,
)
from .dependence import (
    MOST_COLUMNS,
    Widening,
    vector_clusters,
    vector_summary,
    vector_summary_size,
    vector_widening,
)
from .distributions import distribution
from .drift import MOST_BLOCKS
from .impossible import Ceilings, ReportEstimator, count_limits
from .intervals import share_intervals
from .long_histogram import LongHistogram
from .ratios import Ratios


class HistogramSettings(Settings, frozen=True, tag="histogram"):
    """The keys of a `histogram` operator."""

    input: str

    def build(self, wiring: Wiring) -> Histogram | LongHistogram:
        source = wiring.source("input", Field(self.input, "number"))
        if isinstance(source, Privatizer) and source.domain.shape == "category":
            if isinstance(source.mechanism, Subset):
                return Histogram(source, source.mechanism, wiring.min_group_size)
            if isinstance(source.mechanism, Projective):
                return LongHistogram(source, source.mechanism)
        raise SettingError("input", "must be a privatizer that has `categories`")


class CategoryCounts(Struct, omit_defaults=True):
    """The state of a histogram: its reports, and how many of them named each category."""

    reports: int
    counts: Ints
    earlier: dict[int, int] = {}
    """How many reports were made under each shorter list of categories, by that list's length."""
    withdrawn: dict[int, dict[int, int]] = {}
    """Of those, the reports whose list went on with categories that have been taken back, by its
    whole length."""


class Histogram(ReportEstimator[CategoryCounts], TakesOlderReports[CategoryCounts]):
    """Estimates the share of each category, from reports of the subset mechanism.

    A report under a shorter list has that list's length as its centre, and is padded with -1.
    It says nothing of the later categories, nor of `other`, which then included them.

    Under missing = "hide", a report's categories are no answer and then those in `names`.
    """

    state_type = CategoryCounts

    def __init__(self, privatizer: Privatizer, mechanism: Subset, fewest_reports: int = 1) -> None:
        self.inputs, self.mechanism, self.names = (privatizer,), mechanism, privatizer.domain.names
        self.fewest_reports, self.hides = fewest_reports, privatizer.hides
        size = mechanism.size - self.hides
        self.drift_test = (
            answers_drift_test(size) if self.hides else DriftTest(vector_summary_size(size))
        )

    def describe(self) -> str:
        return f"shares of {len(self.names) - 1:,} categories and of other, debiased"

    @cached_property
    def spec(self) -> Spec:
        if self.hides:
            mechanism, shares, none = self.mechanism, np.linspace(0, 1, 101), np.zeros(1)
            shared = 2 * mechanism.covariances(shares, none) + shares * mechanism.variances(none)
            deviation = math.sqrt((mechanism.variances(shares) + shares * shared).max())
            return Spec("histogram", if_all_answer(Precision(deviation, "each share")))
        worst = min(max(0.5, self.mechanism.other_chance), self.mechanism.true_chance)
        deviation = math.sqrt(worst * (1 - worst)) / self.mechanism.contrast
        return Spec("histogram", Precision(deviation, "each share"))

    def most_state_bytes(self) -> int:
        """With the counts of reports under each shorter list, here and in each block."""
        return 8 * (self.mechanism.size + 1) + 8 * (2 + MOST_BLOCKS) * min(self.mechanism.size, 256)

    def start(self) -> CategoryCounts:
        return CategoryCounts(0, np.zeros(self.mechanism.size, np.int64))

    def update(self, state: CategoryCounts, columns: Sequence[Column]) -> None:
        self.update_parts([state], columns, [0, len(columns[0].values)])

    def update_parts(
        self, states: Sequence[CategoryCounts], columns: Sequence[Column], edges: Edges
    ) -> None:
        sizes, counts, earlier = self._counts(columns, edges)
        for state, size, own in zip(states, sizes.tolist(), counts, strict=True):
            state.reports += size
            state.counts += own
        for state, lengths in zip(states, earlier, strict=False):
            state.earlier = dict(Counter(state.earlier) + Counter(lengths))

    def _counts(
        self, columns: Sequence[Column], edges: Edges
    ) -> tuple[Ints, Ints, list[dict[int, int]]]:
        """For each part, its reports and how many name each category of today's list. If any
        report was made under a shorter list, also each part's `CategoryCounts.earlier`."""
        reports, edges = usable_parts(columns[0].values, edges)
        size, sizes, earlier = self.mechanism.size, np.subtract(edges[1:], edges[:-1]), []
        places = np.repeat(size * np.arange(len(sizes)), sizes * reports.shape[1])
        places += reports.ravel()
        if (centres := _shorter_lists(columns)) is not None:
            lengths = centres[~np.isnan(columns[0].values[:, 0])]
            earlier = [tally(own[own > 0]) for own in np.split(lengths, edges[1:-1])]
            limits = np.where(lengths > 0, lengths, size)[:, None]
            places = places[((reports >= 0) & (reports < limits)).ravel()]
        return sizes, np.bincount(places, minlength=size * len(sizes)).reshape(-1, size), earlier

    def relist(self, state: CategoryCounts) -> int:
        """Carry on from a state of fewer or more categories. Returns how many it had."""
        length, size = len(state.counts) - 1, self.mechanism.size
        earlier = Counter(state.earlier)
        earlier[length] += state.reports - earlier.total()
        lists = _lists(earlier, state.withdrawn)
        state.earlier, state.withdrawn = {}, {}
        for (listed, whole), count in lists.items():
            listed = min(listed, size - 1)
            state.earlier[listed] = state.earlier.get(listed, 0) + count
            if whole > listed:
                own = state.withdrawn.setdefault(listed, {})
                own[whole] = own.get(whole, 0) + count
        kept = state.counts[: min(length, size - 1)]
        state.counts = np.pad(kept, (0, size - len(kept)))
        return length

    def relisted_summary(self, summary: Floats, length: int) -> Floats:
        listed = length - self.hides
        sums = summary[-min(listed + 1, MOST_COLUMNS) :][: min(listed, len(self.names) - 1)]
        sums = np.pad(sums, (0, len(self.names) - len(sums)))
        if self.hides:
            return answers_summary(int(summary[0]), np.append(summary[1], sums))
        return vector_summary(int(summary[0]), sums)

    def summarise(self, columns: Sequence[Column]) -> Floats:
        return np.asarray(self.summarise_parts(columns, [0, len(columns[0].values)])[0])

    def summarise_parts(self, columns: Sequence[Column], edges: Edges) -> Floats:
        sizes, counts, earlier = self._counts(columns, edges)
        return self._summaries(sizes.astype(np.float64), counts.astype(np.float64), earlier)

    def count_older(self, columns: Sequence[Column]) -> Floats:
        if (centres := _shorter_lists(columns)) is None:
            return np.zeros(0)
        lengths = centres[~np.isnan(columns[0].values[:, 0]) & (centres > 0)]
        return np.bincount(self.mechanism.size - 1 - lengths)[1:].astype(np.float64)

    def upgrade_gains(self, state: CategoryCounts, ages: Ints) -> Floats:
        listing, floor, contrast = self._listing([state])
        shares = (state.counts / np.maximum(listing, 1) - floor) / contrast

        def mean_summary(earlier: dict[int, int]) -> Floats:
            one = replace(state, reports=1, earlier=earlier, withdrawn={})
            listed, floor, contrast = self._listing([one])
            counts = listed * (floor + contrast * shares)
            return np.asarray(self._summaries(np.ones(1), counts[None], [earlier])[0])

        lengths = (self.mechanism.size - 1 - ages).tolist()
        return np.asarray(mean_summary({}) - [mean_summary({length: 1}) for length in lengths])

    def _summaries(
        self, sizes: Floats, counts: Floats, earlier: Sequence[dict[int, int]]
    ) -> Floats:
        if not self.hides:
            return vector_summary(sizes, counts)
        sums = (counts - self.mechanism.other_chance * sizes[:, None]) / self.mechanism.contrast
        for part, lengths in enumerate(earlier):
            block = replace(self.start(), reports=int(sizes[part]), earlier=lengths)
            listing, floor, contrast = self._listing([block])
            sums[part] = (counts[part] - floor * listing) / contrast
        sums[:, 0] = sizes - sums[:, 0]
        return answers_summary(sizes, sums)

    def findings(
        self, states: Sequence[CategoryCounts], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        if not any(state.reports for state in states):
            return [Finding(n=0, estimates=dict.fromkeys(self.names, Estimate()))]
        known = self._listing(states)[0][self.hides :] >= self.fewest_reports
        read = self._among_answers if self.hides else self._among_all
        found = read(states, clusterings)
        for name in (name for name, own in zip(self.names, known, strict=True) if not own):
            found.estimates[name] = Estimate(projected=found.estimates[name].projected)
        return [found.warned(WarningCode.UNDETERMINED, not known.all())]

    def limits(self, states: Sequence[CategoryCounts]) -> list[Ceilings]:
        listing, floor, contrast = self._listing(states)
        counts = np.sum([state.counts for state in states], axis=0)
        return count_limits(counts, listing, floor, floor + contrast)

    def _among_all(
        self, states: Sequence[CategoryCounts], clusterings: Sequence[Clusters]
    ) -> Finding:
        n = sum(state.reports for state in states)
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
        return wider.marked(found)

    def _among_answers(
        self, states: Sequence[CategoryCounts], clusterings: Sequence[Clusters]
    ) -> Finding:
        ratios, wider = self._ratios(states, clusterings)
        found = wider.marked(shares_among_answers(self.names, ratios, wider))
        return with_answered(found, ratios, clusterings)

    def _ratios(
        self, states: Sequence[CategoryCounts], clusterings: Sequence[Clusters]
    ) -> tuple[Ratios, Widening]:
        """Of each category to all answers, with their widening."""
        n, mechanism = sum(state.reports for state in states), self.mechanism
        counts = np.sum([state.counts for state in states], axis=0)
        listing, floor, contrast = self._listing(states)
        known, listing = listing >= min(self.fewest_reports, n), np.maximum(listing, 1)
        shares = known * (counts / listing - floor) / contrast
        chances = floor + contrast * (likely := shares.clip(0, 1))
        variances = chances * (1 - chances) / contrast**2 * n / listing
        # Under a shorter list, a category excludes no answer more, so this errs on the wide side.
        covariances = mechanism.covariances(likely[1:], likely[:1])
        ratios = category_ratios(n, shares, variances, covariances, mechanism.contrast)
        values, listing = ratios.values.clip(0, 1), listing[1:]
        variances = ratios.residual_variances(values) * listing / n
        residuals = residual_clusters(clusterings, values * listing / n)
        residuals = [_as_of_all_reports(own, variances, listing, n) for own in residuals]
        return ratios, vector_widening(residuals, variances * listing / n)

    def _listing(self, states: Sequence[CategoryCounts]) -> tuple[Floats, Floats, Floats]:
        """For each category, the reports whose list had it. Then their mean chance of naming it if
        it is false, and how much greater that is if it is true."""
        lists = (_lists(state.earlier, state.withdrawn) for state in states)
        earlier = sum(lists, Counter[tuple[int, int]]())
        size, latest = self.mechanism.size, sum(own.reports for own in states) - earlier.total()
        floor, contrast = np.full(
            (2, size), [[self.mechanism.other_chance], [self.mechanism.contrast]]
        )
        listing = np.full(size, float(latest))
        for (length, whole), count in (+earlier).items():
            then = Subset(self.mechanism.epsilon, whole + 1)
            listing[:length] += count
            floor[:length] += (then.other_chance - floor[:length]) * count / listing[:length]
            contrast[:length] += (then.contrast - contrast[:length]) * count / listing[:length]
        return listing, floor, contrast


def _shorter_lists(columns: Sequence[Column]) -> Ints | None:
    """The reports' centres, if any was made under a shorter list."""
    centres = columns[0].centres
    return centres if centres is not None and centres.any() else None


def _lists(
    earlier: Mapping[int, int], withdrawn: Mapping[int, Mapping[int, int]]
) -> Counter[tuple[int, int]]:
    """Reports by how many of today's categories their list had, and by its whole length."""
    lists = Counter[tuple[int, int]]()
    for listed, count in earlier.items():
        longer = withdrawn.get(listed, {})
        lists[listed, listed] += count - sum(longer.values())
        lists.update({(listed, whole): own for whole, own in longer.items()})
    return lists


def _as_of_all_reports(clusters: Clusters, variances: Floats, listing: Floats, n: int) -> Clusters:
    """Rescale the clusters for categories that only the later reports could name.

    Blocks start again when a category is added, so more of their reports list it than of all.
    """
    if listing.min() == n:
        return clusters
    (finest,) = vector_clusters([clusters], len(listing))
    shares = listing / n, np.minimum(1, listing / clusters.events)
    of_all, of_own = (folded(variances * share, MOST_COLUMNS) for share in shares)
    coverage = None if clusters.of_units else of_own / folded(variances, MOST_COLUMNS)
    return finest._replace(
        deviations=finest.deviations * np.sqrt(of_all / of_own), coverage=coverage
    )

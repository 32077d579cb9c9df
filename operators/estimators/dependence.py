"""Widens intervals where events depend on each other.

An estimate's design effect is its variance between clusters over its variance for independent
events. Without dependence, that ratio is about chi-squared over its degrees of freedom. So it is
used only once it is larger than chance explains, and never to narrow an interval. One in twenty
streams of independent events shows such a sign, so its cost is bounded until the evidence is clear.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import scipy
from msgspec.structs import replace

from ..arrays import Floats
from ..clusters import Clusters
from ..codes import WarningCode
from ..contract import MOST_SIGNALS, Estimator, State, folded
from ..findings import Finding

SIGN, CLEAR = 0.05, 0.001  # Chances of a false alarm: that widens intervals, and that warns.
NOTABLE_EFFECT = 1.5
MOST_UNCLEAR_EFFECT = 2.0
LEAST_DEGREES = 2.5
ONE_LOOK_TAIL, WATCHED_TAIL = 0.025, 0.0015  # Beyond each end of an interval, at one look.
MOST_COLUMNS = 256  # Of a summary, for dependence. Wider ones are folded.


class Widening(NamedTuple):
    """By how much dependence between events widens each of some estimates.

    Each has its design effect, and the factors for its standard error and for the width of a
    watched interval. Those are larger than the effect's root, as it is only estimated.
    """

    effects: Floats
    stderr: Floats
    interval: Floats
    clear: bool = False

    def at_least(self, effect: float) -> Widening:
        """With a design effect that is known by other means, and is clear if it is above 1."""
        stderr, interval = (np.maximum(own, effect**0.5) for own in (self.stderr, self.interval))
        return Widening(
            np.maximum(self.effects, effect), stderr, interval, self.clear or effect > 1
        )

    def marked(self, finding: Finding) -> Finding:
        effect = float(self.effects.max(initial=1.0))
        marked = replace(finding, design_effect=effect)
        return marked.warned(WarningCode.DEPENDENT, self.clear and effect > NOTABLE_EFFECT)


def widening(clusterings: Sequence[Clusters], variances: Floats) -> Widening:
    """Test for dependence, and widen each column's estimate by it. `variances` are per event."""
    dependent, clear = dependent_among(clusterings, variances)
    return widening_by(list(compress(clusterings, dependent)), variances, clear)


def widening_without_spread(clusterings: Sequence[Clusters]) -> Widening:
    """The widening where all events agree, so nothing shows that a unit's are worth over one."""
    size = np.array([max((clusters.unit_size for clusters in clusterings), default=1.0)])
    return Widening(size, np.sqrt(size), np.sqrt(size), bool(size[0] > 2))


def dependent_among(clusterings: Sequence[Clusters], variances: Floats) -> tuple[list[bool], bool]:
    """Whether each clustering shows a sign of dependence, and whether any shows it clearly."""
    chances = [chance_if_independent(clusters, variances) for clusters in clusterings]
    return [chance < SIGN for chance in chances], min(chances, default=1.0) < CLEAR


def widening_by(clusterings: Sequence[Clusters], variances: Floats, clear: bool) -> Widening:
    """Widen each estimate by the clustering that widens it most, with no test."""
    factors, tails = np.ones((3, len(variances))), np.array([[ONE_LOOK_TAIL], [WATCHED_TAIL]])
    for clusters in clusterings:
        ratios = _ratios(clusters, variances)
        degrees = np.maximum(clusters.degrees_by_column(), LEAST_DEGREES)
        stretches = scipy.special.stdtrit(degrees, tails) / scipy.special.ndtri(tails)
        factors = np.maximum(factors, [ratios, *(stretches * np.sqrt(ratios))])
    if not clear:
        factors = np.minimum(factors, MOST_UNCLEAR_EFFECT ** np.array([[1], [0.5], [0.5]]))
    return Widening(factors[0], factors[1], factors[2], clear)


def chance_if_independent(clusters: Clusters, variances: Floats) -> float:
    """A p-value: of the largest design effect, or of their mean, which sees many small ones."""
    ratios = _ratios(clusters, variances)
    if clusters.degrees < LEAST_DEGREES:
        return 0.0 if clusters.of_units and ratios.max(initial=0) > NOTABLE_EFFECT else 1.0
    if not (count := int(np.count_nonzero(seen := ratios > 0))):
        return 1.0
    degrees, ratios = clusters.degrees_by_column()[seen], ratios[seen]
    directions = clusters.added_up()[:, seen] / np.sqrt(ratios * variances[seen] * degrees**0.5)
    # Estimates that move together count as fewer.
    products = directions.T @ directions if count < len(directions) else directions @ directions.T
    pooled = count**2 / (products**2).sum()
    of_largest = count * scipy.special.chdtrc(degrees, degrees * ratios).min()
    return float(min(of_largest, scipy.special.chdtrc(pooled, pooled * ratios.mean())))


def _ratios(clusters: Clusters, variances: Floats) -> Floats:
    if clusters.degrees < LEAST_DEGREES:  # Too few units to tell: their events may be all alike.
        return np.where(variances > 0, clusters.events / (clusters.degrees + 1), 0.0)
    between = (clusters.added_up() ** 2).sum(axis=0)
    return np.where(variances > 0, between, 0.0) / np.where(variances > 0, variances, 1.0)


class ClusterRobust(Estimator[State]):
    """An estimator whose intervals allow for dependence, from its summaries of clusters."""

    def forget_order(self) -> None:
        """From now on, make states that show nothing of their events' order, even in rounding.

        Counts never do, so only an estimator that adds up floats has anything to change.
        """

    def read(self, states: Sequence[State]) -> list[Finding]:
        return self.read_clustered(states, ())

    @abstractmethod
    def read_clustered(
        self, states: Sequence[State], clusterings: Sequence[Clusters]
    ) -> list[Finding]: ...


def vector_summary(count: int | Floats, sums: Floats) -> Floats:
    """A block's summary of a vector: its count, a few sums for drift, and more for dependence.

    Several blocks have a row each.
    """
    finer = [folded(sums, MOST_COLUMNS)] if sums.shape[-1] > MOST_SIGNALS else []
    return np.concatenate([np.asarray(count)[..., None], folded(sums), *finer], axis=-1)


def vector_summary_size(size: int) -> int:
    return len(vector_summary(0, np.zeros(size)))


def vector_clusters(clusterings: Sequence[Clusters], size: int) -> list[Clusters]:
    """The clusters of the finest sums in a `vector_summary`."""
    return [c.columns(slice(-min(size, MOST_COLUMNS), None)) for c in clusterings]


def vector_widening(clusterings: Sequence[Clusters], variances: Floats) -> Widening:
    """The widening of each entry of a vector whose blocks have a `vector_summary`."""
    sums = folded(variances, MOST_COLUMNS)
    found = widening(vector_clusters(clusterings, len(variances)), sums)
    if len(sums) == len(variances):
        return found
    # Any one of the entries that share a sum may be the cause of all its excess.
    columns = np.arange(len(variances)) % MOST_COLUMNS
    blame = sums[columns] / variances if found.clear else 1.0
    effects, *factors = (factor[columns] for factor in found[:3])
    stderr, interval = (np.sqrt(1 + blame * (factor**2 - 1)) for factor in factors)
    return Widening(1 + blame * (effects - 1), stderr, interval, found.clear)


def unlisted_widening(
    clusterings: Sequence[Clusters], variances: Floats, shares: Floats
) -> Widening:
    """The widening of shares of which no cluster keeps a sum.

    Repeated noise shows in sums of bits of the reports. Of repeated answers it assumes the worst:
    that a unit's are all alike.
    """
    found = vector_widening(clusterings, np.full(MOST_SIGNALS, 0.25))
    effect, stderr, interval = (float(np.sqrt((own**2).mean())) for own in found[:3])
    size = max((clusters.unit_size for clusters in clusterings), default=1.0)
    more = (size - 1) * np.clip(shares, 0, 1) * (1 - np.clip(shares, 0, 1)) / variances
    stderrs, intervals = (np.sqrt(factor**2 + more) for factor in (stderr, interval))
    return Widening(effect + more, stderrs, intervals, found.clear or size > 2)

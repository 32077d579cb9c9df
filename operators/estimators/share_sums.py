"""Weighted sums of a histogram's shares, for the estimators that are built on one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from ..clusters import Clusters
from ..errors import SettingError
from ..privacy.mechanisms.subset import Subset
from ..privacy.privatizer import Privatizer
from .dependence import Widening, vector_clusters, widening
from .histogram import CategoryCounts, Histogram
from .intervals import watched_width
from .ratios import Ratios


def subset_of(privatizer: Privatizer) -> Subset:
    if not isinstance(privatizer.mechanism, Subset):
        raise SettingError("input", "its mechanism must be subset")
    return privatizer.mechanism


class ShareSums:
    """A histogram's debiased shares with their covariance, from which to weigh sums of them.

    Under missing = "hide", they add up to the share who answered.
    """

    def __init__(
        self,
        histogram: Histogram,
        states: Sequence[CategoryCounts],
        clusterings: Sequence[Clusters],
    ) -> None:
        mechanism, answers = histogram.mechanism, slice(int(histogram.hides), None)
        self.n = sum(state.reports for state in states)
        self._contrast = 1.0 if histogram.hides else mechanism.contrast  # Of the clusters' sums.
        counts = np.sum([state.counts for state in states], axis=0)
        self.shares = (shares := mechanism.debias_shares(counts / self.n))[answers]
        self._clusterings = vector_clusters(clusterings, len(self.shares))
        # Imagined answers keep a rare category from being taken for impossible.
        likely = shares.clip(min=0) + min(watched_width(self.n) ** 2 / 2 / self.n, 1)
        self.covariance = mechanism.covariance(likely / likely.sum())[answers, answers]
        """The covariance of one debiased report."""

    def variances(self, weights: Floats) -> Floats:
        """The variance of one report's weighted sum, for each row of weights."""
        return np.asarray(((weights @ self.covariance) * weights).sum(axis=1).clip(min=0))

    def ratios(self, above: Floats, below: Floats) -> Ratios:
        """Of the sums by each row of weights `above`, to those by the same row `below`."""
        covariances = ((above @ self.covariance) * below).sum(axis=1)
        means = above @ self.shares, below @ self.shares
        return Ratios(self.n, *means, self.variances(above), covariances, self.variances(below))

    def widening(self, weights: Floats) -> Widening:
        mapped = [clusters.mapped(weights / self._contrast) for clusters in self._clusterings]
        return widening(mapped, self.variances(weights))

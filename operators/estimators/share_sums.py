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
from .histogram import CategoryCounts
from .intervals import watched_width


def subset_of(privatizer: Privatizer) -> Subset:
    if not isinstance(privatizer.mechanism, Subset):
        raise SettingError("input", "its mechanism must be subset")
    return privatizer.mechanism


class ShareSums:
    """A histogram's debiased shares with their covariance, from which to weigh sums of them."""

    def __init__(
        self, mechanism: Subset, states: Sequence[CategoryCounts], clusterings: Sequence[Clusters]
    ) -> None:
        self.n, self._contrast = sum(state.reports for state in states), mechanism.contrast
        counts = np.sum([state.counts for state in states], axis=0)
        self.shares = mechanism.debias_shares(counts / self.n)
        self._clusterings = vector_clusters(clusterings, len(counts))
        # Imagined answers keep a rare category from being taken for impossible.
        likely = self.shares.clip(min=0) + min(watched_width(self.n) ** 2 / 2 / self.n, 1)
        self.covariance = mechanism.covariance(likely / likely.sum())
        """The covariance of one debiased report."""

    def variances(self, weights: Floats) -> Floats:
        """The variance of one report's weighted sum, for each row of weights."""
        return np.asarray(((weights @ self.covariance) * weights).sum(axis=1).clip(min=0))

    def widening(self, weights: Floats) -> Widening:
        mapped = [clusters.mapped(weights / self._contrast) for clusters in self._clusterings]
        return widening(mapped, self.variances(weights))

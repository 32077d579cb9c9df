"""Sums over clusters of events, whose spread shows how much the events depend on each other.

A cluster is a block of consecutive events, or a bucket: the events of all units whose ids hash
alike. Events within one may depend on each other in any way. If the clusters are nearly
independent, the spread of their sums estimates the variance of the total.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from .arrays import Floats

BUCKETS = 64
UNEVEN = 1.5  # Counts of single events vary less than this beside their mean, 99 times in 100.
WINDOWS, WINDOW_WIDTH = 64, 1 / 60  # Across partitions. The width is a share of the stream.


class Strata(NamedTuple):
    """How the rows of a clustering come from several partitions, which may be unlike.

    Each partition's blocks are centred on its own mean. After all the blocks, a row for each
    partition has the distance of that mean from the whole's.
    """

    blocks: list[slice]
    """The rows of each partition that has several."""
    overlaps: Floats
    """If the partitions have shares s of a variance, its estimate has 1 / (s' overlaps s) degrees
    of freedom."""
    windows: Floats | None = None
    """Adds up the blocks of about the same time. Without it, each block is a cluster."""


class Clusters(NamedTuple):
    """The deviations of clusters' sums from their expected values, which estimate a variance.

    Column by column, the summed squares of `added_up()` estimate n times the variance of a mean of
    n events. For independent events, that is the variance of one.
    """

    deviations: Floats
    degrees: float
    """The degrees of freedom of that estimate."""
    events: float
    of_units: bool = False
    unit_size: float = 1.0
    """About how many events the sender of a typical event has, by how uneven the buckets are."""
    strata: Strata | None = None
    coverage: Floats | None = None
    """By column, the share of the clusters in which it can vary, if that is not all."""

    def added_up(self) -> Floats:
        """The deviations, with a row for each cluster."""
        if not self.strata or (windows := self.strata.windows) is None:
            return self.deviations
        blocks, means = np.split(self.deviations, [windows.shape[1]])
        return np.vstack([windows @ blocks, means])

    def degrees_by_column(self) -> Floats:
        """Fewer than `degrees` for a column that varies mostly in a few or small partitions."""
        degrees = np.full(self.deviations.shape[1], self.degrees)
        if self.strata and self.strata.blocks:
            own = np.array([(self.deviations[rows] ** 2).sum(0) for rows in self.strata.blocks])
            varies = own.sum(axis=0) > 0
            shares = own[:, varies] / own[:, varies].sum(axis=0)
            degrees[varies] = 1 / (shares * (self.strata.overlaps @ shares)).sum(axis=0)
        return degrees if self.coverage is None else np.maximum(degrees * self.coverage, 1)

    def mapped(self, responses: Floats) -> Clusters:
        """The clusters of linear functions of the first columns: one a row of `responses`."""
        return self._replace(deviations=self.deviations[:, : responses.shape[1]] @ responses.T)

    def columns(self, which: slice) -> Clusters:
        coverage = None if self.coverage is None else self.coverage[which]
        return self._replace(deviations=self.deviations[:, which], coverage=coverage)


class Sums(NamedTuple):
    """The count, weight and sums of each cluster of one stream.

    `weights` are less than the `counts` where events have faded.
    """

    counts: Floats
    weights: Floats
    sums: Floats

    @classmethod
    def of_rows(cls, rows: Floats) -> Sums:
        """Build them from rows that each hold a count and then sums."""
        return cls(rows[:, 0], rows[:, 0], rows[:, 1:])

    def variances(self) -> Floats:
        """Of each cluster's sum, in units of one event's, if the events are independent."""
        return np.asarray(self.weights**2 / np.maximum(self.counts, 1))

    def centred(self) -> Floats:
        mean = self.sums.sum(axis=0) / self.weights.sum()
        return np.asarray(self.sums - np.outer(self.weights, mean))


def bucket_of(unit: str) -> int:
    """A unit's bucket, the same in every process. There are so few that none can name anyone."""
    return hashlib.sha256(unit.encode(errors="replace")).digest()[0] % BUCKETS


def along_the_stream(streams: Sequence[Sums]) -> list[Clusters]:
    """Clusters of consecutive events, from each partition's blocks; none if there are no events.

    Several partitions give two clusterings. In the first, each block is a cluster. But partitions
    cover the same times, so their blocks are not independent of each other. In the second, they
    are lined up by the share of their partition that came before them, and added in overlapping
    windows, which forgive a slight mismatch.
    """
    used = ((own, (own.counts > 0) | (own.weights > 0)) for own in streams if own.counts.sum())
    streams = [Sums(*(part[rows] for part in own)) for own, rows in used if own.weights.sum()]
    if len(streams) > 1:
        return _across_partitions(streams)
    return [_clusters(own, own.variances()) for own in streams]


def by_unit(streams: Sequence[Sums]) -> list[Clusters]:
    """Clusters of units, from each partition's buckets. A unit has the same bucket in all."""
    streams = [stream for stream in streams if stream.counts.sum()]
    if not streams:
        return []
    buckets = Sums(*(np.sum(parts, axis=0) for parts in zip(*streams, strict=True)))
    found = _clusters(buckets, buckets.weights)
    size = float(buckets.counts.var(ddof=1) / buckets.counts.mean())
    return [found._replace(of_units=True, unit_size=size if size > UNEVEN else 1.0)]


def _clusters(parts: Sums, variances: Floats) -> Clusters:
    """Centre the parts, with Satterthwaite's degrees of freedom.

    They are scaled to be unbiased for independent events, whose sums have `variances` times that of
    one.
    """
    events = float(parts.weights.sum())
    covariance = _covariance(np.eye(len(variances)), parts.weights, variances)
    if (total := float(np.trace(covariance))) < 1e-9 * events:  # All are in one cluster.
        return Clusters(0 * parts.sums[:1], 0.0, events)
    return Clusters(parts.centred() / total**0.5, total**2 / (covariance**2).sum(), events)


def _across_partitions(streams: Sequence[Sums]) -> list[Clusters]:
    """That partitions differ in their means, as a key makes them, is no dependence. It adds to the
    variance only what it would for independent events."""
    sizes = np.array([own.weights.sum() for own in streams])
    shares = np.array([own.variances().sum() for own in streams])
    shares, events = shares / shares.sum(), float(sizes.sum())
    means = np.array([own.sums.sum(axis=0) for own in streams]) / sizes[:, None]
    between = np.sqrt(shares)[:, None] * (means - sizes @ means / events)

    deviations, windows, covariances, degrees, kept = [], [], [], [], []
    for own, share in zip(streams, shares, strict=True):
        if not (alone := _clusters(own, own.variances())).degrees:
            continue
        added = _windows(own.counts)
        apart = np.trace(_covariance(np.eye(len(own.counts)), own.weights, own.variances()))
        together = _covariance(added, own.weights, own.variances())
        deviations.append(alone.deviations * share**0.5)
        windows.append(added * (apart / np.trace(together)) ** 0.5)
        covariances.append(together.ravel() / np.trace(together))
        degrees.append(alone.degrees)
        kept.append(share)
    if not kept:
        return [Clusters(0 * between[:1], 0.0, events)]
    blocks = [slice(*ends) for ends in pairwise(accumulate(map(len, deviations), initial=0))]
    rows, shares = np.vstack([*deviations, between]), np.array(kept) / sum(kept)
    return [
        Clusters(rows, float(1 / (shares @ strata.overlaps @ shares)), events, strata=strata)
        for strata in (
            Strata(blocks, np.diag(1 / np.array(degrees))),
            Strata(blocks, np.inner(covariances, covariances), np.hstack(windows)),
        )
    ]


def _windows(counts: Floats) -> Floats:
    middles = (np.cumsum(counts) - counts / 2) / counts.sum()
    windows = np.exp(-0.5 * ((np.linspace(0, 1, WINDOWS)[:, None] - middles) / WINDOW_WIDTH) ** 2)
    return np.asarray(windows / np.linalg.norm(windows, axis=0))


def _covariance(windows: Floats, weights: Floats, variances: Floats) -> Floats:
    """Of the windows' centred sums, for independent events."""
    centred = windows - (windows @ weights / weights.sum())[:, None]
    return np.asarray((centred * variances) @ centred.T)

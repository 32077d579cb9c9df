"""Sums over clusters of events, whose spread shows how much the events depend on each other.

A cluster is a block of consecutive events, or a bucket: the events of all units whose ids hash
alike. Events within one may depend on each other in any way. If the clusters are nearly
independent, the spread of their sums estimates the variance of the total.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Floats

BUCKETS = 64
UNEVEN = 1.5  # Counts of single events vary less than this beside their mean, 99 times in 100.
WINDOWS, WINDOW_WIDTH = 64, 1 / 60  # Across partitions. The width is a share of the stream.


class Clusters(NamedTuple):
    """The deviations of clusters' sums from their expected values, which estimate a variance.

    Column by column, the summed squares of `deviations` estimate n times the variance of a mean of
    n events. For independent events, that is the variance of one.
    """

    deviations: Floats
    degrees: float
    """The degrees of freedom of that estimate."""
    events: float
    of_units: bool = False
    unit_size: float = 1.0
    """About how many events the sender of a typical event has, by how uneven the buckets are."""

    def mapped(self, responses: Floats) -> Clusters:
        """The clusters of linear functions of the first columns: one a row of `responses`."""
        return self._replace(deviations=self.deviations[:, : responses.shape[1]] @ responses.T)

    def columns(self, which: slice) -> Clusters:
        return self._replace(deviations=self.deviations[:, which])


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


def bucket_of(unit: str) -> int:
    """A unit's bucket, the same in every process. There are so few that none can name anyone."""
    return hashlib.sha256(unit.encode(errors="replace")).digest()[0] % BUCKETS


def along_the_stream(streams: Sequence[Sums]) -> list[Clusters]:
    """Clusters of consecutive events, from each partition's blocks; none if there are no events.

    Partitions cover the same times, so their blocks are not independent of each other. They are
    lined up by the share of their partition that came before them, and added in overlapping
    windows, which forgive a slight mismatch.
    """
    streams = [stream for stream in streams if stream.counts.sum()]
    if not streams:
        return []
    blocks = Sums(*map(np.concatenate, zip(*streams, strict=True)))
    windows = np.eye(len(blocks.counts)) if len(streams) == 1 else _windows(streams)
    squared_weights = blocks.weights**2 / np.maximum(blocks.counts, 1)
    return [_clusters(windows, blocks, squared_weights)]


def by_unit(streams: Sequence[Sums]) -> list[Clusters]:
    """Clusters of units, from each partition's buckets. A unit has the same bucket in all."""
    streams = [stream for stream in streams if stream.counts.sum()]
    if not streams:
        return []
    buckets = Sums(*(np.sum(parts, axis=0) for parts in zip(*streams, strict=True)))
    found = _clusters(np.eye(len(buckets.counts)), buckets, buckets.weights)
    size = float(buckets.counts.var(ddof=1) / buckets.counts.mean())
    return [found._replace(of_units=True, unit_size=size if size > UNEVEN else 1.0)]


def _windows(streams: Sequence[Sums]) -> Floats:
    middles = np.concatenate([(np.cumsum(c) - c / 2) / c.sum() for c, _, _ in streams])
    windows = np.exp(-0.5 * ((np.linspace(0, 1, WINDOWS)[:, None] - middles) / WINDOW_WIDTH) ** 2)
    return np.asarray(windows / np.linalg.norm(windows, axis=0))


def _clusters(windows: Floats, parts: Sums, variances: Floats) -> Clusters:
    """Add the parts up in windows, and centre them, with Satterthwaite's degrees of freedom.

    They are scaled to be unbiased for independent events, whose sums have `variances` times that of
    one.
    """
    events = float(parts.weights.sum())
    centred = windows - (windows @ parts.weights / events)[:, None]
    covariance = (centred * variances) @ centred.T
    if (total := float(np.trace(covariance))) < 1e-9 * events:  # All are in one cluster.
        return Clusters(0 * parts.sums[:1], 0.0, events)
    return Clusters(centred @ parts.sums / total**0.5, total**2 / (covariance**2).sum(), events)

"""The gradient of each cluster of events, kept up to date as the estimate moves."""

from __future__ import annotations

from functools import cache

import numpy as np
from msgspec import Struct

from ...arrays import Floats, Ints
from ...clusters import BUCKETS, Sums
from ..problem.layout import Layout
from .expansion import Terms, Totals

FIRST_LENGTH, MOST_BLOCKS = 64, 128  # More than for drift, since a fit has many estimates to test.
WIDEST = 44  # With more parameters than this, a Hessian for each cluster would pass 1 MB.
MOST_CLUSTERS = max(BUCKETS, MOST_BLOCKS)
COUNT, WEIGHT, GRADIENT = range(3)


class ScoreSums(Struct):
    """The gradient of each cluster of a fit's events, from which dependence is judged.

    Each cluster has a row: its count, its weight, its gradient at the Expansion's point, and the
    upper triangle of its Hessian. A wide fit keeps only that Hessian's last column.
    """

    rows: Floats
    size: int
    """The length of a gradient."""
    length: int = FIRST_LENGTH
    start: int = 0
    """Blocks along the stream have this many positions each, from this one on."""

    @classmethod
    def empty(cls, size: int) -> ScoreSums:
        return cls(np.zeros((0, row_length(size))), size)

    def blocks_of(self, positions: Floats) -> Floats:
        return np.maximum((positions - self.start) * (1 / self.length), 0.0)

    def extend(self, events: int, memory: float) -> None:
        """Make room for the blocks of this many events. Neighbours merge, so that the blocks span
        the stream; or the oldest two, once they span all that is remembered."""
        while events - self.start > MOST_BLOCKS * self.length:
            self._reserve(MOST_BLOCKS)
            if self.length * MOST_BLOCKS >= memory:
                self.rows[1, WEIGHT:] += self.rows[0, WEIGHT:]
                self.rows, self.start = self.rows[1:], self.start + self.length
            else:
                self.rows, self.length = self.rows[::2] + self.rows[1::2], 2 * self.length
        self._reserve(-((self.start - events) // self.length))

    def add(self, clusters: Floats, terms: Terms) -> Totals:
        """Add events, given the cluster of each. Returns their totals, as a by-product."""
        order = (whole := clusters.astype(np.int16)).argsort(kind="stable")
        present = np.flatnonzero(counts := np.bincount(whole))
        return self._add_runs(present, (counts.cumsum() - counts)[present], terms.rows(order))

    def add_latest(self, position: int, terms: Terms) -> Totals:
        """The same for consecutive events, from this position on."""
        first = position - self.start
        blocks = np.arange(first // self.length, -(-(first + len(terms.x)) // self.length))
        return self._add_runs(blocks, np.maximum(blocks * self.length - first, 0), terms)

    def _add_runs(self, clusters: Ints, starts: Ints, terms: Terms) -> Totals:
        """Each cluster's events are consecutive, from its start on."""
        if not len(clusters):
            return terms.totals()
        edges, at = [*starts.tolist(), len(terms.x)], GRADIENT + self.size
        rows = np.empty((len(clusters), self.rows.shape[1]))
        rows[:, COUNT] = rows[:, WEIGHT] = np.add.reduceat(terms.x[:, -1], starts)
        if terms.weights is not None:
            rows[:, WEIGHT] = np.add.reduceat(terms.weights * terms.x[:, -1], starts)
        rows[:, GRADIENT:at] = terms.sums(terms.slopes, edges)
        if self.size <= WIDEST:
            hessians, (i, j) = terms.grams(terms.curvatures, edges), _triangle(self.size)
            rows[:, at:], hessian = hessians[:, i, j], hessians.sum(axis=0)
        else:
            rows[:, at:], hessian = terms.sums(terms.curvatures, edges), terms.hessian()
        self._reserve(clusters[-1] + 1)
        self.rows[clusters] += rows
        totals = rows[:, :at].sum(axis=0)
        return Totals(float(totals[WEIGHT]), totals[GRADIENT:], hessian)

    def move(self, step: Floats, hessian: Floats) -> None:
        """Move the point of the gradients by a step. `hessian` is that of all the clusters."""
        if len(self.rows):
            self.rows[:, GRADIENT : GRADIENT + self.size] = self._gradients(step, hessian)

    def fade(self, factor: float) -> None:
        self.rows[:, WEIGHT:] *= factor

    def at(self, step: Floats, hessian: Floats) -> Sums:
        """The sums of every possible cluster, as they would be after this step."""
        sums = np.zeros((MOST_CLUSTERS, GRADIENT + self.size))
        sums[: len(self.rows)] = np.hstack(
            [self.rows[:, :GRADIENT], self._gradients(step, hessian)]
        )
        return Sums(sums[:, COUNT], sums[:, WEIGHT], sums[:, GRADIENT:])

    def rearrange(self, layout: Layout, hessian: Floats) -> None:
        """A new column is 0 in every event so far. The coefficient of a removed one must be 0."""
        counts, gradients, curvatures = np.split(self.rows, [GRADIENT, GRADIENT + self.size], 1)
        size = len(layout.places) + 1
        if self.size > WIDEST:
            curvatures = layout.of(curvatures)
        else:
            curvatures = layout.of_matrix(self._hessians())
        if size <= WIDEST:
            if self.size > WIDEST:
                curvatures = _spread_alike(curvatures, layout.of_matrix(hessian))
            rows, columns = _triangle(size)
            curvatures = curvatures[:, rows, columns]
        elif self.size <= WIDEST:
            curvatures = curvatures[:, -1]
        self.rows, self.size = np.hstack([counts, layout.of(gradients), curvatures]), size

    def _gradients(self, step: Floats, hessian: Floats) -> Floats:
        gradients = self.rows[:, GRADIENT : GRADIENT + self.size]
        if self.size <= WIDEST:
            return np.asarray(gradients + self._hessians() @ step)
        # Each cluster has its own mean of x, and is taken to spread about it as all do.
        means, totals = self.rows[:, GRADIENT + self.size :], self.rows[:, -1]
        between = means * np.divide(means @ step, totals, out=0 * totals, where=totals > 0)[:, None]
        within = hessian @ step / (hessian[-1, -1] or 1.0) - between.sum(0) / (totals.sum() or 1.0)
        return np.asarray(gradients + between + np.outer(totals, within))

    def _hessians(self) -> Floats:
        return self.rows[:, GRADIENT + self.size + _places_in_triangle(self.size)]

    def _reserve(self, count: int) -> None:
        if count > len(self.rows):
            more = np.zeros((count - len(self.rows), self.rows.shape[1]))
            self.rows = np.concatenate([self.rows, more])


def cluster_sums(clusters: Floats, terms: Terms) -> Sums:
    """Sum events' gradients by cluster. An event whose cluster is NaN is in none."""
    members = (np.floor(clusters) == np.arange(MOST_CLUSTERS)[:, None]).astype(np.float64)
    gradients = (members * terms.weighted(terms.slopes)) @ terms.x
    return Sums(members.sum(axis=1), members @ terms.weighted(terms.x[:, -1]), gradients)


def _spread_alike(last_columns: Floats, hessian: Floats) -> Floats:
    """Each cluster's Hessian, if it spreads about its own mean of x as all of them do."""
    totals = last_columns[:, -1, None, None]
    between = last_columns[:, :, None] * last_columns[:, None] / np.where(totals > 0, totals, 1.0)
    within = hessian / (hessian[-1, -1] or 1.0) - between.sum(0) / (totals.sum() or 1.0)
    return np.asarray(between + totals * within)


def row_length(size: int) -> int:
    return GRADIENT + size + (size * (size + 1) // 2 if size <= WIDEST else size)


@cache
def _triangle(size: int) -> tuple[Ints, ...]:
    return tuple(np.triu_indices(size))


@cache
def _places_in_triangle(size: int) -> Ints:
    places = np.zeros((size, size), np.int64)
    places[_triangle(size)] = places.T[_triangle(size)] = np.arange(size * (size + 1) // 2)
    return places

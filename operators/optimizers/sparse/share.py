"""One partition's share of a sparse fit's sums. The model is made from all shares together."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace
from numpy.typing import NDArray

from ...arrays import Floats, Ints
from ..methods.sparse_dual_averaging import CURVATURE, PRIORS
from .clock import Clock

RUNNERS = len(PRIORS)
# What more a dense row has. A feature has a d for each prior, at the end. The intercept has one.
MOMENT, SQUARES, FOURTHS, CURVATURES = range(CURVATURE + 1, CURVATURE + 5)
WEIGHTS, PENALTY, TARGETS, SQUARED_TARGETS, EXPOSURE, RESIDUALS, RECENCY = range(7)  # The totals.
LOSS, SCORED, SCORES = range(7, 10)
LEARNED, WILD, CHANGES, CHANGED_AT = 0, 1, 2, 2 + RUNNERS  # The counts.
WARM_UP = 5
EPOCH = 16  # Half-lives between moves of the origin, which keep the events' weights in range.
DENSE_SHARE = 0.25  # Dense features are often correlated, and then need longer steps.


class Share(Struct):
    """What one partition's events have added to the sums of a sparse fit."""

    table: NDArray[Any]
    """A row for each slot."""
    scales: NDArray[Any]
    """The largest size of each slot's feature. Empty where they are all 0 or 1."""
    dense_slots: Ints
    dense: Floats
    """A row for the intercept, and for each of the `dense_slots` in place of the table's."""
    largest: Floats
    """The largest size of the target, and of each dense feature."""
    opening: Floats = field(default_factory=lambda: np.full(WARM_UP, np.nan))
    """The first targets, from whose median a robust loss starts."""
    totals: Floats = field(default_factory=lambda: np.zeros(SCORES + RUNNERS))
    squared_weights: Floats = field(default_factory=lambda: np.zeros(1))
    counts: Ints = field(default_factory=lambda: np.zeros(CHANGED_AT + RUNNERS, np.int64))
    clock: Clock = field(default_factory=Clock)
    origin: float = 0.0
    """Under a half-life, an event at this many of them has its plain weight in the sums."""
    is_undated: bool = False
    dated_at: float = -math.inf
    """After a first half-life is set, the events so far take this time, once it is known."""
    uncentred: list[int] = []
    measured: list[list[float]] = []
    """The rows of dense features that an edit has added, and their values until they are enough."""

    @classmethod
    def empty(cls, slots: int, dense_slots: Ints, has_scales: bool) -> Share:
        rows = len(dense_slots) + 1
        table, scales = (
            np.zeros(n, np.float32) for n in ((slots, CURVATURE + 1), slots * has_scales)
        )
        return cls(
            table, scales, dense_slots, np.zeros((rows, CURVATURES + RUNNERS)), np.zeros(rows)
        )

    @property
    def n(self) -> int:
        return int(self.counts[LEARNED])

    @property
    def wild(self) -> int:
        return int(self.counts[WILD])

    @property
    def leader(self) -> int:
        """The prior that has predicted best. Of equals, the strongest."""
        return int(self.totals[SCORES:].argmin())

    @property
    def dispersion(self) -> float:
        """The size of a usual count, or what private noise multiplies a variance by, or 1."""
        return _ratio(self.totals[SQUARED_TARGETS], self.totals[TARGETS])

    @property
    def unit(self) -> float:
        """The information of one usual event, in which priors are measured."""
        return self.dispersion * _ratio(self.squared_weights[0], self.totals[WEIGHTS])

    @property
    def dense_units(self) -> Floats:
        """The same for each dense feature, by the usual size of its distance from its centre."""
        squares, fourths = self.dense[1:, [SQUARES, FOURTHS]].T
        sizes = np.divide(fourths, squares, out=0 * squares, where=(squares > 0) & (fourths > 0))
        return np.asarray(DENSE_SHARE * self.unit * sizes)

    @property
    def sums(self) -> tuple[NDArray[Any], ...]:
        return self.table, self.dense, self.totals, self.squared_weights

    def at(self, slots: Ints) -> Share:
        """A copy, whose table has only these slots."""
        copies = {name: getattr(self, name).copy() for name in _SMALL_ARRAYS}
        return replace(self, table=self.table.take(slots, axis=0), **copies)

    def fade(self, factor: float) -> None:
        for sums in (*self.sums, self.squared_weights):  # Squares fade twice.
            sums *= factor

    def move_origin(self, origin: float) -> None:
        """If it goes back by an epoch, the sums' times were wrong, and they are forgotten."""
        if origin != self.origin:
            self.fade(2.0 ** (self.origin - origin) if origin > self.origin - EPOCH else 0.0)
        self.origin = origin

    def centre(self, row: int) -> float:
        """Of a dense feature."""
        curvature = self.dense[0, CURVATURE]
        return float(self.dense[row, MOMENT] / curvature) if curvature > 0 else 0.0

    def add(self, other: Share) -> None:
        for row in {*self.uncentred} ^ {*other.uncentred}:  # One takes the other's centre.
            lacking, known = (self, other) if row in self.uncentred else (other, self)
            self.dense[row, MOMENT] += lacking.dense[0, CURVATURE] * known.centre(row)
        self.uncentred = [row for row in self.uncentred if row in other.uncentred]
        for sums, more in zip(self.sums, other.sums, strict=True):
            sums += more
        self.largest = np.maximum(self.largest, other.largest)
        self.opening = np.fmax(self.opening, other.opening)

    def add_steps(
        self, slots: Ints, before: Share, after: Share, parts: Floats, dense_part: float
    ) -> None:
        """Take these parts of the steps that the sum of all shares, at these slots, has made."""
        steps = (after.table - before.table) * parts.astype(np.float32)[:, None]
        self.table[slots] = self.table.take(slots, axis=0) + steps
        self.dense += (after.dense - before.dense) * dense_part

    def add_totals(self, before: Share, after: Share) -> None:
        self.totals += after.totals - before.totals
        self.squared_weights += after.squared_weights - before.squared_weights
        self.largest, self.opening, self.counts = after.largest, after.opening, after.counts


_SMALL_ARRAYS = ("dense", "largest", "opening", "totals", "squared_weights", "counts")


def dated(shares: Sequence[Share]) -> list[Share]:
    """With those that have no time yet at the time that the others have taken."""
    moment = max(own.dated_at for own in shares)
    is_known = math.isfinite(moment)
    return [replace(own, origin=moment) if own.is_undated and is_known else own for own in shares]


def added(shares: Sequence[Share], slots: Ints, origin: float) -> Share:
    """Their sum at these slots. It has the counts of the first."""
    (total := shares[0].at(slots)).move_origin(origin)
    for share in shares[1:]:
        (part := share.at(slots)).move_origin(origin)
        total.add(part)
    return total


def _ratio(above: float, below: float) -> float:
    return float(above / below) if above > 0 and below > 0 else 1.0

"""Events as they pass through, and as rows of a table where some are kept."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints

BLOCK_VALUES, LEAST_BLOCK = 80_000, 4096

# A table has the features first, and then these.
EXTRA_COLUMNS = 9
TARGET, NUMBER, BUCKET, POSITION, WEIGHT, EXPANDED_AT, INFLUENCE, SLOPE, TIME = range(-9, 0)
"""POSITION counts the events that were learned before it. WEIGHT is 1 until it fades. EXPANDED_AT
is the prediction at which `newton` expanded it, and INFLUENCE sets its chance of being sampled."""


class Events(NamedTuple):
    """Some events of a dense fit, as arrays with a row for each."""

    features: Floats
    targets: Floats
    numbers: Floats
    """By which the user can find them."""
    buckets: Floats
    """Of their units, or NaN."""
    times: Floats | None = None
    weights: Floats | None = None
    """Under a half-life by time, or any in the warm-up. None where all are 1."""
    slopes: Floats | None = None
    """Of their losses, as the first-order methods found them."""

    @classmethod
    def of(cls, table: Floats) -> Events:
        features, targets = np.ascontiguousarray(table[:, :TARGET]), table[:, TARGET].copy()
        return cls(features, targets, table[:, NUMBER], table[:, BUCKET], table[:, TIME])

    @property
    def size(self) -> int:
        return len(self.targets)

    def rows(self, which: slice | Ints | Bools) -> Events:
        return Events._make([None if column is None else column[which] for column in self])

    def followed_by(self, table: Floats) -> Events:
        return Events.of(np.vstack([self.table(), table])) if len(table) else self

    def blocks(self) -> Iterator[Events]:
        """So small that several passes over one stay in the cache."""
        length = max(LEAST_BLOCK, BLOCK_VALUES // self.features.shape[1])
        return (self.rows(slice(start, start + length)) for start in range(0, self.size, length))

    def table(self, positions: Floats | Ints | float = 0.0) -> Floats:
        table = np.zeros((self.size, self.features.shape[1] + EXTRA_COLUMNS))
        table[:, :TARGET], table[:, TARGET], table[:, NUMBER], table[:, BUCKET] = self[:4]
        table[:, POSITION], table[:, WEIGHT] = positions, 1.0
        for place, column in (TIME, self.times), (WEIGHT, self.weights), (SLOPE, self.slopes):
            if column is not None:
                table[:, place] = column
        return table


def empty_table(features: int) -> Floats:
    return np.zeros((0, features + EXTRA_COLUMNS))


def values_in(table: Floats) -> Floats:
    """The features and the target."""
    return table[:, :NUMBER]

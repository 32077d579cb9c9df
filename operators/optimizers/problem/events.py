"""Events as they pass through, and as rows of a table where some are kept."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints

BLOCK_VALUES, LEAST_BLOCK = 80_000, 4096

# A table has the features first, and then these.
TARGET, NUMBER, BUCKET, POSITION, WEIGHT, EXPANDED_AT, INFLUENCE = range(-(EXTRA_COLUMNS := 7), 0)
"""POSITION counts the events that were learned before it. WEIGHT is 1 until it fades. The last two
are for summary.py's sample."""


class Events(NamedTuple):
    """Some events of a dense fit, as arrays with a row for each."""

    features: Floats
    targets: Floats
    numbers: Floats
    """By which the user can find them."""
    buckets: Floats
    """Of their units, or NaN."""

    @classmethod
    def of(cls, table: Floats) -> Events:
        features = np.ascontiguousarray(table[:, :TARGET])
        return cls(features, table[:, TARGET].copy(), table[:, NUMBER], table[:, BUCKET])

    @property
    def size(self) -> int:
        return len(self.targets)

    def rows(self, which: slice | Ints | Bools) -> Events:
        features, targets, numbers, buckets = self
        return Events(features[which], targets[which], numbers[which], buckets[which])

    def blocks(self) -> Iterator[Events]:
        """So small that several passes over one stay in the cache."""
        length = max(LEAST_BLOCK, BLOCK_VALUES // self.features.shape[1])
        return (self.rows(slice(start, start + length)) for start in range(0, self.size, length))

    def table(self, positions: Floats | Ints | float = 0.0) -> Floats:
        table = np.zeros((self.size, self.features.shape[1] + EXTRA_COLUMNS))
        table[:, :TARGET], table[:, TARGET], table[:, NUMBER], table[:, BUCKET] = self
        table[:, POSITION], table[:, WEIGHT] = positions, 1.0
        return table


def empty_table(features: int) -> Floats:
    return np.zeros((0, features + EXTRA_COLUMNS))


def values_in(table: Floats) -> Floats:
    """The features and the target."""
    return table[:, :NUMBER]

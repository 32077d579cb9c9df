"""A sample of a sparse fit's latest events, on which it can be compared with its parent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from ...arrays import GOLDEN_RATIO, Bools, Floats, Ints

MOST_EVENTS, FEWEST_EVENTS, MOST_BYTES = 1024, 16, 2**20
UNTHINNED = 64  # By how many the targets that are 0, or 1, may outnumber the rest.
NUMBER, COPIES, TARGET, WEIGHT, OFFSET, TIME, PREDICTION, FEATURES = range(8)  # The columns.


class Features(NamedTuple):
    """With a row for each event: its slots, their values of 0 or 1, and its dense features."""

    slots: Ints
    values: Floats
    dense: Floats


def capacity(features: int, most: int = 0) -> int:
    """In events. Where lists give some up to `most` features, fewer share the same room."""
    usual = min(MOST_BYTES // (8 * (FEATURES + features)), MOST_EVENTS)
    return max(usual * (FEATURES + features) // (FEATURES + max(features, most)), FEWEST_EVENTS)


def padded(table: Floats, width: int) -> Floats:
    return np.pad(table, ((0, 0), (0, width - table.shape[1]))) if table.shape[1] < width else table


class Recent(Struct):
    """Some of the latest events, each with the prediction that was made before it was learned.

    Where most targets are 0, or 1, only some of those are kept, and each stands for several
    `COPIES`. So the sample has enough of the rare outcomes, which say the most.
    """

    table: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """A ring, in which few entries change between snapshots. A slot is 0 for a missing value."""
    n: int = 0
    kept: int = 0
    zeros: int = 0
    ones: int = 0

    def add(
        self, used: Bools, columns: Sequence[Floats], features: Features, terms: int = 0
    ) -> None:
        """The `columns` are those from `TARGET` to `PREDICTION`. Lists may outnumber `terms`."""
        if not len(rows := np.flatnonzero(used)):
            return
        numbers, targets = np.arange(self.n + 1.0, self.n + len(rows) + 1), columns[0][rows]
        zeros, ones = self.zeros + np.cumsum(targets == 0), self.ones + np.cumsum(targets == 1)
        alike = zeros * (targets == 0) + ones * (targets == 1)
        copies, turns = np.maximum(alike / (numbers - alike + UNTHINNED), 1), numbers * GOLDEN_RATIO
        picked = np.flatnonzero((turns - np.floor(turns)) * copies < 1)
        slots, values, dense = features
        usual = terms + dense.shape[1]
        if slots.shape[1] > terms:
            terms = max(terms, int(values[rows[picked]].sum(axis=1).max(initial=0)))
        width = max(terms + dense.shape[1], self.table.shape[1] - FEATURES)
        size = capacity(usual, width)
        if self.kept and FEATURES + width > self.table.shape[1]:  # The oldest events make room.
            latest = padded(self.latest(size), FEATURES + width)
            self.table = np.roll(latest, self.kept % len(latest), axis=0)
        self.n, self.kept = self.n + len(rows), self.kept + len(picked)
        self.zeros, self.ones = int(zeros[-1]), int(ones[-1])
        rows = rows[picked := picked[-size:]]
        if len(self.table) < min(self.kept, size):
            grown = np.zeros((min(self.kept, size), FEATURES + width))
            grown[: len(self.table), : self.table.shape[1]], self.table = self.table, grown
        own = numbers[picked], copies[picked], *(column[rows] for column in columns)
        new = np.column_stack([*own, dense[rows], (slots[rows] * values[rows])[:, :terms]])
        self.table[np.arange(self.kept - len(rows), self.kept) % size] = padded(
            new, FEATURES + width
        )

    def latest(self, count: int) -> Floats:
        places = np.arange(max(self.kept - count, self.kept - len(self.table)), self.kept)
        return self.table[places % len(self.table)]


def features_of(table: Floats, dense: int) -> Features:
    slots = table[:, FEATURES + dense :].astype(np.int64)
    return Features(slots, (slots != 0).astype(np.float64), table[:, FEATURES : FEATURES + dense])

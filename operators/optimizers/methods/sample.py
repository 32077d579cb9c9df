"""A bounded sample of a stream's events, from which any sum over all of them can be estimated.

Each event has a priority: its influence over a number drawn evenly from (0, 1). The highest
priorities are kept. So an event's chance is in proportion to its influence, up to 1, and a sum over
the sample, with each term divided by that chance, is unbiased.

Source: priority sampling, of Duffield, Lund and Thorup (2007).
"""

from __future__ import annotations

import numpy as np
from msgspec import Struct, field

from ...arrays import GOLDEN_RATIO, Floats, Ints
from ..problem.events import EXTRA_COLUMNS, INFLUENCE, POSITION, WEIGHT

MOST_VALUES = 2**18  # In a table of events.
FORGOTTEN_WEIGHT = 2**-20


def no_table() -> Floats:
    return np.zeros((0, 0))


def most_rows(features: int) -> int:
    return MOST_VALUES // (features + EXTRA_COLUMNS)


class Sample(Struct, kw_only=True):
    """A table of sampled events, and the priority that another needs to join them."""

    sample: Floats = field(default_factory=no_table)
    sampled_above: float = 0.0

    def sample_weights(self) -> Floats:
        """One over each sampled event's chance of being in the sample."""
        return np.maximum(1.0, self.sampled_above / self.sample[:, INFLUENCE])

    def candidates(self, first: int, influences: Floats) -> Ints:
        """Those of some consecutive events, from this position on, that `offer` might keep."""
        needed = _uniform(np.arange(float(first), first + len(influences)))
        needed *= self.sampled_above
        return np.flatnonzero(influences > needed)

    def offer(self, table: Floats, capacity: int) -> None:
        """Which events it ends up with does not depend on how they were batched."""
        new = _priorities(table)
        if not (count := np.count_nonzero(is_high := new > self.sampled_above)):
            return
        if (surplus := len(self.sample) + count - capacity) <= 0:
            self.sample = np.vstack([self.sample, table[is_high]])
            return
        old = _priorities(self.sample)
        both = np.concatenate([old, new[is_high]])
        self.sampled_above = float(np.partition(both, surplus - 1)[surplus - 1])
        dropped, table = np.flatnonzero(old <= self.sampled_above), table[new > self.sampled_above]
        if len(dropped) == len(table):  # As is usual once it is full. It spares a copy.
            self.sample[dropped] = table
        else:
            self.sample = np.vstack([np.delete(self.sample, dropped, axis=0), table])

    def fade(self, factor: float) -> None:
        self.sample[:, [WEIGHT, INFLUENCE]] *= factor
        self.sample = self.sample[self.sample[:, WEIGHT] > FORGOTTEN_WEIGHT]
        self.sampled_above *= factor


def _priorities(table: Floats) -> Floats:
    return np.asarray(table[:, INFLUENCE] / _uniform(table[:, POSITION]))


def _uniform(positions: Floats) -> Floats:
    """Spread evenly over (0, 1), which samples better than chance would."""
    turns = positions + 1
    turns *= GOLDEN_RATIO
    turns -= np.floor(turns)
    return np.subtract(1, turns, out=turns)

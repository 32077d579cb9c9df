"""Where a fit's columns were before its features were added to, removed or reordered."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ...arrays import Floats, Ints


class Layout(NamedTuple):
    """For each column of a fit, its place among the `old_size` columns before, or -1 if new."""

    places: Ints
    old_size: int

    @classmethod
    def of_features(cls, places: Sequence[int], features: int, old_size: int) -> Self:
        """From the places among the first so many `features`. The columns after those stay."""
        return cls(np.array([*places, *range(features, old_size)], np.int64), old_size)

    @property
    def added(self) -> list[int]:
        return [*map(int, np.flatnonzero(self.places < 0))]

    @property
    def removed(self) -> Ints:
        """By their old places."""
        return np.setdiff1d(np.arange(self.old_size), self.places)

    @property
    def is_same(self) -> bool:
        return np.array_equal(self.places, np.arange(self.old_size))

    def moved(self, columns: list[int]) -> list[int]:
        """The new places of those of some old columns that remain."""
        return [*map(int, np.flatnonzero(np.isin(self.places, columns)))]

    def of(self, array: Floats, fill: float = 0.0, axis: int = -1) -> Floats:
        """The array in the new layout. What follows the columns, such as an intercept, stays."""
        places = np.append(self.places, np.arange(self.old_size, array.shape[axis]))
        taken = array.take(places, axis)
        np.moveaxis(taken, axis, 0)[places < 0] = fill
        return taken

    def of_matrix(self, matrices: Floats) -> Floats:
        return self.of(self.of(matrices), axis=-2)

    def back(self, point: Floats) -> Floats:
        """A point in the old layout, with 0 for the coefficients that were removed."""
        old, kept = np.append(np.zeros(self.old_size), point[-1]), self.places >= 0
        old[self.places[kept]] = point[:-1][kept]
        return old

"""The feasible set, as data.

A face is an array with one slot for each coefficient and then one for each row. A slot holds the
side on which the point rests: FREE, LOWER, UPPER, or ZERO for the corner of an absolute value.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from .rows import FREE, LOWER, TOUCHING, UPPER, ZERO, Bound, Row, SmoothRow

NEGLIGIBLE_EFFECT = 1e-3


class Limit(NamedTuple):
    """One constraint as the user sees it. It is active when the face has `side` in `slot`."""

    name: str
    slot: int
    side: int


class Extent(NamedTuple):
    """The least and the most that each slot may take."""

    least: Floats
    most: Floats


class Region:
    def __init__(self, features: Sequence[str], parts: Sequence[Bound | Row]) -> None:
        self.size = size = len(features)
        self.rows = [part for part in parts if isinstance(part, Row)]
        self.smooth_rows = [row for row in self.rows if isinstance(row, SmoothRow)]
        self.extent = Extent(
            np.array([-math.inf] * size + [row.floor for row in self.rows]),
            np.array([math.inf] * size + [row.ceiling for row in self.rows]),
        )
        self.lower, self.upper = self.extent.least[:size], self.extent.most[:size]
        self.limits = self._tighten([part for part in parts if isinstance(part, Bound)], features)
        for slot, row in enumerate(self.rows, size):
            self.limits += [Limit(name, slot, side) for side, name in row.names.items()]

        self.linear, self.absolute, self.quadratic = (
            np.array([getattr(row, term) for row in self.rows]).reshape(len(self.rows), size)
            for term in ("linear", "absolute", "quadratic")
        )
        self.members = np.array([row.members for row in self.rows], np.bool_).reshape(
            len(self.rows), size
        )
        self.cornered = self.absolute.any(axis=0) & (self.lower < 0) & (self.upper > 0)
        self.limits += [
            Limit(f"{features[i]} = 0", i, ZERO) for i in np.flatnonzero(self.cornered).tolist()
        ]
        self.curved = np.array([False] * size + [row.curved for row in self.rows])
        self.fixed = self.extent.least == self.extent.most
        # Rows that share no coefficient can be projected on one at a time, in O(d).
        self.separable = bool((self.members.sum(axis=0) <= 1).all()) and not self.smooth_rows

    def least_stiffness(self, scale: float) -> Floats:
        """A floor for each coefficient's curvature, given the scale of the objective's slopes.

        A feature too small to matter anywhere within a row would otherwise absorb all of the row's
        force, and leave the others' share to rounding.
        """
        spans = np.min([np.full(self.size, np.inf), *(row.spans for row in self.rows)], axis=0)
        floors: Floats = (NEGLIGIBLE_EFFECT * scale / spans) ** 2
        return floors

    def face_of(self, theta: Floats) -> Ints:
        rows = np.array([row.side(theta) for row in self.rows], np.int64)
        cornered = self.cornered & (theta == 0) & self.absolute[rows != FREE].any(axis=0)
        inner = np.where(theta >= self.upper, UPPER, np.where(cornered, ZERO, FREE))
        sides = np.where(theta <= self.lower, LOWER, inner)
        return np.concatenate([sides, rows]).astype(np.int64)

    def values(self, theta: Floats) -> Floats:
        """What each slot takes at theta."""
        return np.append(theta, [row.value(theta) for row in self.rows])

    def contains(self, theta: Floats, tolerance: float = TOUCHING) -> bool:
        sizes = np.append(np.abs(theta), [row.magnitude(theta) for row in self.rows])
        values, margins = self.values(theta), tolerance * sizes
        return bool(
            ((self.extent.least - margins <= values) & (values <= self.extent.most + margins)).all()
        )

    def pinned(self, face: Ints) -> Extent:
        """The extent of one face: its constraints become equalities."""
        least, most = self.extent
        level = np.where(face == LOWER, least, np.where(face == UPPER, most, 0.0))
        return Extent(np.where(face == FREE, least, level), np.where(face == FREE, most, level))

    def _tighten(self, bounds: Sequence[Bound], features: Sequence[str]) -> list[Limit]:
        """Apply the bounds. Only the tightest on each side can be active, so only it is listed."""
        names: dict[tuple[int, int], str] = {}
        for name, feature, side, value in bounds:
            if side == LOWER and value > self.lower[feature]:
                self.lower[feature], names[feature, side] = value, name
            elif side == UPPER and value < self.upper[feature]:
                self.upper[feature], names[feature, side] = value, name
        for fixed in map(int, np.flatnonzero(self.lower == self.upper)):
            names[fixed, LOWER] = f"{features[fixed]} = {self.lower[fixed]:g}"
            del names[fixed, UPPER]
        return [Limit(name, slot, side) for (slot, side), name in sorted(names.items())]

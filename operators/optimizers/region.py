"""The feasible set, as data.

Every constraint reduces to bounds on single coefficients and rows that couple several. Solvers and
kernels know only these two, so a new kind of constraint needs no new code in them.

A face is an array with one slot for each coefficient and then one for each row. A slot holds the
side on which the point rests: FREE, LOWER, UPPER, or ZERO for the corner of an absolute value.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints

FREE, LOWER, UPPER, ZERO = range(4)
NEGLIGIBLE_EFFECT = 1e-3
TOUCHING = 1e-9  # A row this close to its limit, relative to its terms, rests on it.


class Bound(NamedTuple):
    name: str
    feature: int
    side: int
    value: float


@dataclass(frozen=True, eq=False)
class Row:
    """floor <= linear . theta + absolute . |theta| + quadratic . theta^2 / 2 <= ceiling.

    `names` has a name for each side that is finite; an equality has only UPPER.
    """

    names: dict[int, str]
    linear: Floats
    absolute: Floats
    quadratic: Floats
    floor: float
    ceiling: float

    @classmethod
    def of(
        cls,
        names: dict[int, str],
        floor: float = -math.inf,
        ceiling: float = math.inf,
        **terms: Floats,
    ) -> Row:
        """A row whose other terms are zero."""
        zero = np.zeros_like(next(iter(terms.values())))
        linear, absolute, quadratic = (
            terms.get(k, zero) for k in ("linear", "absolute", "quadratic")
        )
        return cls(names, linear, absolute, quadratic, floor, ceiling)

    @property
    def curved(self) -> bool:
        return bool(self.quadratic.any())

    def terms(self, theta: Floats) -> Floats:
        return (self.linear + self.quadratic * theta / 2) * theta + self.absolute * np.abs(theta)

    def value(self, theta: Floats) -> float:
        return float(self.terms(theta).sum())

    def gradient(self, theta: Floats, signs: Floats) -> Floats:
        """Within the orthant of `signs`."""
        return self.linear + self.absolute * signs + self.quadratic * theta

    def hessian(self, theta: Floats) -> Floats:
        return np.diag(self.quadratic)

    def bending(self, theta: Floats) -> Floats:
        """The diagonal of the Hessian."""
        return self.quadratic

    @cached_property
    def spans(self) -> Floats:
        """About how far each coefficient can go within this row, or infinity if it has no say."""
        level = max(abs(end) for end in (self.floor, self.ceiling) if math.isfinite(end))
        if level == 0:
            return np.full_like(self.linear, np.inf)
        slopes = np.abs(self.linear) + self.absolute + np.sqrt(self.quadratic * level / 2)
        return np.divide(level, slopes, out=np.full_like(slopes, np.inf), where=slopes > 0)

    def side(self, theta: Floats) -> int:
        value, margin = self.value(theta), TOUCHING * np.abs(self.terms(theta)).sum()
        if self.floor == self.ceiling or value >= self.ceiling - margin:
            return UPPER
        return LOWER if value <= self.floor + margin else FREE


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
        self.parts = parts
        self.rows = [part for part in parts if isinstance(part, Row)]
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
        self.members = (self.linear != 0) | (self.absolute != 0) | (self.quadratic != 0)
        self.cornered = self.absolute.any(axis=0) & (self.lower < 0) & (self.upper > 0)
        self.limits += [
            Limit(f"{features[i]} = 0", i, ZERO) for i in np.flatnonzero(self.cornered).tolist()
        ]
        self.curved = np.array([False] * size + [row.curved for row in self.rows])
        self.fixed = self.extent.least == self.extent.most
        # Rows that share no coefficient can be projected on one at a time, in O(d).
        self.separable = bool((self.members.sum(axis=0) <= 1).all())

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
        sides = np.select(
            [theta <= self.lower, theta >= self.upper, cornered], [LOWER, UPPER, ZERO]
        )
        return np.concatenate([sides, rows]).astype(np.int64)

    def values(self, theta: Floats) -> Floats:
        """What each slot takes at theta."""
        return np.append(theta, [row.value(theta) for row in self.rows])

    def contains(self, theta: Floats, tolerance: float = TOUCHING) -> bool:
        sizes = np.append(np.abs(theta), [np.abs(row.terms(theta)).sum() for row in self.rows])
        values, margins = self.values(theta), tolerance * sizes
        return bool(
            ((self.extent.least - margins <= values) & (values <= self.extent.most + margins)).all()
        )

    def pinned(self, face: Ints) -> Extent:
        """The extent of one face: its constraints become equalities."""
        least, most = self.extent
        level = np.select([face == LOWER, face == UPPER], [least, most], 0.0)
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

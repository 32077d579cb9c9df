"""The feasible set, as data.

It has bounds on each coefficient, and on each row, which is a convex function of several. A slot
numbers them together: first the coefficients, and then the rows. An active set is an array that
has, for each slot, the side on which a point rests: FREE for none, LOWER, UPPER, or ZERO for the
kink of an absolute value.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints
from .rows import ACTIVE_TOLERANCE, FREE, LOWER, UPPER, ZERO, Bound, Row, SmoothRow

NEGLIGIBLE_EFFECT = 1e-3


class NamedConstraint(NamedTuple):
    """One constraint as the user sees it. It is active when the active set has `side` in `slot`."""

    name: str
    slot: int
    side: int


class Bounds(NamedTuple):
    """The least and the most that each coefficient, and then each row, may take."""

    lower: Floats
    upper: Floats


class FeasibleSet:
    """All of a fit's constraints, as bounds on coefficients and as rows that couple them.

    The last `hidden` coefficients are not listed. With `penalised`, an l1 penalty can hold any
    other at 0.
    """

    def __init__(
        self,
        features: Sequence[str],
        parts: Sequence[Bound | Row],
        hidden: int = 0,
        penalised: bool = False,
    ) -> None:
        self.size, self._penalised = (size := len(features)), penalised
        self.rows = [part for part in parts if isinstance(part, Row)]
        self.smooth_rows = [row for row in self.rows if isinstance(row, SmoothRow)]
        self.bounds = Bounds(
            np.array([-math.inf] * size + [row.lower for row in self.rows]),
            np.array([math.inf] * size + [row.upper for row in self.rows]),
        )
        self.lower, self.upper = self.bounds.lower[:size], self.bounds.upper[:size]
        self.named = self._tighten([part for part in parts if isinstance(part, Bound)], features)
        self.named = [named for named in self.named if named.slot < size - hidden]
        for slot, row in enumerate(self.rows, size):
            self.named += [NamedConstraint(name, slot, side) for side, name in row.names.items()]

        self.linear, self.absolute, self.quadratic = (
            np.array([getattr(row, term) for row in self.rows]).reshape(len(self.rows), size)
            for term in ("linear", "absolute", "quadratic")
        )
        self.members = np.array([row.members for row in self.rows], np.bool_).reshape(
            len(self.rows), size
        )
        self.has_kink = (
            (self.absolute.any(axis=0) | penalised) & (self.lower < 0) & (self.upper > 0)
        )
        self.named += [
            NamedConstraint(f"{features[i]} = 0", i, ZERO)
            for i in np.flatnonzero(self.has_kink).tolist()
        ]
        """Each constraint as the results list it."""
        self.curved = np.array([False] * size + [row.curved for row in self.rows])
        self.fixed = self.bounds.lower == self.bounds.upper
        # Rows that share no coefficient can be projected on one at a time, in O(d).
        self.separable = bool((self.members.sum(axis=0) <= 1).all()) and not self.smooth_rows

    def without(self, features: Sequence[int]) -> FeasibleSet:
        """The part of the set in which these coefficients are as near 0 as their bounds allow."""
        part, (lower, upper), at = copy(self), map(np.copy, self.bounds), [*features]
        lower[at] = upper[at] = np.clip(0.0, lower[at], upper[at])
        part.bounds, part.fixed = Bounds(lower, upper), lower == upper
        part.lower, part.upper = lower[: self.size], upper[: self.size]
        part.has_kink = self.has_kink & ~part.fixed[: self.size]
        return part

    def least_curvature(self, scale: float) -> Floats:
        """A floor for each coefficient's curvature, given the scale of the objective's slopes.

        A feature too small to matter anywhere within a row would otherwise absorb all of the row's
        multiplier, and leave the others' share to rounding.
        """
        floors: Floats = (NEGLIGIBLE_EFFECT * scale / self._extents) ** 2
        return floors

    @cached_property
    def _extents(self) -> Floats:
        extents = [np.full(self.size, np.inf), *(row.extents for row in self.rows)]
        return np.asarray(np.min(extents, axis=0))

    def features_under(self, slots: Bools, theta: Floats) -> Bools:
        """The features that the constraints in these slots hold back at this point."""
        features = slots[: self.size].copy()
        for row in compress(self.rows, slots[self.size :]):
            features |= row.gradient(theta, np.sign(theta)) != 0
        return features

    def active_set_at(self, theta: Floats) -> Ints:
        sides = np.full(self.size + len(self.rows), FREE, np.int64)
        own, rows = sides[: self.size], sides[self.size :]
        rows[:] = [row.side(theta) for row in self.rows]
        if self.has_kink.any():
            is_kinked = self.absolute[rows != FREE].any(axis=0) | self._penalised
            own[self.has_kink & (theta == 0) & is_kinked] = ZERO
        own[theta >= self.upper] = UPPER
        own[theta <= self.lower] = LOWER
        return sides

    def values(self, theta: Floats) -> Floats:
        """What each slot takes at theta."""
        return np.append(theta, [row.value(theta) for row in self.rows])

    def normals(self, point: Floats) -> Floats:
        """Each row's gradient at a point whose last entry is the intercept."""
        normals, theta = np.zeros((len(self.rows), len(point))), point[:-1]
        for normal, row in zip(normals, self.rows, strict=True):
            normal[:-1] = row.gradient(theta, np.sign(theta))
        return normals

    def contains(self, theta: Floats, tolerance: float = ACTIVE_TOLERANCE) -> bool:
        sizes = np.append(np.abs(theta), [row.magnitude(theta) for row in self.rows])
        values, margins = self.values(theta), tolerance * sizes
        return bool(
            (
                (self.bounds.lower - margins <= values) & (values <= self.bounds.upper + margins)
            ).all()
        )

    def pinned(self, active_set: Ints) -> Bounds:
        """The bounds with the active constraints as equalities."""
        least, most = self.bounds
        level = np.where(active_set == LOWER, least, np.where(active_set == UPPER, most, 0.0))
        return Bounds(
            np.where(active_set == FREE, least, level), np.where(active_set == FREE, most, level)
        )

    def _tighten(self, bounds: Sequence[Bound], features: Sequence[str]) -> list[NamedConstraint]:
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
        return [NamedConstraint(name, slot, side) for (slot, side), name in sorted(names.items())]

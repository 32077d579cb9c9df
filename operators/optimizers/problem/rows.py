"""The two things that every constraint reduces to: bounds on single coefficients, and rows that
couple several. Solvers and kernels know only these, so a new constraint needs no code in them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ...arrays import Bools, Floats, unit_scales

FREE, LOWER, UPPER, ZERO = range(4)  # The sides on which a point can rest: see feasible_set.py.
ACTIVE_TOLERANCE = 1e-9  # A row this close to its limit, relative to its terms, rests on it.


class Bound(NamedTuple):
    """A named lower or upper limit on one coefficient."""

    name: str
    feature: int
    side: int
    value: float


@dataclass(frozen=True, eq=False)
class Row:
    """A constraint that couples coefficients, through a sum with a term for each.

    lower <= linear . theta + absolute . |theta| + quadratic . theta^2 / 2 <= upper.

    `names` has a name for each side that is finite; an equality has only UPPER.
    """

    names: dict[int, str]
    linear: Floats
    absolute: Floats
    quadratic: Floats
    lower: float
    upper: float

    @classmethod
    def of(
        cls,
        names: dict[int, str],
        lower: float = -math.inf,
        upper: float = math.inf,
        **terms: Floats,
    ) -> Row:
        """A row whose other terms are zero."""
        zero = np.zeros_like(next(iter(terms.values())))
        linear, absolute, quadratic = (
            terms.get(k, zero) for k in ("linear", "absolute", "quadratic")
        )
        return cls(names, linear, absolute, quadratic, lower, upper)

    @property
    def curved(self) -> bool:
        return bool(self.quadratic.any())

    @property
    def members(self) -> Bools:
        members: Bools = (self.linear != 0) | (self.absolute != 0) | (self.quadratic != 0)
        return members

    def terms(self, theta: Floats) -> Floats:
        return (self.linear + self.quadratic * theta / 2) * theta + self.absolute * np.abs(theta)

    def value(self, theta: Floats) -> float:
        return float(self.terms(theta).sum())

    def magnitude(self, theta: Floats) -> float:
        """The size of what was summed, against which rounding is judged."""
        return float(np.abs(self.terms(theta)).sum())

    def gradient(self, theta: Floats, signs: Floats) -> Floats:
        """The row's gradient, within the orthant of `signs`."""
        return self.linear + self.absolute * signs + self.quadratic * theta

    def hessian(self, theta: Floats) -> Floats:
        return np.diag(self.quadratic)

    def hessian_diagonal(self, theta: Floats) -> Floats:
        return self.quadratic

    def curvature_bound(self, theta: Floats) -> Floats:
        """A diagonal matrix that curves at least as much as the row, in every direction."""
        return self.quadratic

    @cached_property
    def extents(self) -> Floats:
        """About how far each coefficient can go within this row, or infinity if it has no say."""
        level = max(abs(end) for end in (self.lower, self.upper) if math.isfinite(end))
        if level == 0:
            return np.full_like(self.linear, np.inf)
        slopes = np.abs(self.linear) + self.absolute + np.sqrt(self.quadratic * level / 2)
        return np.divide(level, slopes, out=np.full_like(slopes, np.inf), where=slopes > 0)

    def side(self, theta: Floats) -> int:
        value, margin = self.value(theta), ACTIVE_TOLERANCE * self.magnitude(theta)
        if self.lower == self.upper or value >= self.upper - margin:
            return UPPER
        return LOWER if value <= self.lower + margin else FREE


class Smooth(Protocol):
    """A convex function of the coefficients, with its first two derivatives."""

    def value(self, theta: Floats) -> float: ...

    def gradient(self, theta: Floats) -> Floats: ...

    def hessian(self, theta: Floats) -> Floats: ...


class QuadraticForm(NamedTuple):
    """The smooth function theta' matrix theta / 2."""

    matrix: Floats

    def value(self, theta: Floats) -> float:
        return float(theta @ self.matrix @ theta) / 2

    def gradient(self, theta: Floats) -> Floats:
        return self.matrix @ theta

    def hessian(self, theta: Floats) -> Floats:
        return self.matrix


@dataclass(frozen=True, eq=False)
class SmoothRow(Row):
    """The constraint function(theta) <= upper, where that is no sum over coefficients."""

    function: Smooth
    support: Bools

    @classmethod
    def of_function(
        cls, names: dict[int, str], upper: float, function: Smooth, support: Bools
    ) -> SmoothRow:
        zero = np.zeros(len(support))
        return cls(names, zero, zero, zero, -math.inf, upper, function, support)

    @property
    def members(self) -> Bools:
        return self.support

    @property
    def curved(self) -> bool:
        return True

    def value(self, theta: Floats) -> float:
        return self.function.value(theta)

    def magnitude(self, theta: Floats) -> float:
        return abs(self.value(theta)) + float(np.abs(self.function.gradient(theta) * theta).sum())

    def gradient(self, theta: Floats, signs: Floats) -> Floats:
        return self.function.gradient(theta)

    def hessian(self, theta: Floats) -> Floats:
        return self.function.hessian(theta)

    def hessian_diagonal(self, theta: Floats) -> Floats:
        return np.diag(self.hessian(theta))

    def curvature_bound(self, theta: Floats) -> Floats:
        """Gershgorin's bound, taken on a unit diagonal so that the features' units cancel."""
        scales = unit_scales(np.diag(hessian := self.hessian(theta)))
        return np.asarray(scales * (np.abs(hessian) @ (1 / scales)))

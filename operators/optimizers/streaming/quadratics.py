"""Quadratic models of the summed loss, one for each half-life, in the form that a kernel solves."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from ...arrays import Floats
from ..compiled.refit_clocks import CLOCK_ENTRIES, WEIGHT
from ..methods.expansion import Expansion
from ..problem.problem import centred


class Quadratics(Struct):
    """For each half-life, v' H v / 2 - b . v, where v predicts from (features - origin, 1)."""

    origin: Floats
    hessians: Floats
    moments: Floats
    clocks: Floats

    @classmethod
    def empty(cls, origin: Floats, count: int) -> Quadratics:
        size = len(origin) + 1
        shapes = (count, size, size), (count, size), (count, CLOCK_ENTRIES)
        return cls(origin, *map(np.zeros, shapes))

    @classmethod
    def of(cls, sums: Expansion) -> Quadratics:
        clocks = np.zeros((1, CLOCK_ENTRIES))
        clocks[0, WEIGHT] = sums.n
        moments = sums.hessian @ centred(sums.point, sums.origin) - sums.gradient
        return cls(sums.origin, sums.hessian[None], moments[None], clocks)

    def moved(self, origin: Floats) -> Quadratics:
        """The same sums about another origin."""
        if origin is self.origin:
            return self
        shift = np.append(self.origin - origin, 0.0)
        hessians = self.hessians + self.hessians[:, :, -1:] * shift
        hessians += shift[:, None] * hessians[:, -1:]
        moments = self.moments + self.moments[:, -1:] * shift
        return Quadratics(origin, hessians, moments, self.clocks)

    def add(self, other: Quadratics, factors: Floats) -> None:
        """The other's sums, times a factor for each half-life."""
        other = other.moved(self.origin)
        self.hessians += factors[:, None, None] * other.hessians
        self.moments += factors[:, None] * other.moments
        self.clocks[:, WEIGHT] += factors * other.clocks[:, WEIGHT]

    def fade(self, factors: Floats) -> None:
        self.hessians *= factors[:, None, None]
        self.moments *= factors[:, None]
        self.clocks[:, WEIGHT] *= factors

    def mean(self, at: int) -> Floats:
        """Of the features, with each event weighed by its curvature."""
        last = self.hessians[at, -1]
        return np.asarray(self.origin + last[:-1] / (last[-1] or np.inf))

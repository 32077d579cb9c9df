"""Minimise a convex quadratic over a separable region, where it is too wide for the QP solver.

Accelerated projected gradients find the face, at the cost of products with the Hessian. Newton's
step on that face then finds the point, at the cost of factoring the free coefficients' block.
"""

import math

import numpy as np
import scipy

from ..arrays import Floats
from .curvature import Curvature
from .projection import nearest
from .region import Region
from .rows import FREE
from .solver import Solution, unit_scales

MOST_ROUNDS, GRADIENT_STEPS = 100, 40
PROXIMAL = 1e-11  # On a unit diagonal. It holds the point still where the quadratic is flat.
SETTLED = 1e-11  # Of a projected gradient step, relative to the problem's size.


def minimise_wide(region: Region, hessian: Curvature, gradient: Floats, start: Floats) -> Solution:
    """As `solver.minimise`, except that a search that fails still gives its best point."""
    search, theta = _Search(region, hessian, gradient, start), start
    for _ in range(MOST_ROUNDS):
        theta = search.on_face(search.descend(theta))
        stepped = search.descend(theta)
        size = max(abs(gradient / search.scales).max(), abs(theta * search.scales).max())
        if abs((stepped.theta - theta) * search.scales).max() <= SETTLED * size:
            return Solution(theta, stepped.multipliers, True)
        theta = search.accelerate(stepped)
    return Solution(theta, search.descend(theta).multipliers, False)


class _Search:
    def __init__(self, region: Region, hessian: Curvature, gradient: Floats, start: Floats) -> None:
        self.region, self.hessian, self.gradient, self.start = region, hessian, gradient, start
        self.scales = unit_scales(hessian.diagonal())
        vector = np.random.default_rng(0).standard_normal(region.size)
        for _ in range(20):
            vector = hessian.times(vector / self.scales) / self.scales
            vector /= (largest := float(np.linalg.norm(vector)) or 1.0)
        self.metric = 1 / (1.1 * max(largest, 1.0) * self.scales**2)

    def slope(self, theta: Floats) -> Floats:
        return self.gradient + self.hessian.times(theta - self.start)

    def descend(self, theta: Floats, last: Solution | None = None) -> Solution:
        z = theta - self.metric * self.slope(theta)
        return nearest(self.region, z, self.metric, self.region.extent, last)

    def accelerate(self, last: Solution) -> Floats:
        """FISTA, which starts again whenever its momentum points uphill."""
        ahead, weight = last.theta, 1.0
        for _ in range(GRADIENT_STEPS):
            stepped = self.descend(ahead, last)
            move = stepped.theta - last.theta
            if (ahead - stepped.theta) @ (move / self.metric) > 0:
                weight = 1.0
            weight, earlier = (1 + math.sqrt(1 + 4 * weight**2)) / 2, weight
            ahead, last = stepped.theta + (earlier - 1) / weight * move, stepped
        return last.theta

    def on_face(self, here: Solution) -> Floats:
        """Newton's step, bent to stay on the face and in the orthant, and halved until it gains."""
        region, theta, size = self.region, here.theta, self.region.size
        face = region.face_of(theta)
        free, held = np.flatnonzero(face[:size] == FREE), np.flatnonzero(face[size:] != FREE)
        if not len(free) or (self.hessian.factored and len(free) > 2 * len(self.hessian.matrix)):
            return theta
        scales, slope = self.scales[free], self.slope(theta)
        block = self.hessian.block(free)
        block /= scales
        block /= scales[:, None]
        bending = np.maximum(here.multipliers, 0) @ region.quadratic
        block[np.diag_indices_from(block)] += PROXIMAL + bending[free] / scales**2
        normals = [region.rows[row].gradient(theta, np.sign(theta))[free] for row in held]
        sides = np.column_stack([slope[free], *normals]) / scales[:, None]
        factor = scipy.linalg.cho_factor(block.T, overwrite_a=True, check_finite=False)
        solved = scipy.linalg.cho_solve(factor, sides, check_finite=False)
        products = sides[:, 1:].T @ solved
        forces = np.linalg.lstsq(products[:, 1:], products[:, 0])[0]
        step = np.zeros(size)
        step[free] = (solved[:, 1:] @ forces - solved[:, 0]) / scales

        least, most = extent = region.pinned(face)
        cornered = region.cornered & region.members[held].any(axis=0)
        least[:size][cornered & (theta > 0)] = most[:size][cornered & (theta < 0)] = 0.0
        rounding = 1e-11 * abs(slope) @ abs(theta)
        for halvings in range(30):
            trial = nearest(region, theta + step / 2**halvings, self.metric, extent).theta
            move = trial - theta
            if move @ (slope + self.hessian.times(move) / 2) <= rounding:
                return trial
        return theta

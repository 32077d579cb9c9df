"""Minimise a convex quadratic over a separable set, where it is too wide for the QP solver.

Accelerated projected gradients find the active set, which takes products with the Hessian. Newton's
step on that set then finds the point, which takes solving with the free coefficients' block.
"""

import math

import numpy as np

from ...arrays import Floats, unit_scales
from ..problem.feasible_set import FeasibleSet
from ..problem.rows import FREE
from .hessian import Hessian, RowHessian
from .projection import nearest_point
from .sequential import Solution

NARROW = 200  # Up to this many features, the QP solver is the quicker.
MOST_ROUNDS, GRADIENT_STEPS = 100, 40
PROXIMAL = 1e-11  # On a unit diagonal. It holds the point still where the quadratic is flat.
SETTLED = 1e-11  # Of a projected gradient step, relative to the problem's size.


def is_wide(feasible_set: FeasibleSet) -> bool:
    """Whether this solver can take the feasible set, and is the quicker on it."""
    return feasible_set.separable and feasible_set.size > NARROW


def minimise_wide(
    feasible_set: FeasibleSet,
    hessian: Hessian | RowHessian,
    gradient: Floats,
    start: Floats,
    rounds: int = MOST_ROUNDS,
    l1: float = 0.0,
) -> Solution:
    """As `minimise_sequentially`, but a search that fails still gives its best point. With
    `l1`, the feasible set must have no rows."""
    search, theta = _Search(feasible_set, hessian, gradient, start, l1), start
    for _ in range(rounds):
        theta = search.on_active_set(search.descend(theta))
        stepped = search.descend(theta)
        size = max(abs(gradient / search.scales).max(), abs(theta * search.scales).max())
        if abs((stepped.theta - theta) * search.scales).max() <= SETTLED * size:
            return Solution(theta, stepped.multipliers, True)
        theta = search.accelerate(stepped)
    return Solution(theta, search.descend(theta).multipliers, False)


class _Search:
    def __init__(
        self,
        feasible_set: FeasibleSet,
        hessian: Hessian | RowHessian,
        gradient: Floats,
        start: Floats,
        l1: float,
    ) -> None:
        self.feasible_set, self.hessian, self.gradient, self.start = (
            feasible_set,
            hessian,
            gradient,
            start,
        )
        self.scales, self.l1 = unit_scales(hessian.diagonal()), l1
        vector = np.random.default_rng(0).standard_normal(feasible_set.size)
        for _ in range(20):
            vector = hessian.times(vector / self.scales) / self.scales
            vector /= (largest := float(np.linalg.norm(vector)) or 1.0)
        self.metric = 1 / (1.1 * max(largest, 1.0) * self.scales**2)

    def slope(self, theta: Floats) -> Floats:
        return self.gradient + self.hessian.times(theta - self.start)

    def descend(self, theta: Floats, last: Solution | None = None) -> Solution:
        z = theta - self.metric * self.slope(theta)
        z -= z.clip(-self.l1 * self.metric, self.l1 * self.metric)
        return nearest_point(self.feasible_set, z, self.metric, self.feasible_set.bounds, last)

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

    def on_active_set(self, here: Solution) -> Floats:
        """Newton's step, kept on the active set and in the orthant, and halved until it gains."""
        feasible_set, theta, size = self.feasible_set, here.theta, self.feasible_set.size
        active_set = feasible_set.active_set_at(theta)
        free, active_rows = (
            np.flatnonzero(active_set[:size] == FREE),
            np.flatnonzero(active_set[size:] != FREE),
        )
        if not len(free):
            return theta
        scales, slope = self.scales[free], self.slope(theta) + self.l1 * np.sign(theta)
        hessian_diagonal = np.maximum(here.multipliers, 0) @ feasible_set.quadratic
        shift = PROXIMAL + hessian_diagonal[free] / scales**2
        normals = [
            feasible_set.rows[row].gradient(theta, np.sign(theta))[free] for row in active_rows
        ]
        sides = np.column_stack([slope[free], *normals]) / scales[:, None]
        if (solved := self.hessian.solve(free, scales, shift, sides)) is None:
            return theta
        products = sides[:, 1:].T @ solved
        multipliers = np.linalg.lstsq(products[:, 1:], products[:, 0])[0]
        step = np.zeros(size)
        step[free] = (solved[:, 1:] @ multipliers - solved[:, 0]) / scales

        least, most = bounds = feasible_set.pinned(active_set)
        has_kink = feasible_set.has_kink & (
            feasible_set.members[active_rows].any(axis=0) | bool(self.l1)
        )
        least[:size][has_kink & (theta > 0)] = most[:size][has_kink & (theta < 0)] = 0.0
        rounding = 1e-11 * abs(slope) @ abs(theta)
        for halvings in range(30):
            trial = nearest_point(
                feasible_set, theta + step / 2**halvings, self.metric, bounds
            ).theta
            move = trial - theta
            if move @ (slope + self.hessian.times(move) / 2) <= rounding:
                return trial
        return theta

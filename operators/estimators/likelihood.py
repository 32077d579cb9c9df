"""The likelihood of randomized score bits taken at several centres."""

import math

import numpy as np
import scipy

from ..arrays import Floats
from ..encoders.families import Model
from ..privacy.mechanisms.randomized_response import RandomizedResponse
from .intervals import ALPHA

KNOT_OFFSETS = np.array([-8, -4, -3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 8])
NEGLIGIBLE = 30.0  # A log-likelihood this far below the top holds no mass, on the widest range.
STEEPEST_CELL = 0.4
CELL_SPLITS = np.arange(1, 8) / 8
MOST_KNOTTED_CENTRES = 128  # So that a table full of invented ones is still quick to read.


def information(
    family: Model, mechanism: RandomizedResponse, parameter: float, centres: Floats
) -> Floats:
    """The Fisher information r'^2 / (r (1 - r)) of one report at each centre."""
    at = np.asarray(parameter)
    chance = mechanism.report_chance(family.chance(at, centres))
    slope = mechanism.contrast * family.slope(at, centres)
    return slope**2 / (chance * (1 - chance))


class Likelihood:
    """The likelihood of a family's parameter given score bits, tabulated where it has mass.

    It is a product of binomials in the working coordinate, and is not concave: it has plateaus
    between far centres and one narrow peak. So the knots start around every centre, and cells are
    split until each peak is resolved.
    """

    def __init__(
        self,
        family: Model,
        mechanism: RandomizedResponse,
        ends: tuple[float, float],
        centres: Floats,
        reports: Floats,
        ones: Floats,
    ) -> None:
        self._family = family
        self._mechanism = mechanism
        self._centres = centres
        self._ones = ones
        self._zeros = reports - ones
        self._knots, self._heights = self._tabulate(*ends)
        density = np.exp(self._heights - self._heights.max())
        cells = (self._knots[1:] - self._knots[:-1]) * (density[1:] + density[:-1]) / 2
        self._mass = np.concatenate([[0.0], cells.cumsum()])

    def log(self, parameters: Floats) -> Floats:
        chance = self._family.chance(parameters[:, None], self._centres)
        report = self._mechanism.report_chance(chance)
        return np.log(report) @ self._ones + np.log1p(-report) @ self._zeros

    def quantiles(self, shares: list[float]) -> list[float]:
        """Of the posterior, under a flat prior on the working range."""
        return [*np.interp(np.multiply(shares, self._mass[-1]), self._mass, self._knots).tolist()]

    def maximiser(self) -> float:
        top = int(np.argmax(self._heights))
        left = float(self._knots[max(top - 1, 0)])
        right = float(self._knots[min(top + 1, len(self._knots) - 1)])
        if self._score(left) > 0 > self._score(right):
            return float(
                scipy.optimize.brentq(self._score, left, right, xtol=1e-14 * (right - left))
            )
        # A plateau: of the knots that tie, an edge of the range says most plainly what is known.
        tied = self._knots[self._heights >= self._heights[top] - 1e-9]
        edges = tied[(tied == self._knots[0]) | (tied == self._knots[-1])]
        return float(edges[0] if len(edges) else tied[len(tied) // 2])

    def interval(self) -> tuple[float, float]:
        """The span of parameters whose likelihood exceeds ALPHA times its mean over the range."""
        mean = self._mass[-1] / (self._knots[-1] - self._knots[0])
        level = self._heights.max() + math.log(ALPHA * mean)
        kept = np.flatnonzero(self._heights >= level)

        def crossing(inside: int, outside: int) -> float:
            if not 0 <= outside < len(self._knots):
                return float(self._knots[inside])
            pair = [outside, inside]
            return float(np.interp(level, self._heights[pair], self._knots[pair]))

        return crossing(kept[0], kept[0] - 1), crossing(kept[-1], kept[-1] + 1)

    def _score(self, parameter: float) -> float:
        family, at = self._family, np.asarray(parameter)
        report = self._mechanism.report_chance(family.chance(at, self._centres))
        surplus = self._ones / report - self._zeros / (1 - report)
        return float(family.slope(at, self._centres) @ surplus)

    def _tabulate(self, lowest: float, highest: float) -> tuple[Floats, Floats]:
        fullest = np.argsort(-self._ones - self._zeros, kind="stable")[:MOST_KNOTTED_CENTRES]
        centres = self._centres[fullest, None]
        spread = self._family.spread(centres)
        near_centres = (np.rint(2 * centres / spread) / 2 + KNOT_OFFSETS) * spread
        across = lowest + (highest - lowest) * CELL_SPLITS
        knots = np.concatenate([near_centres.ravel(), across, [lowest, highest]])
        knots = np.unique(knots.clip(lowest, highest))
        heights = self.log(knots)
        for _ in range(20):
            rise = heights[1:] - heights[:-1]
            relevant = np.maximum(heights[1:], heights[:-1]) > heights.max() - NEGLIGIBLE
            split = relevant & (np.abs(rise) > STEEPEST_CELL)
            # A peak can hide in a level cell, which then lies between a rise and a fall.
            hollow = rise[1:] - rise[:-1] < -STEEPEST_CELL
            split[1:] |= hollow & relevant[1:]
            split[:-1] |= hollow & relevant[:-1]
            if not split.any():
                break
            starts, stops = knots[:-1][split, None], knots[1:][split, None]
            added = (starts + (stops - starts) * CELL_SPLITS).ravel()
            knots, order = np.unique(np.concatenate([knots, added]), return_index=True)
            heights = np.concatenate([heights, self.log(added)])[order]
        return knots, heights

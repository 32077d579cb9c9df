"""What randomized bits `x <= centre` say of a distribution function F, knowing only that it rises.

Positions are on the grid of centres.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from ..arrays import Floats, Ints
from ..encoders.score_binarizer import GRID_STEPS
from ..privacy.mechanisms.randomized_response import RandomizedResponse
from .intervals import ALPHA

BEYOND = GRID_STEPS / 16  # The prior's weight on each side of the range, as a length.
FLAT_SHARE = 0.2  # Of the prior. The rest is a Cauchy distribution over the bulk of the data.
LEAST_SLOPE_ERRORS = 2.0
MOST_MISFIT = 7.0  # Of Pearson's statistic, over the root of its terms: five standard deviations.


class Comparisons:
    """A rising fit of the distribution function F to the bits at each centre, and its quantiles."""

    def __init__(self, table: Ints | Floats, mechanism: RandomizedResponse) -> None:
        self.mechanism = mechanism
        self.centres, self.reports, self.ones = table.T.astype(np.float64)
        shares = mechanism.debias(self.ones / self.reports)
        if len(table):
            shares = scipy.optimize.isotonic_regression(shares, weights=self.reports).x
        self.fitted = np.clip(shares, 0, 1)
        self._knots = np.concatenate([[-BEYOND], self.centres, [GRID_STEPS + BEYOND]])
        self._prior = np.diff(self._knots) / np.ptp(self._knots)
        if len(table):
            self._favour_the_bulk()

    def crossings(self, level: float, shares: Sequence[float]) -> list[float]:
        """Quantiles of where F crosses `level`, weighing each gap by its prior and likelihood."""
        against = _against(self._log_ratios(self.fitted, level), self.fitted - level)
        gaps = np.searchsorted(self.centres, self._knots[:-1], "right")
        mass = np.append(0, np.cumsum(self._prior * np.exp(against.min() - against)[gaps]))
        found = np.interp(np.array(shares) * mass[-1], mass, self._knots)
        return [float(position) for position in np.clip(found, 0, GRID_STEPS)]

    def neighbours(self, level: float) -> tuple[float, float]:
        """The last centre at which F seems below `level`, and the first at which it seems not."""
        ends = np.concatenate([[0], self.centres, [GRID_STEPS]])
        below = int(np.count_nonzero(self.fitted < level))
        return float(ends[below]), float(ends[below + 1])

    def jump(self, level: float) -> float:
        """By how much F seems to rise between the two `neighbours` of `level`."""
        below, shares = np.count_nonzero(self.fitted < level), [0, *self.fitted, 1]
        return float(shares[below + 1] - shares[below])

    def interval(self, q: float, bets: Floats) -> tuple[float, float]:
        """The span of the positions that are not ruled out by bets on F, placed before each bit.

        At the true quantile, F >= q at every centre from it upwards, and F < q at every one below,
        ties or not. So the likelihood ratio of the bets that contradict this is a supermartingale,
        which by Ville's inequality ever reaches 1 / ALPHA with a chance of at most ALPHA.
        """
        log_wealth = _against(self._log_ratios(bets, q), bets - q)
        kept = np.flatnonzero(log_wealth <= max(-math.log(ALPHA), log_wealth.min()))
        ends = np.concatenate([[0], self.centres, [GRID_STEPS]])
        return float(ends[kept[0]]), float(ends[kept[-1] + 1])

    def local_fit(self, q: float, middle: float, width: float) -> tuple[float, float]:
        """Where a logistic curve through the rows near `middle` crosses q, and its standard error.

        If they show no slope, or stray from the curve as at a tie, it is `middle`, with no error.
        """
        offsets = (self.centres - middle) / width
        near = abs(offsets) < 2
        offsets, reports, ones = offsets[near], self.reports[near], self.ones[near]
        kernel = np.minimum(1, 2 - abs(offsets))
        design, target = np.column_stack([np.ones(len(offsets)), offsets]), scipy.special.logit(q)
        line, contrast = np.zeros(2), self.mechanism.contrast
        if len(offsets) < 2:
            return middle, math.nan
        for _ in range(30):
            curve = scipy.special.expit(target + design @ line)
            chance, rise = self.mechanism.report_chance(curve), contrast * curve * (1 - curve)
            weights = kernel * rise / (chance * (1 - chance))
            inverse = np.linalg.pinv((design.T * (weights * rise * reports)) @ design)
            step = inverse @ design.T @ (weights * (ones - reports * chance))
            line += step / max(1, abs(step).max())
            if abs(step).max() < 1e-10:
                break
        covariance = inverse @ (design.T * (kernel * weights * rise * reports)) @ design @ inverse
        has_slope = line[1] > LEAST_SLOPE_ERRORS * math.sqrt(abs(covariance[1, 1]))
        misfit = kernel @ ((ones - reports * chance) ** 2 / (reports * chance * (1 - chance)) - 1)
        if not has_slope or abs(line[0]) > line[1] or misfit > MOST_MISFIT * math.hypot(*kernel):
            return middle, math.nan
        crossing = np.array([1, -line[0] / line[1]])
        error = math.sqrt(abs(crossing @ covariance @ crossing)) / line[1]
        return middle + width * crossing[1], width * error

    def _favour_the_bulk(self) -> None:
        """Move most of the prior to the bulk of the data, which is quicker to find than a tail."""
        low, high = self.crossings(0.3, (0.5,))[0], self.crossings(0.7, (0.5,))[0]
        if high == 0:  # A tie at the range's start would hold the search, so go by the rest.
            levels = self.fitted[0] + (1 - self.fitted[0]) * np.array([0.3, 0.7])
            low, high = (self.crossings(level, (0.5,))[0] for level in levels.clip(0, 0.999))
        middle, scale = (low + high) / 2, max(high - low, 1.0)
        added = middle + scale * np.sinh(np.linspace(-6, 6, 49))
        self._knots = np.union1d(self._knots, added.clip(-BEYOND, GRID_STEPS + BEYOND))
        flat, cauchy = np.diff(self._knots), np.diff(np.arctan((self._knots - middle) / scale))
        self._prior = FLAT_SHARE * flat / flat.sum() + (1 - FLAT_SHARE) * cauchy / cauchy.sum()

    def _log_ratios(self, shares: Floats, level: float) -> Floats:
        """Each row's log-likelihood where F is `shares`, less that where F is `level`."""
        chance = self.mechanism.report_chance(shares)
        null = self.mechanism.report_chance(np.asarray(level))
        zeros = self.reports - self.ones
        ratios = self.ones * np.log(chance / null) + zeros * np.log((1 - chance) / (1 - null))
        return np.asarray(ratios)


def _against(evidence: Floats, sides: Floats) -> Floats:
    """For each gap between centres, the evidence of high rows before it and low rows after it."""
    before = np.append(0, np.cumsum(evidence * (sides > 0)))
    after = np.append(np.cumsum((evidence * (sides < 0))[::-1])[::-1], 0)
    return np.asarray(before + after)

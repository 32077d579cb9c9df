"""Tests whether score bits at several centres are as a fitted family says."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..encoders.families import Model
from ..privacy.mechanisms.randomized_response import RandomizedResponse
from .intervals import watched_width

FALSE_ALARM = 0.005  # For one result, however often it is read.


class Misfit(NamedTuple):
    """Score statistics for a family's errors below its parameter, above it, and in its spread.

    Each is a sum with a term for each report. Those of independent streams add.
    """

    sums: Floats
    variances: Floats
    largest_terms: Floats

    def is_clear(self, n: int, widening: float = 1.0) -> bool:
        # The second term is Bernstein's, without which one rare bit could seem many errors away.
        variances = self.variances + self.largest_terms * abs(self.sums) / 3
        width = watched_width(n, FALSE_ALARM / len(self.sums)) * widening
        return bool((self.sums**2 > width**2 * variances).any())


def misfit(
    family: Model,
    mechanism: RandomizedResponse,
    parameter: float,
    centres: Floats,
    counts: Ints,
    are_aside: Bools,
) -> Misfit:
    """At the fitted `parameter`. `counts` has the reports and the ones at each centre.

    Only the centres that were put aside on purpose are compared with the rest. They are asked all
    along, so a parameter that has moved between epochs is no misfit.
    """
    at, (reports, ones) = np.asarray(parameter), counts.T
    bits = family.chance(at, centres)
    chances, slopes = mechanism.report_chance(bits), mechanism.contrast * family.slope(at, centres)
    variances, gaps = chances * (1 - chances), (bits - family.chance(at, at)) * are_aside
    weights = np.array([gaps.clip(min=0), gaps.clip(max=0), gaps])
    # What a change of the parameter would explain is no misfit.
    scores = slopes / variances
    information = reports @ (slopes * scores) + 1e-300
    weights -= np.outer(weights @ (reports * slopes) / information, scores)
    weights[abs(weights) < 1e-9] = 0  # Only rounding is left where all asked the same question.
    sums = weights @ (ones - reports * chances)
    return Misfit(sums, weights**2 @ (reports * variances), abs(weights).max(axis=1))

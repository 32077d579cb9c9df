"""Tests whether a stream's features have the moments of the public covariates.

The bits that it tests are too noisy to correct the estimate by, so a difference only warns.
"""

import numpy as np

from ..arrays import Floats, Ints
from ..estimators.intervals import watched_width
from ..privacy.mechanisms.randomized_response import RandomizedResponse

FALSE_ALARM = 0.005  # For one result, however often it is read.


def are_unlike(
    covariates: Floats, counts: Ints, mechanism: RandomizedResponse, people: float, widening: float
) -> bool:
    """Whether any moment differs by more than the noise, and the sampling of both sides, allow.

    `counts` has the reports and the ones of each moment, as `influence.moments` defines them.
    """
    rows, size = covariates.shape
    means = covariates.T @ covariates / rows
    variances = (covariates**2).T @ covariates**2 / rows - means**2
    stretch = 1 + np.eye(size)
    chances = mechanism.report_chance((1 + stretch * means - np.eye(size)) / 2)
    sampling = (mechanism.contrast * stretch / 2) ** 2 * variances * (1 / rows + 1 / people)
    reports, ones = counts
    gaps = abs(ones - reports * chances)
    # Bernstein's term, without which one rare bit, or one rare row, could seem many errors away.
    largest_step = np.maximum(1, reports * mechanism.contrast / rows)
    allowed = reports * chances * (1 - chances) + reports**2 * sampling + gaps * largest_step / 3
    width = watched_width(people, FALSE_ALARM / (size * (size + 1) / 2 - 1)) * widening
    return bool((gaps**2 > width**2 * allowed.clip(min=0)).any())

"""Notices reports that no values could have given, as those of a faulty or dishonest client.

Whatever a value is, its mechanism keeps the chance of some outcomes within known limits: a one
under randomized response, say. The test is whether the share of such an outcome is further past its
limit than noise allows. It assumes nothing of the values, which may drift or depend on each other.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from ..arrays import Floats, Ints
from ..clusters import Clusters
from ..codes import WarningCode
from ..contract import Field, State, Transform
from ..domains import Ranges
from ..findings import Finding
from ..privacy.mechanisms.mechanism import Mechanism
from ..privacy.mechanisms.randomized_response import RandomizedResponse
from ..privacy.privatizer import Privatizer
from .dependence import ClusterRobust
from .drift import BlockSums

FALSE_ALARM = 1e-4  # For one result, however often it is read.
UNIT_MARGIN = 2.0  # The size of a unit is estimated from 64 buckets, and may be half the truth.
SPREAD_PLACES = 257

Numbers = Floats | Ints | float


class Ceilings(NamedTuple):
    """Shares of `n` reports each, and the greatest chance that honest reports can give each."""

    shares: Numbers
    n: Numbers
    highest: Numbers

    def evidence(self, design_effect: float) -> float:
        """The log of the largest likelihood ratio of a chance above its ceiling, to the ceiling.

        The ratio is averaged over such chances. It is a supermartingale for honest reports, so by
        Ville's inequality it ever reaches 1 / alpha with probability at most alpha.
        """
        shares, n, highest = np.broadcast_arrays(*map(np.atleast_1d, self))
        over = (shares > highest) & (n > 0)
        n, highest = n[over] / design_effect, highest[over]
        ones, special = n * shares[over].clip(max=1), scipy.special
        above = special.betaincc(1 + ones, 1 + n - ones, highest) / (1 - highest)
        at_ceiling = special.xlogy(ones, highest) + special.xlog1py(n - ones, -highest)
        logs = special.betaln(1 + ones, 1 + n - ones) + np.log(above + 1e-300) - at_ceiling
        return float(logs.max(initial=-math.inf))


def count_limits(counts: Numbers, n: Numbers, lowest: Numbers, highest: Numbers) -> list[Ceilings]:
    """For counts of an outcome whose chance is between `lowest` and `highest`."""
    shares = counts / np.maximum(n, 1)
    return [Ceilings(shares, n, highest), Ceilings(1 - shares, n, 1 - lowest)]


def mean_limits(excesses: Floats, n: int, variance: float, reach: float) -> list[Ceilings]:
    """For means whose expectation is at most 0, with noise of at most this variance and size.

    No such noise has a heavier tail than the one that takes two values (Hoeffding 1963, theorem 3).
    """
    span = reach + variance / reach
    chance = variance / reach / span
    return [Ceilings(chance + excesses / span, n, chance)]


def box_limits(means: Floats, n: int, mechanism: Mechanism) -> list[Ceilings]:
    """For the means of some coordinates of debiased reports, whose values are within [-1, 1]."""
    excesses = np.concatenate([means, -means]) - 1
    return mean_limits(excesses, n, mean_square(mechanism), mechanism.max_magnitude + 1)


def spread_limits(mean: float, variance: float, n: int, mechanism: Mechanism) -> list[Ceilings]:
    """For one coordinate of debiased reports, whose noise keeps them from gathering anywhere."""
    places = np.linspace(-1, 1, SPREAD_PLACES)
    furthest = (mechanism.max_magnitude + abs(places)) ** 2
    distances = variance + (mean - places) ** 2
    return [Ceilings(1 - distances / furthest, n, 1 - mechanism.least_variance / furthest)]


def target_limits(total: float, n: int, target: Field | Transform) -> list[Ceilings]:
    """For the sum of a model's targets, which if private are debiased and in their own units."""
    if not isinstance(target, Privatizer):
        return []
    domain, mechanism, mean = target.domain, target.mechanism, np.array([total / n])
    if isinstance(mechanism, RandomizedResponse):
        flip = mechanism.flip_chance
        return count_limits(n * mechanism.report_chance(mean), n, flip, 1 - flip)
    assert isinstance(domain, Ranges)
    return box_limits(
        2 * (mean - domain.lowest) / (domain.highest - domain.lowest) - 1, n, mechanism
    )


def mean_square(mechanism: Mechanism) -> float:
    """A bound on that of one coordinate of a debiased report."""
    return min(mechanism.variance / mechanism.size + 1, mechanism.max_magnitude**2)


def checked(
    findings: list[Finding], limits: Sequence[Ceilings], clusterings: Sequence[Clusters]
) -> list[Finding]:
    """Refuted if any share is too far past its ceiling. All share one chance of a false alarm."""
    # A sender may repeat one noisy report, so all of a unit's may be worth only one.
    repeats = [UNIT_MARGIN * own.unit_size for own in clusterings if own.of_units]
    effect = max([*repeats, *(found.design_effect for found in findings)])
    tests = sum(np.size(own.shares) for own in limits)
    if not any(own.evidence(effect) > math.log(tests / FALSE_ALARM) for own in limits):
        return findings
    symptoms = WarningCode.WRONG_FAMILY, WarningCode.OTHER_COVARIATES
    return [own.without(*symptoms).refuted(WarningCode.IMPOSSIBLE_REPORTS) for own in findings]


class ReportEstimator(ClusterRobust[State]):
    """The base of estimators of private reports. It gives no interval from impossible ones."""

    @abstractmethod
    def findings(self, states: Sequence[State], clusterings: Sequence[Clusters]) -> list[Finding]:
        """What the reports say, if they are honest."""

    @abstractmethod
    def limits(self, states: Sequence[State]) -> list[Ceilings]:
        """The shares of these reports that the mechanism bounds."""

    def read_clustered(
        self, states: Sequence[State], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        found = self.findings(states, clusterings)
        return checked(found, self.limits(states), clusterings) if found[0].n else found


class SumsReports(ABC):
    """A model whose state keeps no sum of its reports, and whose summaries of blocks do."""

    @abstractmethod
    def limits(self, summary: Floats) -> list[Ceilings]:
        """The shares that the mechanism bounds, given the sum of some summaries."""


def checked_by_blocks(
    estimator: SumsReports,
    findings: list[Finding],
    streams: Sequence[BlockSums],
    clusterings: Callable[[], Sequence[Clusters]],
) -> list[Finding]:
    """The clusterings are found only if there are reports to check."""
    totals = [own.blocks.sum(axis=0) for own in streams if len(own.blocks)]
    if not totals or not (summary := np.sum(totals, axis=0))[0]:
        return findings
    limits = estimator.limits(summary)
    return checked(findings, limits, clusterings()) if limits else findings

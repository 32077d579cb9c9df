"""Intervals that hold however often one looks, given independent events and no drift."""

import math

import scipy

ALPHA = 0.05
ONE_LOOK = 1.959964  # The normal quantile that leaves ALPHA outside.


def share_interval(ones: int, n: int) -> tuple[float, float]:
    """Each chance r whose likelihood exceeds ALPHA times the likelihood averaged over [0, 1].

    The ratio of the two is a martingale, so by Ville's inequality the true chance is ever left
    out with probability at most ALPHA.
    """
    special = scipy.special
    level = special.betaln(1 + ones, 1 + n - ones) + math.log(ALPHA)

    def margin(chance: float) -> float:
        likelihood = special.xlogy(ones, chance) + special.xlog1py(n - ones, -chance)
        return max(float(likelihood - level), -1e6)

    def end_towards(edge: float) -> float:
        if margin(edge) >= 0:
            return edge
        return float(scipy.optimize.brentq(margin, edge, ones / n, xtol=1e-18))

    return end_towards(0.0), end_towards(1.0)


def watched_width(n: float) -> float:
    """How many standard errors to allow on each side of an asymptotically normal estimate.

    This is Robbins's normal mixture boundary, tuned to be narrowest near 10,000 events.
    """
    u = 8.2 * n / 10_000
    return math.sqrt((1 + 1 / u) * (math.log1p(u) + 2 * math.log(1 / ALPHA)))

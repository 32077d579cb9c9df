"""Intervals that hold however often one looks, given independent events and no drift.

dependence.py widens them where events are not independent. Within `one_look`, they are the
ordinary ones, which are about half as wide.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import scipy

from ..arrays import Floats

ALPHA = 0.05
ONE_LOOK = 1.959964  # The normal quantile that leaves ALPHA outside.
POWER = 1.281552  # The one that leaves a tenth above it.

_is_one_look = ContextVar("is_one_look", default=False)


@contextmanager
def one_look(applies: bool = True) -> Iterator[None]:
    """For reading results that are shown only once, and so need no allowance for watching."""
    token = _is_one_look.set(applies)
    try:
        yield
    finally:
        _is_one_look.reset(token)


def share_intervals(ones: Floats, n: Floats) -> tuple[Floats, Floats]:
    """The chances r whose likelihood exceeds ALPHA times the likelihood averaged over [0, 1].

    The ratio of the two is a martingale, so by Ville's inequality the true chance is ever left
    out with probability at most ALPHA. Dependent events enter as fewer, in fractions.
    """
    zeros = n - ones
    ends = _lower_ends(np.concatenate([ones, zeros]), np.concatenate([zeros, ones]))
    return ends[: len(ones)], 1 - ends[len(ones) :]


def _lower_ends(ones: Floats, zeros: Floats) -> Floats:
    """The lower ends, by Newton's method in ln r, in which the log-likelihood is concave."""
    ends, some = np.zeros(len(ones)), ones > 0
    ones, zeros = ones[some], zeros[some]
    if _is_one_look.get():  # Clopper and Pearson's.
        ends[some] = scipy.special.betaincinv(ones, zeros + 1, ALPHA / 2)
        return ends
    level = scipy.special.betaln(1 + ones, 1 + zeros) + math.log(ALPHA)
    logs = level / ones
    for _ in range(100):
        miss = -np.expm1(logs)
        step = (level - ones * logs - zeros * np.log(miss)) / (ones - zeros * np.exp(logs) / miss)
        logs += step
        if not (abs(step) > 1e-10 * abs(logs)).any():
            break
    ends[some] = np.exp(logs)
    return ends


def watched_width(n: float, alpha: float = ALPHA) -> float:
    """How many standard errors to allow on each side of an asymptotically normal estimate.

    This is Robbins's normal mixture boundary, tuned to be narrowest near 10,000 events.
    """
    if _is_one_look.get():
        return float(-scipy.special.ndtri(alpha / 2))
    u = 8.2 * n / 10_000
    return math.sqrt((1 + 1 / u) * (math.log1p(u) + 2 * math.log(1 / alpha)))


def error_after(deviation: float, events: int) -> float:
    """Half of a 95% interval, for one look."""
    return ONE_LOOK * deviation / math.sqrt(events)


def events_needed(deviation: float, error: float, watched: bool) -> float:
    """The events needed for a 95% interval of plus or minus `error`."""
    error = min(max(error, 1e-50 * deviation), 1e3 * deviation)
    events = (ONE_LOOK * deviation / error) ** 2
    for _ in range(40 if watched else 0):
        # Each step goes half way in the logarithm, as full steps would swing where n is small.
        events = math.sqrt(events) * watched_width(events) * deviation / error
    return events


def events_to_tell(deviation: float, difference: float, comparisons: int) -> float:
    """The events that each of two groups needs, for a watched verdict nine times in ten."""
    events, spread = 1e4, math.sqrt(2) * deviation / max(difference, 1e-50 * deviation)
    for _ in range(40):
        events = math.sqrt(events) * (watched_width(events, ALPHA / comparisons) + POWER) * spread
    return events

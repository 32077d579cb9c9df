"""The compiled per-event loop of the first-order methods.

numba's disk cache notices changes only to the file that defines a function, and cannot key on
closures. So nothing from another file is compiled in here: the loss arrives as a function pointer,
cached beside its own source, and the constraints arrive as arrays. One compilation then serves
every loss, constraint and method.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np

from ..arrays import Bools, Floats, Ints

FREE, LOWER, UPPER, ZERO = range(4)  # As in rows.py, repeated for the cache's sake.

# An event's step may close at most this share of its own residual at once. The rest of the step is
# owed, and paid out over later events, since dropping it would bias the fit against large events.
FIT_AT_ONCE = 0.25
FIT_IN_ALL = 4.0  # Owing more than this many residuals would start an oscillation.

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    # Sums may be reordered, to use vector instructions. Infinite bounds must keep their meaning.
    options = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
    return cast(Function, numba.njit(cache=True, nogil=True, **options)(function))


@cache
def pointer_to(derivatives: Callable[..., Any]) -> Any:
    signature = "UniTuple(float64, 2)(float64, float64, float64)"
    return numba.cfunc(signature, cache=True, error_model="numpy")(derivatives)


class Rows(NamedTuple):
    """A separable region: the terms of each row, and the extent of each slot."""

    linear: Floats
    absolute: Floats
    quadratic: Floats
    cornered: Bools
    least: Floats
    most: Floats


@compiled
def add_moments(
    features: Floats, origin: Floats, weights: Floats, most: float, sums: Floats
) -> None:
    """Add x, x^2, and x^2 times the event's weighted squared norm, whose terms are at `most`."""
    for event in range(len(features)):
        norm = 0.0
        for i in range(len(origin)):
            x = features[event, i] - origin[i]
            norm += min(weights[i] * (x * x), most)
        for i in range(len(origin)):
            x = features[event, i] - origin[i]
            sums[0, i] += x
            sums[1, i] += x * x
            sums[2, i] += x * x * norm


@compiled
def project(z: Floats, metric: Floats, rows: Rows, multipliers: Floats, theta: Floats) -> None:
    """theta = the feasible point of least sum((theta - z)^2 / metric), by Newton's method on each
    row's multiplier m, starting from the one given:

        theta_i = clip(shrink(z_i - m p_i linear_i, m p_i absolute_i) / (1 + m p_i quadratic_i))
    """
    linear, absolute, quadratic, _, least, most = rows
    size = linear.shape[1]
    for i in range(size):
        theta[i] = min(max(z[i], least[i]), most[i])
    for k in range(len(multipliers)):
        floor, ceiling, m = least[size + k], most[size + k], multipliers[k]
        below, above, stride = -np.inf, np.inf, 1.0
        for _ in range(200):
            value = magnitude = slope = steepest = 0.0
            folded = False
            for i in range(size):
                a, b, c, p = linear[k, i], absolute[k, i], quadratic[k, i], metric[i]
                shifted = z[i] - m * p * a
                softness = 1.0 / (1.0 + m * p * c)
                excess = abs(shifted) - m * p * b
                free = np.copysign(max(excess, 0.0), shifted) * softness
                x = min(max(free, least[i]), most[i])
                theta[i] = x if (a != 0) | (b != 0) | (c != 0) else theta[i]
                term = (a + 0.5 * c * x) * x + b * abs(x)
                normal = a + np.copysign(b, shifted) + c * x
                value += term
                magnitude += abs(term)
                steepest += p * normal * normal
                slope += p * normal * normal * softness if (x == free) & (excess >= 0) else 0.0
                folded |= softness <= 0
            target = ceiling if m > 0 else floor if m < 0 else min(max(value, floor), ceiling)
            surplus = np.inf if folded else value - target
            if abs(surplus) <= 1e-12 * magnitude:
                break
            if surplus > 0:
                below = m
            else:
                above = m
            if slope > 0:
                following = m + surplus / slope
            else:
                stride *= 4
                following = m + stride * surplus / steepest
            if (floor != ceiling or folded) and following * m < 0 and below < 0 < above:
                following = 0.0
            if not below < following < above:
                following = 0.5 * (below + above)
            if not below < following < above:
                break
            m = following
        multipliers[k] = m


@compiled
def advance(
    derivatives: Callable[[float, float, float], tuple[float, float]],
    parameter: float,
    features: Floats,
    targets: Floats,
    mean: Floats,
    metric: Floats,
    ridge: float,
    drift: Floats,
    rate: float,
    curvature: float,
    rows: Rows,
    lazy: bool,
    deepest: Floats,
    repayment: float,
    owed: Floats,
    z: Floats,
    theta: Floats,
    multipliers: Floats,
    total: Floats,
    tallies: Floats,
    face: Ints,
    steady: Bools,
    held: Bools,
) -> tuple[int, int]:
    """One step for each event: z <- z - rate * metric * gradient, and theta <- project(z).

    Unless `lazy`, z is then put back on theta, which is projected SGD. Otherwise it may sink behind
    each row as far as the multiplier `deepest`. The last entry of z and theta is the prediction
    at `mean`.
    Returns how often the reported face changed, and the last event at which it did.
    """
    size = len(mean)
    least, most, quadratic = rows.least, rows.most, rows.quadratic
    cornered, coupled = rows.cornered, len(multipliers) > 0
    changes, last_change = 0, -1
    for event in range(len(targets)):
        prediction, norm = theta[size], metric[size]
        for i in range(size):
            x = features[event, i] - mean[i]
            prediction += theta[i] * x
            norm += metric[i] * x * x
        slope, bend = derivatives(prediction, targets[event], parameter)
        tallies[0] += bend
        tallies[1] += slope * slope
        self_fit = 1 / (max(bend, curvature) * norm)
        step = min(rate, FIT_AT_ONCE * self_fit)

        if step < rate:
            deferred = (min(rate, FIT_IN_ALL * self_fit) - step) / rate
            owed[size] += deferred * (slope + drift[size])
            for i in range(size):
                owed[i] += deferred * (
                    slope * (features[event, i] - mean[i]) + ridge * theta[i] + drift[i]
                )
        z[size] -= metric[size] * (step * (slope + drift[size]) + rate * repayment * owed[size])
        owed[size] -= repayment * owed[size]
        theta[size] = z[size]
        for i in range(size):
            gradient = slope * (features[event, i] - mean[i]) + ridge * theta[i] + drift[i]
            z[i] -= metric[i] * (step * gradient + rate * repayment * owed[i])
            owed[i] -= repayment * owed[i]
            theta[i] = min(max(z[i], least[i]), most[i])
        pressed = False
        if coupled:
            project(z, metric, rows, multipliers, theta)
            for k in range(len(multipliers)):
                pressed |= multipliers[k] > 0
                if multipliers[k] > deepest[k]:
                    for i in range(size):
                        z[i] -= (
                            (multipliers[k] - deepest[k]) * metric[i] * quadratic[k, i] * theta[i]
                        )
                    multipliers[k] = deepest[k]

        moved = False
        for i in range(size):
            total[i] += theta[i]
            z[i] = z[i] if lazy else theta[i]
            moved |= _side(theta[i], least[i], most[i], cornered[i] & pressed) != face[i]
        total[size] += theta[size]
        for k in range(len(multipliers)):
            moved |= _row_side(multipliers[k], least[size + k], most[size + k]) != face[size + k]
        if not moved:
            continue

        released = False
        for slot in range(len(face)):
            if slot < size:
                side = _side(theta[slot], least[slot], most[slot], cornered[slot] & pressed)
            else:
                side = _row_side(multipliers[slot - size], least[slot], most[slot])
            if side != face[slot]:
                released |= (held[slot] and face[slot] != FREE) or not lazy
                face[slot], steady[slot], held[slot] = side, False, False
        if released:
            changes, last_change = changes + 1, event
    return changes, last_change


@compiled
def _side(value: float, least: float, most: float, cornered: bool) -> int:
    corner = ZERO if cornered & (value == 0) else FREE
    return LOWER if value <= least else UPPER if value >= most else corner


@compiled
def _row_side(multiplier: float, floor: float, ceiling: float) -> int:
    return UPPER if multiplier > 0 or floor == ceiling else LOWER if multiplier < 0 else FREE

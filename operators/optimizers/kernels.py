"""The compiled per-event loop of the first-order methods.

numba's disk cache notices changes only to the file that defines a function, and cannot key on
closures. So the loss arrives as the address of a function that is cached beside its own source, and
the constraints arrive as arrays. One compilation then serves every loss, constraint and method.
"""

from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints
from .compiling import compiled, inlined
from .lanes import LANES, anywhere, call_at, clip, copysign, fetch, packs, spread, total, where

FREE, LOWER, UPPER, ZERO = range(4)  # As in rows.py, repeated for the cache's sake.

# The vectors in a kernel's table. `project` needs only the first five.
Z, METRIC, LEAST, MOST, THETA, CORNERED, RIDGE, MEAN, DRIFT, OWED, TOTAL, PUBLISHED, EARLIER = (
    range(13)
)
# Those of one row of the region. The rows' tables follow one another.
LINEAR, ABSOLUTE, QUADRATIC, MEMBERS = range(4)
# Those of the moments.
ORIGIN, WEIGHTS, FIRST, SECOND, WITH_NORM = range(5)

# An event's step may close at most this share of its own residual at once. The rest of the step is
# owed, and paid out over later events, since dropping it would bias the fit against large events.
FIT_AT_ONCE = 0.25
FIT_IN_ALL = 4.0  # Owing more than this many residuals would start an oscillation.


@compiled
def add_moments(features: Floats, moments: Floats, most: float, norms: Floats) -> None:
    """Add x, x^2, and x^2 times the event's weighted squared norm, whose terms are at `most`.
    `norms` is room for as many events as should be taken together."""
    for start in range(0, len(features), len(norms)):
        events = range(start, min(start + len(norms), len(features)))
        for event in events:
            norm = spread(0)
            for i in range(len(moments)):
                v = packs(moments, i)
                x = fetch(features, event, i) - v[ORIGIN]
                norm += clip(v[WEIGHTS] * (x * x), -np.inf, most)
            norms[event - start] = total(norm)
        for i in range(len(moments)):
            v = packs(moments, i)
            origin, first, second, with_norm = v[ORIGIN], v[FIRST], v[SECOND], v[WITH_NORM]
            for event in events:
                x = fetch(features, event, i) - origin
                first, second = first + x, second + x * x
                with_norm += x * x * norms[event - start]
            v[FIRST], v[SECOND], v[WITH_NORM] = first, second, with_norm


@inlined
def _meet_row(
    vectors: Floats, terms: Floats, k: int, floor: float, ceiling: float, curved: bool, m: float
) -> float:
    """Move theta onto row k, and return that row's multiplier, by Halley's method from m:

    theta_i = clip(shrink(z_i - m p_i linear_i, m p_i absolute_i) / (1 + m p_i quadratic_i))
    """
    below, above, stride = -np.inf, np.inf, 1.0
    for _ in range(200):
        values = sizes = slopes = bends = steepest = spread(0)
        folds = values != 0
        for i in range(len(vectors)):
            v, t = packs(vectors, i), packs(terms, k * len(vectors) + i)
            a, b, p = t[LINEAR], t[ABSOLUTE], v[METRIC]
            shifted = v[Z] - m * (p * a)
            excess = abs(shifted) - m * (p * b)
            free = copysign(clip(excess, 0, np.inf), shifted)
            normal = a + copysign(b, shifted)
            if curved:
                c = t[QUADRATIC]
                softness = 1 / (1 + m * (p * c))
                free, folds = free * softness, folds | (softness <= 0)
                x = clip(free, v[LEAST], v[MOST])
                term, normal = (a + 0.5 * c * x) * x + b * abs(x), normal + c * x
                steep = p * normal * normal
                slope = where((x == free) & (excess >= 0), steep * softness, 0)
                bends += slope * softness * (p * c)
            else:
                x = clip(free, v[LEAST], v[MOST])
                term, steep = a * x + b * abs(x), p * normal * normal
                slope = where((x == free) & (excess >= 0), steep, 0)
            v[THETA] = where(t[MEMBERS] != 0, x, v[THETA])
            values, sizes = values + term, sizes + abs(term)
            slopes, steepest = slopes + slope, steepest + steep
        value, folded = total(values), anywhere(folds)
        target = ceiling if m > 0 else floor if m < 0 else min(max(value, floor), ceiling)
        surplus = np.inf if folded else value - target
        if abs(surplus) <= 1e-12 * total(sizes):
            break
        if surplus > 0:
            below = m
        else:
            above = m
        falling = total(slopes)
        if falling > 0:
            inverse = 1 / falling
            step = surplus * inverse
            if curved:
                step *= min(max(1 + 1.5 * total(bends) * inverse * step, 0.5), 2.0)
        else:
            stride *= 4
            step = stride * surplus / total(steepest)
        following = m + step
        if (floor != ceiling or folded) and following * m < 0 and below < 0 < above:
            following = 0.0
        if not below < following < above:
            following = 0.5 * (below + above)
            if not below < following < above:
                break
        m = following
    return m


@compiled
def project(
    vectors: Floats, terms: Floats, levels: Floats, curved: Bools, multipliers: Floats
) -> None:
    """theta = the feasible point of least sum((theta - z)^2 / metric). `levels` has each row's
    floor and ceiling, and the search starts from the given `multipliers`."""
    for i in range(len(vectors)):
        v = packs(vectors, i)
        v[THETA] = clip(v[Z], v[LEAST], v[MOST])
    for k in range(len(multipliers)):
        floor, ceiling = levels[0, k], levels[1, k]
        multipliers[k] = _meet_row(vectors, terms, k, floor, ceiling, curved[k], multipliers[k])


@compiled
def advance(
    derivatives: int,
    parameter: float,
    features: Floats,
    targets: Floats,
    rate: float,
    curvature: float,
    repayment: float,
    lazy: bool,
    penalised: bool,
    vectors: Floats,
    terms: Floats,
    levels: Floats,
    curved: Bools,
    multipliers: Floats,
    deepest: Floats,
    tallies: Floats,
    face: Ints,
    steady: Bools,
    held: Bools,
    predictions: Floats,
) -> tuple[int, int]:
    """One step for each event: z <- z - rate * metric * gradient, and theta <- project(z).

    Unless `lazy`, the step starts from theta, which is projected SGD. Otherwise z may sink behind
    each row as far as the multiplier `deepest`. After the features comes the intercept's lane,
    whose x is 1. With no `derivatives`, the loss is the squared one. Unless `penalised`, RIDGE and
    DRIFT are 0. `predictions` gets those of PUBLISHED, without its intercept.

    Returns how often the reported face changed, and the last event at which it did.
    """
    rows, pressed = len(multipliers), False
    changes, last_change, bends, squared_slopes = 0, -1, tallies[0], tallies[1]
    unpaid = 1.0  # The share of OWED that is still owed.
    for event in range(len(targets)):
        own = norms = scored = spread(0)
        for i in range(len(vectors)):
            v, raw = packs(vectors, i), fetch(features, event, i)
            x = raw - v[MEAN]
            own, norms = own + v[THETA] * x, norms + v[METRIC] * x * x
            scored += v[PUBLISHED] * raw
        prediction, norm, predictions[event] = total(own), total(norms), total(scored)
        slope, bend = prediction - targets[event], 1.0
        if derivatives:
            slope, bend = call_at(derivatives, prediction, targets[event], parameter)
        bends, squared_slopes = bends + bend, squared_slopes + slope * slope

        step, repaying, stiffness = rate, repayment * unpaid, max(bend, curvature) * norm
        if rate * stiffness > FIT_AT_ONCE:
            step = FIT_AT_ONCE / stiffness
            deferred = (min(rate, FIT_IN_ALL / stiffness) - step) / rate
            for i in range(len(vectors)):
                v = packs(vectors, i)
                pull = slope * (fetch(features, event, i) - v[MEAN]) + v[RIDGE] * v[THETA]
                v[OWED] = unpaid * v[OWED] + deferred * (pull + v[DRIFT])
            unpaid, repaying = 1.0, repayment * rate / step
        unpaid -= repayment * unpaid

        changed = spread(0) != 0
        for i in range(len(vectors)):
            v = packs(vectors, i)
            earlier, pace, rest = v[THETA], step * v[METRIC], repaying * v[OWED]
            if penalised:
                rest += v[RIDGE] * earlier + v[DRIFT]
            x = fetch(features, event, i) - v[MEAN]
            # The slope comes last, as each event waits for it.
            v[Z] = z = ((v[Z] if lazy else earlier) - pace * rest) - slope * (pace * x)
            v[THETA] = theta = clip(z, v[LEAST], v[MOST])
            if rows:
                v[EARLIER] = earlier
            else:
                changed |= _crossed(v, earlier, theta)
                v[TOTAL] += theta

        moved, was_pressed, pressed = False, pressed, False
        for k in range(rows):
            floor, ceiling = levels[0, k], levels[1, k]
            m = _meet_row(vectors, terms, k, floor, ceiling, curved[k], multipliers[k])
            for i in range(len(vectors) if m > deepest[k] else 0):
                v, t = packs(vectors, i), packs(terms, k * len(vectors) + i)
                v[Z] -= (m - deepest[k]) * v[METRIC] * t[QUADRATIC] * v[THETA]
            m = min(m, deepest[k])
            moved |= _row_side(m, floor, ceiling) != _row_side(multipliers[k], floor, ceiling)
            multipliers[k], pressed = m, pressed or m > 0
        for i in range(len(vectors) if rows else 0):
            v = packs(vectors, i)
            earlier, theta = v[EARLIER], v[THETA]
            at_corner = ((earlier == 0) & was_pressed) ^ ((theta == 0) & pressed)
            changed |= _crossed(v, earlier, theta) | (at_corner & (v[CORNERED] != 0))
            v[TOTAL] += theta

        moved |= anywhere(changed)
        if event == 0 or (moved and lazy):  # SGD moves too often to look at each slot.
            moved = _take_face(vectors, multipliers, levels, pressed, lazy, face, steady, held)
        changes, last_change = changes + moved, event if moved else last_change
    _take_face(vectors, multipliers, levels, pressed, lazy, face, steady, held)
    for i in range(len(vectors)):
        packs(vectors, i)[OWED] *= unpaid
    tallies[0], tallies[1] = bends, squared_slopes
    return changes, last_change


@inlined
def _crossed(v: Any, earlier: Any, theta: Any) -> Any:
    """The lanes that came onto a bound, or off one."""
    least, most = v[LEAST], v[MOST]
    return ((earlier <= least) ^ (theta <= least)) | ((earlier >= most) ^ (theta >= most))


@compiled
def _take_face(
    vectors: Floats,
    multipliers: Floats,
    levels: Floats,
    pressed: bool,
    lazy: bool,
    face: Ints,
    steady: Bools,
    held: Bools,
) -> bool:
    """Whether the reported face changed. A lazy track's does when it lets go of what it held."""
    changed, size = False, len(face) - len(multipliers)
    for slot in range(len(face)):
        if slot < size:
            lane = vectors[slot // LANES, slot % LANES :: LANES]
            corner = ZERO if pressed and lane[CORNERED] and lane[THETA] == 0 else FREE
            theta = lane[THETA]
            side = LOWER if theta <= lane[LEAST] else UPPER if theta >= lane[MOST] else corner
        else:
            k = slot - size
            side = _row_side(multipliers[k], levels[0, k], levels[1, k])
        if side != face[slot]:
            changed |= not lazy or (held[slot] and face[slot] != FREE)
            face[slot], steady[slot], held[slot] = side, False, False
    return changed


@inlined
def _row_side(multiplier: float, floor: float, ceiling: float) -> int:
    return UPPER if multiplier > 0 or floor == ceiling else LOWER if multiplier < 0 else FREE

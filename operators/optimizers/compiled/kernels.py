"""The compiled twins of the first-order steps, which NumPy is too slow to take for every event.

    advance        methods/sgd.py, methods/dual_averaging.py and methods/rda.py
    project        solvers/quadratic_program.py, where the feasible set is separable

tests/operators/test_kernels.py holds each to its twin. Read the twins first: these do the same
arithmetic, on packs of eight floats (simd.py).

numba's disk cache notices changes only to the file that defines a function, and cannot key on
closures. So the kernels share this file, the loss arrives as the address of a function that is
cached beside its own source, and the constraints arrive as arrays. One compilation then serves
every loss, constraint and method.
"""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints
from .compiling import compiled, inlined, subroutine
from .simd import (
    LANES,
    any_lane,
    broadcast,
    call_at,
    clip,
    copysign,
    load,
    packs,
    sum_lanes,
    where,
)

FREE, LOWER, UPPER, ZERO = range(4)  # As in problem/rows.py, repeated for the cache's sake.
SGD, DUAL_AVERAGING, RIEMANNIAN = range(3)

# The vectors in an iterate's table. `project` needs only the first five.
Z, METRIC, LEAST, MOST, THETA = range(5)
HAS_KINK, RIDGE, MEAN, LINEAR_GRADIENT = range(5, 9)
CLIPPING_ERROR, THETA_SUM, PUBLISHED, SIDE, EARLIER, MOVE, ACROSS = range(9, VECTORS := 16)
# Those of one row of the feasible set. The rows' tables follow one another.
LINEAR, ABSOLUTE, QUADRATIC, MEMBERS = range(4)

# Gradient clipping with error feedback. A step may close at most this share of its event's own
# residual. Later steps take up the rest, as dropping it would bias the fit against large events.
FIT_AT_ONCE = 0.25
FIT_IN_ALL = 4.0  # Feeding back more than this many residuals would start an oscillation.


class Objective(NamedTuple):
    """The loss, penalties and weights of a fit, as the kernel takes them."""

    derivatives: int
    """The address of the loss's compiled derivatives, or 0 for the squared loss."""
    parameter: float
    penalised: bool
    """Whether RIDGE or LINEAR_GRADIENT holds anything but 0."""
    weight: int
    """The column of the events' weights, or -1."""


class Rows(NamedTuple):
    """The constraints that couple coefficients, as arrays. No two share a coefficient."""

    terms: Floats
    lower: Floats
    upper: Floats
    curved: Bools


class Schedule(NamedTuple):
    """The update rule, and the rates that hold for one call of the kernel."""

    rule: int
    learning_rate: float
    curvature: float
    feedback_rate: float


class Events(NamedTuple):
    """The events that the kernel steps on, with room for what it finds of each."""

    features: Floats
    targets: Floats
    predictions: Floats
    """The kernel fills it with the predictions of PUBLISHED, without its intercept."""
    slopes: Floats
    """And this with the slopes on which it steps."""


class Iterate(NamedTuple):
    """An iterate as arrays that the kernel changes in place. See streaming/iterate_state.py."""

    vectors: Floats
    multipliers: Floats
    derivative_sums: Floats


class ActiveSet(NamedTuple):
    """The side on which each constraint rests, and whether it has stayed; changed in place."""

    sides: Ints
    unchanged: Bools
    settled: Bools


@inlined
def _project_on_row(vectors: Floats, rows: Rows, k: int, m: float) -> float:
    """Move theta onto row k, and return that row's multiplier, by Halley's method from m:

    theta_i = clip(shrink(z_i - m p_i linear_i, m p_i absolute_i) / (1 + m p_i quadratic_i))
    """
    terms, lower, upper, curved = rows.terms, rows.lower[k], rows.upper[k], rows.curved[k]
    below, above, stride = -np.inf, np.inf, 1.0
    for _ in range(200):
        values = sizes = slopes = curvatures = steepest = broadcast(0)
        nonconvex = values != 0
        for i in range(len(vectors)):
            v, t = packs(vectors, i), packs(terms, k * len(vectors) + i)
            a, b, p = t[LINEAR], t[ABSOLUTE], v[METRIC]
            shifted = v[Z] - m * (p * a)
            excess = abs(shifted) - m * (p * b)
            free = copysign(clip(excess, 0, np.inf), shifted)
            normal = a + copysign(b, shifted)
            if curved:
                c = t[QUADRATIC]
                shrinkage = 1 / (1 + m * (p * c))
                free, nonconvex = free * shrinkage, nonconvex | (shrinkage <= 0)
                x = clip(free, v[LEAST], v[MOST])
                term, normal = (a + 0.5 * c * x) * x + b * abs(x), normal + c * x
                steep = p * normal * normal
                slope = where((x == free) & (excess >= 0), steep * shrinkage, 0)
                curvatures += slope * shrinkage * (p * c)
            else:
                x = clip(free, v[LEAST], v[MOST])
                term, steep = a * x + b * abs(x), p * normal * normal
                slope = where((x == free) & (excess >= 0), steep, 0)
            # One `where` would become a masked store, which is slow on AMD processors.
            v[THETA] = where(t[MEMBERS] != 0, x, 0) + where(t[MEMBERS] == 0, v[THETA], 0)
            values, sizes = values + term, sizes + abs(term)
            slopes, steepest = slopes + slope, steepest + steep
        value, is_nonconvex = sum_lanes(values), any_lane(nonconvex)
        target = upper if m > 0 else lower if m < 0 else min(max(value, lower), upper)
        surplus = np.inf if is_nonconvex else value - target
        if abs(surplus) <= 1e-12 * sum_lanes(sizes):
            break
        if surplus > 0:
            below = m
        else:
            above = m
        falling = sum_lanes(slopes)
        if falling > 0:
            inverse = 1 / falling
            step = surplus * inverse
            if curved:
                step *= min(max(1 + 1.5 * sum_lanes(curvatures) * inverse * step, 0.5), 2.0)
        else:
            stride *= 4
            step = stride * surplus / sum_lanes(steepest)
        following = m + step
        if (lower != upper or is_nonconvex) and following * m < 0 and below < 0 < above:
            following = 0.0
        if not below < following < above:
            following = 0.5 * (below + above)
            if not below < following < above:
                break
        m = following
    return m


@compiled
def project(rows: Rows, vectors: Floats, multipliers: Floats) -> None:
    """theta = proj_C(z). The search starts from the given `multipliers`."""
    for i in range(len(vectors)):
        v = packs(vectors, i)
        v[THETA] = clip(v[Z], v[LEAST], v[MOST])
    for k in range(len(multipliers)):
        multipliers[k] = _project_on_row(vectors, rows, k, multipliers[k])


@inlined
def _keep_to_tangent(vectors: Floats, rows: Rows, k: int) -> None:
    """Take the part along row k's normal out of the MOVE that Z has just made."""
    across = length = broadcast(0)
    for i in range(len(vectors)):
        v = packs(vectors, i)
        normal = _normal(packs(rows.terms, k * len(vectors) + i), v[EARLIER])
        v[ACROSS] = direction = v[METRIC] * normal
        across, length = across + normal * v[MOVE], length + direction * normal
    squared_length = sum_lanes(length)
    share = sum_lanes(across) * (1 / squared_length if squared_length > 0 else 0.0)
    for i in range(len(vectors)):
        v = packs(vectors, i)
        v[Z] -= share * v[ACROSS]


@inlined
def _normal(t: Any, theta: Any) -> Any:
    return t[LINEAR] + where(theta == 0, 0, copysign(t[ABSOLUTE], theta)) + t[QUADRATIC] * theta


@compiled
def advance(
    objective: Objective,
    rows: Rows,
    schedule: Schedule,
    events: Events,
    iterate: Iterate,
    active_set: ActiveSet,
) -> tuple[int, int]:
    """One step for each event. Under RIEMANNIAN, the bounds given are those of the manifold.

    Returns how often the reported active set changed, and the last event at which it did.
    """
    rule, learning_rate, usual_curvature, feedback_rate = schedule
    features, targets, predictions, slopes = events
    vectors, multipliers, sums = iterate
    row_count, lazy = len(multipliers), rule == DUAL_AVERAGING
    changes, last_change, curvatures, squared_slopes = 0, -1, sums[0], sums[1]
    error_scale = 1.0  # Of CLIPPING_ERROR. It spares a pass over that vector for each event.
    for event in range(len(targets)):
        # 1. The loss's derivatives by the prediction. The gradient is slope * x.
        own = norms = scored = broadcast(0)
        for i in range(len(vectors)):
            v, raw = packs(vectors, i), load(features, event, i)
            x = raw - v[MEAN]
            own, norms = own + v[THETA] * x, norms + v[METRIC] * x * x
            scored += v[PUBLISHED] * raw
        prediction, norm, predictions[event] = sum_lanes(own), sum_lanes(norms), sum_lanes(scored)
        slope, curvature = prediction - targets[event], 1.0
        if objective.derivatives:
            slope, curvature = call_at(
                objective.derivatives, prediction, targets[event], objective.parameter
            )
        if objective.weight >= 0:
            weight = features[event, objective.weight]
            slope, curvature = weight * slope, weight * curvature
        curvatures, squared_slopes = curvatures + curvature, squared_slopes + slope * slope
        slopes[event] = slope

        # 2. Clip a large event's gradient, and keep what was cut off for later steps.
        rate, feedback = learning_rate, feedback_rate * error_scale
        smoothness = max(curvature, usual_curvature) * norm
        if learning_rate * smoothness > FIT_AT_ONCE:
            rate = FIT_AT_ONCE / smoothness
            deferred = (min(learning_rate, FIT_IN_ALL / smoothness) - rate) / learning_rate
            for i in range(len(vectors)):
                v = packs(vectors, i)
                gradient = slope * (load(features, event, i) - v[MEAN]) + v[RIDGE] * v[THETA]
                gradient += v[LINEAR_GRADIENT]
                v[CLIPPING_ERROR] = error_scale * v[CLIPPING_ERROR] + deferred * gradient
            error_scale, feedback = 1.0, feedback_rate * learning_rate / rate
        error_scale -= feedback_rate * error_scale

        # 3. z <- (z or theta) - a D g, and theta <- z within the coefficients' bounds.
        for i in range(len(vectors)):
            v = packs(vectors, i)
            earlier, step, rest = v[THETA], rate * v[METRIC], feedback * v[CLIPPING_ERROR]
            if objective.penalised:
                rest += v[RIDGE] * earlier + v[LINEAR_GRADIENT]
            x = load(features, event, i) - v[MEAN]
            start = earlier if rule == SGD else v[Z]
            # The slope comes last, as each event waits for it.
            v[Z] = z = (start - step * rest) - slope * (step * x)
            v[THETA] = clip(z, v[LEAST], v[MOST])
            if rule == RIEMANNIAN:
                v[EARLIER], v[MOVE] = earlier, z - start

        # 4. Project on each row. After a step along the tangent, that is RDA's retraction.
        moved = on_row = False
        for k in range(row_count):
            on_manifold = rule == RIEMANNIAN and rows.lower[k] == rows.upper[k]
            if on_manifold:
                _keep_to_tangent(vectors, rows, k)
            m = _project_on_row(vectors, rows, k, multipliers[k])
            if on_manifold and rows.curved[k]:
                for i in range(len(vectors)):
                    v, t = packs(vectors, i), packs(rows.terms, k * len(vectors) + i)
                    v[Z] -= m * (v[METRIC] * _normal(t, v[THETA]))
                m = 0.0
            moved |= _row_side(rows, k, m) != _row_side(rows, k, multipliers[k])
            multipliers[k], on_row = m, on_row or m > 0

        # 5. Add theta to the sum, and see on which side of its bounds each coefficient rests.
        changed = broadcast(0)
        for i in range(len(vectors)):
            v = packs(vectors, i)
            theta = v[THETA]
            side = where(theta <= v[LEAST], LOWER, where(theta >= v[MOST], UPPER, FREE))
            if on_row:
                side = where((theta == 0) & (v[HAS_KINK] != 0), ZERO, side)
            changed += abs(side - v[SIDE])
            v[THETA_SUM], v[SIDE] = v[THETA_SUM] + theta, side

        # 6. Count a change of the active set. SGD's is too frequent to look at each entry.
        if rule != RIEMANNIAN:
            moved |= any_lane(changed != 0)
            if event == 0 or (moved and lazy):
                moved = _update_active_set(rows, iterate, active_set, lazy)
            changes, last_change = changes + moved, event if moved else last_change
    if rule != RIEMANNIAN and len(targets):
        _update_active_set(rows, iterate, active_set, lazy)
    for i in range(len(vectors)):
        packs(vectors, i)[CLIPPING_ERROR] *= error_scale
    sums[0], sums[1] = curvatures, squared_slopes
    return changes, last_change


@subroutine
def _update_active_set(rows: Rows, iterate: Iterate, active_set: ActiveSet, lazy: bool) -> bool:
    """Record each slot's side, and return whether the reported active set changed.

    Dual averaging's changes only when it leaves a settled side.
    """
    sides, unchanged, settled = active_set
    changed, size = False, len(sides) - len(iterate.multipliers)
    for slot in range(len(sides)):
        if slot < size:
            side = int(iterate.vectors[slot // LANES, SIDE * LANES + slot % LANES])
        else:
            side = _row_side(rows, slot - size, iterate.multipliers[slot - size])
        if side != sides[slot]:
            changed |= not lazy or (settled[slot] and sides[slot] != FREE)
            sides[slot], unchanged[slot], settled[slot] = side, False, False
    return changed


@inlined
def _row_side(rows: Rows, k: int, multiplier: float) -> int:
    if multiplier > 0 or rows.lower[k] == rows.upper[k]:
        return UPPER
    return LOWER if multiplier < 0 else FREE

"""The kernel that predicts each event, adds its quadratic expansion to sums, and solves them again.

There is one set of sums for each half-life, and one point for each half-life and penalty. Sums and
points are over x = (features - origin, 1), and the summed loss is about v' H v / 2 - b . v.

The solver is a primal active-set method (Nocedal and Wright, "Numerical Optimization", chapter 16)
that starts from the last answer, so it mostly takes one Cholesky factorisation. It is in this file
because numba's cache would not notice a change in another. It is no twin of one function, so
tests/operators/test_forecast.py holds it to the usual solver's answers.
"""

import math
from typing import NamedTuple

from ...arrays import Bools, Floats
from ..problem.half_lives import FAR_AHEAD, MOST_HALF_LIVES, VOTES
from .compiling import compiled_sums, inlined_sums, subroutine_sums
from .refit_clocks import ADDED, AHEAD, BASE, NOW, OUTSIDE, SINCE, SPREAD, WEIGHT
from .simd import call_at

REFIT_SHARE = 0.01  # Of the summed weights, which new events add between solves.
REFITS_PER_EVENT = 8  # Over the number of parameters, at most. So an event costs O(d^2).
LONGEST_STEP = 4.0  # In log odds or log counts: the most that one event asks of its prediction.
BANDWIDTH, SPREAD_EVENTS = 0.15, 50  # Of the mean absolute error of about so many latest events.
RENEWED = 16  # After each event, so many of the latest are expanded again, and as many older ones.
LONG_STRIDE = 32  # From here on, only a quarter of the added events have their errors kept.
ROUNDING, UNDERFLOW, BISECTIONS = 1e-9, 1e-150, 60
GRADIENT, STEP, SIGN, FREE, MOMENT, X, VECTORS = range(7)
SIDE, MULTIPLIER = range(2)


class Objective(NamedTuple):
    """The loss, and what each candidate adds to it."""

    derivatives: int
    parameter: float
    least_target: float
    largest_value: float
    is_of_residuals: bool
    is_linked: bool
    is_smoothed: bool
    predicts_all: bool
    """Or else only the events that are sampled."""
    weight_column: int
    prior: float
    prior_events: float
    linear_term: float
    half_lives: Floats
    penalties: Floats
    """Rows of `l1` and `ridge`."""


class Limits(NamedTuple):
    """The feasible set, with a column for the intercept. The bounds go on to those of the rows."""

    lower: Floats
    upper: Floats
    is_penalised: Floats
    linear: Floats
    absolute: Floats
    quadratic: Floats


class Fits(NamedTuple):
    """What the kernel changes, and the `outside` sums that it adds before each solve."""

    origin: Floats
    hessians: Floats
    moments: Floats
    clocks: Floats
    points: Floats
    multipliers: Floats
    spreads: Floats
    latest: Floats
    expansions: Floats
    outside_hessians: Floats
    outside_moments: Floats
    outside_weights: Floats


class Rows(NamedTuple):
    """Some events, and what the kernel finds of each."""

    features: Floats
    targets: Floats
    times: Floats
    """Empty where half-lives count events."""
    predictions: Floats
    """A row for each candidate."""
    are_usable: bool
    """Whether all are known to be, and `used` says so already."""
    used: Bools
    sampled: Bools
    """Those whose errors are kept."""


class Room(NamedTuple):
    """The solver's working arrays."""

    hessian: Floats
    factor: Floats
    vectors: Floats
    normals: Floats
    schur: Floats
    rows: Floats


@compiled_sums
def follow(
    objective: Objective,
    limits: Limits,
    fits: Fits,
    rows: Rows,
    room: Room,
    n: int,
    stride: int,
    penalty: int,
    solves_first: bool,
) -> int:
    """Predict each event, and then learn it if it is the one in `stride` that stands for all.

    It is expanded where the candidate with this `penalty` puts it. Returns the new count `n`.
    """
    for k in range(len(fits.hessians) if solves_first else 0):
        _refit(objective, limits, fits, room, k)
    start = 0
    while start < len(rows.targets):
        chosen = _chosen(n, stride)
        chosen = chosen if chosen >= n else _chosen(n + stride, stride)
        start, n = _predict(fits, rows, objective, start, n, chosen + 1)
        if n > chosen:
            rows.sampled[start - 1] = stride < LONG_STRIDE or (chosen // stride) % 4 == 0
            if len(fits.hessians):
                _learn(objective, limits, fits, rows, room, start - 1, n, stride, penalty)
    return n


@inlined_sums
def _predict(
    fits: Fits, rows: Rows, objective: Objective, start: int, n: int, until: int
) -> tuple[int, int]:
    """Events from `start` on, `until` so many have been usable. Returns the next, and the count."""
    features, targets, origin, used = rows.features, rows.targets, fits.origin, rows.used
    size, penalties, stop = len(origin), fits.points.shape[1], start
    least, largest = objective.least_target, objective.largest_value
    if rows.are_usable:
        stop = min(start + until - n, len(targets))
        n += stop - start
    while stop < len(targets) and n < until:
        is_usable = (abs(targets[stop]) <= largest) & (targets[stop] >= least)
        for j in range(size):
            is_usable &= abs(features[stop, j]) <= largest
        used[stop], n, stop = is_usable, n + is_usable, stop + 1
    for candidate in range(len(rows.predictions)):
        point = fits.points[candidate // penalties, candidate % penalties]
        predictions = rows.predictions[candidate]
        for event in range(start if objective.predicts_all else stop - 1, stop):
            u = point[size]
            for j in range(size):
                u += point[j] * (features[event, j] - origin[j])
            predictions[event] = u
    return stop, n


@inlined_sums
def _learn(
    objective: Objective,
    limits: Limits,
    fits: Fits,
    rows: Rows,
    room: Room,
    event: int,
    n: int,
    count: int,
    penalty: int,
) -> None:
    """The nth usable event, which stands for `count`."""
    size, x, y = len(fits.origin), room.vectors[X], rows.targets[event]
    for j in range(size):
        x[j] = rows.features[event, j] - fits.origin[j]
    x[size], time = 1.0, rows.times[event] if len(rows.times) else float(n)
    for k in range(len(fits.hessians)):
        u = rows.predictions[k * fits.points.shape[1] + penalty, event]
        if _add(objective, fits, k, x, u, y, time, count):
            _refit(objective, limits, fits, room, k)
    if len(fits.expansions):
        for j in range(size):
            fits.latest[n % len(fits.latest), j] = rows.features[event, j]
        fits.latest[n % len(fits.latest), size] = y
    for k in range(len(fits.expansions)):
        _expand_again(objective, fits, x, k, penalty, n)
        _refit(objective, limits, fits, room, k)


@subroutine_sums
def _chosen(n: int, stride: int) -> int:
    """Of the `stride` events among which this one is. A fixed place could meet the same hour."""
    block = n // stride
    return block * stride + ((block * 2654435761) >> 20) % stride


@inlined_sums
def _add(
    objective: Objective, fits: Fits, k: int, x: Floats, u: float, y: float, time: float, count: int
) -> bool:
    """Add an event that stands for `count`. Returns whether a solve is due."""
    clock, half_life = fits.clocks[k], objective.half_lives[k]
    if not clock[WEIGHT]:
        clock[BASE] = clock[NOW] = time
    if time - clock[NOW] > FAR_AHEAD * half_life:  # A wrong clock, until it is the rule.
        clock[AHEAD] += 1
        if clock[AHEAD] < VOTES:
            return False
    clock[AHEAD], clock[NOW] = 0, max(clock[NOW], time)
    if clock[NOW] - clock[BASE] > half_life:
        _fade(fits, k, half_life)
    width = 1.0
    if objective.is_smoothed:
        share = 1 / min(1 + clock[WEIGHT], SPREAD_EVENTS)
        clock[SPREAD] += share * (abs(u - y) - clock[SPREAD])
        width = max(BANDWIDTH * clock[SPREAD], 1e-30)
    weight = count * 2.0 ** ((time - clock[BASE]) / half_life)
    curvature, pull = _expansion(objective, x, u, y, width)
    _accumulate(fits, k, x, weight * curvature, weight * pull)
    if k < len(fits.expansions):
        place = int(time) % len(fits.latest)
        fits.expansions[k, place, 0], fits.expansions[k, place, 1] = curvature, pull
    clock[WEIGHT] += weight
    share, means, variances = (
        weight / max(clock[WEIGHT], UNDERFLOW),
        fits.spreads[k, 0],
        fits.spreads[k, 1],
    )
    for j in range(len(means) if objective.prior else 0):
        gap = x[j] + fits.origin[j] - means[j]
        means[j] += share * gap
        variances[j] = (1 - share) * (variances[j] + share * gap**2) + UNDERFLOW
    clock[ADDED] += weight
    clock[SINCE] += 1
    total = clock[WEIGHT] + clock[OUTSIDE] * fits.outside_weights[k]
    return clock[ADDED] >= REFIT_SHARE * total and REFITS_PER_EVENT * (clock[SINCE] + 1) > len(x)  # type: ignore[no-any-return]


@inlined_sums
def _expansion(
    objective: Objective, x: Floats, u: float, y: float, width: float
) -> tuple[float, float]:
    """What an event adds to H and to b, as multiples of x x' and of x."""
    slope, curvature = call_at(objective.derivatives, u / width, y / width, objective.parameter)
    curvature /= width
    # Where the loss is nearly straight, its own curvature would ask for far too long a step.
    if objective.is_linked:
        curvature = max(curvature, abs(slope) / LONGEST_STEP)
    elif objective.is_of_residuals and abs(u - y) > objective.is_smoothed * width:
        curvature = max(curvature, slope / (u - y))
    if not math.isfinite(slope + curvature * u):
        return 0.0, 0.0
    weight = x[objective.weight_column] if objective.weight_column >= 0 else 1.0
    return weight * curvature, weight * (curvature * u - slope)


@inlined_sums
def _accumulate(fits: Fits, k: int, x: Floats, curvature: float, pull: float) -> None:
    hessians, moments = fits.hessians, fits.moments
    for i in range(len(x)):
        moments[k, i] += pull * x[i]
        row = curvature * x[i]
        for j in range(len(x)):
            hessians[k, i, j] += row * x[j]


@subroutine_sums
def _expand_again(
    objective: Objective, fits: Fits, x: Floats, k: int, penalty: int, n: int
) -> None:
    """Under a short half-life the point moves so fast that expansions go stale. So the very latest
    events, and a few older ones in turn, are expanded anew where the point now is."""
    size, kept, clock = len(fits.origin), len(fits.latest), fits.clocks[k]
    width = max(BANDWIDTH * clock[SPREAD], 1e-30) if objective.is_smoothed else 1.0
    for turn in range(2 * RENEWED):
        age = turn if turn < RENEWED else RENEWED + (n * RENEWED + turn) % (kept - RENEWED)
        place = (n - age) % kept
        if math.isnan(fits.latest[place, size]):
            continue
        u = fits.points[k, penalty, size]
        for j in range(size):
            x[j] = fits.latest[place, j] - fits.origin[j]
            u += fits.points[k, penalty, j] * x[j]
        curvature, pull = _expansion(objective, x, u, fits.latest[place, size], width)
        weight, old = 2.0 ** ((n - age - clock[BASE]) / objective.half_lives[k]), fits.expansions[k]
        _accumulate(
            fits, k, x, weight * (curvature - old[place, 0]), weight * (pull - old[place, 1])
        )
        old[place, 0], old[place, 1] = curvature, pull


@subroutine_sums
def _fade(fits: Fits, k: int, half_life: float) -> None:
    """So that an event of the present time weighs 1."""
    clock, size = fits.clocks[k], len(fits.origin) + 1
    factor = 0.5 ** min((clock[NOW] - clock[BASE]) / half_life, MOST_HALF_LIVES)
    clock[BASE] = clock[NOW]
    for place in WEIGHT, ADDED, OUTSIDE:
        clock[place] *= factor
    clock[OUTSIDE] *= clock[OUTSIDE] > UNDERFLOW
    for i in range(size):
        fits.moments[k, i] *= factor * (abs(fits.moments[k, i]) > UNDERFLOW)
        for j in range(size):
            fits.hessians[k, i, j] *= factor * (abs(fits.hessians[k, i, j]) > UNDERFLOW)


@subroutine_sums
def _refit(objective: Objective, limits: Limits, fits: Fits, room: Room, k: int) -> None:
    clock, hessian, moment = fits.clocks[k], room.hessian, room.vectors[MOMENT]
    outside, size = clock[OUTSIDE], len(moment)
    clock[ADDED] = clock[SINCE] = 0.0
    total = clock[WEIGHT] + outside * fits.outside_weights[k]
    if total == 0:
        return
    unit = 2.0 ** ((clock[NOW] - clock[BASE]) / objective.half_lives[k])
    for m in range(len(objective.penalties)):
        for i in range(size):
            moment[i] = fits.moments[k, i] + outside * fits.outside_moments[k, i]
            slope = fits.origin[i] if i < size - 1 else -1.0
            moment[i] += total * objective.linear_term * slope
            for j in range(size):
                hessian[i, j] = fits.hessians[k, i, j] + outside * fits.outside_hessians[k, i, j]
        if objective.prior:
            prior = unit * objective.prior * min(1.0, unit * objective.prior_events / total)
            _add_prior(hessian, prior, fits, k, limits.upper[size - 1] > 0)
        for i in range(size):
            hessian[i, i] += total * objective.penalties[m, 1] * limits.is_penalised[i]
        l1 = total * objective.penalties[m, 0]
        _solve(limits, room, l1, fits.points[k, m], fits.multipliers[k, m])


@subroutine_sums
def _add_prior(hessian: Floats, weight: float, fits: Fits, k: int, is_centred: bool) -> None:
    """`newton`'s, on the standardised coefficients and on the prediction at the features' mean."""
    size, means, variances = len(fits.origin), fits.spreads[k, 0], fits.spreads[k, 1]
    for i in range(size + 1):
        mean = means[i] - fits.origin[i] if i < size else 1.0
        if i < size:
            hessian[i, i] += weight * (variances[i] + (not is_centred) * mean**2)
        for j in range(size if is_centred else 0):
            hessian[i, j] += weight * mean * (means[j] - fits.origin[j])
        hessian[i, size] += weight * mean * is_centred


@subroutine_sums
def _solve(limits: Limits, room: Room, l1: float, point: Floats, multipliers: Floats) -> None:
    """Move a feasible point to the minimum of the room's quadratic, with the l1 penalty."""
    size, sign, free, sides = len(point), room.vectors[SIGN], room.vectors[FREE], room.rows[SIDE]
    for j in range(size):
        sign[j] = 1.0 if point[j] > 0 else -1.0
        is_inside = limits.lower[j] < point[j] < limits.upper[j]
        is_held = point[j] == 0 and _has_kink(limits, l1, j)
        free[j] = is_inside and not is_held and room.hessian[j, j] > 0
    for r in range(len(multipliers)):
        is_equality = limits.lower[size + r] == limits.upper[size + r]
        is_lowest = multipliers[r] < 0 and math.isfinite(limits.lower[size + r])
        sides[r] = 1.0 if is_equality or multipliers[r] > 0 else -1.0 * is_lowest
    is_least = False
    for _ in range(20 + 4 * size):
        for i in range(size):
            gradient = -room.vectors[MOMENT, i]
            for j in range(size):
                gradient += room.hessian[i, j] * point[j]
            room.vectors[GRADIENT, i] = gradient
        if is_least and not _release(limits, room, l1, point, multipliers):
            return
        _find_step(limits, room, l1, point, multipliers)
        is_least = _take_step(limits, room, l1, point, multipliers)


@subroutine_sums
def _has_kink(limits: Limits, l1: float, j: int) -> bool:
    total = l1 * limits.is_penalised[j]
    for r in range(len(limits.absolute)):
        total += limits.absolute[r, j]
    return bool(total > 0)


@subroutine_sums
def _release(limits: Limits, room: Room, l1: float, point: Floats, multipliers: Floats) -> bool:
    """Let go of the constraints whose multipliers have the wrong sign. Returns whether any had."""
    size, sides, has_changed = len(point), room.rows[SIDE], False
    for r in range(len(multipliers)):
        if multipliers[r] * sides[r] < 0 and limits.lower[size + r] < limits.upper[size + r]:
            sides[r] = multipliers[r] = 0.0
            return True
    for j in range(size):
        if room.vectors[FREE, j] or room.hessian[j, j] <= 0:
            continue
        slope, kink = room.vectors[GRADIENT, j], l1 * limits.is_penalised[j]
        for r in range(len(multipliers)):
            slope += multipliers[r] * (limits.linear[r, j] + limits.quadratic[r, j] * point[j])
            kink += multipliers[r] * limits.absolute[r, j]
        for way in 1.0, -1.0:
            sign = math.copysign(1.0, point[j]) if point[j] else way
            has_room = point[j] < limits.upper[j] if way > 0 else point[j] > limits.lower[j]
            if has_room and way * (slope + kink * sign) < -ROUNDING * abs(room.vectors[MOMENT, j]):
                room.vectors[FREE, j], room.vectors[SIGN, j], has_changed = 1.0, sign, True
    return has_changed


@subroutine_sums
def _find_step(limits: Limits, room: Room, l1: float, point: Floats, multipliers: Floats) -> None:
    """Newton's step and the rows' multipliers, with the active constraints as equalities."""
    size, rows, factor, normals = len(point), len(multipliers), room.factor, room.normals
    step, sign, free = room.vectors[STEP], room.vectors[SIGN], room.vectors[FREE]
    sides, wanted = room.rows[SIDE], room.rows[MULTIPLIER]
    for i in range(size):
        for j in range(i + 1):
            factor[i, j] = room.hessian[i, j] * free[i] * free[j]
        for r in range(rows):
            factor[i, i] += free[i] * max(multipliers[r], 0.0) * limits.quadratic[r, i]
            slope = limits.absolute[r, i] * sign[i] + limits.quadratic[r, i] * point[i]
            normals[r, i] = free[i] * abs(sides[r]) * (limits.linear[r, i] + slope)
        step[i] = -free[i] * (room.vectors[GRADIENT, i] + l1 * limits.is_penalised[i] * sign[i])
    _factorise(factor)
    _solve_lower(factor, step)
    for r in range(rows):
        _solve_lower(factor, normals[r])
        value = _row_value(limits, r, point, step, 0.0)
        limit = limits.upper[size + r] if sides[r] > 0 else limits.lower[size + r]
        wanted[r] = _dot(normals[r], step) + value - limit if sides[r] else 0.0
        for other in range(r + 1):
            room.schur[r, other] = _dot(normals[r], normals[other])
    _factorise(room.schur)
    _solve_lower(room.schur, wanted)
    _solve_upper(room.schur, wanted)
    for r in range(rows):
        for j in range(size):
            step[j] -= wanted[r] * normals[r, j]
    _solve_upper(factor, step)


@subroutine_sums
def _take_step(limits: Limits, room: Room, l1: float, point: Floats, multipliers: Floats) -> bool:
    """Up to the first constraint in its way. Returns whether it reached the minimum of its face."""
    size, step, sides = len(point), room.vectors[STEP], room.rows[SIDE]
    share, slot, level, is_least = 1.0, -1, 0.0, True
    if not math.isfinite(_dot(step, step)):
        return True
    for j in range(size):
        end = limits.upper[j] if step[j] > 0 else limits.lower[j]
        if step[j] * room.vectors[SIGN, j] < 0 and _has_kink(limits, l1, j):
            end = min(end, 0.0) if step[j] > 0 else max(end, 0.0)
        if step[j] and (end - point[j]) / step[j] < share:
            share, slot, level = (end - point[j]) / step[j], j, end
    for r in range(len(multipliers)):
        upper, bend = limits.upper[size + r], 0.0
        for j in range(size):
            bend += abs(sides[r]) * limits.quadratic[r, j] * step[j] ** 2
        if bend > 0:  # A curved row takes several steps, none of them far off its surface.
            is_least &= bend <= ROUNDING**1.5 * upper
            if share**2 * bend > upper:
                share, slot = math.sqrt(upper / bend), -1
        lower, after = limits.lower[size + r], _row_value(limits, r, point, step, share)
        if not (sides[r] or lower <= after <= upper):
            slot, level, inside = size + r, 1.0 if after > upper else -1.0, 0.0
            for _ in range(BISECTIONS):
                middle = (inside + share) / 2
                if lower <= _row_value(limits, r, point, step, middle) <= upper:
                    inside = middle
                else:
                    share = middle
    for j in range(size):
        point[j] += share * step[j]
    for r in range(len(multipliers)):
        multipliers[r] = room.rows[MULTIPLIER, r]
    if slot >= size:
        sides[slot - size] = level
    elif slot >= 0:
        point[slot], room.vectors[FREE, slot] = level, 0.0
    return is_least and slot < 0


@subroutine_sums
def _row_value(limits: Limits, r: int, point: Floats, step: Floats, share: float) -> float:
    total = 0.0
    for j in range(len(point)):
        v = point[j] + share * step[j] if share else point[j]
        total += (limits.linear[r, j] + limits.quadratic[r, j] * v / 2) * v
        total += limits.absolute[r, j] * abs(v)
    return total


@subroutine_sums
def _factorise(matrix: Floats) -> None:
    """Cholesky's factor in place of the lower triangle, with each diagonal entry inverted.

    The diagonal grows a little, so that a direction which no event has had takes no step.
    """
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j] * (1 + ROUNDING * (i == j))
            for m in range(j):
                rest -= matrix[i, m] * matrix[j, m]
            if j < i:
                matrix[i, j] = rest * matrix[j, j]
            else:
                matrix[i, i] = 1 / math.sqrt(rest) if rest > 0 else 0.0


@subroutine_sums
def _solve_lower(factor: Floats, vector: Floats) -> None:
    for i in range(len(vector)):
        rest = vector[i]
        for j in range(i):
            rest -= factor[i, j] * vector[j]
        vector[i] = rest * factor[i, i]


@subroutine_sums
def _solve_upper(factor: Floats, vector: Floats) -> None:
    for i in range(len(vector) - 1, -1, -1):
        vector[i] = value = vector[i] * factor[i, i]
        for j in range(i):
            vector[j] -= factor[i, j] * value


@subroutine_sums
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for j in range(len(first)):
        total += first[j] * second[j]
    return total

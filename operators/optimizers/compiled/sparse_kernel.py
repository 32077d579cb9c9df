"""The compiled twin of methods/sparse_dual_averaging.py, which explains its names.

It adds the intercept and the dense features. The intercept is kept as the prediction at the dense
features' centres, which are their means weighted by information. So no level of theirs matters.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints
from .compiling import compiled, inlined
from .simd import call_at, prefetch

# Repeated from the method and from sparse/share.py, for the sake of numba's cache.
PRIORS, RUNNERS, REFERENCE, STEADY = (300.0, 12.0, 1.2, 0.1), 4, 2, 1000.0
PACES = (1.0, 1.0, 1.0, 0.2)
LOWEST, HIGHEST, L1, RIDGE = range(4)
CURVATURE, MOMENT, SQUARES, FOURTHS, CURVATURES = range(RUNNERS, RUNNERS + 5)
WEIGHTS, PENALTY, TARGETS, SQUARED_TARGETS, EXPOSURE, RESIDUALS, RECENCY = range(7)
LEARNED, WILD, CHANGES, CHANGED_AT = 0, 1, 2, 2 + RUNNERS
DENSE_SHARE = 0.25

IDENTITY, LOGIT, LOG = range(3)
LINKS = {"identity": IDENTITY, "logit": LOGIT, "log": LOG}
# Correlated features need long steps, and others are more exact with short ones. So the weaker a
# prior, the longer its steps. Under a half-life all are STEADY, as longer steps would forget sooner
# than it says.
DENSE_STEADY = (1000.0, 200.0, 50.0, 0.2)
# The intercept outruns the sparse weights, and so takes what all events share. A value that was
# never seen is then predicted as a usual one.
INTERCEPT_PACES = (1.0, 0.25, 0.1, 0.03)
FEW_OUTCOMES = 20.0  # Up to so many yeses or counts, it is no quicker than a mean.
LEAST_INTERCEPT_CURVATURE = 0.5  # In events.
WARM_UP = 5  # Events that only measure the dense features, as fewer may lie together by chance.
ROUNDING = 1e-12
MOST_EXCESS = (
    10.0  # A residual is cut to so many usual ones, and a count to so many of the largest.
)
LARGEST_JUMP, LARGEST, FIRST_JUDGED = 1e3, 1e15, 100
CLOSE, MOST_ITERATIONS = 0.05, 200  # Of the search for an implicit step, on the link's scale.
ROW_BYTES, AHEAD = 4 * (CURVATURE + 1), 32
LEVEL, REACH, SLOPE, MOVES, SPEED = range(VECTORS := 5)  # The rows of `Room.runners`.


class Rows(NamedTuple):
    """Events' features: a compressed sparse row matrix, and beside it the dense ones."""

    starts: Ints
    slots: Ints
    values: Floats
    dense: Floats


class Events(NamedTuple):
    """What else is known of each event. One whose target is NaN is only predicted."""

    targets: Floats
    weights: Floats
    offsets: Floats


class Sums(NamedTuple):
    """The arrays of a `Share` that the kernel changes."""

    table: NDArray[Any]
    scales: NDArray[Any]
    dense: Floats
    largest: Floats
    opening: Floats
    totals: Floats
    squared_weights: Floats
    counts: Ints


class Task(NamedTuple):
    """What is fitted."""

    derivatives: int
    """The address of the loss's."""
    parameter: float
    link: int
    is_robust: bool
    has_half_life: bool
    intercept: bool
    limits: Floats
    """The last row serves all later slots."""
    dense_limits: Floats
    elsewhere: int
    """The events that other partitions have learned."""
    boosts: Floats
    """For each slot, how many times its steps are taken. Empty where that is once for all."""
    dense_boost: float


class Outputs(NamedTuple):
    """The arrays in which the sparse kernel records what it did with each event."""

    predictions: Floats
    """A row for each prior. NaN where a feature is unusable."""
    learned: NDArray[np.bool_]
    targets: Floats
    """As they were learned."""
    dispersions: Floats
    """Before each event, as `Share.dispersion` is."""
    nats: Floats
    """The loss that is one unit of log-likelihood after each event, or 0 where none is known."""
    sizes: Floats
    """For each entry of the rows, the size of its weight afterwards."""


class Room(NamedTuple):
    """The kernel's working space."""

    sparse: Floats
    """For each feature of the longest event, its weight under each prior, and then its rates."""
    dense: Floats
    runners: Floats


@inlined
def _limits(limits: Floats, slot: int, t: float) -> tuple[float, tuple[float, float, float]]:
    row = min(slot, len(limits) - 1)
    return limits[row, RIDGE] * t, (limits[row, L1] * t, limits[row, LOWEST], limits[row, HIGHEST])


@inlined
def _weight(z: float, rate: float, limits: tuple[float, float, float]) -> float:
    threshold, lowest, highest = limits
    return min(max((min(max(z, -threshold), threshold) - z) * rate, lowest), highest)


@inlined
def _ratio(above: float, below: float, otherwise: float) -> float:
    return above / below if above > 0 and below > 0 else otherwise


@inlined
def _scale(scales: NDArray[Any], slot: int, x: float) -> float:
    if not len(scales):
        return 1.0
    return np.float64(scales[slot]) if scales[slot] > 0 else abs(x) if x else 1.0


@inlined
def _boost(task: Task, slot: int) -> float:
    return task.boosts[slot] if len(task.boosts) else 1.0


@inlined
def _centre(dense: Floats, row: int) -> float:
    return dense[row, MOMENT] / dense[0, CURVATURE] if dense[0, CURVATURE] > 0 else 0.0


@inlined
def _dense_unit(dense: Floats, row: int, unit: float) -> float:
    return DENSE_SHARE * unit * _ratio(dense[row, FOURTHS], dense[row, SQUARES], 0.0)


@compiled
def learn(task: Task, sums: Sums, rows: Rows, events: Events, out: Outputs, room: Room) -> None:
    """Predict each event under every prior, and then step on it unless it is wild or unusable."""
    totals, counts, runners = sums.totals, sums.counts, room.runners
    for event in range(len(events.targets)):
        y, w, n = events.targets[event], events.weights[event], counts[LEARNED] + task.elsewhere
        dispersion = _ratio(totals[SQUARED_TARGETS], totals[TARGETS], 1.0)
        unit = dispersion * _ratio(sums.squared_weights[0], totals[WEIGHTS], 1.0)
        _predict(task, sums, rows, event, unit, events.offsets[event], out.predictions, room)
        if math.isnan(y + w + out.predictions[0, event]):
            continue
        largest = sums.largest[0]
        if _is_wild(sums, rows, event, y, n >= FIRST_JUDGED):
            counts[WILD] += 1
            continue
        if task.link == LOG and y > largest > 0:  # A count also sets the rates, and for good.
            expected = math.exp(min(out.predictions[REFERENCE, event], 300))
            y = sums.largest[0] = out.targets[event] = min(y, MOST_EXCESS * max(largest, expected))
        counts[LEARNED] += 1
        out.learned[event], out.dispersions[event] = True, dispersion
        if w == 0:
            continue
        is_first = sums.dense[0, CURVATURE] <= 0 or (task.link == LOG and totals[TARGETS] <= 0)
        gain = _gain(task, totals, abs(out.predictions[REFERENCE, event] - y), w * (n + 1))
        totals[WEIGHTS] += w
        sums.squared_weights[0] += w * w
        if task.link == LOG:
            totals[TARGETS] += w * y
            totals[SQUARED_TARGETS] += w * y * y
        noise = y * (y - 1) if task.link == LOGIT else 0.0  # The variance of a debiased report.
        if noise > 0:
            totals[TARGETS] += w
            totals[SQUARED_TARGETS] += w * (1 + 4 * noise)
        counted = _ratio(totals[SQUARED_TARGETS], totals[TARGETS], 0.0)
        out.nats[event] = 1.0 if task.link == LOGIT else counted
        if task.intercept and task.is_robust and n < WARM_UP:
            _start_at_median(sums, rows.dense[event], n, y - events.offsets[event], w)
        elif task.intercept and is_first:
            _start(task, sums, rows.dense[event], y, w, events.offsets[event])
        else:
            if task.intercept:
                least = LEAST_INTERCEPT_CURVATURE * max(unit, w * dispersion)
                if sums.dense[0, CURVATURE] < least:
                    _anchor(
                        sums.dense, rows.dense[event], runners, least - sums.dense[0, CURVATURE]
                    )
            _add_dense_reach(task, sums.dense, rows.dense[event], unit, room)
            information = 1.0
            for k in range(RUNNERS):
                u, reach = out.predictions[k, event], w * gain * runners[REACH, k]
                slope, curvature = _implicit(task, u, reach, y, dispersion)
                runners[SLOPE, k], runners[MOVES, k] = w * gain * slope, 0
                if k == REFERENCE and task.link != IDENTITY:
                    information = y if task.link == LOG else slope**2
                    if noise > 0:
                        # Its slope is mostly noise. A chance is not known to be less than its
                        # standard error, or a run of noes would take it to 0 in ever longer steps.
                        information = max(curvature, min(math.sqrt(noise / (n + 1)), 0.25))
            _step_sparse(task, sums, rows, event, unit, w * information, out.sizes, room)
            _step_dense(task, sums, rows.dense[event], unit, w, w * information, room)
            for k in range(RUNNERS):
                if runners[MOVES, k]:
                    counts[CHANGES + k] += int(runners[MOVES, k])
                    counts[CHANGED_AT + k] = counts[LEARNED]
        totals[PENALTY] += w * gain


@inlined
def _predict(
    task: Task,
    sums: Sums,
    rows: Rows,
    event: int,
    unit: float,
    offset: float,
    predictions: Floats,
    room: Room,
) -> None:
    """It leaves each weight and rate in the room, with the sparse features' part of v."""
    table, dense, slots, t = sums.table, sums.dense, rows.slots, sums.totals[PENALTY]
    is_warm = sums.counts[LEARNED] + task.elsewhere >= WARM_UP
    for k in range(RUNNERS):
        room.runners[LEVEL, k] = (
            -dense[0, k] / dense[0, CURVATURE] if dense[0, CURVATURE] > 0 else 0
        )
    for row in range(1, len(dense)):
        x, own = rows.dense[event, row - 1] - _centre(dense, row), _dense_unit(dense, row, unit)
        ridge, limits = _limits(task.dense_limits, row - 1, t)
        for k in range(RUNNERS):
            curvature = PRIORS[k] * own + dense[row, CURVATURES + k]
            rate = 1 / (curvature + ridge) if curvature > 0 and is_warm else 0.0
            theta = _weight(dense[row, k], rate, limits)
            room.dense[row, k], room.dense[row, RUNNERS + k] = theta, rate
            room.runners[LEVEL, k] += theta * x
    first, u, v = rows.starts[event], (0.0, 0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0)
    for at in range(first, rows.starts[event + 1]):
        slot, x = slots[at], rows.values[at]
        ridge, limits = _limits(task.limits, slot, t)
        d, own = table[slot, CURVATURE], unit * _scale(sums.scales, slot, x) ** 2
        rates = (
            1 / (PRIORS[0] * own + PACES[0] * d + ridge),
            1 / (PRIORS[1] * own + PACES[1] * d + ridge),
            1 / (PRIORS[2] * own + PACES[2] * d + ridge),
            1 / (PRIORS[3] * own + PACES[3] * d + ridge),
        )
        thetas = (
            _weight(table[slot, 0], rates[0], limits),
            _weight(table[slot, 1], rates[1], limits),
            _weight(table[slot, 2], rates[2], limits),
            _weight(table[slot, 3], rates[3], limits),
        )
        u, v = _added(u, thetas, x), _added(v, rates, x * x * _boost(task, slot))
        for k in range(RUNNERS):
            room.sparse[at - first, k], room.sparse[at - first, RUNNERS + k] = thetas[k], rates[k]
        # The table is far larger than the cache, and the next events' slots are known.
        ahead = np.int64(table.ctypes.data) + slots[min(at + AHEAD, len(slots) - 1)] * ROW_BYTES
        prefetch(ahead)
        prefetch(ahead + ROW_BYTES - 1)
    for k in range(RUNNERS):
        predictions[k, event], room.runners[REACH, k] = offset + room.runners[LEVEL, k] + u[k], v[k]


@inlined
def _added(a: Any, b: Any, x: float) -> tuple[float, float, float, float]:
    return a[0] + b[0] * x, a[1] + b[1] * x, a[2] + b[2] * x, a[3] + b[3] * x


@inlined
def _is_wild(sums: Sums, rows: Rows, event: int, y: float, judges: bool) -> bool:
    """If so, the sizes that it exceeded are raised, so that values that persist are learned."""
    is_wild, largest, scales = False, sums.largest, sums.scales
    entries = range(rows.starts[event], rows.starts[event + 1] if len(scales) else 0)
    for row in range(len(largest)):
        is_wild |= _exceeds(largest, row, rows.dense[event, row - 1] if row else y, judges)
    for at in entries:
        is_wild |= _exceeds(scales, rows.slots[at], rows.values[at], judges)
    if not is_wild:
        for row in range(len(largest)):
            largest[row] = max(largest[row], abs(rows.dense[event, row - 1] if row else y))
        for at in entries:
            scales[rows.slots[at]] = max(scales[rows.slots[at]], abs(rows.values[at]))
    return is_wild


@inlined
def _exceeds(sizes: NDArray[Any], at: int, value: float, judges: bool) -> bool:
    if abs(value) > LARGEST:
        return True
    if judges and 0 < LARGEST_JUMP * sizes[at] < abs(value):
        sizes[at] *= 1.1
        return True
    return False


@inlined
def _gain(task: Task, totals: Floats, residual: float, recency: float) -> float:
    """A usual residual over its slope. Huber's slopes are capped, and the steps must not be."""
    if task.link != IDENTITY:
        return 1.0
    slope = call_at(task.derivatives, residual, 0.0, task.parameter)[0]
    most = MOST_EXCESS * max(_ratio(totals[RESIDUALS], totals[RECENCY], 0.0), slope)
    totals[RESIDUALS] += recency * min(residual, most)
    totals[RECENCY] += recency
    usual = _ratio(totals[RESIDUALS], totals[RECENCY], 0.0)
    return _ratio(usual, call_at(task.derivatives, usual, 0.0, task.parameter)[0], 1.0)


@inlined
def _start(task: Task, sums: Sums, x: Floats, y: float, w: float, offset: float) -> None:
    """The first event only sets the intercept. So do counts up to the first that is not 0."""
    level, curvature = y - offset, w
    if task.link == LOGIT:
        level, curvature = min(max(2 * y - 1, -1), 1) - offset, LEAST_INTERCEPT_CURVATURE * w
    elif task.link == LOG:
        sums.totals[EXPOSURE] += w * math.exp(min(max(offset, -300), 300))
        level = math.log(w * (y if y > 0 else 0.5) / sums.totals[EXPOSURE])
        curvature = max(w * y, 1e-100)
    sums.dense[0, CURVATURE] = curvature
    for k in range(RUNNERS):
        sums.dense[0, k] = -curvature * level
    for row in range(1, len(sums.dense)):
        sums.dense[row, MOMENT] = curvature * x[row - 1]


@inlined
def _start_at_median(sums: Sums, x: Floats, n: int, level: float, w: float) -> None:
    """Under a robust loss the first few events set only the intercept and the usual residual."""
    dense, sums.opening[n] = sums.dense, level
    median = _median_distance(sums.opening, math.nan)
    sums.totals[RESIDUALS] = sums.totals[RECENCY] * _median_distance(sums.opening, median)
    dense[0, CURVATURE] += w
    for k in range(RUNNERS):
        dense[0, k] = -dense[0, CURVATURE] * median
    for row in range(1, len(dense)):
        dense[row, MOMENT] += w * x[row - 1]


@inlined
def _median_distance(values: Floats, centre: float) -> float:
    """The lower median of the known values, or of their distances from a centre that is known."""
    median = math.inf
    for a in values:
        own, balance = a if math.isnan(centre) else abs(a - centre), 0
        for b in values:
            other = b if math.isnan(centre) else abs(b - centre)
            balance += int(other <= own) - int(other > own)
        if balance >= 0 and own < median:
            median = own
    return median


@inlined
def _anchor(dense: Floats, x: Floats, runners: Floats, rise: float) -> None:
    """Raise the intercept's curvature, around the present predictions at these dense features."""
    dense[0, CURVATURE] += rise
    for k in range(RUNNERS):
        dense[0, k] -= rise * runners[LEVEL, k]
    for row in range(1, len(dense)):
        dense[row, MOMENT] += rise * x[row - 1]


@inlined
def _add_dense_reach(task: Task, dense: Floats, x: Floats, unit: float, room: Room) -> None:
    """It also leaves in the room how many times as quick as a mean the intercept is."""
    if task.intercept:
        d = dense[0, CURVATURE]
        steadied = d / math.sqrt(1 + d / (STEADY * unit))
        # Or each rare outcome would throw it far, as would the end of a long run of one.
        least = 0.0 if task.link == IDENTITY else min(d, FEW_OUTCOMES * unit)
        for k in range(RUNNERS):
            room.runners[SPEED, k] = d / max(INTERCEPT_PACES[k] * steadied, least)
            room.runners[REACH, k] += task.dense_boost * room.runners[SPEED, k] / d
    for row in range(1, len(dense)):
        square = task.dense_boost * (x[row - 1] - _centre(dense, row)) ** 2
        for k in range(RUNNERS):
            room.runners[REACH, k] += square * room.dense[row, RUNNERS + k]


@inlined
def _implicit(task: Task, u: float, v: float, y: float, dispersion: float) -> tuple[float, float]:
    """The slope g that solves g = g(u - v g), and the curvature there."""
    if task.link == IDENTITY:
        return call_at(task.derivatives, (u - y) / (1 + v), 0.0, task.parameter)  # type: ignore[no-any-return]
    if (
        task.link == LOG
    ):  # In units of a usual count, which the loss's guard against overflow needs.
        u, v, y = u - math.log(dispersion), v * dispersion, y / dispersion
    g, h = call_at(task.derivatives, u, y, task.parameter)
    low, high, point = min(u, u - v * g), max(u, u - v * g), u
    for iteration in range(MOST_ITERATIONS):  # Newton's method, within a shrinking bracket.
        move = (u - v * g - point) / (1 + v * h)
        if abs(move) < CLOSE:
            g += h * move
            break
        low, high = (point, high) if move > 0 else (low, point)
        point = (low + high) / 2 if iteration and 2 * abs(move) > high - low else point + move
        g, h = call_at(task.derivatives, point, y, task.parameter)
    return g * dispersion if task.link == LOG else g, h


@inlined
def _step_sparse(
    task: Task,
    sums: Sums,
    rows: Rows,
    event: int,
    unit: float,
    information: float,
    sizes: Floats,
    room: Room,
) -> None:
    table, first, runners = sums.table, rows.starts[event], room.runners
    slopes = runners[SLOPE, 0], runners[SLOPE, 1], runners[SLOPE, 2], runners[SLOPE, 3]
    for at in range(first, rows.starts[event + 1]):
        slot, x = rows.slots[at], rows.values[at]
        limits = _limits(task.limits, slot, sums.totals[PENALTY])[1]
        d, boost = np.float64(table[slot, CURVATURE]), _boost(task, slot)
        steady = STEADY * unit * _scale(sums.scales, slot, x) ** 2
        table[slot, CURVATURE] = d + boost * information * x * x * steady / (steady + d)
        rise = table[slot, CURVATURE] - d  # As it was rounded.
        for k in range(RUNNERS):
            z = table[slot, k] + boost * slopes[k] * x
            theta = _weight(z, room.sparse[at - first, RUNNERS + k], limits)
            table[slot, k] = z - PACES[k] * rise * theta
            if (theta == 0) != (room.sparse[at - first, k] == 0):
                runners[MOVES, k] += 1
            if k == REFERENCE:
                sizes[at] = abs(theta)


@inlined
def _step_dense(
    task: Task, sums: Sums, x: Floats, unit: float, w: float, information: float, room: Room
) -> None:
    dense, runners, share = sums.dense, room.runners, DENSE_SHARE
    w, information = task.dense_boost * w, task.dense_boost * information
    for k in range(RUNNERS):
        runners[SLOPE, k] *= task.dense_boost
    if task.intercept:
        share *= dense[0, CURVATURE] / (dense[0, CURVATURE] + information)  # As in Welford's sum.
        # A rare outcome may double the curvature, so the step takes that of its middle. Otherwise
        # the first few would each count about twice.
        middle = dense[0, CURVATURE] + (information / 2 if task.link == LOGIT else 0.0)
        for k in range(RUNNERS):
            dense[0, k] += runners[SLOPE, k] * dense[0, CURVATURE] / middle * runners[SPEED, k]
            runners[LEVEL, k] = -dense[0, k] / dense[0, CURVATURE]
    for row in range(1, len(dense)):
        centred = x[row - 1] - _centre(dense, row)
        if abs(centred) < ROUNDING * abs(x[row - 1]):  # Or a constant would seem to vary.
            centred, dense[row, MOMENT] = 0.0, x[row - 1] * dense[0, CURVATURE]
        limits = _limits(task.dense_limits, row - 1, sums.totals[PENALTY])[1]
        is_open = room.dense[row, RUNNERS] > 0
        dense[row, SQUARES] += w * centred**2
        dense[row, FOURTHS] += w * centred**4
        own, full_rise = _dense_unit(dense, row, unit), share * information * centred**2 * is_open
        for k in range(RUNNERS):
            steady = (STEADY if task.has_half_life else DENSE_STEADY[k]) * own
            rise = full_rise * _ratio(steady, steady + dense[row, CURVATURES + k], 0.0)
            dense[row, CURVATURES + k] += rise
            z = dense[row, k] + runners[SLOPE, k] * centred * is_open
            theta = _weight(z, room.dense[row, RUNNERS + k], limits)
            dense[row, k] = z - rise * theta
            runners[LEVEL, k] += theta * centred
            runners[MOVES, k] += (theta == 0) != (room.dense[row, k] == 0)
    if task.intercept:
        _anchor(dense, x, runners, information)

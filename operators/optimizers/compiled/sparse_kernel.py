"""The compiled twin of methods/sparse_dual_averaging.py, which explains its names."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats, Ints, Words
from .compiling import compiled, inlined
from .simd import call_at, prefetch

# Repeated for the sake of numba's cache.
RUNNERS, ROOT, SCALE = 3, 3, 4
INVERSE_RATES, STEEPEST_RIVAL = (1.0, 3.0, 1 / 3), 2.0
LOWEST, HIGHEST, L1, RIDGE = range(4)
ROW_BYTES, AHEAD = 4 * (SCALE + 1), 32
LARGEST_JUMP, LARGEST, FIRST_JUDGED = 1e3, 1e15, 100

# The totals, as in sparse/model.py.
LEARNED, SQUARED_SLOPES, LARGEST_TARGET, WILD, CHANGES, CHANGED_AT = range(TOTALS := 6)


class Rows(NamedTuple):
    """Events' features, as a compressed sparse row matrix."""

    starts: Ints
    slots: Ints
    values: Floats


class Outputs(NamedTuple):
    """The arrays in which the sparse kernel records what it did with each event."""

    predictions: Floats
    """A row for each rate, which holds the offsets at first. NaN where a feature is unusable."""
    learned: NDArray[np.bool_]
    sizes: Floats
    """For each entry of the rows, the size of its weight afterwards."""


@inlined
def _weight(z: float, curvature: float, threshold: float, lowest: float, highest: float) -> float:
    free = (min(max(z, -threshold), threshold) - z) / max(curvature, 1e-300)
    return min(max(free, lowest), highest)


@inlined
def _limits(limits: Floats, slot: int, t: float) -> tuple[float, tuple[float, float, float]]:
    row = min(slot, len(limits) - 1)
    return limits[row, RIDGE] * t, (limits[row, L1] * t, limits[row, LOWEST], limits[row, HIGHEST])


@compiled
def learn(
    table: NDArray[Any],
    limits: Floats,
    totals: Floats,
    loss: tuple[int, float],
    schedule: tuple[float, float],
    rows: Rows,
    targets: Floats,
    weights: Floats,
    outputs: Outputs,
    thetas: Floats,
) -> None:
    """Predict each event under every rate, and then step on it unless it is wild or unusable.

    The last of the `limits` serves all later slots. `thetas` is room for the longest event.
    """
    (starts, slots, values), (rate, damping), predictions = rows, schedule, outputs.predictions
    inverse = 1 / rate
    for event in range(len(targets)):
        first, stop, y, t = starts[event], starts[event + 1], targets[event], totals[LEARNED]
        is_wild = abs(y) > LARGEST or weights[event] > LARGEST
        judges, offset = t >= FIRST_JUDGED, predictions[0, event]
        u = offset, offset, offset
        for at in range(first, stop):
            slot, x = slots[at], values[at]
            scale = np.float64(table[slot, SCALE])
            d = scale * (damping * scale + table[slot, ROOT]) * inverse
            ridge, (threshold, lowest, highest) = _limits(limits, slot, t)
            own = (
                _weight(table[slot, 0], d + ridge, threshold, lowest, highest),
                _weight(table[slot, 1], d * INVERSE_RATES[1] + ridge, threshold, lowest, highest),
                _weight(table[slot, 2], d * INVERSE_RATES[2] + ridge, threshold, lowest, highest),
            )
            thetas[at - first, 0], thetas[at - first, 1], thetas[at - first, 2] = own
            u = u[0] + own[0] * x, u[1] + own[1] * x, u[2] + own[2] * x
            # The table is far larger than the cache, and the next events' slots are known.
            ahead = np.int64(table.ctypes.data) + slots[min(at + AHEAD, len(slots) - 1)] * ROW_BYTES
            prefetch(ahead)
            prefetch(ahead + ROW_BYTES - 1)
            is_wild |= (abs(x) > LARGEST) | (judges & (scale > 0) & (LARGEST_JUMP * scale < abs(x)))
        predictions[0, event], predictions[1, event], predictions[2, event] = u
        if math.isnan(y + u[0] + weights[event]):
            continue
        if is_wild or (judges and 0 < LARGEST_JUMP * totals[LARGEST_TARGET] < abs(y)):
            totals[WILD] += 1
            _expect_more(table, totals, rows, event, y)
            continue

        slope = weights[event] * call_at(loss[0], u[0], y, loss[1])[0]
        most = STEEPEST_RIVAL * (abs(slope) + damping)
        slopes = (
            slope,
            min(max(weights[event] * call_at(loss[0], u[1], y, loss[1])[0], -most), most),
            min(max(weights[event] * call_at(loss[0], u[2], y, loss[1])[0], -most), most),
        )
        changes = 0
        for at in range(first, stop):
            slot, x = slots[at], values[at]
            root, scale = np.float64(table[slot, ROOT]), np.float64(table[slot, SCALE])
            before = scale * (damping * scale + root) * inverse
            table[slot, ROOT] = math.sqrt(root * root + (slopes[0] * x) ** 2)
            table[slot, SCALE] = scale = np.float64(np.float32(max(scale, abs(x))))
            d = scale * (damping * scale + table[slot, ROOT]) * inverse
            for k in range(RUNNERS):
                rise = (d - before) * INVERSE_RATES[k]
                table[slot, k] += slopes[k] * x - rise * thetas[at - first, k]
            ridge, (threshold, lowest, highest) = _limits(limits, slot, t + 1)
            theta = _weight(table[slot, 0], d + ridge, threshold, lowest, highest)
            outputs.sizes[at] = abs(theta)
            changes += (theta == 0) != (thetas[at - first, 0] == 0)
        outputs.learned[event], totals[LEARNED] = True, t + 1
        totals[SQUARED_SLOPES] += slopes[0] ** 2
        totals[LARGEST_TARGET] = max(totals[LARGEST_TARGET], abs(y))
        if changes:
            totals[CHANGES] += changes
            totals[CHANGED_AT] = t + 1


@inlined
def _expect_more(table: NDArray[Any], totals: Floats, rows: Rows, event: int, y: float) -> None:
    """Raise the scales that a wild event exceeded, so that values that persist are learned."""
    if abs(y) > LARGEST_JUMP * totals[LARGEST_TARGET]:
        totals[LARGEST_TARGET] *= 1.1
    for at in range(rows.starts[event], rows.starts[event + 1]):
        if LARGEST_JUMP * table[rows.slots[at], SCALE] < abs(rows.values[at]) <= LARGEST:
            table[rows.slots[at], SCALE] *= 1.1


@compiled
def elect(
    hashes: Words, sizes: Floats, shift: int, holders: Words, standing: Floats, won_by: Ints
) -> None:
    """Choose the features whose names are kept.

    Each place among the `holders` goes to the heaviest slot that maps to it, and within that slot
    to the commonest feature, by Boyer and Moore's majority vote. `standing` has the holder's size
    and votes. `won_by` is filled with the entries that took a place.
    """
    for at in range(len(hashes)):
        own = hashes[at]
        if own == 0 or sizes[at] < 0:
            continue
        slot = own >> np.uint64(shift)
        place = np.int64(slot) & (len(holders) - 1)
        if holders[place] >> np.uint64(shift) == slot and holders[place] != 0:
            standing[place, 0] = sizes[at]
            standing[place, 1] += 1 if holders[place] == own else -1
            if standing[place, 1] > 0:
                continue
        elif sizes[at] <= standing[place, 0]:
            continue
        holders[place], standing[place, 0], standing[place, 1], won_by[place] = (
            own,
            sizes[at],
            1,
            at,
        )

"""The compiled twins of NumPy's sums and products over a block of events.

    add_moments    the four sums that tables.moments states
    add_columns    those that tables.column_summaries states
    design, add_grams and squared_norms    their namesakes in methods/expansion.py

test_kernels.py and test_compiled_terms.py in tests/operators hold each to its twin.
"""

import numpy as np

from ...arrays import Floats, Ints
from .compiling import compiled
from .simd import LANES, broadcast, clip, load, packs, prefetch, sum_lanes

# The padded vectors of the moments.
ORIGIN, SCALES, FIRST, SECOND, WITH_NORM, WITH_SLOPE = range(6)
# Those of the columns' summary.
LOWEST, HIGHEST, SUM, WITH_TARGET = range(4)

EVENTS_TOGETHER = 16
BYTES_AHEAD = 2**14
CACHED_PACKS = 32  # Of each of a narrow design's columns, which then fit the fastest cache.


@compiled
def add_moments(
    features: Floats,
    slopes: Floats,
    weights: Floats | None,
    moments: Floats,
    most: float,
    norms: Floats,
) -> None:
    """Add x times 1, x, x times the event's norm, and its slope; each by its weight, if any are
    given. It fills `norms` with the events' scaled squared norms, whose terms are at `most`."""
    origin, scales = packs(moments, ORIGIN), packs(moments, SCALES)
    firsts, seconds = packs(moments, FIRST), packs(moments, SECOND)
    with_norms, with_slopes = packs(moments, WITH_NORM), packs(moments, WITH_SLOPE)
    for start in range(0, len(features), EVENTS_TOGETHER):
        events = range(start, min(start + EVENTS_TOGETHER, len(features)))
        for event in events:
            norm = broadcast(0)
            for i in range(moments.shape[1] // LANES):
                x = load(features, event, i) - origin[i]
                norm += clip(scales[i] * (x * x), -np.inf, most)
            norms[event] = sum_lanes(norm)
        for i in range(moments.shape[1] // LANES):
            shift, first, second = origin[i], firsts[i], seconds[i]
            with_norm, with_slope = with_norms[i], with_slopes[i]
            for event in events:
                x = load(features, event, i) - shift
                weighted = x if weights is None else x * weights[event]
                square = weighted * x
                first, second = first + weighted, second + square
                with_norm += square * norms[event]
                with_slope += weighted * slopes[event]
            firsts[i], seconds[i], with_norms[i], with_slopes[i] = (
                first,
                second,
                with_norm,
                with_slope,
            )


@compiled
def add_columns(features: Floats, targets: Floats, edges: Ints, summaries: Floats) -> None:
    for part in range(len(summaries)):
        summary, stop = summaries[part], edges[part + 1]
        lows, highs = packs(summary, LOWEST), packs(summary, HIGHEST)
        totals, products = packs(summary, SUM), packs(summary, WITH_TARGET)
        for start in range(edges[part], stop, EVENTS_TOGETHER):
            # This is the first pass over new events, in an order that the processor cannot foresee.
            ahead = np.int64(features.ctypes.data) + start * features.strides[0] + BYTES_AHEAD
            for i in range(summary.shape[1] // LANES):
                lowest, highest, total, product = lows[i], highs[i], totals[i], products[i]
                for event in range(start, min(start + EVENTS_TOGETHER, stop)):
                    prefetch(ahead)
                    x, ahead = load(features, event, i), ahead + LANES * features.itemsize
                    lowest, highest = clip(lowest, -np.inf, x), clip(highest, x, np.inf)
                    total, product = total + x, product + x * targets[event]
                lows[i], highs[i], totals[i], products[i] = lowest, highest, total, product


@compiled
def design(features: Floats, origin: Floats, columns: Floats) -> None:
    for start in range(0, len(features), CACHED_PACKS * LANES):
        rows = features[start : start + CACHED_PACKS * LANES]
        for j in range(len(origin)):
            column, shift = columns[j, start:], origin[j]
            for event in range(len(rows)):
                column[event] = rows[event, j] - shift


@compiled
def add_grams(columns: Floats, weights: Floats, edges: Ints, grams: Floats) -> None:
    """Two rows by two columns at a time, so each gram has an even size. `weights` has one row."""
    size, last = grams.shape[1], len(columns) - 1
    for part in range(len(grams)):
        gram = grams[part]
        for start in range(edges[part], edges[part + 1], CACHED_PACKS * LANES):
            stop = min(start + CACHED_PACKS * LANES, edges[part + 1])
            x, w = columns[:, start:stop], weights[:, start:stop]
            for j in range(0, size, 2):
                for k in range(0, j + 1, 2):
                    ac = ad = bc = bd = broadcast(0)
                    for i in range(-((start - stop) // LANES)):
                        a, b = load(x, j, i), load(x, min(j + 1, last), i)
                        c, d = load(x, k, i), load(x, min(k + 1, last), i)
                        a, b = a * load(w, 0, i), b * load(w, 0, i)
                        ac, ad, bc, bd = ac + a * c, ad + a * d, bc + b * c, bd + b * d
                    gram[j, k] += sum_lanes(ac)
                    gram[j, k + 1] += sum_lanes(ad)
                    gram[j + 1, k] += sum_lanes(bc)
                    gram[j + 1, k + 1] += sum_lanes(bd)
        for j in range(size):
            for k in range(j):
                gram[k, j] = gram[j, k]


@compiled
def squared_norms(columns: Floats, matrix: Floats, norms: Floats) -> None:
    """The `matrix` has its columns in fours, and `norms` is one padded vector."""
    for i in range(norms.shape[1] // LANES):
        total = broadcast(0)
        for four in range(matrix.shape[1] // 4):
            a = b = c = d = broadcast(0)
            for j in range(len(columns)):
                x, row = load(columns, j, i), matrix[j, 4 * four :]
                a, b, c, d = a + x * row[0], b + x * row[1], c + x * row[2], d + x * row[3]
            total += (a * a + b * b) + (c * c + d * d)
        packs(norms, 0)[i] = total

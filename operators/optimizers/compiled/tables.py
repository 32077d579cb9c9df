"""Lays arrays out in the tables that the kernels take, and calls the small kernels."""

from weakref import WeakKeyDictionary

import numpy as np

from ...arrays import Edges, Floats
from ..problem.feasible_set import Bounds, FeasibleSet
from . import kernels as k
from . import sums
from .simd import empty_aligned, from_table, padded, to_table

_TERMS: WeakKeyDictionary[FeasibleSet, Floats] = WeakKeyDictionary()


def bounded_vectors(feasible_set: FeasibleSet, bounds: Bounds, count: int) -> Floats:
    """Vectors of zeros, but for the coefficients' bounds."""
    vectors, size = padded(count, feasible_set.size + 1), feasible_set.size
    vectors[k.LEAST], vectors[k.MOST] = -np.inf, np.inf
    vectors[k.LEAST, :size], vectors[k.MOST, :size] = bounds.lower[:size], bounds.upper[:size]
    return vectors


def rows_of(feasible_set: FeasibleSet, bounds: Bounds) -> k.Rows:
    size = feasible_set.size
    if feasible_set not in _TERMS:
        parts = feasible_set.linear, feasible_set.absolute, feasible_set.quadratic
        terms = np.array([*parts, feasible_set.members])
        whole = padded(len(terms) * len(feasible_set.rows), size + 1)
        whole[:, :size] = terms.reshape(-1, size)
        _TERMS[feasible_set] = to_table(whole.reshape(len(terms), whole.size // len(terms)))
    curved = feasible_set.curved[size:]
    return k.Rows(_TERMS[feasible_set], bounds.lower[size:], bounds.upper[size:], curved)


def project(
    feasible_set: FeasibleSet, z: Floats, metric: Floats, bounds: Bounds, multipliers: Floats
) -> Floats:
    """It changes the `multipliers`."""
    vectors, size = bounded_vectors(feasible_set, bounds, k.THETA + 1), feasible_set.size
    vectors[k.Z, :size], vectors[k.METRIC, :size] = z, metric
    k.project(rows_of(feasible_set, bounds), table := to_table(vectors), multipliers)
    return from_table(table)[k.THETA, :size]


def moments(
    features: Floats,
    slopes: Floats,
    weights: Floats | None,
    origin: Floats,
    scales: Floats,
    most: float,
) -> tuple[Floats, Floats]:
    """With x = features - origin: the weighted sums of x, x^2, x^2 norm and x slope; and each
    event's norm, which is sum(min(scales x^2, most))."""
    vectors = empty_aligned(sums.WITH_SLOPE + 1, size := len(origin))
    vectors[:], norms = 0.0, np.empty(len(features))
    vectors[sums.ORIGIN, :size], vectors[sums.SCALES, :size] = origin, scales
    sums.add_moments(features, slopes, weights, vectors, most, norms)
    return vectors[sums.FIRST :, :size], norms


def column_summaries(features: Floats, targets: Floats, edges: Edges) -> Floats:
    """For each part: each column's lowest and highest value, its sum, and its product with the
    targets."""
    shape, size = (len(edges) - 1, sums.WITH_TARGET + 1, -1), features.shape[1]
    vectors = padded(shape[0] * shape[1], size).reshape(shape)
    vectors[:, sums.LOWEST], vectors[:, sums.HIGHEST] = np.inf, -np.inf
    sums.add_columns(features, targets, np.array(edges, np.int64), vectors)
    return vectors[:, :, :size]


def design(features: Floats, origin: Floats) -> Floats:
    """(features - origin, 1), laid out by column."""
    columns = empty_aligned(len(origin) + 1, len(features))
    columns[-1] = 1.0
    sums.design(features, origin.copy(), columns)
    return columns.T[: len(features)]


def grams(x: Floats, weights: Floats, edges: Edges) -> Floats:
    """x' diag(weights) x, for each part."""
    size, ends = x.shape[1], np.array(edges, np.int64)
    even = np.zeros((len(edges) - 1, size + size % 2, size + size % 2))
    sums.add_grams(_reversed_columns(x), np.ascontiguousarray(weights)[None], ends, even)
    return even[:, size - 1 :: -1, size - 1 :: -1]


def squared_norms(x: Floats, matrix: Floats) -> Floats:
    """Of the rows of x @ matrix."""
    fours = np.zeros((len(matrix), -(-matrix.shape[1] // 4) * 4))
    fours[::-1, : matrix.shape[1]] = matrix
    sums.squared_norms(_reversed_columns(x), fours, norms := padded(1, len(x)))
    return norms[0, : len(x)]


def _reversed_columns(x: Floats) -> Floats:
    """Each is contiguous. Reversed, a whole design has the same layout to numba as some rows."""
    return (x if x.strides[0] == x.itemsize else np.asfortranarray(x)).T[::-1]

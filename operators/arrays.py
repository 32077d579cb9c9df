"""The array types in use, and helpers for columns."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Words = NDArray[np.uint64]
Edges = Sequence[int]
"""Cuts rows into consecutive parts: 0, and then where each part ends."""

NULLS = {"NoneType", "UnsetType", "NAType", "NaTType"}  # Python's, msgspec's and pandas'.
SECOND = np.timedelta64(1, "s")
GOLDEN_RATIO = (5**0.5 - 1) / 2  # Its multiples spread over (0, 1) more evenly than chance does.


def as_floats(values: Floats) -> Floats:
    """Of a column that may hold lists (tokens.py). Any other is not copied."""
    return values.astype(np.float64) if values.dtype == object else values


def has_nan(values: Floats) -> bool:
    """In one quick pass, which allocates nothing."""
    return bool(np.isnan(as_floats(values).min(initial=0.0)))


def side_by_side(columns: Sequence[Floats]) -> Floats:
    """A row for each event. A lone column is not copied."""
    if len(columns) > 1 and all(column.ndim == 1 for column in columns):
        return np.ascontiguousarray(np.array(columns).T)  # Quicker than writing with a stride.
    matrices = [column if column.ndim == 2 else column[:, None] for column in columns]
    return np.hstack(matrices) if len(matrices) > 1 else matrices[0]


def unit_scales(diagonal: Floats) -> Floats:
    """Scales that give a matrix a unit diagonal. An empty row takes the smallest of the others."""
    if (present := diagonal > 0).all():
        return np.sqrt(diagonal)
    return np.sqrt(np.where(present, diagonal, diagonal[present].min() if present.any() else 1.0))


def as_yes_no(numbers: NDArray[Any]) -> Floats:
    """1 is yes, 0 and -1 are no, and any other is NaN."""
    plain = (numbers == 0) | (numbers == 1)
    floats = numbers.astype(np.float64, copy=False)
    return floats if plain.all() else np.select([plain, floats == -1], [floats, 0.0], np.nan)


def slices(edges: Edges) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(edges)]


def sums_of_parts(values: NDArray[Any], edges: Edges) -> Floats:
    """The sum of each part's rows. No part may be empty."""
    return np.asarray(np.add.reduceat(values, edges[:-1], dtype=np.float64))


def edges_among(kept: Bools, edges: Edges) -> list[int]:
    """Where the same parts end once only some rows are kept."""
    return [*np.searchsorted(np.flatnonzero(kept), edges).tolist()]


def tally(numbers: Ints) -> dict[int, int]:
    """How often each number occurs, in order of size. It is quickest where all are the same."""
    if len(numbers) and (numbers == numbers[0]).all():
        return {int(numbers[0]): len(numbers)}
    values, counts = np.unique(numbers, return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def mapped_ints(function: Callable[[int], int], numbers: Ints) -> Ints:
    """A slow function of numbers that repeat, or lie close together, called once for each value."""
    if (
        len(numbers)
        and (highest := int(numbers.max())) - (lowest := int(numbers.min())) < len(numbers) / 64
    ):
        values, places = range(lowest, highest + 1), numbers - lowest  # It spares a sort.
    else:
        distinct, places = np.unique(numbers, return_inverse=True)
        values = distinct.tolist()
    return np.array([*map(function, values)], np.int64)[places]

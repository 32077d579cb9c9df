"""Summaries of each feature over a block of events, in one compiled pass.

Without that pass, a replay of the clinic chain from Parquet takes 22% longer.
"""

import numpy as np

from ...arrays import Edges, Floats, slices

LONG_BLOCK = 2**15  # Values. An exact fit of fewer is spared loading numba.


def usual_layout(array: Floats) -> Floats:
    """numba compiles a kernel again for each layout that it meets."""
    is_usual = array.flags.carray and array.dtype == np.float64
    return array if is_usual else np.array(array, np.float64, order="C")


def ranges(features: Floats, targets: Floats) -> Floats:
    """The lowest and the highest value of each feature and of the target, or NaN."""
    summary = _summaries(features, targets, [0, len(targets)])[0]
    found = np.empty((2, features.shape[1] + 1))
    found[:, :-1] = np.where(np.isnan(summary[2]), np.nan, summary[:2])
    found[0, -1], found[1, -1] = targets.min(), targets.max()
    return found


def sums(features: Floats, targets: Floats, edges: Edges) -> Floats:
    """For each part: of the values, and of their products with the targets."""
    if features.size < LONG_BLOCK:
        factors = np.array([np.ones(len(targets)), targets])
        return np.array([factors[:, part] @ features[part] for part in slices(edges)])
    return _summaries(features, targets, edges)[:, 2:]


def _summaries(features: Floats, targets: Floats, edges: Edges) -> Floats:
    from ..compiled import tables  # Imports numba, which checking a pipeline can spare.

    return tables.column_summaries(usual_layout(features), usual_layout(targets), edges)

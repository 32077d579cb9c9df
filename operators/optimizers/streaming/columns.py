"""Summaries of each feature over a block of events. A long block takes one compiled pass.

Without that pass, a replay of the clinic chain from Parquet takes 22% longer.
"""

import numpy as np

from ...arrays import Floats

LONG_BLOCK = 2**15  # Values. A stream that has only shorter ones is spared loading numba.


def usual_layout(array: Floats) -> Floats:
    """numba compiles a kernel again for each layout that it meets."""
    is_usual = array.flags.carray and array.dtype == np.float64
    return array if is_usual else np.array(array, np.float64, order="C")


def ranges(features: Floats, targets: Floats) -> Floats:
    """The lowest and the highest value, or NaN."""
    if features.size < LONG_BLOCK:
        features = np.asfortranarray(features)  # NumPy is slow across short rows.
        return np.array([features.min(axis=0), features.max(axis=0)])
    summary = _compiled(features, targets)
    return np.where(np.isnan(summary[2]), np.nan, summary[:2])


def sums(features: Floats, targets: Floats) -> Floats:
    """Of the values, and of their products with the targets."""
    if features.size < LONG_BLOCK:
        return np.array([np.ones(len(targets)), targets]) @ features
    return _compiled(features, targets)[2:]


def _compiled(features: Floats, targets: Floats) -> Floats:
    from ..compiled import tables

    return tables.column_summary(usual_layout(features), usual_layout(targets))

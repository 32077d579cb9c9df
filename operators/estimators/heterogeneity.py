"""Tests whether partitions hold different kinds of events, as they do in a topic keyed by a field.

It matters under a half-life in events. Each partition then forgets at its own pace, so they do not
add up to their mixture.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy

from ..arrays import Floats
from ..clusters import Sums, along_the_stream
from ..findings import FEWEST_EVENTS

FALSE_ALARM = 1e-4


def _differ(values: Floats, variances: Floats) -> bool:
    """Cochran's Q test, with a row for each partition and a column for each quantity."""
    if len(values) < 2 or not (known := (variances > 0).all(axis=0)).any():
        return False
    values, precisions = values[:, known], 1 / variances[:, known]
    q = (precisions * (values - np.average(values, axis=0, weights=precisions)) ** 2).sum(axis=0)
    return bool(q.max() > scipy.special.chdtri(len(values) - 1, FALSE_ALARM / len(q)))


def means_differ(streams: Sequence[Sums], least_variances: Floats) -> bool:
    """Whether the partitions' means differ, by the variance of their blocks where that is more."""
    means, variances = [], []
    for blocks in streams:
        if blocks.counts.sum() >= FEWEST_EVENTS and (weight := blocks.weights.sum()):
            effective_n = weight**2 / (blocks.weights**2 / np.maximum(blocks.counts, 1)).sum()
            (clusters,) = along_the_stream([blocks])
            between = (clusters.deviations**2).sum(axis=0)
            means.append(blocks.sums.sum(axis=0) / weight)
            variances.append(np.maximum(between, least_variances) / effective_n)
    return _differ(np.array(means), np.array(variances))

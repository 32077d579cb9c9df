"""The finding of a histogram or a density: unbiased values, with the nearest valid whole."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from ..findings import Estimate, Finding


def distribution(
    n: int,
    names: Sequence[str],
    weights: Floats,
    values: Floats,
    stderrs: Floats,
    lower: Floats,
    upper: Floats,
) -> Finding:
    """The finding of values that `weights` integrate to 1.

    An interval goes below 0 only to hold its value.
    """
    lower, upper = np.minimum(lower.clip(min=0), values), np.maximum(upper.clip(min=0), values)
    rows = np.column_stack([values, stderrs, lower, upper, project(values, weights)]) + 0.0
    estimates = {name: Estimate(*row) for name, row in zip(names, rows.tolist(), strict=True)}
    return Finding(n=n, estimates=estimates)


def project(values: Floats, weights: Floats) -> Floats:
    """The nearest values that are not negative and integrate to 1: all lowered alike, and cut at 0.

    Cutting and then rescaling would shrink the large shares far more.
    """
    order = np.argsort(-values)
    drops = (np.cumsum((values * weights)[order]) - 1) / np.cumsum(weights[order])
    return np.asarray(np.maximum(values - drops.max(), 0))

"""The nearest point of a feasible set, in a diagonal metric."""

import numpy as np

from ...arrays import Floats, Ints
from ..problem.feasible_set import Bounds, FeasibleSet
from ..problem.rows import FREE, ZERO
from .sequential import Solution, minimise_sequentially


def nearest_point(
    feasible_set: FeasibleSet,
    z: Floats,
    metric: Floats,
    bounds: Bounds,
    last: Solution | None = None,
) -> Solution:
    """The point within the bounds of least sum((theta - z)^2 / metric). z and the metric may end
    with an intercept, which is left out. A `last` one that was near saves work. Without it, z must
    be feasible unless the set is separable."""
    z, weights = z[: feasible_set.size], metric[: feasible_set.size]
    multipliers = last.multipliers.copy() if last else np.zeros(len(feasible_set.rows))
    if not feasible_set.rows:
        return Solution(z.clip(*bounds), multipliers, True)
    if feasible_set.separable:
        from ..compiled.tables import project  # Imports numba, which checking a pipeline can spare.

        return Solution(project(feasible_set, z, weights, bounds, multipliers), multipliers, True)
    # A coordinate that does not step is in no row, so any weight leaves it where it is.
    curvatures = 1 / np.where(weights > 0, weights, metric.max() or 1.0)
    start = last.theta[: feasible_set.size] if last else z
    gradient = curvatures * (start - z)
    return minimise_sequentially(
        feasible_set, np.diag(curvatures), gradient, start, bounds, multipliers
    )


def retract_average(
    feasible_set: FeasibleSet, mean: Floats, active_set: Ints, metric: Floats, multipliers: Floats
) -> Floats | None:
    """The nearest coefficients that lie on the active set, or None if there are none."""
    # A mean lies inside a curved row. Weighing in the row's curvature lifts it out evenly.
    metric = metric.copy()
    for row, multiplier in zip(feasible_set.rows, multipliers, strict=True):
        metric[:-1] /= 1 + max(multiplier, 0.0) * metric[:-1] * row.hessian_diagonal(mean[:-1])
    theta = nearest_point(feasible_set, mean, metric, feasible_set.pinned(active_set)).theta
    rests = (active_set == FREE) | (active_set == ZERO)
    rests |= feasible_set.active_set_at(theta) == active_set
    return theta if rests.all() and feasible_set.contains(theta) else None

"""The nearest point of a region, in a diagonal metric."""

import numpy as np

from ..arrays import Floats, Ints
from .region import Extent, Region
from .rows import FREE, ZERO
from .solver import Solution, minimise


def nearest(
    region: Region, z: Floats, metric: Floats, extent: Extent, last: Solution | None = None
) -> Solution:
    """The point within the extent of least sum((theta - z)^2 / metric). z and the metric may end
    with an intercept, which is left out. A `last` one that was near saves work. Without it, z must
    be feasible unless the region is separable."""
    z, weights = z[: region.size], metric[: region.size]
    multipliers = last.multipliers.copy() if last else np.zeros(len(region.rows))
    if region.separable:
        from .per_event import project  # Imports numba, which checking a pipeline can spare.

        return Solution(project(region, z, weights, extent, multipliers), multipliers, True)
    # A coordinate that does not step is in no row, so any weight leaves it where it is.
    stiffness = 1 / np.where(weights > 0, weights, metric.max() or 1.0)
    start = last.theta[: region.size] if last else z
    return minimise(region, np.diag(stiffness), stiffness * (start - z), start, extent, multipliers)


def retract(
    region: Region, point: Floats, metric: Floats, depths: Floats, face: Ints
) -> Floats | None:
    """The nearest coefficients on the face, if it has any. `depths` weigh the rows' curvature."""
    # A mean lies inside a curved row. Weighing in the row's curvature lifts it out evenly.
    metric = metric.copy()
    for row, depth in zip(region.rows, depths, strict=True):
        metric[:-1] /= 1 + max(depth, 0.0) * metric[:-1] * row.bending(point[:-1])
    theta = nearest(region, point, metric, region.pinned(face)).theta
    rests = (face == FREE) | (face == ZERO) | (region.face_of(theta) == face)
    return theta if rests.all() and region.contains(theta) else None

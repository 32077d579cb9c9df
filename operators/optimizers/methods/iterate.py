"""What the first-order methods share: an iterate, and the projection that makes one.

Their update rules use these symbols:

    theta   the coefficients, and last the intercept, which no constraint covers
    g       the gradient of the loss at theta, on one event or summed over a round of events
    a       the learning rate
    D       the metric: a positive weight for each coordinate, about one over its curvature
    C       the feasible set
    proj_C  the nearest point of C, where the squared distance is sum((u - v)^2 / D)

streaming/stages.py chooses a and D from the stream, so that users set no step size.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ..problem.feasible_set import Bounds, FeasibleSet
from ..solvers.projection import nearest_point
from ..solvers.quadratic_program import Solution


class Iterate(NamedTuple):
    """Where a first-order method stands: its coefficients, and the point that projects to them."""

    theta: Floats
    z: Floats
    """A point whose projection is theta. For SGD, it is theta itself."""
    multipliers: Floats
    """The multipliers of that projection: for each row of C, how far z lies behind it."""


def project(
    feasible_set: FeasibleSet,
    z: Floats,
    metric: Floats,
    last: Iterate,
    bounds: Bounds | None = None,
) -> Iterate:
    """proj_C(z), or the same within tighter `bounds`. The search starts from the `last` iterate."""
    start, bounds = Solution(last.theta, last.multipliers, True), bounds or feasible_set.bounds
    theta, multipliers, _ = nearest_point(feasible_set, z, metric, bounds, start)
    return Iterate(np.append(theta, z[-1]), z, multipliers)

"""Minimise a convex quadratic over a feasible set, with exact bounds and multipliers."""

import numpy as np

from ...arrays import Floats
from ..problem.feasible_set import FeasibleSet
from .hessian import Hessian
from .projected_gradient import is_wide, minimise_wide
from .sequential import Solution, is_singular, minimise_sequentially

__all__ = ["Solution", "minimise"]

WIDE_ROUNDS = 30  # They cost about as much as a few QPs.


def minimise(
    feasible_set: FeasibleSet,
    hessian: Floats,
    gradient: Floats,
    start: Floats,
    l1: Floats | float = 0.0,
) -> Solution:
    """As `minimise_sequentially`. That takes a whole QP for each orthant of an l1 ball that it
    visits, so on a wide one projected gradients are tried first."""
    if is_wide(feasible_set) and feasible_set.absolute.any() and not np.any(l1):
        found = _by_projected_gradients(feasible_set, hessian, gradient, start)
        if found and found.converged:
            return found
        if found:  # It is at least in or near the right orthant.
            gradient, start = gradient + hessian @ (found.theta - start), found.theta
    return minimise_sequentially(feasible_set, hessian, gradient, start, l1=l1)


def _by_projected_gradients(
    feasible_set: FeasibleSet, hessian: Floats, gradient: Floats, start: Floats
) -> Solution | None:
    """Solve by projected gradients, or give None where the choice among minima would be theirs."""
    whole = Hessian(hessian, False, np.zeros(len(start)))
    try:
        found = minimise_wide(feasible_set, whole, gradient, start, WIDE_ROUNDS)
    except np.linalg.LinAlgError:  # Rounding has left the Hessian indefinite.
        return None
    nonzero = np.flatnonzero(found.theta)
    return None if len(nonzero) and is_singular(whole.block(nonzero)) else found

"""Find a point that meets all constraints, or name those that conflict."""

from collections.abc import Sequence

import numpy as np
import scipy

from ...arrays import Floats
from ..problem.feasible_set import FeasibleSet
from ..problem.rows import Bound, QuadraticForm, Row, SmoothRow
from .quadratic_program import minimise


def feasible_point(feasible_set: FeasibleSet) -> Floats | None:
    if (feasible_set.bounds.lower > feasible_set.bounds.upper).any():
        return None
    point: Floats = np.clip(0.0, feasible_set.lower, feasible_set.upper)
    if feasible_set.separable:
        return _separable_point(feasible_set, point)
    with np.errstate(all="ignore"):  # Zero may be outside a user's function's domain.
        if feasible_set.contains(point):
            return point
    start = _conic_point(feasible_set)
    if start is None or all(_is_conic(row) for row in feasible_set.rows):
        return start
    # A user's function has no conic form, so project onto it from a point that meets the rest.
    solution = minimise(feasible_set, np.eye(feasible_set.size), np.zeros(feasible_set.size), start)
    return solution.theta if solution.converged and feasible_set.contains(solution.theta) else None


def conflict(features: Sequence[str], constraints: Sequence[Sequence[Bound | Row]]) -> list[int]:
    """Given constraints that no point meets, the positions of a minimal set that conflicts."""
    needed = list(range(len(constraints)))
    for candidate in range(len(constraints)):
        others = [position for position in needed if position != candidate]
        parts = [part for position in others for part in constraints[position]]
        if feasible_point(FeasibleSet(features, parts)) is None:
            needed = others
    return needed


def _separable_point(feasible_set: FeasibleSet, nearest_zero: Floats) -> Floats | None:
    """A feasible point of a separable set. Norms are least near 0; linear rows are moved along."""
    point = nearest_zero
    for row in feasible_set.rows:
        for _ in range(feasible_set.size):
            value = row.value(point)
            shortfall = min(max(value, row.lower), row.upper) - value
            direction = shortfall * row.linear
            movable = np.where(
                direction > 0, point < feasible_set.upper, point > feasible_set.lower
            )
            along = row.linear * movable
            if abs(shortfall) <= 1e-14 * abs(value) or not along.any():
                break
            point = np.clip(
                point + shortfall * along / (along @ along), feasible_set.lower, feasible_set.upper
            )
    return point if feasible_set.contains(point) else None


def _is_conic(row: Row) -> bool:
    return not isinstance(row, SmoothRow) or isinstance(row.function, QuadraticForm)


def _conic_point(feasible_set: FeasibleSet) -> Floats | None:
    """The point of least norm, over variables (theta, t) with t >= |theta|."""
    import clarabel

    size, sparse = feasible_set.size, scipy.sparse
    identity, zero = np.eye(size), np.zeros((size, size))
    flat = ~feasible_set.curved
    normals = np.block([[identity, zero], [feasible_set.linear, feasible_set.absolute]])[flat]
    least, most = feasible_set.bounds.lower[flat], feasible_set.bounds.upper[flat]
    normals = np.block([[normals], [-normals], [identity, -identity], [-identity, -identity]])
    levels = np.concatenate([most, -least, np.zeros(2 * size)])
    finite = np.isfinite(levels)
    blocks, offsets = [normals[finite]], [levels[finite]]
    cones = [clarabel.NonnegativeConeT(int(finite.sum()))]
    for row in feasible_set.rows:
        if row.curved and _is_conic(row):
            curvatures, axes = np.linalg.eigh(row.hessian(np.zeros(size)) / 2)
            root = np.sqrt(np.maximum(curvatures, 0))[:, None] * axes.T
            blocks.append(np.block([[np.zeros(2 * size)], [-root, zero]]))
            offsets.append(np.append(np.sqrt(row.upper), np.zeros(size)))
            cones.append(clarabel.SecondOrderConeT(size + 1))

    settings = clarabel.DefaultSettings()
    settings.verbose = False
    solution = clarabel.DefaultSolver(
        sparse.identity(2 * size, format="csc"),
        np.zeros(2 * size),
        sparse.csc_matrix(np.vstack(blocks)),
        np.concatenate(offsets),
        cones,
        settings,
    ).solve()
    if solution.status not in (clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved):
        return None
    point: Floats = np.clip(np.array(solution.x[:size]), feasible_set.lower, feasible_set.upper)
    return point

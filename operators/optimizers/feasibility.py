"""Find a point that meets all constraints, or name those that conflict."""

from collections.abc import Sequence

import numpy as np
import scipy

from ..arrays import Floats
from .region import Region
from .rows import Bound, QuadraticForm, Row, SmoothRow
from .solver import minimise


def feasible_point(region: Region) -> Floats | None:
    if (region.extent.least > region.extent.most).any():
        return None
    point: Floats = np.clip(0.0, region.lower, region.upper)
    if region.separable:
        return _separable_point(region, point)
    with np.errstate(all="ignore"):  # Zero may be outside a user's function's domain.
        if region.contains(point):
            return point
    start = _conic_point(region)
    if start is None or all(_is_conic(row) for row in region.rows):
        return start
    # A user's function has no conic form, so project onto it from a point that meets the rest.
    solution = minimise(region, np.eye(region.size), np.zeros(region.size), start)
    return solution.theta if solution.converged and region.contains(solution.theta) else None


def conflict(features: Sequence[str], constraints: Sequence[Sequence[Bound | Row]]) -> list[int]:
    """Of constraints that no point meets, the positions of some from which none can be spared."""
    needed = list(range(len(constraints)))
    for candidate in range(len(constraints)):
        others = [position for position in needed if position != candidate]
        parts = [part for position in others for part in constraints[position]]
        if feasible_point(Region(features, parts)) is None:
            needed = others
    return needed


def _separable_point(region: Region, nearest_zero: Floats) -> Floats | None:
    """A norm is least at the point nearest zero. A linear row is met by moving along it."""
    point = nearest_zero
    for row in region.rows:
        for _ in range(region.size):
            value = row.value(point)
            shortfall = min(max(value, row.floor), row.ceiling) - value
            direction = shortfall * row.linear
            movable = np.where(direction > 0, point < region.upper, point > region.lower)
            along = row.linear * movable
            if abs(shortfall) <= 1e-14 * abs(value) or not along.any():
                break
            point = np.clip(point + shortfall * along / (along @ along), region.lower, region.upper)
    return point if region.contains(point) else None


def _is_conic(row: Row) -> bool:
    return not isinstance(row, SmoothRow) or isinstance(row.function, QuadraticForm)


def _conic_point(region: Region) -> Floats | None:
    """The point of least norm, over variables (theta, t) with t >= |theta|."""
    import clarabel

    size, sparse = region.size, scipy.sparse
    identity, zero = np.eye(size), np.zeros((size, size))
    flat = ~region.curved
    normals = np.block([[identity, zero], [region.linear, region.absolute]])[flat]
    least, most = region.extent.least[flat], region.extent.most[flat]
    normals = np.block([[normals], [-normals], [identity, -identity], [-identity, -identity]])
    levels = np.concatenate([most, -least, np.zeros(2 * size)])
    finite = np.isfinite(levels)
    blocks, offsets = [normals[finite]], [levels[finite]]
    cones = [clarabel.NonnegativeConeT(int(finite.sum()))]
    for row in region.rows:
        if row.curved and _is_conic(row):
            curvatures, axes = np.linalg.eigh(row.hessian(np.zeros(size)) / 2)
            root = np.sqrt(np.maximum(curvatures, 0))[:, None] * axes.T
            blocks.append(np.block([[np.zeros(2 * size)], [-root, zero]]))
            offsets.append(np.append(np.sqrt(row.ceiling), np.zeros(size)))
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
    point: Floats = np.clip(np.array(solution.x[:size]), region.lower, region.upper)
    return point

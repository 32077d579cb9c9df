"""Sequential quadratic programming, which minimises a convex quadratic over any feasible set.

Each iteration is one active-set QP. Curved rows are linearised, and add their curvature to the
Hessian. Absolute values are linear within one orthant, which changes where a zero wants to cross.
A singular Hessian gets a proximal term, which holds the point still where the quadratic is flat.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import daqp
import numpy as np
import scipy

from ...arrays import Floats, unit_scales
from ..problem.feasible_set import Bounds, FeasibleSet

MOST_ITERATIONS = 200
SINGULAR = 1e-10  # Of a Cholesky pivot, on a unit diagonal.
FIRST_PROXIMAL, LEAST_PROXIMAL = 1e-4, 1e-10
FREE_ITERATIONS = 12
FULL_STEP = 1e-4  # A step this short is trusted without a line search.
SETTLED = 1e-9  # A step this short, relative to the problem's size, ends the search.
TOLERANCES = (1e-13, 1e-11, 1e-9)  # Where constraints only just meet, the tightest finds no point.
DAQP_EQUALITY = 5


class Solution(NamedTuple):
    """The point that a solver found, its rows' multipliers, and whether the search converged."""

    theta: Floats
    multipliers: Floats
    """One for each row: positive at its upper bound, negative at its lower one."""
    converged: bool


def minimise_sequentially(
    feasible_set: FeasibleSet,
    hessian: Floats,
    gradient: Floats,
    start: Floats,
    bounds: Bounds | None = None,
    multipliers: Floats | None = None,
    l1: Floats | float = 0.0,
) -> Solution:
    """Minimise gradient . x + x' hessian x / 2 + l1 . |theta|, where x = theta - start and `start`
    is feasible.

    A guess at the `multipliers` saves iterations on curved rows. Where the search fails,
    the solution is `start`, marked as not converged.
    """
    size, rows = feasible_set.size, feasible_set.rows
    least, most = bounds or feasible_set.bounds
    lower, upper = least[:size], most[:size]
    is_box = not (rows or np.count_nonzero(l1))
    if is_box and (found := _on_same_bounds(hessian, gradient, start, lower, upper)) is not None:
        return Solution(found, np.zeros(0), True)
    has_kink = (
        (feasible_set.absolute.any(axis=0) | (np.asarray(l1) > 0)) & (lower < 0) & (upper > 0)
    )
    theta = np.clip(start, lower, upper)
    hessian_weights = np.zeros(len(rows)) if multipliers is None else multipliers
    signs = np.where(theta != 0, np.sign(theta), np.where(gradient > 0, -1.0, 1.0))
    signs = np.where(lower >= 0, 1.0, np.where(upper <= 0, -1.0, signs))
    scales = unit_scales(np.diag(hessian))
    magnitude = max(np.abs(gradient / scales).max(), np.abs(start * scales).max())
    floors = np.maximum(feasible_set.least_curvature(magnitude), scales**2)
    proximal = FIRST_PROXIMAL * (is_singular(hessian) or bool((floors > scales**2).any()))
    least_proximal = LEAST_PROXIMAL

    def penalised(multipliers: Floats, point: Floats) -> float:
        with np.errstate(all="ignore"):
            values = feasible_set.values(point)[size:]
            violations = np.abs(values - np.clip(values, least[size:], most[size:]))
            objective = (gradient + hessian @ (point - start) / 2) @ (point - start)
            return float(objective + np.sum(l1 * abs(point)) + 2 * np.abs(multipliers) @ violations)

    for iteration in range(MOST_ITERATIONS):
        curvature = hessian + sum(
            multiplier * row.hessian(theta)
            for multiplier, row in zip(hessian_weights, rows, strict=True)
            if multiplier > 0 and row.curved
        )
        scales = np.sqrt(np.maximum(np.diag(curvature), floors))
        orthant = Bounds(least.copy(), most.copy())
        orthant.lower[:size][has_kink & (signs > 0)] = 0.0
        orthant.upper[:size][has_kink & (signs < 0)] = 0.0
        step = _step(
            curvature + np.diag(proximal * scales**2),
            gradient + hessian @ (theta - start) + l1 * signs,
            np.array([row.gradient(theta, signs) for row in rows]).reshape(len(rows), size),
            feasible_set.values(theta),
            orthant,
            scales,
        )
        if step is None:
            if proximal >= 1:
                break
            proximal = least_proximal = max(10 * proximal, 1e-8)
            continue
        multipliers, move = step.multipliers[size:], step.theta - theta
        # Losing a row's curvature at once would fling the point along its tangent.
        hessian_weights = np.maximum(multipliers, hessian_weights / 8)
        if feasible_set.smooth_rows and step.length > FULL_STEP:
            # Full steps converge fastest, so at first shorten only those that leave the domain.
            merit = partial(penalised, multipliers)
            to_beat = merit(theta) if iteration >= FREE_ITERATIONS else sys.float_info.max
            theta = _backtrack(merit, to_beat, theta, step.theta)
        else:
            theta = step.theta

        # A zero stays while its gradient lies within the kink's subdifferential.
        kink = 2 * (np.maximum(multipliers, 0) @ feasible_set.absolute + l1)
        crossing = has_kink & (theta == 0) & (-signs * step.multipliers[:size] > kink + step.noise)
        # From outside a curved row, the next orthant might hold no feasible point.
        if not feasible_set.curved.any() or feasible_set.contains(theta):
            signs[crossing] *= -1
        exact = not (proximal or feasible_set.curved.any())
        # A proximal step that needed next to no damping has only drifted along a flat direction.
        drifting = 0 < proximal * step.length < _slope_of_rounding(curvature, scales, move)
        drifting = drifting and feasible_set.contains(theta, 1e-11)
        if not crossing.any() and (exact or drifting or step.length < SETTLED):
            return Solution(theta, multipliers, True)
        proximal = proximal and max(proximal / 5, least_proximal)
    return Solution(start, np.zeros(len(rows)), False)


def _slope_of_rounding(hessian: Floats, scales: Floats, move: Floats) -> float:
    """The relative slope along a move that rounding can explain. Where columns differ only by
    rounding, the move is flat, and has a slope of about the root of its curvature."""
    curvature = float(move @ hessian @ move / (np.sum((move * scales) ** 2) or 1.0))
    return 10 * math.sqrt(max(curvature, 1e-16)) if curvature < SINGULAR else 1e-13


def _on_same_bounds(
    hessian: Floats, gradient: Floats, start: Floats, lower: Floats, upper: Floats
) -> Floats | None:
    """The minimum, if it rests on just those bounds that the start does, as it mostly will."""
    if (free := (lower < start) & (start < upper)).all():
        if (step := _newton_step(hessian, gradient)) is None:
            return None
        theta = start + step
        return theta if ((lower < theta) & (theta < upper)).all() else None
    step = np.zeros(len(start))
    if free.any():
        if (free_step := _newton_step(hessian[free][:, free], gradient[free])) is None:
            return None
        step[free] = free_step
    theta, slopes = start + step, gradient + hessian @ step
    rests = (theta == lower) & ((slopes > 0) | (lower == upper)) | (theta == upper) & (slopes < 0)
    return theta if np.where(free, (lower < theta) & (theta < upper), rests).all() else None


def _newton_step(hessian: Floats, gradient: Floats) -> Floats | None:
    """The unconstrained step, or None if the Hessian is singular but for constant columns."""
    scales = unit_scales(hessian.diagonal())
    scaled = hessian / (scales[:, None] * scales)
    scaled.flat[:: len(scaled) + 1] += (hessian.diagonal() == 0) & (gradient == 0)
    root, step, failed = scipy.linalg.lapack.dposv(scaled, -gradient / scales)
    return None if failed or not root.diagonal().min() ** 2 > SINGULAR else step / scales


class _Step(NamedTuple):
    theta: Floats
    multipliers: Floats
    """The multiplier of each slot."""
    length: float
    """The length of the step, relative to the size of the problem."""
    noise: Floats
    """Below this, the multiplier of a coefficient is rounding."""


def _step(
    hessian: Floats,
    gradient: Floats,
    normals: Floats,
    values: Floats,
    bounds: Bounds,
    scales: Floats,
) -> _Step | None:
    """One QP, scaled so that the solver's absolute tolerances mean the same in any units."""
    size = len(gradient)
    theta, lengths = values[:size], np.linalg.norm(normals / scales, axis=1)
    units = np.append(scales, 1 / np.where(lengths > 0, lengths, 1.0))
    least, most = (bounds.lower - values) * units, (bounds.upper - values) * units
    sizes = np.concatenate([np.abs(gradient / scales), np.abs(theta * scales), least, -most])
    magnitude = sizes.max() or 1.0
    for tolerance in TOLERANCES:
        move, _, status, details = daqp.solve(
            hessian / np.outer(scales, scales),
            gradient / scales / magnitude,
            normals / scales * units[size:, None],
            np.clip(most / magnitude, -1e30, 1e30),
            np.clip(least / magnitude, -1e30, 1e30),
            np.where(least == most, DAQP_EQUALITY, 0).astype(np.intc),
            primal_tol=tolerance,
            zero_tol=1e-15,
            eps_prox=0,
            iter_limit=1000 + 20 * size,
        )
        if status > 0:
            break
    else:
        return None
    multipliers = details["lam"] * units * magnitude
    lower, upper = bounds.lower[:size], bounds.upper[:size]
    moved = theta + move * magnitude / scales
    rounding = 1e-14 * magnitude / scales
    on_lower = (multipliers[:size] < 0) | (moved <= lower + rounding)
    on_upper = (multipliers[:size] > 0) | (moved >= upper - rounding)
    moved = np.where(on_lower, lower, np.where(on_upper, upper, moved))
    return _Step(moved, multipliers, float(np.abs(move).max()), 1e-13 * magnitude * scales)


def _backtrack(
    merit: Callable[[Floats], float], to_beat: float, here: Floats, there: Floats
) -> Floats:
    for _ in range(40):
        if merit(there) <= to_beat:
            break
        there = (here + there) / 2
    return there


def is_singular(hessian: Floats) -> bool:
    scales = unit_scales(np.diag(hessian))
    try:
        pivots = np.diag(np.linalg.cholesky(hessian / np.outer(scales, scales)))
    except np.linalg.LinAlgError:
        return True
    return bool(pivots.min() ** 2 < SINGULAR)

"""Standard errors, multipliers and verdicts for `newton`'s estimate, from its KKT system.

With P the projection on the tangent space of the active constraints, H the Hessian of the
Lagrangian and S the covariance of one gradient, the estimate has covariance K S K / n, where
K = (P H P)^+. The same linear system says how the multipliers respond to the gradient.

Where clusters of events show dependence, their spread takes the place of S.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import scipy

from ...arrays import Bools, Floats, Ints, unit_scales
from ...clusters import Clusters
from ...codes import WarningCode
from ...estimators.dependence import Widening, dependent_among, widening_by
from ...estimators.intervals import ONE_LOOK, watched_width
from ..methods.expansion import Expansion
from ..problem.problem import Problem, centred
from ..problem.rows import FREE, LOWER, UPPER, ZERO
from ..solvers.quadratic_program import Solution
from .pooled_fit import PooledFit

SINGULAR = 1e-10  # Of an eigenvalue of the scaled KKT matrix.
ALIASED = 1e-6  # A function with this share along an open direction is left open.
TINY = 1e-100
LEAST_SPARSE_ROWS, SPARSE_SHARE = 200, 0.02  # Where a sparse product is the quicker.
SPARE_EVENTS = 20  # Beyond twice the parameters, before the gradients' spread is believed.
MOST_APPROXIMATION = 0.5  # In standard errors: how far the answer may be from the batch fit.


@dataclass(frozen=True)
class Inference:
    """Standard errors, multipliers and verdicts for one fit. NaN marks what is undetermined."""

    stderr: Floats
    """For each coefficient and the intercept, with only the binding constraints active."""
    unconstrained_stderr: Floats
    width: float
    """Standard errors to allow on each side, for independent events."""
    margin: Floats
    """Half of each interval."""
    widening: Widening
    active_set: Ints
    multipliers: Floats
    """For each slot, the loss gained per unit that its active constraint is relaxed."""
    binding: Bools
    clear_of: dict[int, Bools]
    """For each side, the slots that are significantly away from it."""
    warnings: tuple[WarningCode, ...]
    curves: Floats
    """The standard error of each spline's effect at each knot, and then its margin."""
    feature_spreads: Floats
    """Each feature's standard deviation, with the events weighted by their curvature."""
    noise: float
    """The standard deviation of what one event says of the prediction."""
    sums: Expansion
    """Of all the events, at the estimate."""
    unseen: Bools
    """The features that have been 0 in every event."""
    aliased: dict[int, tuple[float, float]]
    """The coefficients that can move without changing any event's prediction, so that more such
    events will never give them an interval. Each has the value and margin of its estimable part."""

    @property
    def is_pinned(self) -> Bools:
        """Whether binding constraints leave each coefficient no room to vary."""
        return self.stderr <= 1e-6 * self.unconstrained_stderr


class _Response(NamedTuple):
    """How the point and the rows' multipliers follow the gradient; and the directions left open."""

    point: Floats
    row_multipliers: Floats
    open_directions: Floats


class _Errors(NamedTuple):
    """Of some linear functions of the point or of the multipliers, with a row for each."""

    responses: Floats
    """How each follows the gradient."""
    stderr: Floats
    """For independent events."""
    variances: Floats
    """Of one event; 0 where that is unknown, or only rounding because a constraint holds it."""

    def followed_by(self, other: _Errors, rows: Bools) -> _Errors:
        return _Errors(*(np.concatenate([a, b[rows]]) for a, b in zip(self, other, strict=True)))


class _System:
    """The optimality conditions at the estimate, in coordinates centred on the sums' origin."""

    def __init__(self, problem: Problem, expansion: Expansion, solution: Solution) -> None:
        self.problem, self.effective_n = problem, expansion.effective_n
        size, rows, theta = problem.size, problem.feasible_set.rows, solution.theta
        self.is_early = self.effective_n < 2 * (size + 1) + SPARE_EVENTS
        self.hessian, gradient = expansion.objective(problem)
        lower, upper = problem.feasible_set.lower, problem.feasible_set.upper
        signs = np.where(theta != 0, np.sign(theta), 1.0 * (lower >= 0) - (upper <= 0))
        gradient[:size] += problem.l1_weights * signs
        self.normals = np.zeros((len(rows), size + 1))
        for index, (row, multiplier) in enumerate(zip(rows, solution.multipliers, strict=True)):
            self.normals[index, :size] = row.gradient(theta, np.sign(theta))
            if row.curved:
                self.hessian[:size, :size] += multiplier * row.hessian(theta)
        bound_multipliers = -(gradient + solution.multipliers @ self.normals)[:size]
        self.multipliers = np.append(bound_multipliers, solution.multipliers)
        mean = expansion.scores / expansion.n
        self.spread = expansion.score_squares / expansion.n - np.outer(mean, mean)
        self.scales = unit_scales(np.diag(self.hessian))
        self.dependent: list[Clusters] = []
        self.clearly_dependent = False
        self._responses: dict[bytes, _Response] = {}

    def respond(self, active: Bools) -> _Response:
        """With these slots' constraints as equalities."""
        if (key := active.tobytes()) not in self._responses:
            self._responses[key] = self._solve(active)
        return self._responses[key]

    def _solve(self, active: Bools) -> _Response:
        size = self.problem.size
        point, row_multipliers = np.zeros((size + 1, size + 1)), np.zeros_like(self.normals)
        if self.is_early:  # No error will be shown, and products with zeros are skipped.
            return _Response(point, row_multipliers, point[:, :0])
        free = np.flatnonzero(np.append(~active[:size], self.problem.intercept))
        rows = np.flatnonzero(active[size:])
        normals = self.normals[np.ix_(rows, free)]
        kkt = np.block(
            [[self.hessian[np.ix_(free, free)], normals.T], [normals, np.zeros((len(rows),) * 2)]]
        )
        lengths = np.linalg.norm(normals / self.scales[free], axis=1)
        units = np.append(self.scales[free], np.where(lengths > 0, lengths, 1.0))
        inverse, null_space = _pseudoinverse(kkt / np.outer(units, units))
        inverse = inverse[:, : len(free)] / -np.outer(units, units[: len(free)])

        point[np.ix_(free, free)] = inverse[: len(free)]
        row_multipliers[np.ix_(rows, free)] = inverse[len(free) :]
        open_directions = np.zeros((size + 1, null_space.shape[1]))
        open_directions[free] = (null_space / units[:, None])[: len(free)]
        return _Response(point, row_multipliers, open_directions)

    def slot_responses(self, active: Bools) -> Floats:
        """How each slot's multiplier follows the gradient. That of a free slot stays at 0."""
        point, of_rows, _ = self.respond(active)
        pinned = np.flatnonzero(active[: self.problem.size])
        of_bounds = np.zeros((self.problem.size, len(point)))
        of_bounds[pinned] = -self.hessian[pinned] @ point - self.normals.T[pinned] @ of_rows
        of_bounds[pinned, pinned] -= 1.0
        return np.vstack([of_bounds, of_rows])

    def deviations(self, responses: Floats, covariance: Floats) -> Floats:
        variances = (_product(responses, covariance) * responses).sum(axis=1)
        deviations: Floats = np.sqrt(np.maximum(variances, 0) / self.effective_n)
        return deviations

    def errors(self, responses: Floats) -> _Errors:
        stderr = self.deviations(responses, self.spread)
        variances = stderr**2 * self.effective_n
        rounding = 1e-14 * (abs(responses) @ np.sqrt(np.diag(self.spread).clip(0))) ** 2
        return _Errors(responses, stderr, np.where(variances > rounding, variances, 0.0))

    def errors_of(
        self, functions: Floats, active: Bools, least_dispersion: Floats | float = 0.0
    ) -> _Errors:
        """Of linear functions of the point: NaN where they are left open."""
        point, _, open_directions = self.respond(active)
        responses, stderr, variances = self.errors(_product(functions, point))
        sizes = np.linalg.norm(functions / self.scales, axis=1)
        unknown = np.linalg.norm(functions @ open_directions, axis=1) > ALIASED * sizes
        if np.any(least_dispersion):
            unknown |= stderr**2 < least_dispersion * self.deviations(responses, self.hessian) ** 2
        responses[unknown], stderr[unknown], variances[unknown] = np.nan, np.nan, 0.0
        return _Errors(responses, stderr, variances)

    def estimable(self, functions: Floats, active: Bools) -> tuple[Floats, Bools]:
        """Linear functions of the point, less their parts along directions that change no event's
        prediction; and which of them had such a part."""
        directions = self.respond(active).open_directions
        # A loss that is straight at some events also leaves directions open, but has a slope there.
        slopes = ((self.spread @ directions) * directions).sum(axis=0) * self.hessian[-1, -1]
        is_flat = (slopes <= ALIASED**2 * self.spread[-1, -1]).all()
        if not (directions.size and is_flat and self.problem.loss.target):
            return functions, np.zeros(len(functions), np.bool_)
        scaled, basis = functions / self.scales, np.linalg.qr(directions * self.scales[:, None])[0]
        along, least = scaled @ basis, ALIASED * np.linalg.norm(scaled, axis=1)
        rest, aliased = scaled - along @ basis.T, np.linalg.norm(along, axis=1) > least
        rest[np.linalg.norm(rest, axis=1) <= least] = 0.0
        return np.where(aliased[:, None], rest * self.scales, functions), aliased

    def find_dependence(self, clusterings: list[Clusters], errors: _Errors) -> None:
        """Take up the clusterings that show a sign of it."""
        mapped = [clusters.mapped(errors.responses) for clusters in clusterings]
        dependent, self.clearly_dependent = dependent_among(mapped, errors.variances)
        self.dependent = list(compress(clusterings, dependent))

    def widening(self, errors: _Errors) -> Widening:
        mapped = [clusters.mapped(errors.responses) for clusters in self.dependent]
        return widening_by(mapped, errors.variances, self.clearly_dependent)


def _pseudoinverse(matrix: Floats) -> tuple[Floats, Floats]:
    """Of a symmetric matrix, and a basis of its null space."""
    with suppress(np.linalg.LinAlgError), np.errstate(over="ignore"):
        inverse = np.asarray(np.linalg.inv(matrix), np.float64)
        if np.linalg.norm(inverse) < 1 / SINGULAR:  # So no eigenvalue is small.
            return inverse, inverse[:, :0]
    eigenvalues, vectors = np.linalg.eigh(matrix)
    seen = np.abs(eigenvalues) > SINGULAR
    return (vectors[:, seen] / eigenvalues[seen]) @ vectors[:, seen].T, vectors[:, ~seen]


def _product(left: Floats, right: Floats) -> Floats:
    """left @ right, at less cost where `left` is mostly zeros, as active constraints make it."""
    if not (right.any() and left.any()):
        return np.zeros((len(left), right.shape[1]))
    if len(left) > LEAST_SPARSE_ROWS and np.count_nonzero(left) < SPARSE_SHARE * left.size:
        return np.asarray(scipy.sparse.csr_array(left) @ right)
    product, rows = np.zeros((len(left), right.shape[1])), left.any(axis=1)
    product[rows] = left[rows] @ right
    return product


def infer(fit: PooledFit, independent: bool) -> Inference:
    """With `independent`, the order of the events is not looked at."""
    problem, expansion, solution = fit.problem, fit.total, fit.minimum.solution
    feasible_set, size, theta = problem.feasible_set, problem.size, solution.theta
    system = _System(problem, expansion, solution)
    # Where old events fade, n stops growing, and no boundary holds for ever.
    active_set, width = (
        feasible_set.active_set_at(theta),
        ONE_LOOK if problem.forgets else watched_width(expansion.n),
    )

    def factors(wider: Widening) -> Floats:
        return width * (wider.stderr if problem.forgets else wider.interval)

    # A constraint's multiplier is a combination of the slots' signed ones. That of a zero in an
    # l1 ball is the ball's own, less the size of that coefficient's gradient.
    direction = np.select(
        [feasible_set.fixed | (active_set == UPPER), active_set == LOWER], [1.0, -1.0], 0.0
    )
    zeros = np.flatnonzero(active_set == ZERO)
    direction[zeros] = -np.sign(system.multipliers[zeros])
    combination = np.diag(direction)
    combination[zeros, size:] = feasible_set.absolute.T[zeros]
    multipliers = combination @ system.multipliers
    multipliers[zeros] += problem.l1
    resting = active_set != FREE
    of_multipliers = system.errors(_product(combination, system.slot_responses(resting)))

    coefficients = np.eye(size + 1)
    coefficients[-1, :-1] = -expansion.origin
    tested = system.errors(_product(coefficients, system.respond(resting).point))
    tested = tested.followed_by(of_multipliers, resting)
    if tested.variances.any():
        system.find_dependence(fit.clusterings(independent), tested)
    # A duplicated column's multiplier and its error are both zero, up to rounding.
    rounding = 1e-7 * np.sqrt(np.diag(system.spread).clip(0))[:size]
    margin = np.append(rounding, np.zeros(len(feasible_set.rows)))
    margin += factors(system.widening(of_multipliers)) * of_multipliers.stderr
    binding = feasible_set.fixed | (resting & (multipliers > margin))

    curves = problem.curves.functions if problem.curves else coefficients[:0]
    estimable, aliased = system.estimable(coefficients, binding)
    functions = np.vstack([estimable, system.normals, curves])
    values = feasible_set.values(theta)
    # Only a constraint that rests away from zero, or a penalty, stops a fit from growing for ever.
    held = feasible_set.features_under(values * binding != 0, theta)
    held[problem.extras.columns] = False
    contained = np.append(held, np.full(len(functions) - size, held.any()))
    contained |= bool(problem.ridge or problem.l1)
    unit = problem.least_weight(fit.held)
    least_dispersion = np.where(contained, 0.0, fit.least_dispersion * unit)
    errors = system.errors_of(functions, binding, least_dispersion)
    wider = system.widening(errors)
    stderr, margin = errors.stderr * wider.stderr, errors.stderr * factors(wider)
    free = system.errors_of(coefficients, np.zeros_like(binding)) if binding.any() else errors
    unconstrained = free.stderr * system.widening(free).stderr

    # What the expansions may have cost: too much for an estimate, and it gets no interval.
    squared_error = fit.approximation_error() * (system.effective_n / expansion.n**2)
    inexact = system.deviations(errors.responses, squared_error) > MOST_APPROXIMATION * stderr
    sure = multipliers - width * system.deviations(of_multipliers.responses, squared_error) > 0
    binding = feasible_set.fixed | (binding & sure)
    lost = not fit.minimum.settled or any(s.events < s.unsettled_until for s in fit.streams)
    unknown = inexact.copy()
    has_ties = fit.has_ties()
    if lost or system.is_early or has_ties or not solution.converged:
        binding, unknown[:], unconstrained = feasible_set.fixed, True, unconstrained * np.nan
    stderr, margin = np.where(unknown, np.nan, [stderr, margin])
    # Where the solver has failed, not even the predictions hold.
    places = np.flatnonzero(aliased[: size + problem.intercept] & solution.converged).tolist()
    parts = {
        at: (estimable[at] @ centred(fit.point, expansion.origin), margin[at]) for at in places
    }
    is_undetermined = np.isnan(stderr[: size + problem.intercept]).any()
    stderr[places] = margin[places] = np.nan
    squares = np.diag(expansion.hessian)[:size] + np.diag(expansion.score_squares)[:size]

    room = np.delete(margin, size)[: len(values)]
    gaps = {
        LOWER: values - feasible_set.bounds.lower,
        UPPER: feasible_set.bounds.upper - values,
        ZERO: abs(values),
    }
    warnings = {
        WarningCode.UNSETTLED: lost or inexact.any(),
        WarningCode.TIES: has_ties,
        # Each stream forgets at its own pace, so a quiet one weighs as much as a busy one.
        WarningCode.HETEROGENEOUS: math.isfinite(problem.half_life)
        and fit.streams_differ(np.diag(system.spread)),
        WarningCode.NOT_CONVERGED: not solution.converged,
        WarningCode.UNDETERMINED: is_undetermined,
    }
    hessian = expansion.hessian / (level := max(expansion.hessian[-1, -1], TINY))
    return Inference(
        stderr=stderr[: size + 1],
        unconstrained_stderr=unconstrained[: size + 1],
        width=width,
        margin=margin[: size + 1],
        widening=system.widening(errors.followed_by(of_multipliers, resting)),
        active_set=active_set,
        multipliers=np.where(feasible_set.fixed, multipliers, np.maximum(multipliers, 0.0)),
        binding=binding,
        clear_of={side: (gap > room) & (active_set != side) for side, gap in gaps.items()},
        warnings=tuple(code for code, applies in warnings.items() if applies)
        + problem.loss.warnings(expansion.hessian[-1, -1] / expansion.n / unit),
        curves=np.array([stderr, margin])[:, len(values) + 1 :],
        feature_spreads=np.sqrt((np.diag(hessian) - hessian[-1] ** 2).clip(TINY))[:size],
        noise=float(np.sqrt(max(system.spread[-1, -1], 0))) * expansion.n / level,
        sums=expansion,
        unseen=(squares == 0) & (expansion.origin == 0) & (not system.is_early),
        aliased=parts,
    )

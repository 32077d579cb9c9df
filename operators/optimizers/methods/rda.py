"""`rda`: Riemannian dual averaging. iterate.py explains the symbols.

It keeps two iterates, x and y. Each has a theta, and a z whose projection that theta is.

    1. x takes the steps of dual_averaging.py. It serves to find the active constraints.
    2. With those constraints as equalities, C becomes a manifold M.                 `identify`
    3. y steps along M:  y <- R(y - a P D g), with g the gradient at y.              `step`
    4. M is not convex, so y can be caught at a wrong point of it. If y's recent
       average lies far from x's, y starts again from x.                             `has_strayed`

P projects onto M's tangent space at y, and the retraction R takes the nearest point of M. The
estimate is the average of y, retracted onto M. Since y lies on M and never beyond it, its steps
along a curved constraint keep their length, where those of x shrink.

y may also run into a constraint that is not yet part of M. Bouncing off it, as SGD does, would bias
the average. So the step really starts from y's z, which is y itself except that it stays beyond
such a constraint.

Where a constraint's Hessian is not diagonal, no diagonal D suits it: steps that are long enough for
the flat directions bias the average through the steep ones. There, the inverse of the Lagrangian's
Hessian takes the place of D.                                                        `full_step`

While M is flat, x itself moves by -a P D g. So y = x there, and `rda` is `dual_averaging`.

Source: Duchi and Ruan, "Asymptotic optimality in stochastic optimization", arXiv:1612.05612. This
is not the regularized dual averaging of the same initials. Here both iterates learn from every
event, and M is renewed at intervals, from the constraints that x has stayed on for a while. The
callers, streaming/first_order.py and private_models/iterates.py, set those intervals. Where it can,
the first runs the compiled twin of `step`, in compiled/kernels.py.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints, unit_scales
from ..problem.feasible_set import FeasibleSet
from ..problem.rows import FREE, QuadraticForm
from ..solvers.sequential import minimise_sequentially
from .iterate import Iterate, project

# Long steps along a curved manifold bias y's average, and short ones are slow to forget the start.
# So in y's metric, the loss's and the constraints' curvatures weigh more as the stream grows: each
# by the sum of x's learning rates over the first number, from 1 up to the second. The numbers are
# not from theory: they were chosen on the experiments `constraints` and `real_data`.
LOSS_WEIGHT, CONSTRAINT_WEIGHT = (60, 6), (4, 16)
# Under a quadratic form with a full matrix they stay at 1, since its diagonal bound already
# overstates it in most directions.
PRIOR_EVENTS = 1  # For each parameter: what the diagonal metric counts for in a full one.
ROUNDING = 1e-8  # Of a Hessian's diagonal: adding it keeps the Hessian positive definite.


class Manifold(NamedTuple):
    """The points of the feasible set at which the constraints of `active_set` are equalities."""

    feasible_set: FeasibleSet
    active_set: Ints
    metric: Floats

    def free_metric(self) -> Floats:
        """D, with 0 for each coefficient that an active bound holds still."""
        lower, upper = self.feasible_set.pinned(self.active_set)
        free = np.append((lower < upper)[: self.feasible_set.size], True)
        return np.where(free, self.metric, 0.0)

    def multipliers(self, y: Floats, gradient: Floats, metric: Floats) -> Floats:
        """For each row, the multiple of its normal whose addition makes a step tangent. `metric` is
        diagonal or full, and 0 where `free_metric` is."""
        feasible_set = self.feasible_set
        active = (feasible_set.fixed | (self.active_set != FREE))[feasible_set.size :]
        normals = feasible_set.normals(y) * active[:, None]
        moves = normals * metric if metric.ndim == 1 else normals @ metric
        lengths = unit_scales((normals * moves).sum(axis=1))
        products = moves @ normals.T / np.outer(lengths, lengths)
        return np.asarray(np.linalg.lstsq(products, -(moves @ gradient) / lengths)[0] / lengths)

    def tangent(self, y: Floats, gradient: Floats) -> Floats:
        """P D g: the direction D g, less its part along the active constraints' normals."""
        metric = self.free_metric()
        across = self.multipliers(y, gradient, metric) @ self.feasible_set.normals(y)
        return np.asarray(metric * (gradient + across))

    def retract(self, z: Floats, last: Iterate) -> Iterate:
        """R: the nearest point of M."""
        bounds = self.feasible_set.pinned(self.active_set)
        return self.take_up(project(self.feasible_set, z, self.metric, last, bounds), self.metric)

    def take_up(self, x: Iterate, metric: Floats) -> Iterate:
        """An iterate that was projected in `metric`, as one of M: its z is moved forward onto M's
        curved constraints, and stays beyond any others."""
        dropped = x.multipliers * _curved_rows(self.feasible_set, self.active_set)
        offset = np.divide(x.z - x.theta, metric, out=np.zeros_like(metric), where=metric > 0)
        offset -= dropped @ self.feasible_set.normals(x.theta)
        return Iterate(x.theta, x.theta + self.metric * offset, x.multipliers - dropped)


def is_curved(feasible_set: FeasibleSet, active_set: Ints) -> bool:
    """Whether the active set has a curved constraint, and so y differs from x."""
    return bool(_curved_rows(feasible_set, active_set).any())


def identify(
    feasible_set: FeasibleSet, x: Iterate, active_set: Ints, metric: Floats, summed_rates: float
) -> Manifold:
    """The manifold of x's `active_set`. `summed_rates` is x's learning rate times the number of
    gradients in its z, which turns x's multipliers into those of Lagrange."""
    # Along M the objective curves as the Lagrangian does. Steps that ignored the constraints' part
    # of that curvature would overshoot wherever it outweighs the loss's.
    curvature = np.zeros_like(metric)
    for index in np.flatnonzero(_curved_rows(feasible_set, active_set)):
        multiplier = max(x.multipliers[index], 0.0) / summed_rates
        curvature[:-1] += multiplier * feasible_set.rows[index].curvature_bound(x.theta[:-1])
    growing = [min(max(summed_rates / u, 1), most) for u, most in (LOSS_WEIGHT, CONSTRAINT_WEIGHT)]
    is_full = any(isinstance(row.function, QuadraticForm) for row in feasible_set.smooth_rows)
    of_loss, of_constraints = (1.0, 1.0) if is_full else growing
    shortening = np.where(curvature > 0, of_loss + of_constraints * metric * curvature, 1.0)
    return Manifold(feasible_set, active_set, metric / shortening)


def step(manifold: Manifold, y: Iterate, gradient: Floats, learning_rate: float) -> Iterate:
    return manifold.retract(y.z - learning_rate * manifold.tangent(y.theta, gradient), y)


def lagrangian_hessian(
    manifold: Manifold, y: Floats, gradient: Floats, hessian: Floats, events: float
) -> Floats:
    """The Lagrangian's mean Hessian, from the objective's derivatives summed over recent `events`.

    The intercept, and each coefficient that does not step, stands alone.
    """
    feasible_set, metric = manifold.feasible_set, manifold.free_metric()
    multipliers, total = manifold.multipliers(y, gradient, metric), hessian.copy()
    for index in np.flatnonzero(_curved_rows(feasible_set, manifold.active_set)):
        total[:-1, :-1] += max(multipliers[index], 0.0) * feasible_set.rows[index].hessian(y[:-1])
    coupled, prior = np.append(metric[:-1] > 0, False), PRIOR_EVENTS * len(y)
    total *= np.outer(coupled, coupled) | np.eye(len(y), dtype=np.bool_)
    diagonal = 1 / np.where(manifold.metric > 0, manifold.metric, manifold.metric.max())
    total += np.diag(prior * diagonal + ROUNDING * np.diag(total))
    return np.asarray(total / (events + prior))


def full_step(
    manifold: Manifold, y: Iterate, gradient: Floats, learning_rate: float, hessian: Floats
) -> Iterate:
    """`step`, with the inverse of `hessian` for D. Yet z stays a point whose projection in the
    diagonal metric is theta, so that all else can treat it as before."""
    feasible_set, metric = manifold.feasible_set, manifold.metric
    free = manifold.free_metric() > 0
    scales = np.outer(*[unit_scales(np.diag(hessian))] * 2)
    inverse = np.linalg.inv(hessian / scales) / scales * np.outer(free, free)
    across = manifold.multipliers(y.theta, gradient, inverse) @ feasible_set.normals(y.theta)
    pull = np.divide(y.z - y.theta, metric, out=np.zeros_like(metric), where=metric > 0)
    pull -= learning_rate * free * (gradient + across)
    bounds = feasible_set.pinned(manifold.active_set)
    theta, multipliers, converged = minimise_sequentially(
        feasible_set, hessian[:-1, :-1], -pull[:-1], y.theta[:-1], bounds, y.multipliers
    )
    if not converged:
        return y
    theta = np.append(theta, y.theta[-1] + inverse[-1, -1] * pull[-1])
    pull -= hessian @ (theta - y.theta)
    return manifold.take_up(Iterate(theta, theta + metric * pull, multipliers), metric)


def has_strayed(
    x_mean: Floats, y_mean: Floats, metric: Floats, variance: float, hessian: Floats
) -> bool:
    """Whether y's average is further from x's than noise carries a single iterate, whose every
    standardised coordinate has this `variance`.

    Under a full metric, y rightly runs ahead of x where the loss is flat. So the gap is measured by
    the loss's `hessian`, at any scale. It is empty where y takes no such metric.
    """
    moving = metric > 0
    gap = weighted = (y_mean - x_mean)[moving] / np.sqrt(metric[moving])
    if len(hessian) == len(metric):
        scales = unit_scales(np.diag(hessian))
        weighted = (hessian / np.outer(scales, scales))[np.ix_(moving, moving)] @ gap
    return bool(gap @ weighted > variance * moving.sum())


def _curved_rows(feasible_set: FeasibleSet, active_set: Ints) -> Bools:
    return np.asarray((feasible_set.curved & (active_set != FREE))[feasible_set.size :])

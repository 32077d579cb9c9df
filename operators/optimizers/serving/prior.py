"""The prior from which a young group or window starts: its parent's fit.

It is worth some events: at most those that the child still lacks to be mature, and fewer where the
child's events show that the two differ. That is judged by marginal likelihood (empirical Bayes),
apart for the level and for the coefficients, since groups differ in level most often.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy

from ...arrays import Floats, unit_scales
from ..inference.pooled_fit import PooledFit
from ..methods.expansion import Expansion, merged
from ..methods.summary import Summary, exact
from ..problem.problem import Problem, centred

MATURE = 100  # Events for each parameter, after which its own noise adds 1% to a squared error.
RAREST = 1e-3
SHARES = 4.0 ** -np.arange(10)  # Of the most that the prior may be worth.
LOG_CHANCES = np.log(np.append(0.95, np.full(len(SHARES) - 1, 0.05 / (len(SHARES) - 1))))


def mature_at(problem: Problem, streams: Sequence[Summary], privacy_cost: float) -> float:
    """In events. A rare outcome takes more, and a private one `privacy_cost` times as many."""
    events = MATURE * (problem.size + 1) * privacy_cost
    if problem.loss.link == "identity" or problem.extras.weight is not None or not streams:
        return events
    curvature = max(streams, key=lambda own: own.events).mean_curvature
    return events / min(max(4 * curvature, RAREST), 1)


def prior_from(
    problem: Problem, parent: Expansion, streams: Sequence[Summary], most: float
) -> Expansion:
    """The parent's sums, scaled to as many events as these streams allow, and at `most` so many."""
    level = parent.hessian[-1, -1] / parent.n or 1.0
    mean = parent.hessian[-1, :-1] / parent.n / level * problem.intercept
    mean[problem.extras.of_the_loss] = 0.0  # So that they can still be read from centred rows.
    prior = parent.moved(parent.point, parent.origin + mean)
    prior.fade(1 / parent.n)
    of_level, of_slopes = _worth(problem, prior, streams, most) if streams else (most, most)
    prior.fade(of_slopes)
    if problem.intercept:
        prior.hessian[-1, :-1] = prior.hessian[:-1, -1] = 0.0
        prior.hessian[-1, -1] = of_level * level
    return prior


def leaning_on(problem: Problem, prior: Expansion, streams: Sequence[Summary]) -> PooledFit:
    summary = Summary.at(prior.origin, prior.point, moves=True)
    summary.expansion = prior
    return PooledFit(problem, [*streams, summary])


def _worth(
    problem: Problem, unit: Expansion, streams: Sequence[Summary], most: float
) -> tuple[float, float]:
    """The prior's events for the level and for the rest. `unit` is one of the parent's events."""
    n, gradient, hessian, squares = _evidence(problem, unit, streams)
    gradient = gradient - n * unit.gradient  # Constraints and penalties leave the parent some too.
    metric = unit.hessian + hessian / (MATURE * n)  # The parent may lack some direction.
    scales = unit_scales(np.diag(metric))
    scales[problem.extras.columns + [-1] * (not problem.intercept)] = np.inf
    gradient, hessian, metric = (
        own / (np.outer(scales, scales) if own.ndim > 1 else scales)
        for own in (gradient, hessian, metric)
    )
    whitening = _whitening(metric[:-1, :-1])
    curvatures, axes = np.linalg.eigh(whitening.T @ hessian[:-1, :-1] @ whitening)
    slopes, ties = np.array([gradient[:-1], hessian[-1, :-1]]) @ whitening @ axes

    # Rows are for the level's prior, and columns for the coefficients'.
    worths = most * SHARES
    totals = curvatures.clip(0) + worths[:, None]
    level_totals = (hessian[-1, -1] - (ties**2 / totals).sum(axis=1)).clip(0) + worths[:, None]
    explained = (slopes**2 / totals).sum(axis=1)
    explained = (
        explained + (gradient[-1] - (slopes * ties / totals).sum(axis=1)) ** 2 / level_totals
    )
    rest = (squares - explained).clip(0)
    # The child may be the noisier, so one large error is no sign of other coefficients.
    noise = np.maximum(rest / n, unit.score_squares[-1, -1] / (unit.hessian[-1, -1] or 1) + 1e-300)
    costs = rest / noise + n * np.log(noise) + np.log(level_totals / worths[:, None])
    costs += np.log(totals / worths[:, None]).sum(axis=1)
    logs = LOG_CHANCES + LOG_CHANCES[:, None] - costs / 2
    chances = np.exp(logs - logs.max())
    level, others = (np.exp(chances.sum(axis=a) @ np.log(worths) / chances.sum()) for a in (1, 0))
    return float(level), float(others)


def _whitening(matrix: Floats) -> Floats:
    """W with W' matrix W = I, over the directions that it has. Its diagonal is 1 or 0."""
    root, pivots, rank, _ = scipy.linalg.lapack.dpstrf(matrix, tol=1e-10)
    whitening = np.zeros((len(matrix), rank))
    if rank:
        whitening[pivots[:rank] - 1] = scipy.linalg.lapack.dtrtri(np.triu(root[:rank, :rank]))[0]
    return whitening


def _evidence(
    problem: Problem, at: Expansion, streams: Sequence[Summary]
) -> tuple[float, Floats, Floats, float]:
    """At the parent's point: the events' weight, gradient, Hessian and about twice their loss."""
    own = merged([stream.expansion for stream in streams])
    move, sums = centred(at.point - own.point, own.origin), own.moved(at.point, at.origin)
    terms = sums.terms(problem, *exact(sums, np.vstack([stream.held for stream in streams])))
    if problem.loss.link == "logit":  # Or two rare outcomes would pass for strong evidence.
        weights = np.maximum(problem.weights_of(terms.x), 1e-300)
        terms = terms._replace(curvatures=np.maximum(terms.curvatures, terms.slopes**2 / weights))
    elif problem.loss.link == "identity" and not problem.loss.quadratic:
        # A few events say little of a curvature that only those near the fit have.
        weights = problem.weights_of(terms.x) * np.ones(len(terms.x))
        terms = terms._replace(
            curvatures=at.hessian[-1, -1] * weights / (weights.sum() or 1) * len(weights)
        )
    weight, gradient, hessian = terms.totals()
    n, hessian = sums.n + weight, sums.hessian + hessian
    squares = own.score_squares[-1, -1] + terms.weighted(terms.slopes) @ terms.slopes
    squares *= n / (hessian[-1, -1] or n)
    squares += (2 * own.gradient + own.hessian @ move) @ move
    return n, sums.gradient + gradient, hessian, float(squares)

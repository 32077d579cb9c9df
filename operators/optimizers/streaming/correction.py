"""Corrects a first-order method's average, where the events' order has kept it from their fit.

On a stream in time order the iterate follows the season, and on a keyed partition it follows the
key. The average of such iterates is not the fit of all the events. But with s the slope that each
event had when it was stepped on, u its prediction at theta, and p its chance of being sampled,

    F(theta) = the sum over all events of s u  +  the sum over the sample of (loss(u) - s u) / p

is an unbiased estimate of their summed loss, up to a constant. The first sum is the summed gradient
times theta, so an event costs O(d). The second is noisy only as far as slopes have changed since.
The minimum of F is found when results are read, as the warm-up's is. It replaces the average only
where it is clearly the better, since on independent events the average is the more exact.

Source: the control variate of SVRG, by Johnson and Zhang (2013).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from ...arrays import Floats
from ..methods import newton
from ..methods.expansion import Expansion, Terms
from ..methods.summary import whitener
from ..problem.events import SLOPE, TARGET, WEIGHT
from ..problem.problem import Problem, centred
from ..problem.rows import FREE
from .averaging import Answer, burn_in
from .moments import UNSEEN, Moments
from .stage_means import are_alike
from .state import Fit
from .warm_up import starts_exactly

TOLERANCE = 1e-3
# Shares of the events. A state may have been saved before it had a sample.
LEAST_REPRESENTED, FULLY_REPRESENTED = 0.5, 0.9
FALSE_ALARM = 1e-3
MOST_EXCESS = 0.015  # Of the deviance: what the sample's noise may add, unless there is a warning.


def corrected(
    problem: Problem, fits: Sequence[Fit], averages: dict[str, Answer]
) -> dict[str, Answer]:
    """Each method's answer, given its average over these streams."""
    streams = [fit.first_order for fit in fits if fit.first_order]
    alike = are_alike([(stream.moments, stream.stages) for stream in streams])
    moments, start = [stream.totals for stream in streams], next(iter(averages.values())).point
    represented = 0.0
    if starts_exactly(problem):
        table, inverse_chances = map(np.concatenate, zip(*map(_sampled, fits), strict=True))
        represented = table[:, WEIGHT] @ inverse_chances / sum(own.n for own in moments)
    if not represented > LEAST_REPRESENTED:
        is_young = sum(fit.n for fit in fits) < len(fits) * burn_in(problem)
        return {
            method: own._replace(is_doubtful=is_young or not alike)
            for method, own in averages.items()
        }
    correction, answers = Correction(problem, moments, table, inverse_chances, start), {}
    # Under a half-life, an even average of recent iterates is only roughly the weighted fit.
    allows_chance = alike and not problem.forgets
    if not alike or any(correction.beats(own.point, allows_chance) for own in averages.values()):
        correction.solve()  # Again, which undoes most of the damping's pull to a poor average.
    for method, (point, active_set, _) in averages.items():
        if correction.beats(point, allows_chance):
            point = correction.point
            if method != "sgd":  # Whose active set is that of its iterate, and not of its estimate.
                active_set = problem.feasible_set.active_set_at(point[:-1])
        is_sure = alike or (represented > FULLY_REPRESENTED and correction.is_precise())
        answers[method] = Answer(point, active_set, not is_sure)
    return answers


def _sampled(fit: Fit) -> tuple[Floats, Floats]:
    """A stream's sample, with the inverse chances. `newton`'s held events complete its sample."""
    table, inverse_chances = fit.warm_up, np.zeros(0)
    if fit.first_order and (own := fit.first_order.sample):
        table, inverse_chances = own.sample, own.sample_weights()
    elif fit.newton:
        table = np.vstack([fit.newton.held, fit.newton.sample])
        inverse_chances = np.append(np.ones(len(fit.newton.held)), fit.newton.sample_weights())
    known = ~np.isnan(table[:, SLOPE])
    return table[known], inverse_chances[known]


class Noise(NamedTuple):
    """What chance adds to the summed loss, on average, at the minimum of F."""

    of_sample: float
    """Beside the fit of all the events."""
    of_events: float
    """For that fit itself, beside the truth."""
    free_parameters: int


class Correction:
    """The estimate F of the summed loss of some streams, and its minimum.

    `table` has their sampled events, and `inverse_chances` the 1 / p of each. The search begins at
    `average`, which also stands in for any events that the sample does not represent.
    """

    def __init__(
        self,
        problem: Problem,
        streams: Sequence[Moments],
        table: Floats,
        inverse_chances: Floats,
        average: Floats,
    ) -> None:
        self.problem, self._table, self._unsampled = problem, table, 1 - 1 / inverse_chances
        self._n = sum(moments.n for moments in streams)
        origin = max(streams, key=lambda moments: moments.n).origin
        sums, weights = Expansion.empty(origin, average), table[:, WEIGHT] * inverse_chances
        self._origin, x = origin, sums.design(table[:, :TARGET])
        self._exact = newton.Exact(x, table[:, TARGET], weights)
        first, second = np.zeros((2, problem.size))
        for moments in streams:
            shift = moments.origin - origin
            sums.gradient += moments.gradient + np.append(shift, 0.0) * moments.gradient[-1]
            first += moments.sums[0] + shift * moments.n
            second += moments.sums[1] + shift * (2 * moments.sums[0] + shift * moments.n)
        sums.gradient -= (weights * table[:, SLOPE]) @ x
        sums.n = self._n - weights.sum()

        # With few events of a rare category, or none, F might fall for ever along that feature.
        # So its share of the curvature that the sample clearly lacks stays with the average, and
        # steps are damped as far as the sample is unsure of the rest.
        means = np.append(first / self._n * problem.intercept, 0.0)
        squares = np.append(second - first * means[:-1], self._n)
        shares = weights[:, None] * (x - means) ** 2
        sampled, variances = shares.sum(axis=0), self._unsampled @ shares**2
        lacking = np.maximum(squares - sampled - 3 * np.sqrt(variances), 0.0)
        curvature = weights @ self._terms(average).curvatures / weights.sum()
        sums.hessian = curvature * _second_moments(lacking, means)
        self._damping = curvature * _second_moments(variances / np.maximum(sampled, UNSEEN), means)
        self._sums, self.point = sums, average
        self.solve()

    def solve(self) -> None:
        """Move to the minimum, with steps from the present point damped."""
        damped = self._sums.moved(self.point)
        damped.hessian += self._damping
        self.point, solution, settled = newton.minimise(
            self.problem, damped, self._exact, TOLERANCE
        )
        is_solved = settled and solution.converged
        self._at_point = self._terms(self.point)
        objective = self._sums.moved(self.point)
        objective.gradient += self._at_point.gradient()
        objective.n = self._n
        self._gradient = self._n * objective.objective(self.problem)[1]
        self._noise = self._measure_noise() if is_solved else Noise(math.inf, math.inf, 1)

    def beats(self, point: Floats, allows_chance: bool) -> bool:
        """Whether this point is further from the minimum than the sample's noise explains.

        If it `allows_chance`, also by more than the fit of all events may be off the truth. A
        point just inside a binding constraint is near, and yet loses much. So it is beaten too if
        it loses more than `MOST_EXCESS`.
        """
        of_sample, of_events, free = self._noise
        bound = scipy.special.chdtri(free, FALSE_ALARM) / free
        allowed = bound * (of_sample + of_events if allows_chance else of_sample)
        divergence, step = self._divergence(point), centred(point - self.point, self._origin)
        excess = divergence + self._gradient @ step
        return bool(divergence > allowed or excess > max(allowed, self._tolerated_excess()))

    def is_precise(self) -> bool:
        """Whether the sample's noise adds at most `MOST_EXCESS` to the minimum's deviance."""
        return self._noise.of_sample <= self._tolerated_excess()

    def _tolerated_excess(self) -> float:
        """In the summed loss, which is about half the deviance."""
        terms = self._at_point
        squared_slopes, curvature = terms.weighted(np.array([terms.slopes**2, terms.curvatures]))
        return float(MOST_EXCESS * self._n * squared_slopes.sum() / (curvature.sum() or 1.0) / 2)

    def _measure_noise(self) -> Noise:
        problem, terms = self.problem, self._at_point
        ridge = np.diag(np.append(np.full(problem.size, self._n * problem.ridge), 0.0))
        hessian = terms.hessian() + self._sums.hessian + self._damping + ridge
        active_set = problem.feasible_set.active_set_at(self.point[:-1])[: problem.size]
        free = np.append(active_set == FREE, problem.intercept) & (np.diag(hessian) > 0)
        whitening = whitener(problem, hessian * np.outer(free, free)) * free[:, None]
        costs = terms.weighted(terms.squared_norms(whitening)) / 2  # Of a squared error in a slope.
        changes = terms.slopes - self._table[:, SLOPE]
        return Noise(
            float(costs @ terms.weighted(self._unsampled * changes**2)),
            float(costs @ (self._table[:, WEIGHT] * terms.slopes**2)),
            max(int(free.sum()), 1),
        )

    def _terms(self, point: Floats) -> Terms:
        x, targets, weights = self._exact
        predictions = x @ centred(point, self._origin)
        return Terms(x, predictions, *self.problem.derivatives(predictions, targets, x), weights)

    def _divergence(self, point: Floats) -> float:
        """Bregman's, of the summed loss. For a squared loss, it is the summed squared gap between
        the two points' predictions, over 2."""
        (x, targets, weights), best = self._exact, self._at_point
        predictions = x @ centred(point, self._origin)
        ours, least = (self.problem.losses(u, targets, x) for u in (predictions, best.predictions))
        return float(weights @ (ours - least - best.slopes * (predictions - best.predictions)))


def _second_moments(squares: Floats, means: Floats) -> Floats:
    """Of unrelated features and the constant 1, given their summed squares about their means."""
    mean = np.append(means[:-1], 1.0)
    return np.asarray(np.diag(np.append(squares[:-1], 0.0)) + squares[-1] * np.outer(mean, mean))

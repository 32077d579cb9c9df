"""Predicts each event of a dense fit from all the events before it.

`newton` solves only between stages and when it is read, so its point can be a fifth of the stream
behind. A forecast takes `newton`'s sums at the end of each stage, adds the events that follow, and
solves again whenever they have added a hundredth to the weight. In a long stage it adds only a
sample of the events, unless its predictions are published or decide a race.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec import Struct, field

from ...arrays import Bools, Floats
from ...sealing import arrays_in
from ..compiled.refit_clocks import ADDED, BASE, NOW, OUTSIDE, SINCE, WEIGHT
from ..inference.residuals import KEPT, Residuals
from ..methods.newton import PRIOR_EVENTS
from ..methods.summary import Summary, exact
from ..problem.events import TARGET, Events, empty_table
from ..problem.losses.loss import LARGEST_VALUE
from ..problem.problem import Problem
from .columns import usual_layout
from .quadratics import Quadratics

if TYPE_CHECKING:
    from ..compiled import refitting

WIDEST = 100  # Features. Beyond, refitting within a stage would cost as much as `newton` itself.
NO_TIMES = np.zeros(0)
LATEST = 128  # Events that are kept whole under a half-life no longer than this, for a curved loss.


class Forecast(Struct):
    """The running fits that predict one stream's next event, and the errors of those served."""

    sums: Quadratics
    points: Floats
    """For each half-life and penalty, with the prediction at the sums' origin for an intercept."""
    multipliers: Floats
    spreads: Floats
    """For each half-life, the features' means and variances, which scale a curved loss's prior."""
    latest: Floats
    """A ring of the latest events' features and targets, if any half-life expands them again."""
    expansions: Floats
    """For each such half-life, what each of those events has added to its sums."""
    n: int = 0
    renew_at: int = 0
    """During a warm-up, the count at which its events are next expanded at their exact fit."""
    stride: int = 1
    """One event in so many is added to the sums."""
    residuals: Residuals = field(default_factory=Residuals.empty)

    def move_origin(self, origin: Floats) -> None:
        if origin is not self.sums.origin:
            self.points[..., -1] += self.points[..., :-1] @ (origin - self.sums.origin)
            self.sums = self.sums.moved(origin)


class Followed(NamedTuple):
    """What a forecast made of some events."""

    predictions: Floats
    """A row for each candidate, on the link's scale."""
    used: Bools
    sampled: Bools
    """Those whose errors are kept."""
    kept: Floats
    """For each half-life, what is left of the outside sums' weight."""


class Forecaster:
    """Runs a `Forecast` for each of some half-lives, under each of some rows of `l1` and `ridge`.

    The half-lives rise, and are in seconds if the problem is timed. Unless it `refits`, it keeps no
    sums, and predicts with the point that it is given. Unless it `predicts_all`, only the sampled
    events' predictions mean anything.
    """

    def __init__(
        self,
        problem: Problem,
        half_lives: Sequence[float],
        penalties: Floats,
        refits: bool,
        predicts_all: bool = True,
    ) -> None:
        self._predicts_all = predicts_all
        self.problem, self.refits, self.penalties = problem, refits, penalties
        self.half_lives = np.array(half_lives, np.float64)
        self._shape = len(half_lives), len(penalties), problem.size + 1
        self._sets = len(half_lives) * refits
        is_curved = refits and not (problem.loss.quadratic or problem.is_timed)
        self._short = sum(own <= LATEST for own in half_lives) * is_curved

    def start(self) -> Forecast:
        problem = self.problem
        points = np.zeros(self._shape) + np.append(problem.feasible, 0.0)
        multipliers = np.zeros((*self._shape[:2], len(problem.feasible_set.rows)))
        sums, kept = (
            Quadratics.empty(np.zeros(problem.size), self._sets),
            LATEST * bool(self._short),
        )
        latest, expansions = (
            np.full((kept, problem.size + 1), np.nan),
            np.zeros((self._short, kept, 2)),
        )
        spreads = np.zeros((self._sets, 2, problem.size))
        return Forecast(sums, points, multipliers, spreads, latest, expansions)

    def fits(self, forecast: Forecast) -> bool:
        """Whether it was made by a forecaster of this shape."""
        shapes = forecast.points.shape, len(forecast.sums.hessians), len(forecast.expansions)
        return shapes == (self._shape, self._sets, self._short)

    def most_state_bytes(self) -> int:
        features = 8 * KEPT * self.problem.size * self.refits  # Of the events whose errors it has.
        return features + sum(array.nbytes for array in arrays_in(self.start()))

    def follow(
        self,
        forecast: Forecast,
        events: Events,
        outside: Quadratics | None,
        penalty: int = 0,
        are_usable: bool = False,
        is_warm_up: bool = False,
    ) -> Followed:
        """Predict each event, and then learn it. `outside` has sums to solve with, such as other
        partitions', which fade as the forecast's own do."""
        from ..compiled import refitting  # Imports numba, which `check` can spare.

        features, targets = usual_layout(events.features), usual_layout(events.targets)
        if not forecast.n and self.problem.intercept and self.refits:
            sizes = np.maximum(abs(features).max(axis=1, initial=0), abs(targets))
            first = features[np.flatnonzero(sizes <= LARGEST_VALUE)[:1]]
            if outside or len(first):
                forecast.sums.origin = outside.origin if outside else self.problem.origin_of(first)
        own, size = forecast.sums, events.size
        others = outside.moved(own.origin) if outside else self._nothing
        fits = refitting.Fits(
            own.origin,
            own.hessians,
            own.moments,
            own.clocks,
            forecast.points,
            forecast.multipliers,
            forecast.spreads,
            forecast.latest,
            forecast.expansions,
            others.hessians,
            others.moments,
            others.clocks[:, WEIGHT].copy(),
        )
        predictions = np.empty((self._shape[0] * self._shape[1], size))
        used, sampled = np.full(size, are_usable), np.zeros(size, np.bool_)
        is_timed = self.problem.is_timed and events.times is not None
        times = usual_layout(events.times) if is_timed and events.times is not None else NO_TIMES
        own.clocks[:, OUTSIDE] = outside is not None
        objective = self._objective
        if is_warm_up:  # It has no stages, between which `newton` would fade the sums.
            objective = objective._replace(
                half_lives=self.half_lives.clip(max=self.problem.half_life)
            )
        forecast.n = refitting.follow(
            objective,
            self._limits,
            fits,
            refitting.Rows(features, targets, times, predictions, are_usable, used, sampled),
            self._room(),
            forecast.n,
            forecast.stride,
            penalty,
            outside is not None,
        )
        kept, own.clocks[:, OUTSIDE] = own.clocks[:, OUTSIDE].copy(), 0.0
        return Followed(predictions, used, sampled, kept)

    def solve(self, forecast: Forecast) -> None:
        """Once its sums have been replaced."""
        self.follow(forecast, Events.of(empty_table(self.problem.size)), self._nothing)

    def take_sums(
        self,
        forecast: Forecast,
        at: int,
        newton: Summary,
        point: Floats,
        times: tuple[float, float],
    ) -> None:
        """Replace one half-life's sums by `newton`'s. `times` are its base and its latest."""
        sums = newton.expansion.moved(point)
        if not forecast.spreads[at].any() and len(features := newton.held[:, :TARGET]):
            forecast.spreads[at] = features.mean(axis=0), features.var(axis=0)
        sums = sums.plus(sums.terms(self.problem, *exact(sums, newton.held)).totals())
        own, taken = forecast.sums, Quadratics.of(sums).moved(forecast.sums.origin)
        own.hessians[at], own.moments[at] = taken.hessians[0], taken.moments[0]
        own.clocks[at, [WEIGHT, BASE, NOW, ADDED, SINCE]] = sums.n, *times, 0.0, 0.0

    def _room(self) -> refitting.Room:
        from ..compiled.refitting import VECTORS, Room

        size, rows = self._shape[2] * self.refits, len(self.problem.feasible_set.rows)
        shapes = (size, size), (size, size), (VECTORS, size), (rows, size), (rows, rows), (2, rows)
        return Room(*map(np.zeros, shapes))

    @cached_property
    def _nothing(self) -> Quadratics:
        return Quadratics.empty(np.zeros(self.problem.size), self._sets)

    @property
    def _objective(self) -> refitting.Objective:
        """Never kept, as its address of the loss would mean nothing in another process."""
        from ..compiled.compiling import pointer_to
        from ..compiled.refitting import Objective

        problem, loss = self.problem, self.problem.loss
        return Objective(
            pointer_to(loss.derivatives).address if self.refits else 0,
            float(loss.parameter),
            loss.least_target,
            LARGEST_VALUE,
            bool(loss.target) and loss.link == "identity" and not loss.quadratic,
            loss.link != "identity",
            problem.smoothing is not None,
            self._predicts_all,
            -1 if problem.extras.weight is None else problem.extras.weight,
            loss.prior * problem.variance_inflation**2,
            float(PRIOR_EVENTS),
            loss.linear_term,
            self.half_lives,
            self.penalties,
        )

    @cached_property
    def _limits(self) -> refitting.Limits:
        from ..compiled.refitting import Limits

        problem, limits = self.problem, self.problem.feasible_set
        reach = math.inf if problem.intercept else 0.0
        terms = limits.linear, limits.absolute, limits.quadratic
        return Limits(
            np.insert(limits.bounds.lower, problem.size, -reach),
            np.insert(limits.bounds.upper, problem.size, reach),
            np.where(
                np.arange(problem.size + 1) < problem.size - len(problem.extras.columns), 1.0, 0.0
            ),
            *(usual_layout(np.pad(own, [(0, 0), (0, 1)])) for own in terms),
        )


def can_refit(problem: Problem) -> bool:
    """The kernel takes no function that is written in Python."""
    return problem.loss.compilable and not problem.feasible_set.smooth_rows

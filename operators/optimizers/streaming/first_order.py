"""Runs `sgd`, `dual_averaging` and `rda` over a stream. methods/ has their update rules.

Methods share iterates, which are saved under these names:

    sgd        SGD's
    dual       dual averaging's, which is also RDA's first iterate, x
    nesterov   dual averaging's under `equal_weights`
    manifold   RDA's second iterate, y. Where no constraint is curved, it is left out, as y = x
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from ...arrays import Bools, Floats, Ints
from ..inference.progress import Progress
from ..methods import rda
from ..methods.sample import Sample, most_rows
from ..methods.summary import Capacity
from ..problem.events import INFLUENCE, NUMBER, Events, empty_table
from ..problem.problem import Problem, centred
from ..solvers.projection import retract_average
from .averaging import Answer, add_stage, average, leave_out_of_sums, majority
from .iterate_state import AGE, IterateState, Rule, Stepper
from .moments import UNSEEN, Moments
from .per_round import RoundStepper, take_step
from .stage_means import StageMeans
from .stages import SHORTEST_STAGE, begin_stage, fade, new_iterate, prior_gradient
from .warm_up import Start, level, starts_exactly

SAMPLED = 3200
RESCALE_GROWTH = 4  # Step sizes are set again each time that a new feature is this much older.


class FirstOrderState(Struct, rename={"iterates": "tracks", "progress": "cards"}):
    """The state of the first-order methods on one stream: their iterates and progress."""

    moments: Moments
    iterates: dict[str, IterateState]
    progress: dict[str, Progress]
    """By method."""
    rescale_at: int = 0
    """The count of events at which the stage ends early, if that is still to come."""
    stages: StageMeans = field(default_factory=lambda: StageMeans(*np.zeros((3, 0))))
    sample: Sample | None = None
    """For correction.py, unless `newton` keeps one."""
    timed: Moments | None = None
    """Under a half-life by time, the moments in the events' exact weights. Those may leave a single
    event, which is too few to size steps by. So `moments` fade by count, at about the same pace."""

    @property
    def totals(self) -> Moments:
        """The sums in the weights that the fit is to give its events."""
        return self.timed or self.moments

    def remove(self, table: Floats) -> None:
        """Take these events out of the sums and the sample."""
        self.totals.remove(table)
        if own := self.sample:
            own.sample = own.sample[~np.isin(own.sample[:, NUMBER], table[:, NUMBER])]


class Roles(NamedTuple):
    """The iterates from which a method takes its active set and its average."""

    active_set: str
    average: str


class FirstOrder:
    """Runs the first-order methods of one fit over a stream, stage by stage."""

    def __init__(self, problem: Problem, methods: Sequence[str], equal_weights: bool) -> None:
        self.problem, self.feasible_set = problem, problem.feasible_set
        self._has_newton = "newton" in methods
        newton_samples = self._has_newton and Capacity.of(problem).sampled
        needs_own = set(methods) != {"newton"} and starts_exactly(problem) and not newton_samples
        most = most_rows(problem.size + 1)  # The spare column is room for the sums beside it.
        self.sampled = min(SAMPLED, most) if needs_own else 0
        """The size of their own sample. Wide fits have none, as it would be too small to help."""
        dual = "nesterov" if equal_weights else "dual"
        roles = {
            "sgd": Roles("sgd", "sgd"),
            "dual_averaging": Roles(dual, dual),
            "rda": Roles("dual", "manifold" if self.feasible_set.curved.any() else "dual"),
        }
        self.roles = {method: roles[method] for method in methods if method != "newton"}

    @cached_property
    def stepper(self) -> Stepper:
        if not (self.feasible_set.separable and self.problem.loss.compilable):
            return RoundStepper(self.problem)
        from .per_event import EventStepper  # Imports numba, which checking a pipeline can spare.

        return EventStepper(self.problem)

    def begin(self, events: Events, fit: Start | None) -> tuple[FirstOrderState, Floats]:
        """Start from the warm-up events' exact fit or, lacking one, by stepping through them.

        It also returns their slopes.
        """
        problem, n, (features, targets) = self.problem, events.size, events[:2]
        moments = Moments.empty(events, fit.origin if fit else problem.origin_of(features))
        shuffled = (features, targets) if fit else _shuffled_by_weight(events)
        point = fit.point if fit else level(problem, *shuffled, moments.origin)
        predictions = problem.predictions(point, features)
        slopes, curvatures = problem.derivatives(predictions, targets, features)
        state = FirstOrderState(moments, {}, {method: Progress(point, n) for method in self.roles})
        state.timed = deepcopy(moments) if problem.is_timed else None
        if self.sampled:
            state.sample = Sample(sample=empty_table(problem.size))
        self._remember(state, events, slopes, 0)
        state.stages = StageMeans.starting(moments)
        means = np.array([curvatures.sum(), slopes @ slopes]) / n
        self._start_iterates(state, point, means, n if fit else 0)
        if not fit:
            for name, iterate in state.iterates.items():
                self.stepper.advance(_rule(name, iterate), iterate, *shuffled, point)
        self.end_stage(state, n)
        for progress in state.progress.values():
            progress.changes = 0
        return state, slopes

    def restart(
        self, state: FirstOrderState, point: Floats, n: int, means: Floats | None = None
    ) -> None:
        """From the fit of all events so far, in place of iterates under other settings.

        Where there were none, `means` are those of the loss's curvature and its squared slope.
        """
        if means is None:
            old = next(iter(state.iterates.values()))
            means = np.array([old.curvature, old.noise])
        state.progress = {own: state.progress.get(own, Progress(point, n)) for own in self.roles}
        self._start_iterates(state, point, means, max(1, int(state.moments.n)))
        self.end_stage(state, n)

    def compile(self) -> None:
        if self.roles:
            events = Events(np.ones((2, self.problem.size)), *np.ones((3, 2)))
            self.begin(
                events._replace(weights=np.ones(2)) if self.problem.forgets else events, None
            )

    def learn(self, state: FirstOrderState, events: Events, n: int) -> Floats:
        """`n` events came before these. Returns the slopes that the first iterate found."""
        features, targets = events[:2]
        # Methods that average the same iterate publish the same point.
        points = {self.roles[method].average: p.published for method, p in state.progress.items()}
        steps = {
            name: self.stepper.advance(
                _rule(name, iterate), iterate, features, targets, points.get(name, iterate.theta)
            )
            for name, iterate in state.iterates.items()
        }
        for method, progress in state.progress.items():
            if not self._has_newton:  # Beside which the forecast is scored, for all methods.
                predictions = steps[self.roles[method].average].predictions
                progress.score(self.problem, predictions, targets, features)
            changes, last_change = steps[self.roles[method].active_set][:2]
            if changes:
                progress.count_changes(changes, n + last_change + 1)
        slopes = self.problem.capped_slopes(next(iter(steps.values())).slopes, targets, features)
        self._remember(state, events, slopes, n)
        return slopes

    def _remember(self, state: FirstOrderState, events: Events, slopes: Floats, n: int) -> None:
        """An event far from the usual ones, as one of a rare category is, is likelier sampled."""
        influences = state.moments.add(
            events._replace(weights=None) if state.timed else events, slopes
        )
        if state.timed:
            state.timed.add(events, slopes)
        if state.sample:
            influences += self.problem.intercept
            if events.weights is not None:
                influences *= events.weights
            drawn = state.sample.candidates(n, influences)
            table = events._replace(slopes=slopes).rows(drawn).table(n + drawn)
            table[:, INFLUENCE] = influences[drawn]
            state.sample.offer(table, self.sampled)

    def treat_as_constant(self, state: FirstOrderState, features: Bools) -> None:
        """A coefficient that was fitted to rounding errors is vast, and would explode as soon as
        its feature really moves."""
        start = self.problem.start(state.moments.origin)
        reset = np.append(features & ~self.feasible_set.members.any(axis=0), False)
        for iterate in state.iterates.values():
            iterate.theta, iterate.z = (np.where(reset, start, v) for v in iterate.iterate[:2])
            iterate.metric, iterate.theta_sum = iterate.metric * ~reset, iterate.theta_sum * ~reset
            if iterate.anchor is not None:
                iterate.anchor = np.where(reset, start, iterate.anchor)

    def rescale(self, state: FirstOrderState, n: int) -> None:
        """End the stage early, since a feature has left the range for which its steps were set."""
        iterate = next(iter(state.iterates.values()))
        is_long = iterate.steps > SHORTEST_STAGE * state.moments.n
        if is_long or n == state.rescale_at or _waking(state, iterate).any():
            self.end_stage(state, n, settles=False)

    def end_stage(self, state: FirstOrderState, n: int, settles: bool = True) -> None:
        """Add the stage to the averages, see which constraints have settled, and begin the next."""
        state.moments.reweigh()
        if settles:
            state.stages = state.stages.after_stage(state.moments)
        half_life = self.problem.half_life_among(state.totals.n)
        alike = {roles: method for method, roles in self.roles.items()}
        before = {roles: self._active_set(state, method) for roles, method in alike.items()}
        strayed = settles and "manifold" in state.iterates and _has_strayed(state)
        for name, iterate in state.iterates.items():
            self.stepper.finish_stage(_rule(name, iterate), iterate)
            add_stage(self.problem, iterate, n, half_life)
            if settles:
                iterate.settled = iterate.unchanged
                iterate.unchanged = np.ones_like(iterate.settled)
            if (waking := _waking(state, iterate)).any():
                self._wake(iterate, waking)
            begin_stage(self.problem, state.moments, iterate, bounces=name == "sgd")
            youngest = max(float(iterate.late_starts[:, AGE].min(initial=n)), RESCALE_GROWTH)
            state.rescale_at = n + int((RESCALE_GROWTH - 1) * youngest)
        if "manifold" in state.iterates:
            self._renew_manifold(state, strayed)
        for roles, first in alike.items():
            point = self.answer([state], first).point
            has_changed = (before[roles] != self._active_set(state, first)).any()
            for method in (method for method in self.roles if self.roles[method] == roles):
                state.progress[method].published = point
                if has_changed:
                    state.progress[method].count_changes(1, n)

    def fade_steps(self, state: FirstOrderState, factor: float) -> None:
        """Make the iterates, and the moments that size their steps, forget."""
        state.moments.fade(factor)
        state.stages = state.stages.faded(factor)
        for name, iterate in state.iterates.items():
            fade(iterate, factor)
            if self.problem.loss.prior:
                gradient = prior_gradient(self.problem, iterate, factor)
                take_step(
                    self.problem, _rule(name, iterate), iterate, gradient, iterate.learning_rate
                )

    def answer(self, states: Sequence[FirstOrderState], method: str) -> Answer:
        """Streams vote on the active set by their size, and their mean is retracted onto it."""
        feasible_set, counts = self.feasible_set, np.array([state.totals.n for state in states])
        active_set = majority([self._active_set(state, method) for state in states], counts)
        # SGD leaves a constraint as soon as it touches it, so its mean belongs on none.
        nowhere = np.zeros_like(active_set)
        resting = nowhere if method == "sgd" else active_set
        iterates = [state.iterates[self.roles[method].average] for state in states]
        means = np.array([average(feasible_set, iterate, resting) for iterate in iterates])
        mean, largest = counts / counts.sum() @ means, iterates[counts.argmax()]
        geometry = largest.metric, largest.multipliers
        theta = retract_average(feasible_set, mean, resting, *geometry)
        if theta is None:  # No point lies on all the constraints that won a vote.
            theta = retract_average(feasible_set, mean, nowhere, *geometry)
            theta = mean[:-1] if theta is None else theta
            active_set = feasible_set.active_set_at(theta)
        intercept = mean[-1] + (mean[:-1] - theta) @ largest.feature_means  # Predicts alike there.
        return Answer(np.append(theta, intercept), active_set)

    def _wake(self, iterate: IterateState, features: Bools) -> None:
        """These were constant until now. Whatever error the intercept has at this moment would
        stay in their coefficients, so it is moved to its average."""
        if self.problem.intercept and iterate.block_lengths.size:
            mean = average(self.feasible_set, iterate, np.zeros_like(iterate.active_set))
            shift = centred(mean, iterate.feature_means)[-1] - iterate.theta[-1]
            iterate.theta[-1] += shift
            iterate.z[-1] += shift
        leave_out_of_sums(iterate, features)

    def _renew_manifold(self, state: FirstOrderState, strayed: bool) -> None:
        """RDA's second step: x's settled constraints are the manifold for y's next stage."""
        x, y = state.iterates["dual"], state.iterates["manifold"]
        active_set, summed_rates = x.reported_active_set(), x.learning_rate * state.moments.n
        if strayed or y.lazy or not rda.is_curved(self.feasible_set, active_set):  # y = x
            y = replace(deepcopy(x), block_lengths=y.block_lengths, block_sums=y.block_sums)
        if rda.is_curved(self.feasible_set, active_set):
            manifold = rda.identify(
                self.feasible_set, x.iterate, active_set, y.metric, summed_rates
            )
            y.move_to(manifold.take_up(y.iterate, y.metric))
            y.lazy, y.active_set, y.metric = False, manifold.active_set, manifold.metric
        state.iterates["manifold"] = y

    def _start_iterates(self, state: FirstOrderState, point: Floats, means: Floats, n: int) -> None:
        """At `point`, as if they had stood there for n events."""
        names = dict.fromkeys(name for roles in self.roles.values() for name in roles)
        state.iterates = {
            name: new_iterate(
                self.problem, state.moments, point, means, name != "sgd", name == "nesterov"
            )
            for name in names
        }
        for iterate in state.iterates.values():
            iterate.steps, iterate.theta_sum = n, n * iterate.theta
            iterate.derivative_sums = n * means

    def _active_set(self, state: FirstOrderState, method: str) -> Ints:
        return state.iterates[self.roles[method].active_set].reported_active_set()


def _waking(state: FirstOrderState, iterate: IterateState) -> Bools:
    """The features that take no steps for having been constant, and have now moved."""
    return np.asarray((iterate.metric[:-1] == 0) & (state.moments.sums[1] > UNSEEN))


def _has_strayed(state: FirstOrderState) -> bool:
    x, y = state.iterates["dual"], state.iterates["manifold"]
    variance = x.learning_rate * x.noise / x.curvature / 2
    means = x.theta_sum / x.steps, y.theta_sum / y.steps
    return rda.has_strayed(*means, x.metric, variance, y.recent_sums[1:])


def _shuffled_by_weight(events: Events) -> tuple[Floats, Floats]:
    """Features and targets, each as often as its weight says, so that their order does not show."""
    order = np.random.default_rng(0).permutation(events.size)
    if events.weights is not None:
        order = events.weights.cumsum().searchsorted((order + 0.5) * events.weights.mean())
    return events.rows(order)[:2]


def _rule(name: str, iterate: IterateState) -> Rule:
    return "dual_averaging" if iterate.lazy else "rda" if name == "manifold" else "sgd"

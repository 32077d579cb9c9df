"""Runs the chosen methods side by side on arrays of events.

The first events, the warm-up, are kept and fitted exactly. The stream then falls into stages, each
of which makes it 19% longer. Between stages, `newton` moves and the other methods get a new
learning rate. Stages end at fixed counts of events, so that batching changes no result.

Least squares by `newton` is exact whatever the stages. Where nothing else depends on them, its
first stages double the stream, since ending them is most of what a young fit costs.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from ...arrays import Bools, Floats
from ...codes import SkipCause
from ..problem.events import SLOPE, TIME, WEIGHT, Events, empty_table, values_in
from ..problem.half_lives import MOST_HALF_LIVES, VOTES
from ..problem.problem import REMEMBERED_HALF_LIVES, Problem
from ..solvers.feasibility import feasible_point
from . import warm_up
from .clock import Clock
from .columns import usual_layout
from .first_order import FirstOrder
from .forecast import WIDEST
from .screening import HIGHEST, LOWEST, Screen
from .second_order import NewtonState
from .state import EarlierFit, Fit

STAGE_GROWTH = 2**0.25
LONGEST_DOUBLING = 4096
STAGES = 4  # In a half-life.
CACHED_VALUES = 2**19  # All methods see this many values before the next are loaded.


class Fitter:
    """Learns a dense fit from arrays of events: screens them, warms up, and runs each method.

    `valid` has the lowest and the highest real value of each feature and of the target. Where both
    are finite, no value of that column is taken for wild.
    """

    def __init__(
        self, problem: Problem, methods: Sequence[str], equal_weights: bool, valid: Floats
    ) -> None:
        self.problem, self.methods, self.valid = problem, methods, valid
        self.equal_weights = equal_weights
        self.trusted: Bools = np.isfinite(valid[0]) & np.isfinite(valid[1])
        self.events_at_once = max(256, CACHED_VALUES // problem.size)
        self.first_order = FirstOrder(problem, methods, equal_weights)
        # Stages also review the active set, fade the sums, and renew a wide fit's predictions.
        needs_stages = problem.feasible_set.named or problem.forgets or problem.size > WIDEST
        self._doubles = problem.loss.quadratic and not (self.first_order.roles or needs_stages)

    def start(self) -> Fit:
        size = self.problem.size
        return Fit(0, warm_up.warm_up_length(self.problem), empty_table(size), Screen.empty(size))

    def update(self, state: Fit, events: Events) -> list[int]:
        """Learn from the events whose values are usable. Returns the rows that were set aside."""
        start, wild, least_target = 0, list[int](), self.problem.loss.least_target
        while start < events.size:
            stop = start + min(self.events_at_once, state.stage_end - state.n)
            piece = events.rows(slice(start, stop))
            piece = Events(usual_layout(piece.features), usual_layout(piece.targets), *piece[2:])
            if state.warming_up:
                self._warm_up(state, piece.rows(state.screen.usable(piece, least_target)))
                start += piece.size
                continue
            admitted = state.screen.admit(piece, self.trusted, least_target, state.n)
            learned = admitted.events
            if state.first_order and admitted.woken is not None and admitted.woken.any():
                self._learn(state, learned.rows(slice(-1)), False)
                self.first_order.treat_as_constant(state.first_order, admitted.woken)
                learned = learned.rows(slice(-1, None))
            self._learn(state, learned, admitted.novel)
            if admitted.novel:
                self._learn(state, Events.of(state.screen.release(self.trusted)), True)
            wild += [start + row for row in admitted.wild]
            start += admitted.consumed
        return wild

    def adapt(self, state: Fit) -> None:
        """Take up new constraints or valid ranges. `newton`'s sums still hold, less any events that
        it can take out, and the other methods start from its fit."""

        def invalid(table: Floats) -> Bools:
            values = values_in(table)
            outside = (values < self.valid[LOWEST]) | (values > self.valid[HIGHEST])
            return np.asarray(outside.any(axis=1))

        screen, aside = state.screen, invalid(state.screen.set_aside)
        removed = (
            state.newton.remove(invalid) if state.newton else state.warm_up[invalid(state.warm_up)]
        )
        state.warm_up = state.warm_up[~invalid(state.warm_up)]
        screen.set_aside = screen.set_aside[~aside]
        screen.count(SkipCause.WILD, -aside.sum())
        screen.count(SkipCause.OUT_OF_RANGE, aside.sum() + len(removed))
        state.n -= len(removed)
        if state.warming_up:
            return
        if state.newton:  # Without it, what was out of range is still in the fit.
            screen.extremes[LOWEST] = np.maximum(screen.extremes[LOWEST], self.valid[LOWEST])
            screen.extremes[HIGHEST] = np.minimum(screen.extremes[HIGHEST], self.valid[HIGHEST])
        if state.newton and not state.n:
            state.newton = state.first_order = state.clock = None
            state.stage_end = self.start().stage_end
        elif state.newton:
            state.newton.reconstrain(self.problem, state.n)
            if state.first_order:
                state.first_order.remove(removed)
                self.first_order.restart(state.first_order, state.newton.expansion.point, state.n)
        if not state.warming_up:
            self._learn(state, Events.of(screen.release(self.trusted)), True)

    def without(self, features: Sequence[int]) -> Fitter:
        """For the smaller model, in which these coefficients stay at 0 if the constraints allow."""
        if not features:
            return self
        problem, valid = self.problem, self.valid.copy()
        valid[:, features] = [[-math.inf], [math.inf]]
        part = problem.feasible_set.without(features)
        if (feasible := feasible_point(part)) is not None:
            problem = dataclasses.replace(problem, feasible_set=part, feasible=feasible)
        return Fitter(problem, self.methods, self.equal_weights, valid)

    @cached_property
    def by_newton(self) -> Fitter:
        """For the same problem, with no other method."""
        return Fitter(self.problem, ["newton"], False, self.valid)

    def cut_warm_up_short(self, state: Fit) -> None:
        """For a stream that will get no more events."""
        state.warm_up = state.screen.screen_warm_up(state.warm_up, self.trusted)
        state.n = len(state.warm_up)
        self._end_warm_up(state)
        self._end_stage(state, is_warm_up=True)

    def earlier_fits(self, state: Fit) -> list[EarlierFit]:
        """Those of the state, faded by the events since, under a half-life in events."""
        if math.isinf(self.problem.half_life):
            return state.earlier
        for own in (earlier := deepcopy(state.earlier)):
            half_lives = (state.n - own.faded_at) / self.problem.half_life
            self.fade_all(own.fit, 0.5 ** min(half_lives, MOST_HALF_LIVES))
        return earlier

    def fade_all(self, state: Fit, factor: float) -> None:
        """Its sums, with those that size the steps of the first-order methods."""
        state.fade(factor)
        if own := state.first_order:
            own.moments.fade(factor)
            own.stages = own.stages.faded(factor)

    def pooled_warm_up(self, table: Floats, is_solved_later: bool = False) -> Fit:
        """The events of streams that are still warming up, fitted as one. No stage follows."""
        pooled = replace(self.start(), stage_end=0)
        pooled.warm_up = pooled.screen.screen_warm_up(table, self.trusted)
        pooled.n = len(pooled.warm_up)
        if pooled.n:
            self._end_warm_up(pooled, goes_on=False, is_solved_later=is_solved_later)
            self._fade_by_count(pooled)
        return pooled

    def at_present(self, state: Fit) -> Fit:
        """The state as it is read, under a half-life by time. It takes fewer events to move the
        clock of this copy than the stream's own, since a mistake here does not last."""
        if len(state.warm_up):
            clock, table = Clock.start(self.problem.half_life_seconds, state.warm_up)
            return replace(state, warm_up=np.vstack([table, clock.release(VOTES)]), clock=clock)
        if state.clock and state.clock.has_moved_on(VOTES):
            state = deepcopy(state)
            assert state.clock
            self._learn_believed(state, Events.of(state.clock.release(VOTES)), False)
        return state

    def caught_up(self, state: Fit, latest: float) -> Fit:
        """The same, with the events that were ahead only of its own quiet stream."""
        if not (state.clock and state.clock.has_waited_for(latest)):
            return state
        state = deepcopy(state)
        assert state.clock
        state.clock.latest = max(state.clock.latest, latest)
        if len(released := state.clock.release(VOTES)) and len(state.warm_up):
            state.warm_up = np.vstack([state.warm_up, released])
        else:
            self._learn_believed(state, Events.of(released), False)
        return state

    def _warm_up(self, state: Fit, events: Events) -> None:
        weights = np.exp2(np.arange(-events.size, 1.0) / self.problem.half_life)
        state.fade(weights[0])
        state.warm_up = np.vstack([state.warm_up, events._replace(weights=weights[1:]).table()])
        if len(state.warm_up) == state.stage_end:
            state.warm_up = state.screen.screen_warm_up(state.warm_up, self.trusted)
        state.n = len(state.warm_up)
        if state.n == state.stage_end:
            self._end_warm_up(state)
            self._end_stage(state, is_warm_up=True)

    def _learn(self, state: Fit, events: Events, novel: bool) -> None:
        self._learn_believed(state, state.clock.admit(events) if state.clock else events, novel)

    def _learn_believed(self, state: Fit, events: Events, novel: bool) -> None:
        while events.size:
            rescale_at = state.first_order.rescale_at if state.first_order else 0
            room = min(end for end in (state.stage_end, rescale_at) if end > state.n) - state.n
            now = self._weighed(state, events.rows(slice(room)))
            events = events.rows(slice(now.size, None))
            if state.first_order:
                now = now._replace(slopes=self.first_order.learn(state.first_order, now, state.n))
            if state.newton:
                state.newton.learn(self.problem, now)
            state.n += now.size
            if state.n == state.stage_end:
                self._end_stage(state)
                if len(table := state.screen.release(self.trusted)):
                    released = Events.of(table)
                    events = events.followed_by(
                        (state.clock.admit(released) if state.clock else released).table()
                    )
            elif state.first_order and (state.n == rescale_at or (novel and not events.size)):
                self.first_order.rescale(state.first_order, state.n)

    def _weighed(self, state: Fit, events: Events) -> Events:
        """Under a half-life by time: the first events, up to the clock's next step."""
        if not (clock := state.clock) or (times := events.times) is None:
            return events
        if times[0] > clock.now:
            state.fade(clock.move_to(clock.step_after(times[0])))
        count = int((times > clock.now).argmax()) or events.size
        weights = clock.weights(times[:count])
        clock.remembered += float(weights.sum())
        return events.rows(slice(count))._replace(weights=weights)

    def _end_stage(self, state: Fit, is_warm_up: bool = False) -> None:
        half_life = self.half_life(state)
        state.stage_end = stage_end_after(state.n, half_life)
        if self._doubles:
            state.stage_end = max(state.stage_end, state.n + min(state.n, LONGEST_DOUBLING))
        if state.newton:
            state.newton.memory = REMEMBERED_HALF_LIVES * half_life if state.clock else 0.0
            state.newton.end_stage(self.problem, state.n)
        if state.first_order and not is_warm_up:
            self.first_order.end_stage(state.first_order, state.n)
        self._fade_by_count(state)

    def half_life(self, state: Fit) -> float:
        """In events."""
        return self.problem.half_life_among(state.clock.remembered if state.clock else 0.0)

    def _fade_by_count(self, state: Fit) -> None:
        """All at once, by as much as the coming stage is long."""
        if self.problem.forgets:
            half_life = self.half_life(state)
            factor = 0.5 ** ((stage_end_after(state.n, half_life) - state.n) / half_life)
            if state.first_order:
                self.first_order.fade_steps(state.first_order, factor)
            if not state.clock:
                state.fade(factor)

    def _end_warm_up(self, state: Fit, goes_on: bool = True, is_solved_later: bool = False) -> None:
        """One that `goes_on` is a stream's own, and no copy that is only read."""
        table, state.warm_up = state.warm_up, state.warm_up[:0].copy()
        state.screen.observe(Events.of(table))
        if self.problem.is_timed:
            state.clock, table = Clock.start(self.problem.half_life_seconds, table, goes_on)
            table[:, WEIGHT], state.n = state.clock.weights(table[:, TIME]), len(table)
            state.clock.remembered = float(table[:, WEIGHT].sum())
            for own in state.earlier:  # Events that had no time take that of the first ones since.
                own.fit.clock = own.fit.clock or state.clock.at_start_of(table)
        weights = table[:, WEIGHT].copy() if self.problem.forgets else None
        events = Events.of(table)._replace(weights=weights)
        narrow, fit = warm_up.starts_exactly(self.problem), None
        if is_solved_later and self.problem.loss.quadratic and not self.first_order.roles:
            origin = self.problem.origin_of(events.features)  # One step will do, from any point.
            fit = warm_up.Start(origin, self.problem.start(origin))
        elif narrow or "newton" in self.methods:
            fit = warm_up.fit(self.problem, events.features, events.targets, goes_on)
        if self.first_order.roles:
            state.first_order, table[:, SLOPE] = self.first_order.begin(
                events, fit if narrow else None
            )
        if fit and "newton" in self.methods:
            state.newton = NewtonState.begin(self.problem, table, fit)


def stage_end_after(n: int, half_life: float) -> int:
    """`half_life` is in events."""
    return math.ceil(min(n * STAGE_GROWTH, n + half_life / STAGES))

"""Learns a dense fit's events beside their forecast, and makes the model that is served."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from functools import cache, cached_property

import numpy as np
from msgspec.structs import replace

from ...arrays import Floats
from ...codes import SkipCause
from ...contract import Outcome
from ...findings import ErrorQuantiles, Finding, Served
from ...protocols import Lineage, View
from ..compiled.refit_clocks import BASE, NOW
from ..inference.progress import Progress
from ..inference.residuals import Part, Residuals, inherited
from ..methods.expansion import Expansion
from ..problem.events import Events
from ..problem.layout import Layout
from ..problem.problem import Problem, centred
from ..streaming.conversion import newton_from
from ..streaming.editing import edited
from ..streaming.fitter import STAGE_GROWTH, Fitter
from ..streaming.forecast import WIDEST, Followed, Forecast, Forecaster, can_refit
from ..streaming.quadratics import Quadratics
from ..streaming.reading import FitReader
from ..streaming.state import Fit, Race
from .models import READY, Model, Models
from .prior import leaning_on

SAMPLED_IN_STAGE, LONGEST_STRIDE = 512, 1024
WARM_UP_GROWTH = 1.5  # Between exact fits of a warm-up.
PRIOR_RENEWAL = 0.2  # By this share, a young fit's events grow before its prior is weighed anew.


class Server:
    """Runs one dense fit: each event is predicted as `/predict` would, and then learned."""

    is_scoring = False
    """Whether the predictions are published, and so must use all partitions and any parent."""
    rivals = 0
    """How many more fits than one a state may hold."""

    def __init__(self, reader: FitReader, keeps_errors: bool, privacy_cost: float) -> None:
        """`privacy_cost` is about how many private reports say as much as one target."""
        self.reader, self.fitter, self.problem = reader, reader.fitter, reader.problem
        self._keeps_errors, self.models = (
            keeps_errors,
            Models(self.problem, self.candidate, privacy_cost),
        )

    @cached_property
    def forecaster(self) -> Forecaster:
        problem, has_newton = self.problem, "newton" in self.fitter.methods
        widest = 10 * WIDEST if self.is_scoring else WIDEST
        # `newton` fades by count only between stages, which is when its sums are taken.
        half_life = min(problem.half_life_seconds, math.inf if has_newton else problem.half_life)
        refits = can_refit(problem) and problem.size <= widest
        return Forecaster(
            problem,
            [half_life],
            np.array([[problem.l1, problem.ridge]]),
            refits,
            has_newton or refits or self.is_scoring,
        )

    def most_state_bytes(self) -> int:
        """Of what it adds to a fit's state."""
        return self.forecaster.most_state_bytes() + 5120

    def candidate(self, states: Sequence[Fit]) -> tuple[FitReader, Sequence[Fit]]:
        """What is shown and served of these states, and its reader."""
        return self.reader, states

    def read(self, states: Sequence[Fit]) -> list[Finding]:
        return self.reader.read(states)

    def skips(self, states: Sequence[Fit]) -> Counter[SkipCause]:
        return self.reader.skips(states)

    def point(self, states: Sequence[Fit], method: str, rough: bool) -> Floats | None:
        """The coefficients and intercept alone, which cost much less than a finding."""
        reader, fits = self.candidate(states)
        return reader.point(fits, method, rough)

    def update(self, state: Fit, events: Events, view: View[Fit]) -> Outcome:
        self._forecast(state)
        others, find_parent = [own for own in view.states if own.forecast], cache(view.parent)
        outside, elsewhere = self._outside(state, others, events), sum(own.n for own in others)
        predictions = np.full(events.size, np.nan) if self.is_scoring else None
        start, wild, may_lean = 0, list[int](), self.is_scoring and self.forecaster.refits
        while start < events.size:
            length, known, sums = self._room(state), elsewhere + state.n, outside
            prior = self.models.prior([state, *others], find_parent) if may_lean else None
            if self._renews(state):
                length = min(length, self._renew_warm_up(state, prior and prior[0]))
            if prior:
                length = min(length, max(4, int(PRIOR_RENEWAL * known)))
                sums, known = self._with_prior(outside, prior[0], known), known + prior[1]
            piece = events.rows(slice(start, start + length))
            u, rows, kept = self._follow(state, piece, sums, others, known)
            if predictions is not None:
                predictions[start : start + piece.size] = self.problem.loss.scores(u)
            if outside:
                outside.fade(kept)
            wild += [start + row for row in rows]
            start += piece.size
        return Outcome(wild, predictions)

    def adapt(self, state: Fit) -> None:
        """Carry on from a state that was saved under other settings."""
        self.fitter.adapt(state)
        self.restart_forecast(state)

    def migrate(self, state: Fit, old: Server, layout: Layout, categories: Sequence[int]) -> Fit:
        """The state to go on from after an edit, given the `old` server's, which is used up."""
        fit = self._carried(state, old, self.fitter, layout, categories)
        fit.forecast, fit.race = state.forecast, self._carried_race(state, old, layout, categories)
        self.restart_forecast(fit)
        return fit

    def source_of(self, state: Fit, problem: Problem) -> tuple[Fit, Fitter]:
        """The fit from which one for this problem is best made, and its fitter."""
        return state, self.fitter

    def restart_forecast(self, state: Fit) -> Forecast:
        """From what the fit holds, as after an edit. Its errors so far are kept."""
        earlier, state.forecast = state.forecast, (forecast := self.forecaster.start())
        if earlier:  # Its features may have had another layout.
            forecast.residuals = replace(earlier.residuals, features=forecast.residuals.features)
        if len(table := self._whole_events(state)):
            forecast.n = state.n - len(table)
            if self.forecaster.refits:
                forecast.sums.origin = self.problem.origin_of(Events.of(table).features)
            self.forecaster.follow(forecast, Events.of(table), None, is_warm_up=state.warming_up)
        forecast.n = state.n
        self._end_piece(state, not state.warming_up)
        if self.forecaster.refits and state.first_order and not state.newton:
            point = self.reader.point([replace(state, earlier=[])], self.fitter.methods[0])
            assert point is not None
            sums = newton_from(state.first_order, self.problem, point, state.n)
            forecast.move_origin(sums.expansion.origin)
            self.forecaster.take_sums(forecast, 0, sums, point, times_of(state))
            self.forecaster.solve(forecast)
        return forecast

    def served(self, findings: Sequence[Finding], lineage: Lineage[Fit]) -> list[Finding]:
        names, places = self.reader.findings.names, self.reader.findings.places
        model = self.models.of(lineage) if self.models.leans(lineage) else None
        named = model and dict(zip(names, model.point[places].tolist(), strict=True))

        def of(found: Finding) -> Served:
            own = Model(np.array([own.value or 0 for own in found.estimates.values()]), found.n)
            has_ridge = bool((found.chosen or {}).get("ridge", self.problem.ridge))
            return Served((model or own).is_ready(has_ridge), named, self.errors(lineage))

        return [replace(found, served=of(found)) for found in findings]

    def errors(self, lineage: Lineage[Fit]) -> ErrorQuantiles | None:
        return inherited(lineage, self._errors) if self._keeps_errors else None

    def _carried(
        self, state: Fit, old: Server, new: Fitter, layout: Layout, categories: Sequence[int]
    ) -> Fit:
        source, fitter = old.source_of(state, new.problem)
        return edited(alone(source), fitter, new, layout, categories)

    def _carried_race(
        self, state: Fit, old: Server, layout: Layout, categories: Sequence[int]
    ) -> Race | None:
        return None

    def _forecast(self, state: Fit) -> Forecast:
        if state.forecast and self.forecaster.fits(state.forecast):
            return state.forecast
        return self.restart_forecast(state)

    def _renews(self, state: Fit) -> bool:
        """Whether its predictions are wanted during a warm-up, when a curved loss's expansions are
        made at points that are far from the fit."""
        is_wanted = self.forecaster.refits and (self.is_scoring or self._keeps_errors)
        return is_wanted and state.warming_up and not self.problem.loss.quadratic

    def _renew_warm_up(self, state: Fit, prior: Expansion | None) -> int:
        """If it is time, expand all the events at their fit. Returns the events until the next."""
        forecast = self._forecast(state)
        if state.n >= forecast.renew_at:
            first = READY * len(self.reader.findings.names)
            forecast.renew_at = max(first, math.ceil(WARM_UP_GROWTH * state.n))
            fit = self.fitter.by_newton.pooled_warm_up(state.warm_up)
            if newton := fit.newton:
                point = leaning_on(self.problem, prior, [newton]).point if prior else None
                point = newton.expansion.point if point is None else point
                self.forecaster.take_sums(forecast, 0, newton, point, times_of(fit))
                forecast.points[0, 0] = centred(point, forecast.sums.origin)
        return forecast.renew_at - state.n

    def _follow(
        self, state: Fit, events: Events, sums: Quadratics | None, others: Sequence[Fit], known: int
    ) -> tuple[Floats, list[int], Floats]:
        """Predict and learn events within one stage, given `sums` and what is `known` of so many.

        Returns their predictions, the rows that were set aside, and what is left of `sums`.
        """
        forecast, problem = self._forecast(state), self.problem
        n, stage_end, was_warming_up = state.n, state.stage_end, state.warming_up
        progress = self._scored(state)
        # A copy, since the stage may end and publish another point.
        scored = replace(progress[0]) if progress else None
        may_release = len(state.screen.set_aside) or state.clock or was_warming_up
        if wild := self._learn(state, events):
            events = events._replace(targets=events.targets.copy())
            events.targets[wild] = np.nan
        are_usable = not (may_release or wild) and state.n == n + events.size
        followed = self.forecaster.follow(
            forecast, events, sums, self._penalty(state), are_usable, was_warming_up
        )
        u, (_, used, sampled, kept) = self._chosen(state, events, followed, others), followed
        if scored:
            rows = slice(None) if used.all() else used
            own = problem.smoothing.unrounded(events) if problem.smoothing else events
            scored.score(problem, u[rows], own.targets[rows], own.features[rows])
            for each in progress:
                each.loss, each.predicted = scored.loss, scored.predicted
        if was_warming_up and not self.forecaster.refits:
            u[:] = np.nan
        elif known < (needed := READY * (1 if problem.ridge else len(self.reader.findings.names))):
            u[known + np.cumsum(used) - used < needed] = np.nan
        if (weight := problem.extras.weight) is not None:
            sampled &= events.features[:, weight] > 0
        if self._keeps_errors and len(checked := np.flatnonzero(sampled)):
            responses = problem.loss.finite_response(u[checked])
            features = events.features[checked] if self.forecaster.refits else None
            are_counts = problem.loss.link == "log"
            forecast.residuals.add(responses, events.targets[checked], are_counts, features)
        if was_warming_up and state.n < n + used.sum():
            self._after_screening(state)
        self._end_piece(state, state.stage_end != stage_end)
        return u, wild, kept

    def _scored(self, state: Fit) -> list[Progress]:
        """Of the methods whose loss is that of the forecast, which is fresher than their own."""
        scored = [state.newton.progress] if state.newton else []
        if state.first_order and (scored or self.forecaster.refits):
            scored += state.first_order.progress.values()
        return scored

    def _room(self, state: Fit) -> int:
        """How many events may be learned in one piece."""
        return min(self.fitter.events_at_once, state.stage_end - state.n)

    def _learn(self, state: Fit, events: Events) -> list[int]:
        """Returns the rows that were set aside."""
        return self.fitter.update(state, events)

    def _penalty(self, state: Fit) -> int:
        return 0

    def _chosen(
        self, state: Fit, events: Events, followed: Followed, others: Sequence[Fit]
    ) -> Floats:
        """Of the candidates' predictions, those that are served."""
        return np.asarray(followed.predictions[0])

    def _place(self, states: Sequence[Fit]) -> tuple[int, int]:
        """Of the served half-life and penalty, in a forecast."""
        return 0, 0

    def _whole_events(self, state: Fit) -> Floats:
        return state.warm_up

    def _after_screening(self, state: Fit) -> None:
        """Wild values were found among the first events, which the forecast had learned."""
        self.restart_forecast(state).residuals = Residuals.empty()

    def _end_piece(self, state: Fit, ends_stage: bool) -> None:
        if not (ends_stage and (forecast := state.forecast)):
            return
        if state.newton:
            point = state.newton.expansion.point
            forecast.move_origin(state.newton.expansion.origin)
            if self.forecaster.refits:
                self.forecaster.take_sums(forecast, 0, state.newton, point, times_of(state))
            forecast.points[0, 0] = centred(point, forecast.sums.origin)
        elif state.first_order and not self.forecaster.refits:
            forecast.points[0, 0] = state.first_order.progress[self.fitter.methods[0]].published
        # A stage that doubles the stream is sampled as densely as the usual one that ends with it.
        length = min(state.stage_end - state.n, math.ceil(state.stage_end * (1 - 1 / STAGE_GROWTH)))
        strides = length // SAMPLED_IN_STAGE * (not self.is_scoring)
        forecast.stride = min(1 << max(strides.bit_length() - 1, 0), LONGEST_STRIDE)

    def _outside(self, state: Fit, others: Sequence[Fit], events: Events) -> Quadratics | None:
        """The other partitions' sums, as they weigh beside this one's."""
        forecaster = self.forecaster
        others = [o for o in others if o.n and o.forecast and forecaster.fits(o.forecast)]
        if not (others and forecaster.refits and state.forecast):
            return None
        own, sums = state.forecast.sums, [o.forecast.sums for o in others if o.forecast]
        factors = self._weights([state, *others])
        factors = factors[1:] / np.maximum(factors[0], 1e-3)
        if self.problem.is_timed and events.times is not None:
            # This partition may have been idle, or the others may be far ahead in a backlog.
            latest = np.max([other.clocks[:, NOW] for other in sums], axis=0)
            now = np.minimum(latest, np.fmin.reduce(events.times[:8], initial=np.inf))
            now = np.maximum(now, own.clocks[:, NOW]) if state.forecast.n else now
            own.fade(np.exp2(np.minimum((own.clocks[:, BASE] - now) / forecaster.half_lives, 1)))
            own.clocks[:, BASE] = own.clocks[:, NOW] = now
            ages = np.array([now - other.clocks[:, BASE] for other in sums])
            factors = factors * np.exp2(np.minimum(-ages / forecaster.half_lives, 1))
        total = Quadratics.empty(
            own.origin if state.forecast.n else sums[0].origin, len(own.clocks)
        )
        for other, factor in zip(sums, factors, strict=True):
            total.add(other, factor)
        return total

    def _weights(self, states: Sequence[Fit]) -> Floats:
        """By which each partition's sums count, for each half-life."""
        return np.ones((len(states), 1))

    def _with_prior(self, outside: Quadratics | None, prior: Expansion, n: int) -> Quadratics:
        count = len(half_lives := self.forecaster.half_lives)
        total = Quadratics.empty(prior.origin, count)
        total.add(Quadratics.of(prior), np.exp2(-n / half_lives * (not self.problem.is_timed)))
        if outside:
            total.add(outside, np.ones(count))
        return total

    def _errors(self, lineage: Lineage[Fit]) -> list[Part]:
        """Each partition's errors are of a fit that knew the others late or never."""
        states = lineage.states
        forecasts = [own.forecast for own in states if own.forecast and own.forecast.residuals.n]
        is_merged = len(states) > 1 and forecasts and self.forecaster.refits
        if not (is_merged and (model := self.models.of(lineage))):
            return [Part(own.residuals, weight=own.n or 1) for own in forecasts]
        place = self._place(states)
        return [_beside(own, place, model.point) for own in filter(self.forecaster.fits, forecasts)]


def alone(state: Fit) -> Fit:
    """A copy of its own fit, without its forecast and its rivals."""
    return deepcopy(replace(state, forecast=None, race=None))


def times_of(fit: Fit) -> tuple[float, float]:
    """When an event weighs 1 in its sums, and its latest time. Without a clock, they are counts."""
    return (fit.clock.now, fit.clock.latest) if fit.clock else (fit.n, fit.n)


def _beside(forecast: Forecast, place: tuple[int, int], point: Floats) -> Part:
    """Its errors, with the gap between its predictions and those of the served point."""
    residuals, origin = forecast.residuals, forecast.sums.origin
    gap = forecast.points[place] - centred(point, origin)
    # The mean stands in for features that were not kept, as those from before an edit.
    features = np.tile(forecast.sums.mean(place[0]), (len(residuals.errors), 1))
    if kept := len(residuals.features):
        features[-kept:] = residuals.features
    gaps = (features - origin) @ gap[:-1] + gap[-1]
    # If an edit began the stream again, the older errors were made by another fit than this.
    gaps[: max(len(gaps) - forecast.n, 0)] = 0.0
    return Part(residuals, gaps, forecast.n or 1)

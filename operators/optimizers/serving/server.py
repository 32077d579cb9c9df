"""Learns a dense fit's events beside their forecast, and makes the model that is served."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache, cached_property

import numpy as np
from msgspec.structs import replace

from ...arrays import Floats
from ...codes import SkipCause
from ...contract import Outcome
from ...findings import ErrorQuantiles, Finding, Served
from ...protocols import Lineage, View
from ..compiled.refit_clocks import BASE, NOW, OUTSIDE
from ..inference.pooled_fit import PooledFit
from ..inference.residuals import Part, Residuals, inherited
from ..methods.expansion import Expansion
from ..problem.events import Events
from ..problem.layout import Layout
from ..problem.problem import Problem, centred
from ..streaming.conversion import newton_from
from ..streaming.editing import edited
from ..streaming.fitter import Fitter
from ..streaming.forecast import Followed, Forecast, Forecaster, can_refit
from ..streaming.quadratics import Quadratics
from ..streaming.reading import FitReader
from ..streaming.state import Fit, Race
from . import parent as parents
from .parent import Model

WIDEST = 100  # Features. Beyond, refitting within a stage would cost as much as `newton` itself.
SAMPLED_IN_STAGE, LONGEST_STRIDE = 512, 1024
PRIOR_RENEWAL = (
    0.2  # The share by which a young fit's events grow before its prior is weighed anew.
)

FindParent = Callable[[], Lineage[Fit] | None]


class Server:
    """Runs one dense fit: each event is predicted as `/predict` would, and then learned."""

    is_scoring = False
    """Whether the predictions are published, and so must use all partitions and any parent."""
    rivals = 0
    """How many more fits than one a state may hold."""

    def __init__(self, reader: FitReader, keeps_errors: bool) -> None:
        self.reader, self.fitter, self.problem = reader, reader.fitter, reader.problem
        self._keeps_errors = keeps_errors

    @cached_property
    def forecaster(self) -> Forecaster:
        problem, has_newton = self.problem, "newton" in self.fitter.methods
        widest = 10 * WIDEST if self.is_scoring else WIDEST * has_newton
        # `newton` fades by count only between stages, which is when its sums are taken.
        half_life = min(problem.half_life_seconds, math.inf if has_newton else problem.half_life)
        refits = can_refit(problem) and problem.size <= widest
        return Forecaster(problem, [half_life], np.array([[problem.l1, problem.ridge]]), refits)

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
        forecast, others = self._forecast(state), [own for own in view.states if own.forecast]
        outside, find_parent = self._outside(state, others, events), cache(view.parent)
        predictions = np.full(events.size, np.nan) if self.is_scoring else None
        start, wild, elsewhere = 0, list[int](), sum(own.n for own in others)
        while start < events.size:
            length, earlier, sums = self._room(state), elsewhere + forecast.n, outside
            if self.is_scoring and (found := self._prior([state, *others], find_parent)):
                length = min(length, max(4, int(PRIOR_RENEWAL * earlier)))
                sums, earlier = self._with_prior(outside, found[0], earlier), earlier + found[1]
            piece = events.rows(slice(start, start + length))
            stage_end, progress, n = (
                state.stage_end,
                state.newton and state.newton.progress,
                state.n,
            )
            if rows := self._learn(state, piece):
                piece = piece._replace(targets=piece.targets.copy())
                piece.targets[rows] = np.nan
            followed = self.forecaster.follow(forecast, piece, sums, self._penalty(state))
            u = self._chosen(state, piece, followed, others)
            if earlier < (needed := parents.needed_events(self.problem, self.problem.size + 1)):
                u[earlier + np.cumsum(followed.used) - followed.used < needed] = np.nan
            if progress:
                used = slice(None) if followed.used.all() else followed.used
                smoothing = self.problem.smoothing  # The events have no bandwidth of their own.
                scored = smoothing.applied(piece, 1e-30) if smoothing else piece
                progress.score(self.problem, u[used], piece.targets[used], scored.features[used])
            self._record_errors(forecast, u[followed.sampled], piece.targets[followed.sampled])
            if predictions is not None:
                predictions[start : start + piece.size] = self.problem.loss.finite_response(u)
            if outside:
                outside.fade(forecast.sums.clocks[:, OUTSIDE])
            forecast.sums.clocks[:, OUTSIDE] = 0.0
            if not progress and state.n < n + followed.used.sum() - len(rows):
                forecast = self._after_screening(state)
            self._end_piece(state, state.stage_end != stage_end)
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
        forecast.residuals = earlier.residuals if earlier else forecast.residuals
        if len(table := self._whole_events(state)):
            forecast.n = state.n - len(table)
            if self.forecaster.refits:
                forecast.sums.origin = self.problem.origin_of(Events.of(table).features)
            self.forecaster.follow(forecast, Events.of(table), None)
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
        reader = self.reader.findings
        model = self._model(lineage) if self._leans(lineage.states, lineage.parent) else None
        errors = self.errors(lineage)
        problem = self.candidate(lineage.states)[0].problem
        named = model and dict(zip(reader.names, model.point[reader.places].tolist(), strict=True))

        def of(found: Finding) -> Served:
            own = Model(np.array([own.value or 0 for own in found.estimates.values()]), found.n)
            return Served(parents.is_ready(problem, model or own), named, errors)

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

    def _whole_events(self, state: Fit) -> Floats:
        return state.warm_up

    def _after_screening(self, state: Fit) -> Forecast:
        """Wild values were found among the first events, which the forecast had learned."""
        forecast = self.restart_forecast(state)
        forecast.residuals = Residuals.empty()
        return forecast

    def _record_errors(self, forecast: Forecast, u: Floats, targets: Floats) -> None:
        if self._keeps_errors and len(u) and (self.forecaster.refits or forecast.points.any()):
            loss = self.problem.loss
            forecast.residuals.add(loss.finite_response(u), targets, loss.link == "log")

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
        strides = (state.stage_end - state.n) // SAMPLED_IN_STAGE * (not self.is_scoring)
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

    def _prior(
        self, states: Sequence[Fit], find_parent: FindParent
    ) -> tuple[Expansion, int] | None:
        """The prior of a young fit, and how many events its parents have had."""
        if not (self.forecaster.refits and self._lacking(states)):
            return None
        # After an edit that began the stream again, its own earlier events are its parent.
        earlier = [own.earlier[-1].fit for own in states if own.earlier]
        lineage = Lineage(earlier) if earlier else find_parent()
        if not (lineage and (parent := self._model(lineage)) and parent.sums):
            return None
        reader, own = self.candidate(states)
        return self._weighed(reader, reader.fits(own), parent.sums, states), parent.events

    def _lacking(self, states: Sequence[Fit]) -> float:
        """How many events these states lack to be mature."""
        running = [own.newton for own in states if own.newton]
        return max(0.0, parents.mature_at(self.problem, running) - sum(own.n for own in states))

    def _leans(self, states: Sequence[Fit], parent: Lineage[Fit] | None) -> bool:
        return bool(
            parent and self._lacking(states) > earlier_events(states) and self._model(parent)
        )

    def _weighed(
        self, reader: FitReader, fits: Sequence[Fit], parent: Expansion, states: Sequence[Fit]
    ) -> Expansion:
        half_life = sum(map(reader.fitter.half_life, fits)) or math.inf
        kept = 0.5 ** min(sum(own.n for own in states) / half_life, 30)
        streams = [fit.newton for fit in fits if fit.newton]
        most = kept * min(self._lacking(states), parent.n)
        return parents.prior_from(reader.problem, parent, streams, most)

    def _model(self, lineage: Lineage[Fit]) -> Model | None:
        if "model" not in lineage.notes:
            lineage.notes["model"] = self._new_model(lineage)
        model: Model | None = lineage.notes["model"]
        return model

    def _new_model(self, lineage: Lineage[Fit]) -> Model | None:
        (reader, states), before = self.candidate(lineage.states), earlier_events(lineage.states)
        lacking = self._lacking(lineage.states) - before
        parent = self._model(lineage.parent) if lineage.parent and lacking > 0 else None
        if not (
            fits := reader.fits(states) or reader.fits([e.fit for s in states for e in s.earlier])
        ):
            return parent
        n = before + sum(own.n for own in lineage.states)
        events, streams = n + (parent.events if parent else 0), [f.newton for f in fits if f.newton]
        if streams and not before:
            if parent and parent.sums:
                prior = self._weighed(reader, fits, parent.sums, lineage.states)
                fit = parents.leaning_on(reader.problem, prior, streams)
            else:
                fit = PooledFit(reader.problem, streams)
            return Model(fit.point, events, fit.total)
        # With no Hessian of all its events to weigh the two by, it goes by their numbers.
        point = reader.point(states, reader.fitter.methods[0])
        assert point is not None
        if parent:
            point = parent.point + n / (n + min(lacking, parent.events)) * (point - parent.point)
        if sums := PooledFit(reader.problem, streams).total.moved(point) if streams else None:
            sums.gradient *= 0.0
        return Model(point, events, sums)

    def _errors(self, states: Sequence[Fit]) -> list[Part]:
        """A partition that forecasts alone has errors that are not quite the merged fit's."""
        forecasts = [own.forecast for own in states if own.forecast and own.forecast.residuals.n]
        if len(states) == 1 or self.is_scoring or not (forecasts and self.forecaster.refits):
            return [Part(own.residuals, weight=own.n or 1) for own in forecasts]
        point = self.reader.point(states, self.fitter.methods[0])
        return [_beside(own, point) for own in forecasts if point is not None]


def alone(state: Fit) -> Fit:
    """A copy of its own fit, without its forecast and its rivals."""
    return deepcopy(replace(state, forecast=None, race=None))


def times_of(fit: Fit) -> tuple[float, float]:
    """When an event weighs 1 in its sums, and its latest time. Without a clock, they are counts."""
    return (fit.clock.now, fit.clock.latest) if fit.clock else (fit.n, fit.n)


def earlier_events(states: Sequence[Fit]) -> int:
    """Those from before an edit that began a stream again."""
    return sum(own.fit.n for state in states for own in state.earlier)


def _beside(forecast: Forecast, point: Floats) -> Part:
    hessian = forecast.sums.hessians[0] / (forecast.sums.hessians[0, -1, -1] or np.inf)
    gap = forecast.points[0, 0] - centred(point, forecast.sums.origin)
    shift = float(hessian[-1] @ gap)
    # What is only the noise of the partition's own fit is in its errors, and not in the merged's.
    noise = 2 * len(gap) / max(forecast.n, 1) * float(np.var(forecast.residuals.errors))
    if len(forecast.residuals.means):
        noise /= float(np.mean(forecast.residuals.means**2)) or 1.0
    variance = max(float(gap @ hessian @ gap) - shift**2 - noise, 0.0)
    return Part(forecast.residuals, shift, variance, forecast.n or 1)

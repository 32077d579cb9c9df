"""Races a dense fit's half-lives and penalties on events that they have not yet learned.

A penalty is applied when solving, so its candidates share their sums. Each long half-life has a fit
of its own. The short ones would end a stage every few events, so they share a table of the latest
events, from which the leader is fitted when it is read.

A candidate's score is its loss over the latest sixth to third of the stream.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace as with_fields
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from ...arrays import Floats
from ...codes import SkipCause
from ...findings import Candidate, Choice, Finding, known
from ..compiled.refit_clocks import WEIGHT as TOTAL
from ..inference.pooled_fit import PooledFit
from ..inference.progress import convergence
from ..problem.events import (
    EXTRA_COLUMNS,
    NUMBER,
    TARGET,
    TIME,
    WEIGHT,
    Events,
    empty_table,
    values_in,
)
from ..problem.half_lives import VOTES
from ..problem.layout import Layout
from ..problem.problem import REMEMBERED_HALF_LIVES, Problem, uncentred
from ..streaming.clock import is_future
from ..streaming.edited_reading import EditedFitReader
from ..streaming.editing import edited
from ..streaming.fitter import STAGE_GROWTH, STAGES, Fitter
from ..streaming.forecast import Followed, Forecast, Forecaster
from ..streaming.reading import FitReader
from ..streaming.second_order import NewtonState
from ..streaming.state import Fit, Race
from ..streaming.warm_up import Start
from .models import earlier_events
from .server import Server, alone, times_of

LADDERS: dict[str, Sequence[float | None]] = {
    "half_life": (10, 30, 100, 300, 1000, 10_000, 100_000, 1_000_000, None),
    "l1": (0, *(float(f"{digit}e{power}") for power in range(-5, 4) for digit in (1, 3))),
    "ridge": (0, *(float(f"{digit}e{power}") for power in range(-5, 4) for digit in (1, 3))),
}
SHORT = 300  # Events. No longer half-life is fitted from the table.
SCORING_EVENTS = 16, 256  # Periods of scoring double up to the second, and then grow slowly.
RENEWALS = 16, 1024  # The fewest and most events before the forecast takes the fits' sums again.
# A shorter half-life must beat the longest by so many standard errors. Otherwise noise, or the few
# large errors at one sudden change, would pick it.
MARGIN = 1.5


class RacingServer(Server):
    """Runs several candidates of a dense fit, and serves the one that has lately predicted best.

    `problems` has the problem of each of the `choices`, which list every half-life with every
    penalty in turn. The fit that holds the others is that of `reader`.
    """

    def __init__(
        self,
        reader: FitReader,
        keeps_errors: bool,
        privacy_cost: float,
        choices: Sequence[Choice],
        problems: Sequence[Problem],
    ) -> None:
        super().__init__(reader, keeps_errors, privacy_cost)
        order = sorted(range(len(problems)), key=lambda at: _half_life(problems[at]))
        self.choices, problems = [choices[at] for at in order], [problems[at] for at in order]
        self._problems = problems
        self._half_lives = [*dict.fromkeys(map(_half_life, problems))]
        self._width = len(problems) // len(self._half_lives)
        is_timed, own = self.problem.is_timed, _half_life(self.problem)
        self._short = [h for h in self._half_lives if h <= SHORT and not is_timed]
        self._long = [h for h in self._half_lives if h not in self._short and h != own]
        has_counts = not is_timed and len(self._half_lives) > 1
        self._kept = math.ceil(REMEMBERED_HALF_LIVES * max([*self._short, 100 * has_counts]))
        self.rivals = len(self._long)
        self._readers: dict[int, FitReader] = {}

    @cached_property
    def forecaster(self) -> Forecaster:
        penalties = [(own.l1, own.ridge) for own in self._problems[: self._width]]
        return Forecaster(self.problem, self._half_lives, np.array(penalties, np.float64), True)

    def most_state_bytes(self) -> int:
        table = self._kept * (self.problem.size + EXTRA_COLUMNS)
        return super().most_state_bytes() + 8 * (table + 5 * len(self.choices) + 8)

    def candidate(self, states: Sequence[Fit]) -> tuple[FitReader, Sequence[Fit]]:
        return self._candidate(states, self._leader(states))

    def _candidate(self, states: Sequence[Fit], leader: int) -> tuple[FitReader, Sequence[Fit]]:
        at, reader = leader // self._width, self._reader_of(leader)
        weights = self._weights(states)[:, at].tolist()
        fits = [
            self._fit_of(reader, own, weight) for own, weight in zip(states, weights, strict=True)
        ]
        return reader, fits

    def read(self, states: Sequence[Fit]) -> list[Finding]:
        leader, (scores, count) = self._leader(states), self._scores(states)
        reader, fits = self._candidate(states, leader)
        found = reader.read(fits)[0]
        progress = [(own.newton.progress, own.n) for own in states if own.newton]
        race = tuple(
            Candidate(choice, known(score / count) if count else None)
            for choice, score in zip(self.choices, scores[0].tolist(), strict=True)
        )
        progressed = convergence(progress, 0.0 if found.n else np.nan)
        return [replace(found, chosen=self.choices[leader], race=race, convergence=progressed)]

    def skips(self, states: Sequence[Fit]) -> Counter[SkipCause]:
        """Only clocks make the candidates differ in what they skip."""
        reader, fits = self.candidate(states) if self.problem.is_timed else (self.reader, states)
        return reader.skips(fits)

    def point(self, states: Sequence[Fit], method: str, rough: bool) -> Floats | None:
        if not (rough and len(states) == 1 and (forecast := states[0].forecast) and forecast.n):
            return super().point(states, method, rough)
        return uncentred(forecast.points[self._place(states)], forecast.sums.origin)

    def adapt(self, state: Fit) -> None:
        for half_life, rival in state.race.rivals.items() if state.race else ():
            self._fitter_of(half_life, 0).adapt(rival)
        super().adapt(state)

    def source_of(self, state: Fit, problem: Problem) -> tuple[Fit, Fitter]:
        half_life, is_alike = _half_life(problem), problem.is_timed == self.problem.is_timed
        if state.race and half_life in state.race.rivals and (is_alike or math.isinf(half_life)):
            return state.race.rivals[half_life], self._fitter_of(half_life, state.race.penalty)
        return state, self.fitter

    def restart_forecast(self, state: Fit) -> Forecast:
        race = state.race = state.race or self._new_race(state.n, state.warm_up.copy())
        values, (lowest, highest) = values_in(race.recent), self.fitter.valid
        race.recent = race.recent[~((values < lowest) | (values > highest)).any(axis=1)]
        race.renew_at = 0
        forecast = super().restart_forecast(state)
        if state.newton and not len(race.recent):  # The short half-lives start from the long fit.
            for at in map(self._half_lives.index, self._short):
                newton, times = state.newton, (state.n, state.n)
                self.forecaster.take_sums(forecast, at, newton, newton.expansion.point, times)
            totals = np.maximum(forecast.sums.clocks[:, TOTAL], 1)
            kept = [self._half_lives[at] / math.log(2) / totals[at] for at in range(len(totals))]
            forecast.sums.fade(
                np.where(np.isin(self._half_lives, self._short), np.fmin(kept, 1), 1)
            )
        if forecast.n:
            self.forecaster.solve(forecast)
        return forecast

    def _new_race(self, n: int, recent: Floats) -> Race:
        return Race(
            np.zeros((2, 2 * len(self.choices) + 1)), recent if self._kept else recent[:0], n
        )

    def _carried_race(
        self, state: Fit, old: Server, layout: Layout, categories: Sequence[int]
    ) -> Race:
        """The scores begin again, as the candidates are no longer those that were scored."""
        begins_again = layout.added or self.problem.is_timed > old.problem.is_timed
        recent = layout.of(state.race.recent if state.race else state.warm_up)
        race = self._new_race(*(0, recent[:0]) if begins_again else (state.n, recent))
        for half_life in self._long:
            fitter = self._fitter_of(half_life, 0)
            if self.problem.is_timed or old.source_of(state, fitter.problem)[0] is not state:
                race.rivals[half_life] = self._carried(state, old, fitter, layout, categories)
        return race

    def _reader_of(self, candidate: int) -> FitReader:
        if candidate not in self._readers:
            fitter = Fitter(self._problems[candidate], ["newton"], False, self.fitter.valid)
            reader = EditedFitReader(fitter, self.reader.columns, self.reader.independent)
            self._readers[candidate] = reader
        return self._readers[candidate]

    def _fitter_of(self, half_life: float, penalty: int) -> Fitter:
        if half_life not in self._half_lives:  # All candidates are short, so it only screens.
            return self.fitter
        return self._reader_of(self._half_lives.index(half_life) * self._width + penalty).fitter

    def _room(self, state: Fit) -> int:
        assert state.race
        assert state.forecast
        until = min(state.race.renew_at, _scoring_end(state.race))
        return max(1, min(super()._room(state), until - state.forecast.n))

    def _learn(self, state: Fit, events: Events) -> list[int]:
        race = state.race
        assert race
        for half_life in self._long:
            fitter = self._fitter_of(half_life, race.penalty)
            if not state.n and self.problem.is_timed:
                race.rivals.setdefault(half_life, fitter.start())
            if rival := race.rivals.get(half_life):
                fitter.update(rival, events)
        return self._fitter_of(_half_life(self.problem), race.penalty).update(state, events)

    def _penalty(self, state: Fit) -> int:
        return state.race.penalty if state.race else 0

    def _chosen(
        self, state: Fit, events: Events, followed: Followed, others: Sequence[Fit]
    ) -> Floats:
        race, u, used = state.race, followed.predictions, followed.used
        assert race
        usable = events.rows(used)
        if self._kept:
            race.recent = np.vstack([race.recent, usable.table()])[-self._kept :]
        sums = np.zeros((2, len(u), events.size + 1))
        sums[..., 1:][..., used] = self._losses(u[:, used], usable)
        np.cumsum(sums, axis=2, out=sums)
        scores = self._scores([state, *others])[0][..., None] + sums[..., :-1]
        race.scores[1] += np.append(sums[..., -1], usable.size)
        leaders = np.argmin(_with_margin(scores) + race.handicaps[:, None], axis=0)
        return np.asarray(u[leaders, np.arange(events.size)])

    def _losses(self, u: Floats, events: Events) -> Floats:
        """Each candidate's, and the squares of their gaps from those of the longest half-life."""
        smoothing = self.problem.smoothing
        rows = (smoothing.unrounded(events) if smoothing else events).features
        with np.errstate(over="ignore", invalid="ignore"):
            losses = np.fmin(self.problem.losses(u, events.targets, rows), 1e100)
        longest = np.tile(losses[-self._width :], (len(self._half_lives), 1))
        return np.array([losses, (losses - longest) ** 2])

    def _whole_events(self, state: Fit) -> Floats:
        return state.race.recent if state.race and len(state.race.recent) else state.warm_up

    def _after_screening(self, state: Fit) -> None:
        race = state.race
        assert race
        is_wild = np.isin(race.recent[:, NUMBER], state.screen.set_aside[:, NUMBER])
        race.recent, race.scores = race.recent[~is_wild], 0 * race.scores
        super()._after_screening(state)

    def _end_piece(self, state: Fit, ends_stage: bool) -> None:
        race, forecast = state.race, state.forecast
        assert race
        assert forecast
        if ends_scoring := forecast.n >= _scoring_end(race):
            race.scores, race.scored_from = race.scores[::-1] * [[1], [0]], forecast.n
        if not (ends_stage or ends_scoring or forecast.n >= race.renew_at):
            return
        race.renew_at = forecast.n + int(np.clip(self._scores([state])[1], *RENEWALS))
        race.handicaps = self._handicaps(state)
        race.penalty = self._leader([state]) % self._width
        if len(state.warm_up) and not (self.problem.loss.quadratic or self.problem.is_timed):
            fitter = self._fitter_of(_half_life(self.problem), race.penalty)
            first = fitter.pooled_warm_up(state.warm_up)  # Expanded at their own fit.
        else:
            first = state
        if self.problem.intercept:
            mean = forecast.sums.mean(0)
            forecast.move_origin(self.problem.origin_of(mean[None]))
        for at, half_life in enumerate(self._half_lives):
            fitter = self._fitter_of(half_life, race.penalty)
            if half_life in self._long and half_life not in race.rivals:
                self._add_rival(state, fitter)
            fit = race.rivals.get(half_life, first)
            if fit.newton and half_life not in self._short:
                point = fit.newton.rough_fit(fitter.problem)
                times = times_of(fit) if self.problem.is_timed else (forecast.n, forecast.n)
                if fit.clock or math.isinf(half_life) or not self.problem.is_timed:
                    self.forecaster.take_sums(forecast, at, fit.newton, point, times)

    def _add_rival(self, state: Fit, fitter: Fitter) -> None:
        """Until a half-life makes a difference, the longest one's fit stands in for it."""
        half_life, size = _half_life(fitter.problem), self.problem.size
        n = state.n + earlier_events([state])
        if state.race and state.newton and (state.clock or n >= half_life / STAGES):
            same = Layout(np.arange(size), size)
            state.race.rivals[half_life] = edited(alone(state), self.fitter, fitter, same)

    def _handicaps(self, state: Fit) -> Floats:
        """Infinite for a half-life that has had too few events to differ from the longest."""
        half_lives = np.array(self._half_lives)
        # After an edit that began the stream again, only the longest knows the earlier events.
        is_out = np.full(len(half_lives), bool(state.earlier and state.warming_up))
        is_out |= not self._scores([state])[1]
        if state.race and not self.problem.is_timed:
            is_out |= half_lives > np.where(half_lives <= SHORT, len(state.race.recent), state.n)
        is_out[-1] = False
        return np.repeat(np.where(is_out, np.inf, 0.0), self._width)

    def _scores(self, states: Sequence[Fit]) -> tuple[Floats, float]:
        """The sums of `_losses`, and the count of their events."""
        total = np.zeros(2 * len(self.choices) + 1)
        for race in (own.race for own in states if own.race):
            total += race.scores.sum(axis=0) if race.scores.shape[1] == len(total) else 0.0
        return total[:-1].reshape(2, -1), float(total[-1])

    def _leader(self, states: Sequence[Fit]) -> int:
        largest = max(states, key=lambda own: own.n, default=None)
        if largest and largest.race and len(largest.race.handicaps) == len(self.choices):
            return int(np.argmin(_with_margin(self._scores(states)[0]) + largest.race.handicaps))
        return len(self.choices) - self._width

    def _place(self, states: Sequence[Fit]) -> tuple[int, int]:
        return divmod(self._leader(states), self._width)

    def _renews(self, state: Fit) -> bool:
        return False  # `_end_piece` does, for every half-life.

    def _fit_of(self, reader: FitReader, state: Fit, weight: float) -> Fit:
        """One candidate's fit on one partition, with this much of its weight."""
        problem, race = reader.problem, state.race
        if (half_life := _half_life(problem)) not in self._short:
            fit = race.rivals.get(half_life, state) if race else state
            if weight < 1:
                (fit := alone(fit)).fade(weight)
            return fit
        table = state.warm_up if state.warming_up or not race else race.recent
        if state.newton:
            table = table[-math.ceil(REMEMBERED_HALF_LIVES * half_life) :]
        table = table.copy()
        table[:, WEIGHT] = weight * np.exp2(np.arange(1.0 - len(table), 1) / half_life).clip(1e-30)
        if not state.newton:
            return replace(state, warm_up=table)
        if not len(table):
            return state
        start = Start(problem.origin_of(table[:, :TARGET]), state.newton.expansion.point)
        newton, n = NewtonState.begin(problem, table, start), state.n + earlier_events([state])
        if len(table) < min(state.n, REMEMBERED_HALF_LIVES * half_life):
            # The table began with an edit, so the long fit stands in for the events before it.
            newton.expansion = before = PooledFit(self.problem, [state.newton]).total
            before.fade(table[0, WEIGHT] * min(1.0, half_life / math.log(2) / before.n))
        return replace(state, n=n, newton=newton, earlier=[])

    def _weights(self, states: Sequence[Fit]) -> Floats:
        """A half-life counts the events of the busiest partition. The others weigh as they would
        had they forgotten over the same time, so that a quiet one does not outstay its share."""
        half_lives = np.array(self._half_lives)
        weights = np.ones((len(states), len(half_lives)))
        if len(states) < 2 or self.problem.is_timed or not self._kept:
            return weights
        n = np.array([max(own.n, 1) for own in states], np.float64)[:, None]
        rates, ends = np.array([_pace(own) for own in states]).T
        if not (is_known := np.isfinite(rates) & ~is_future(ends)).any():
            shares, idle = n / n.max(), np.zeros_like(n)
        else:
            fastest = rates[is_known].max()
            shares = np.where(is_known, rates / fastest, n[:, 0] / n.max())[:, None]
            idle = np.where(is_known, (ends[is_known].max() - ends) * fastest, 0.0)[:, None]
        h = half_lives[is_finite := np.isfinite(half_lives)] / math.log(2)
        wanted = shares * np.expm1(-n / h / shares) / np.expm1(-n / h) * np.exp(-idle / h)
        weights[:, is_finite] = (wanted / wanted.max(axis=0)).clip(1e-12)
        return weights


def screening_problem(problems: Sequence[Problem]) -> Problem:
    """That of the fit which holds the others, and which screens and counts the events for all."""
    longest = max([own for own in problems if own.is_timed] or problems, key=_half_life)
    is_short = longest.half_life <= SHORT
    return with_fields(longest, half_life=REMEMBERED_HALF_LIVES * SHORT) if is_short else longest


def _with_margin(scores: Floats) -> Floats:
    return np.asarray(scores[0] + MARGIN * np.sqrt(scores[1]))


def _half_life(problem: Problem) -> float:
    return min(problem.half_life, problem.half_life_seconds)


def _scoring_end(race: Race) -> int:
    start = race.scored_from
    return max(start + int(np.clip(start, *SCORING_EVENTS)), math.ceil(start * STAGE_GROWTH))


def _pace(state: Fit) -> tuple[float, float]:
    """A partition's recent events a second and its latest time, or NaN, despite wrong clocks."""
    times = state.race.recent[:, TIME] if state.race else empty_table(0)[:, TIME]
    if len(times) < 2 * VOTES:
        return math.nan, math.nan
    first, last = np.sort([times[:VOTES], times[-VOTES:]])[:, VOTES // 2].tolist()
    return ((len(times) - VOTES) / (last - first) if last > first else math.nan), last

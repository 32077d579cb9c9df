"""Turns the states of a fit's streams into findings, changing none of them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import deepcopy
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from ...arrays import Floats
from ...codes import SkipCause, WarningCode
from ...findings import Finding, Outlier
from ..inference.findings import FindingBuilder, with_outliers
from ..inference.outliers import Reference, reference_of
from ..inference.pooled_fit import PooledFit
from ..inference.progress import Progress
from ..problem.events import NUMBER
from ..problem.problem import REMEMBERED_HALF_LIVES
from .averaging import Answer
from .clock import common_time
from .correction import corrected
from .fitter import Fitter
from .state import Fit

MOST_EVENTS_LISTED = 16
NUMBERS_PER_STREAM = 2**36  # So that the number of a pooled event also tells its stream.


class FitReader:
    """Turns the states of a dense fit into findings. `columns` names the features and target."""

    def __init__(self, fitter: Fitter, columns: Sequence[str], independent: bool) -> None:
        self.fitter, self.problem, self.columns = fitter, fitter.problem, columns
        self.findings, self.independent = FindingBuilder(fitter.problem, columns[:-1]), independent

    def read(self, states: Sequence[Fit]) -> list[Finding]:
        methods, (fits, places) = self.fitter.methods, self._fits(states)
        if not fits:
            return [self.findings.nothing(method) for method in methods]
        running = [state for state in states if not state.warming_up]
        answers, progress, reference = {}, {}, None
        if "newton" in methods:
            reference = self._reference(fits)
            answers["newton"] = Answer(reference.point, reference.inference.active_set)
            progress["newton"] = [(fit.newton.progress, fit.n) for fit in running if fit.newton]
        for method, answer in self._first_order(fits, self.fitter.first_order.roles).items():
            answers[method] = answer
            progress[method] = [(_progress(f, method), f.n) for f in running if f.first_order]
        n = sum(fit.n for fit in fits)
        outliers = [o for stream, fit in enumerate(fits) for o in self._outliers(fit, stream)]
        findings = []
        for method in methods:
            point, active_set, is_doubtful = answers[method]
            found = self.findings.finding(method, n, point, active_set, reference, progress[method])
            found = found.warned(WarningCode.SMALL_SAMPLE, is_doubtful)
            findings.append(_located(with_outliers(found, outliers), places))
        return findings

    def point(self, states: Sequence[Fit], method: str, rough: bool = False) -> Floats | None:
        """The coefficients and intercept alone, which cost much less than a finding."""
        if rough and method == "newton" and len(states) == 1 and states[0].newton:
            return states[0].newton.rough_fit(self.problem)
        if not (fits := self._fits(states)[0]):
            return None
        if method == "newton":
            return self._pooled(fits).point
        return self._first_order(fits, [method])[method].point

    def fits(self, states: Sequence[Fit]) -> list[Fit]:
        """As of the present time, with the warm-ups fitted as one."""
        return self._fits(states)[0]

    def skips(self, states: Sequence[Fit]) -> Counter[SkipCause]:
        causes, (states, latest) = Counter[SkipCause](), self.at_present(states)
        for state in states:
            screen = replace(state.screen, skips=dict(state.screen.skips))
            warm_up = screen.screen_warm_up(state.warm_up, self.fitter.trusted)
            screen.count(SkipCause.AHEAD, state.clock.skipped if state.clock else 0)
            if _is_past(latest, state):
                screen.count(SkipCause.AHEAD, len(warm_up) if len(state.warm_up) else state.n)
            causes.update(screen.skips)
        return causes

    def _fits(self, states: Sequence[Fit]) -> tuple[list[Fit], list[int]]:
        """Those that run, with their places among the states; then the others, pooled."""
        return self.fits_at(*self.at_present(states))

    def fits_at(self, states: Sequence[Fit], latest: float) -> tuple[list[Fit], list[int]]:
        """The same, from what `at_present` gave."""
        states = [self.fitter.start() if _is_past(latest, own) else own for own in states]
        places = [place for place, state in enumerate(states) if not state.warming_up]
        tables = [state.warm_up.copy() for state in states]
        for place, table in enumerate(tables):
            table[:, NUMBER] += place * NUMBERS_PER_STREAM
        fits = [states[place] for place in places]
        if any(map(len, tables)):
            pooled = self.fitter.pooled_warm_up(np.vstack(tables), is_solved_later=True)
            fits += [pooled] * bool(pooled.n)
        return [self._faded_to(latest, fit) for fit in fits], places

    def at_present(self, states: Sequence[Fit]) -> tuple[Sequence[Fit], float]:
        """The states as they are read, and the latest of their times that is believed."""
        if not self.problem.is_timed:
            return states, -math.inf
        states = [*map(self.fitter.at_present, states)]
        latest = self._common_time(states)
        states = [self.fitter.caught_up(state, latest) for state in states]
        return states, self._common_time(states)

    def _common_time(self, states: Sequence[Fit]) -> float:
        clocks = ((own.clock.latest, own.clock.believed) for own in states if own.clock)
        return common_time(clocks, self.problem.half_life_seconds)

    def _faded_to(self, latest: float, fit: Fit) -> Fit:
        if not fit.clock or (now := fit.clock.step_after(latest)) <= fit.clock.now:
            return fit
        (faded := deepcopy(fit)).fade(replace(fit.clock).move_to(now))
        return faded

    def _first_order(self, fits: Sequence[Fit], methods: Iterable[str]) -> dict[str, Answer]:
        streams = [fit.first_order for fit in fits if fit.first_order]
        averages = {method: self.fitter.first_order.answer(streams, method) for method in methods}
        return corrected(self.problem, fits, averages) if averages else {}

    def _reference(self, fits: Sequence[Fit]) -> Reference:
        return reference_of(self._pooled(fits), self.independent)

    def _pooled(self, fits: Sequence[Fit]) -> PooledFit:
        return PooledFit(self.problem, [fit.newton for fit in fits if fit.newton])

    def _outliers(self, fit: Fit, stream: int) -> list[Outlier]:
        """Those that the screen knows. `newton` finds the ones that it let pass, if it runs."""
        half_life = self.fitter.half_life(fit)
        memory = REMEMBERED_HALF_LIVES * half_life
        skipped = fit.screen.skipped_outliers(self.fitter.trusted, fit.n - memory)
        found = [
            Outlier(
                self.columns[column], tuple(map(int, events[-MOST_EVENTS_LISTED:])), stream, True
            )
            for column, events in skipped
        ]
        if fit.first_order and not fit.newton:
            dominant = fit.screen.dominant(fit.first_order.moments, half_life)
            found += [Outlier(self.columns[column], (event,), stream) for column, event in dominant]
        return found


def _progress(fit: Fit, method: str) -> Progress:
    """Of a first-order method. Its iterates are not what it reports, so beside `newton` it takes
    that method's loss, to which the finding adds what its own point loses more."""
    assert fit.first_order
    own = fit.first_order.progress[method]
    scored = fit.newton.progress if fit.newton else own
    return replace(own, loss=scored.loss, predicted=scored.predicted)


def _is_past(latest: float, state: Fit) -> bool:
    """Whether its clock is ahead of the believed time, so that all its events are left out."""
    return bool(state.clock and state.clock.latest > latest)


def _located(finding: Finding, places: Sequence[int]) -> Finding:
    """With each outlier's place among the states, for its place among the fits."""
    located = []
    for outlier in finding.outliers:
        if outlier.partition < len(places):
            located.append(replace(outlier, partition=places[outlier.partition]))
            continue
        for place, events in groupby(sorted(outlier.events), lambda e: e // NUMBERS_PER_STREAM):
            numbers = tuple(event % NUMBERS_PER_STREAM for event in events)
            located.append(replace(outlier, events=numbers, partition=place))
    return replace(finding, outliers=tuple(located))

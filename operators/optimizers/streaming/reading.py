"""Turns the states of a fit's streams into findings, changing none of them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from ...arrays import Floats
from ...codes import SkipCause
from ...findings import Finding, Outlier
from ..inference.findings import FindingBuilder, with_outliers
from ..inference.outliers import reference_of
from ..inference.pooled_fit import PooledFit
from ..problem.events import NUMBER
from .averaging import Answer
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
            reference = reference_of(self._pooled(fits), self.independent)
            answers["newton"] = Answer(reference.point, reference.inference.active_set)
            progress["newton"] = [(fit.newton.progress, fit.n) for fit in running if fit.newton]
        for method in self.fitter.first_order.roles:
            streams = [fit.first_order for fit in fits if fit.first_order]
            answers[method] = self.fitter.first_order.answer(streams, method)
            progress[method] = [
                (f.first_order.progress[method], f.n) for f in running if f.first_order
            ]
        n = sum(fit.n for fit in fits)
        outliers = [o for stream, fit in enumerate(fits) for o in self._outliers(fit, stream)]
        return [
            _located(with_outliers(found, outliers), places)
            for found in (
                self.findings.finding(method, n, *answers[method], reference, progress[method])
                for method in methods
            )
        ]

    def point(self, states: Sequence[Fit], method: str, rough: bool = False) -> Floats | None:
        """The coefficients and intercept alone, which cost much less than a finding."""
        if rough and method == "newton" and len(states) == 1 and states[0].newton:
            return states[0].newton.rough_fit(self.problem)
        if not (fits := self._fits(states)[0]):
            return None
        if method == "newton":
            return self._pooled(fits).point
        streams = [fit.first_order for fit in fits if fit.first_order]
        return self.fitter.first_order.answer(streams, method).point

    def skips(self, state: Fit) -> dict[SkipCause, int]:
        screen = replace(state.screen, skips=dict(state.screen.skips))
        screen.screen_warm_up(state.warm_up, self.fitter.trusted)
        return screen.skips

    def _fits(self, states: Sequence[Fit]) -> tuple[list[Fit], list[int]]:
        """Those that run, with their places among the states; then the others, pooled."""
        places = [place for place, state in enumerate(states) if not state.warming_up]
        tables = [state.warm_up.copy() for state in states]
        for place, table in enumerate(tables):
            table[:, NUMBER] += place * NUMBERS_PER_STREAM
        pooled = self.fitter.pooled_warm_up(np.vstack([self.fitter.start().warm_up, *tables]))
        return [states[place] for place in places] + [pooled] * bool(pooled.n), places

    def _pooled(self, fits: Sequence[Fit]) -> PooledFit:
        return PooledFit(self.problem, [fit.newton for fit in fits if fit.newton])

    def _outliers(self, fit: Fit, stream: int) -> list[Outlier]:
        """Those that the screen knows. `newton` finds the ones that it let pass, if it runs."""
        skipped = fit.screen.skipped_outliers(self.fitter.trusted, fit.n - self.problem.memory)
        found = [
            Outlier(
                self.columns[column], tuple(map(int, events[-MOST_EVENTS_LISTED:])), stream, True
            )
            for column, events in skipped
        ]
        if fit.first_order and not fit.newton:
            dominant = fit.screen.dominant(fit.first_order.moments, self.problem.half_life)
            found += [Outlier(self.columns[column], (event,), stream) for column, event in dominant]
        return found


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

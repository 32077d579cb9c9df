"""Reads a fit together with its events from before an edit, which lacked some of its features.

Until the later events are enough to tell the new coefficients, those stay at 0. The answer is then
the smaller model's, on all events, and has no intervals. After that, `newton` takes what the
earlier events know (inference/earlier_events.py), and the other methods fit the later ones alone.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...arrays import Floats
from ...codes import SkipCause, WarningCode
from ...findings import Finding
from ..inference.earlier_events import InformedFit, Period, from_feasible_start
from ..inference.outliers import Reference, reference_of
from ..inference.pooled_fit import PooledFit
from ..inference.standard_errors import infer
from .reading import FitReader
from .state import EarlierFit, Fit

EVENTS_PER_PARAMETER = 20  # As in the warm-up.


class Stream(NamedTuple):
    """The fit of one state's events between two edits, with that state's place among the others."""

    place: int
    own: EarlierFit


class EditedFitReader(FitReader):
    """A `FitReader` that also reads each state's `earlier` fits."""

    def read(self, states: Sequence[Fit]) -> list[Finding]:
        if not any(state.earlier for state in states):
            return super().read(states)
        reader, findings = _JointReader(self, self._streams(states)), []
        for found in reader.read(reader.states):
            outliers = (replace(o, partition=reader.places[o.partition]) for o in found.outliers)
            found = replace(found, n=found.n + reader.earlier_events, outliers=tuple(outliers))
            findings.append(found.warned(WarningCode.UNDETERMINED, bool(reader.lacking)))
        return findings

    def point(self, states: Sequence[Fit], method: str, rough: bool = False) -> Floats | None:
        if not any(state.earlier for state in states):
            return super().point(states, method, rough)
        reader = _JointReader(self, self._streams(states))
        return reader.point(reader.states, method)

    def skips(self, states: Sequence[Fit]) -> Counter[SkipCause]:
        return super().skips([*states, *(own.fit for state in states for own in state.earlier)])

    def _streams(self, states: Sequence[Fit]) -> list[Stream]:
        return [
            Stream(place, own)
            for place, state in enumerate(states)
            for own in [EarlierFit(state, [], []), *self.fitter.earlier_fits(state)]
        ]


class _JointReader(FitReader):
    """Reads the `states` of the largest model that has enough events, given the earlier ones."""

    def __init__(self, reader: FitReader, streams: Sequence[Stream]) -> None:
        self._whole = reader.problem.feasible_set
        (self.lacking, latest), *earlier = _periods(reader, streams)
        super().__init__(reader.fitter.without(self.lacking), reader.columns, reader.independent)
        self.findings = reader.findings
        self.places, self.states = [s.place for s in latest], [s.own.fit for s in latest]
        self.earlier_events, self._earlier = 0, []
        _, now = self.at_present([stream.own.fit for stream in streams])
        for lacking, period in earlier:
            fits = [stream.own.fit for stream in period]
            fits = self._fits([f for f in fits if not (f.clock and f.clock.latest > now)])[0]
            self.earlier_events += sum(fit.n for fit in fits)
            summaries = [own for fit in fits if (own := self._faded_to(now, fit).newton)]
            categories = sorted({at for stream in period for at in stream.own.categories})
            if summaries and self.problem.loss.target:
                self._earlier.append(Period(summaries, lacking, categories))

    def _pooled(self, fits: Sequence[Fit]) -> PooledFit:
        streams = [from_feasible_start(self.problem, fit.newton) for fit in fits if fit.newton]
        alone = PooledFit(self.problem, streams)
        return InformedFit(alone, self.lacking, self._earlier) if self._earlier else alone

    def _reference(self, fits: Sequence[Fit]) -> Reference:
        fit = self._pooled(fits)
        if not self.lacking:
            if isinstance(fit, InformedFit):
                return fit.reference(self.independent)
            return reference_of(fit, self.independent)
        point, found = fit.point, infer(fit, independent=True)
        unknown = dataclasses.replace(
            found,
            stderr=found.stderr * np.nan,
            margin=found.margin * np.nan,
            curves=found.curves * np.nan,
            active_set=self._whole.active_set_at(point[:-1]),
            binding=self._whole.fixed,
            clear_of={side: own & False for side, own in found.clear_of.items()},
            unseen=found.unseen & False,
            aliased={},
        )
        return Reference(point, unknown, {})


def _periods(reader: FitReader, streams: Sequence[Stream]) -> list[tuple[list[int], list[Stream]]]:
    """The streams by the columns that they lack, newest first. Those with too few events for their
    own model join the period before them."""
    periods, lacking, gathered = [], set[int](), list[Stream]()
    older = sum(stream.own.fit.n for stream in streams)
    needed = EVENTS_PER_PARAMETER * (reader.problem.size + 1) / _worth(reader, streams)
    for count in sorted({len(stream.own.lacking) for stream in streams}):
        own = [stream for stream in streams if len(stream.own.lacking) == count]
        lacking.update(*(stream.own.lacking for stream in own))
        gathered += own
        older -= sum(stream.own.fit.n for stream in own)
        if sum(stream.own.fit.n for stream in gathered) >= min(needed, older):
            periods.append((sorted(lacking), gathered))
            gathered = []
    return periods


def _worth(reader: FitReader, streams: Sequence[Stream]) -> float:
    """What an event says, beside a plain number. A rare or a private outcome says less."""
    problem, fit = reader.problem, max((s.own.fit for s in streams), key=lambda fit: fit.n)
    curvature = fit.newton.mean_curvature if fit.newton else 1.0
    if fit.first_order and not fit.newton:
        curvature = next(iter(fit.first_order.iterates.values())).curvature
    is_rare = problem.loss.link != "identity" and curvature < 0.25
    return (4 * curvature if is_rare else 1.0) / problem.variance_inflation

"""Works out the model that is served for a lineage, from its own states and its parents'."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...arrays import Floats
from ...protocols import Lineage
from ..inference.pooled_fit import PooledFit
from ..methods.expansion import Expansion
from ..problem.problem import Problem
from ..streaming.conversion import newton_from
from ..streaming.fitter import Fitter
from ..streaming.reading import FitReader
from ..streaming.state import EarlierFit, Fit
from ..streaming.warm_up import starts_exactly
from .prior import leaning_on, mature_at, prior_from

READY = 2  # Events for each parameter, before which a fit's own noise adds over 100% to its error.

Leading = Callable[[Sequence[Fit]], tuple[FitReader, Sequence[Fit]]]


class Model(NamedTuple):
    """A fit as it is served."""

    point: Floats
    events: int
    """Its own and its parents'."""
    fit: PooledFit | None = None
    """Of its events and its prior, unless it is too wide to have a Hessian."""

    @property
    def sums(self) -> Expansion | None:
        """At the point, as a child's prior."""
        if not self.fit or self.point is self.fit.point:
            return self.fit.total if self.fit else None
        sums = self.fit.total.moved(self.point)
        sums.gradient *= 0.0
        return sums

    def is_ready(self, has_ridge: bool) -> bool:
        """A penalty or a constraint leaves fewer parameters to fit."""
        parameters = np.count_nonzero(self.point)
        return self.events >= READY * (1 if has_ridge else max(1, int(parameters)))


class Models:
    """Makes a dense fit's served models.

    `leading` gives the candidate that is served of some states, with its reader.
    """

    def __init__(self, problem: Problem, leading: Leading, privacy_cost: float) -> None:
        self.problem, self._leading, self._privacy_cost = problem, leading, privacy_cost

    def of(self, lineage: Lineage[Fit]) -> Model | None:
        if "model" not in lineage.notes:
            lineage.notes["model"] = self._new_model(lineage)
        model: Model | None = lineage.notes["model"]
        return model

    def leans(self, lineage: Lineage[Fit]) -> bool:
        """Whether it is young, and has a parent to start from."""
        is_young = self.lacking(lineage.states) > earlier_events(lineage.states)
        return bool(is_young and lineage.parent and self.of(lineage.parent))

    def prior(
        self, states: Sequence[Fit], find_parent: Callable[[], Lineage[Fit] | None]
    ) -> tuple[Expansion, int] | None:
        """The prior of a young fit, and how many events its parents have had."""
        if not self.lacking(states):
            return None
        # After an edit that began the stream again, its own earlier events are its parent.
        if earlier := [own.earlier[-1] for own in states if own.earlier]:
            lineage: Lineage[Fit] | None = Lineage(_before_edits(self._leading(states)[0], earlier))
        else:
            lineage = find_parent()
        if not (lineage and (parent := self.of(lineage)) and (sums := parent.sums)):
            return None
        reader, own = self._leading(states)
        return self._weighed(reader, _summarised(reader, own), sums, states), parent.events

    def lacking(self, states: Sequence[Fit]) -> float:
        """How many events these states lack to be mature."""
        running = [own.newton for own in states if own.newton]
        return max(
            0.0, mature_at(self.problem, running, self._privacy_cost) - sum(own.n for own in states)
        )

    def _weighed(
        self, reader: FitReader, fits: Sequence[Fit], parent: Expansion, states: Sequence[Fit]
    ) -> Expansion:
        half_life = sum(map(reader.fitter.half_life, fits)) or math.inf
        kept = 0.5 ** min(sum(own.n for own in states) / half_life, 30)
        streams = [fit.newton for fit in fits if fit.newton]
        most = kept * min(self.lacking(states), parent.n)
        return prior_from(reader.problem, parent, streams, most)

    def _new_model(self, lineage: Lineage[Fit]) -> Model | None:
        (reader, states), before = self._leading(lineage.states), earlier_events(lineage.states)
        lacking = self.lacking(lineage.states) - before
        parent = self.of(lineage.parent) if lineage.parent and lacking > 0 else None
        earlier = [own for state in states for own in state.earlier]
        fits = _summarised(reader, states) or _summarised(reader, _before_edits(reader, earlier))
        if not fits:
            return parent
        n = before + sum(own.n for own in lineage.states)
        events, streams = n + (parent.events if parent else 0), [f.newton for f in fits if f.newton]
        if streams and not before and parent and (sums := parent.sums):
            prior = self._weighed(reader, fits, sums, lineage.states)
            leaning = leaning_on(reader.problem, prior, streams)
            return Model(leaning.point, events, leaning)
        fit = PooledFit(reader.problem, streams) if streams else None
        if fit and not before:
            return Model(fit.point, events, fit)
        # With no Hessian of all its events to weigh the two by, it goes by their numbers.
        point = reader.point(states, reader.fitter.methods[0])
        assert point is not None
        if parent:
            point = parent.point + n / (n + min(lacking, parent.events)) * (point - parent.point)
        return Model(point, events, fit)


def _summarised(reader: FitReader, states: Sequence[Fit]) -> list[Fit]:
    """Their fits, each with `newton`'s summary or an estimate of it, unless they are too wide."""
    if not ("newton" in reader.fitter.methods or starts_exactly(reader.problem)):
        return reader.fits(states)
    present = reader.at_present(states)  # That may learn events, which takes all their methods.
    by_newton = FitReader(reader.fitter.by_newton, reader.columns, reader.independent)
    fits, _ = by_newton.fits_at(*present)
    return [_with_summary(reader.fitter, fit) for fit in fits]


def _before_edits(reader: FitReader, earlier: Sequence[EarlierFit]) -> list[Fit]:
    """These fits, summarised under their own smaller models, to which their active sets refer."""
    return [
        own.fit if own.fit.newton else _with_summary(reader.fitter.without(own.lacking), own.fit)
        for own in earlier
    ]


def _with_summary(fitter: Fitter, fit: Fit) -> Fit:
    if fit.newton or not (fit.first_order and starts_exactly(fitter.problem)):
        return fit
    point = fitter.first_order.answer([fit.first_order], fitter.methods[0]).point
    return replace(fit, newton=newton_from(fit.first_order, fitter.problem, point, fit.n))


def earlier_events(states: Sequence[Fit]) -> int:
    """Those from before an edit that began a stream again."""
    return sum(own.fit.n for state in states for own in state.earlier)

"""Works out the model that is served for a lineage, from its own states and its parents'."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ...protocols import Lineage
from ..inference.pooled_fit import PooledFit
from ..methods.expansion import Expansion
from ..problem.problem import Problem
from ..streaming.reading import FitReader
from ..streaming.state import Fit
from .prior import leaning_on, mature_at, prior_from

READY = 2  # Events for each parameter, before which a fit's own noise adds over 100% to its error.

Leading = Callable[[Sequence[Fit]], tuple[FitReader, Sequence[Fit]]]


class Model(NamedTuple):
    """A fit as it is served."""

    point: Floats
    events: int
    """Its own and its parents'."""
    sums: Expansion | None = None
    """Of those events and its prior, at the point. Only `newton` keeps them."""

    def is_ready(self, has_ridge: bool) -> bool:
        """A penalty or a constraint leaves fewer parameters to fit."""
        parameters = np.count_nonzero(self.point)
        return self.events >= READY * (1 if has_ridge else max(1, int(parameters)))


class Models:
    """Makes a dense fit's served models. `leading` gives the candidate that is served of some
    states, with its reader."""

    def __init__(self, problem: Problem, leading: Leading) -> None:
        self.problem, self._leading = problem, leading

    def of(self, lineage: Lineage[Fit]) -> Model | None:
        if "model" not in lineage.notes:
            lineage.notes["model"] = self._new_model(lineage)
        model: Model | None = lineage.notes["model"]
        return model

    def leans(self, lineage: Lineage[Fit]) -> bool:
        """Whether it is young, and has a parent to start from."""
        is_young = self._lacking(lineage.states) > earlier_events(lineage.states)
        return bool(is_young and lineage.parent and self.of(lineage.parent))

    def prior(
        self, states: Sequence[Fit], find_parent: Callable[[], Lineage[Fit] | None]
    ) -> tuple[Expansion, int] | None:
        """The prior of a young fit, and how many events its parents have had."""
        if not self._lacking(states):
            return None
        # After an edit that began the stream again, its own earlier events are its parent.
        earlier = [own.earlier[-1].fit for own in states if own.earlier]
        lineage = Lineage(earlier) if earlier else find_parent()
        if not (lineage and (parent := self.of(lineage)) and parent.sums):
            return None
        reader, own = self._leading(states)
        return self._weighed(reader, reader.fits(own), parent.sums, states), parent.events

    def _lacking(self, states: Sequence[Fit]) -> float:
        """How many events these states lack to be mature."""
        running = [own.newton for own in states if own.newton]
        return max(0.0, mature_at(self.problem, running) - sum(own.n for own in states))

    def _weighed(
        self, reader: FitReader, fits: Sequence[Fit], parent: Expansion, states: Sequence[Fit]
    ) -> Expansion:
        half_life = sum(map(reader.fitter.half_life, fits)) or math.inf
        kept = 0.5 ** min(sum(own.n for own in states) / half_life, 30)
        streams = [fit.newton for fit in fits if fit.newton]
        most = kept * min(self._lacking(states), parent.n)
        return prior_from(reader.problem, parent, streams, most)

    def _new_model(self, lineage: Lineage[Fit]) -> Model | None:
        (reader, states), before = self._leading(lineage.states), earlier_events(lineage.states)
        lacking = self._lacking(lineage.states) - before
        parent = self.of(lineage.parent) if lineage.parent and lacking > 0 else None
        earlier = [own.fit for state in states for own in state.earlier]
        if not (fits := reader.fits(states) or reader.fits(earlier)):
            return parent
        n = before + sum(own.n for own in lineage.states)
        events, streams = n + (parent.events if parent else 0), [f.newton for f in fits if f.newton]
        if streams and not before:
            if parent and parent.sums:
                prior = self._weighed(reader, fits, parent.sums, lineage.states)
                fit = leaning_on(reader.problem, prior, streams)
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


def earlier_events(states: Sequence[Fit]) -> int:
    """Those from before an edit that began a stream again."""
    return sum(own.fit.n for state in states for own in state.earlier)

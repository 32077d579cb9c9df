"""Runs the chain up to its privatizers, in the service or at the source."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from hushstream.operators.arrays import Bools, Floats
from hushstream.operators.contract import Column, Context, Field, Plan, Transform
from hushstream.operators.privacy.noise import Noise

from .pipeline import Pipeline

Columns = Mapping[Field, Floats]

PUBLIC = Context(Noise().draws(0, 0), ())  # What feeds no privatizer needs no noise and no plan.


class Reporter:
    """Makes the reports of one stream. Each new object draws new noise keys.

    `ordinal` is the number of that stream's earlier events.
    """

    def __init__(self, pipeline: Pipeline, stream: int, seed: int | None) -> None:
        self.pipeline = pipeline
        self._noise = {name: Noise(seed, f"{stream}/{name}") for name in pipeline.privatizers}

    def follow(self, plans: Mapping[str, Plan], events: Columns, ordinal: int) -> dict[str, Column]:
        """Under fixed plans, by privatizer."""
        return {
            name: self._reports(name, events, ordinal, plans.get(name, ()))
            for name in self.pipeline.privatizers
        }

    def steer(self, states: Mapping[str, Any], events: Columns, ordinal: int) -> dict[str, Column]:
        """Under the plans of the steering estimators, whose states learn from the reports."""
        steered = self.pipeline.steered_by
        return {
            name: self._in_epochs(name, states[steered[name]], events, ordinal)
            if name in steered
            else self._reports(name, events, ordinal, ())
            for name in self.pipeline.privatizers
        }

    def _in_epochs(self, name: str, state: Any, events: Columns, ordinal: int) -> Column:
        """Splits the events wherever the plan changes."""
        estimator = self.pipeline.steering[self.pipeline.steered_by[name]]
        fields = self.pipeline.fields_of(name)
        unusable = np.any([missing(field.filled(events[field])) for field in fields], axis=0)
        reporting, start, pieces = np.flatnonzero(~unusable), 0, []
        while start < len(unusable):
            plan, remaining = estimator.epoch(state)
            last = np.searchsorted(reporting, start) + remaining - 1
            stop = int(reporting[last]) + 1 if last < len(reporting) else len(unusable)
            piece = {field: events[field][start:stop] for field in fields}
            pieces.append(self._reports(name, piece, ordinal + start, plan))
            estimator.update(state, pieces[-1:])
            start = stop
        return Column(*map(np.concatenate, zip(*pieces, strict=True)))

    def _reports(self, name: str, events: Columns, ordinal: int, plan: Plan) -> Column:
        draws = self._noise[name].draws(ordinal, len(next(iter(events.values()))))
        return evaluate(self.pipeline.privatizers[name], events, Context(draws, plan))


def evaluate(source: Field | Transform, events: Columns, context: Context = PUBLIC) -> Column:
    if isinstance(source, Field):
        return Column(source.filled(events[source]))
    return source.apply([evaluate(part, events, context) for part in source.inputs], context)


def missing(values: Floats) -> Bools:
    lacking: Bools = np.isnan(values)
    return lacking if lacking.ndim == 1 else np.asarray(lacking.any(axis=1))

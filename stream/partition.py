"""Runs the chain over one partition, which is an independent stream."""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec import Struct, field

from hushstream.operators.arrays import Floats
from hushstream.operators.contract import Column, Context, Field, Transform
from hushstream.operators.privacy.noise import Noise

from .decoding.batch import Batch
from .pipeline import Pipeline


class Counts(Struct):
    parsed: int = 0
    """Also the ordinal of the next event, by which its noise is addressed."""
    rejected: dict[str, int] = field(default_factory=dict)
    """By reason."""
    unusable: dict[str, int] = field(default_factory=dict)
    """By field: values that were missing or of the wrong type, and had no default."""


class Partition:
    """Each new object draws new noise keys, so a restored state never meets its old noise."""

    def __init__(self, pipeline: Pipeline, number: int, seed: int | None) -> None:
        self.pipeline = pipeline
        self.counts = Counts()
        self.states: dict[str, Any] = {name: e.start() for name, e in pipeline.estimators.items()}
        self._noise = {name: Noise(seed, f"{number}/{name}") for name in pipeline.transforms}

    def feed(self, batch: Batch) -> None:
        for rejection in batch.rejections:
            reason = rejection.reason.value
            self.counts.rejected[reason] = self.counts.rejected.get(reason, 0) + 1
        if not batch.size:
            return
        columns = self._with_defaults(batch.columns)
        usable_rows = {
            name: np.flatnonzero(~np.isnan(sum(columns[f] for f in self.pipeline.fields_of(name))))
            for name in self.pipeline.steering
        }
        start = 0
        while start < batch.size:
            # Stop at the report after which some plan changes.
            stop = batch.size
            for name, estimator in self.pipeline.steering.items():
                rows = usable_rows[name]
                last = (
                    np.searchsorted(rows, start)
                    + estimator.reports_until_new_plan(self.states[name])
                    - 1
                )
                stop = min(stop, int(rows[last]) + 1) if last < len(rows) else stop
            self._apply({field: Column(values[start:stop]) for field, values in columns.items()})
            self.counts.parsed += stop - start
            start = stop

    def _with_defaults(self, columns: dict[Field, Floats]) -> dict[Field, Floats]:
        filled, unusable = {}, dict[str, int]()
        for source, values in columns.items():
            missing = np.isnan(values)
            if source.default is not None:
                values = np.where(missing, source.default, values)
            elif count := int(np.count_nonzero(missing)):
                unusable[source.name] = max(count, unusable.get(source.name, 0))
            filled[source] = values
        for name, count in unusable.items():
            self.counts.unusable[name] = self.counts.unusable.get(name, 0) + count
        return filled

    def _apply(self, columns: dict[Field | Transform, Column]) -> None:
        plans = {e.steers: e.plan(self.states[name]) for name, e in self.pipeline.steering.items()}
        for name, transform in self.pipeline.transforms.items():
            context = Context(self.counts.parsed, self._noise[name], plans.get(transform))
            columns[transform] = transform.apply([columns[s] for s in transform.inputs], context)
        for name, estimator in self.pipeline.estimators.items():
            estimator.update(self.states[name], [columns[source] for source in estimator.inputs])

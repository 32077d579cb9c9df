"""Runs the chain over one partition, which is an independent stream."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct, field

from hushstream.operators.arrays import Bools, Floats, Ints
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
        columns = {source: source.filled(values) for source, values in batch.columns.items()}
        missing = {source: _missing(values) for source, values in columns.items()}
        self._count_unusable(missing)
        reporting = {
            name: np.flatnonzero(
                ~np.any([missing[f] for f in self.pipeline.fields_of(name)], axis=0)
            )
            for name in self.pipeline.steering
        }
        start = 0
        while start < batch.size:
            stop = min([batch.size, *self._plan_changes(reporting, start)])
            self._apply({source: Column(values[start:stop]) for source, values in columns.items()})
            self.counts.parsed += stop - start
            start = stop

    def _plan_changes(self, reporting: dict[str, Ints], start: int) -> Iterator[int]:
        """The rows from which new plans hold, given the rows that yield each estimator a report."""
        for name, rows in reporting.items():
            remaining = self.pipeline.steering[name].reports_until_new_plan(self.states[name])
            last = np.searchsorted(rows, start) + remaining - 1
            if last < len(rows):
                yield int(rows[last]) + 1

    def _count_unusable(self, missing: dict[Field, Bools]) -> None:
        by_name: dict[str, Bools] = {}
        for source, rows in missing.items():
            by_name[source.name] = by_name.get(source.name, False) | rows
        for name, rows in by_name.items():
            if count := int(np.count_nonzero(rows)):
                self.counts.unusable[name] = self.counts.unusable.get(name, 0) + count

    def _apply(self, columns: dict[Field | Transform, Column]) -> None:
        plans = {e.steers: e.plan(self.states[name]) for name, e in self.pipeline.steering.items()}
        for name, transform in self.pipeline.transforms.items():
            context = Context(self.counts.parsed, self._noise[name], plans.get(transform))
            columns[transform] = transform.apply([columns[s] for s in transform.inputs], context)
        for name, estimator in self.pipeline.estimators.items():
            estimator.update(self.states[name], [columns[source] for source in estimator.inputs])


def _missing(values: Floats) -> Bools:
    missing: Bools = np.isnan(values)
    return missing if missing.ndim == 1 else np.asarray(missing.any(axis=1))

"""Runs the chain over one partition, which is an independent stream."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct, field

from hushstream.operators.arrays import Bools
from hushstream.operators.contract import Column

from .decoding.batch import FAULTS, Batch, Reports
from .pipeline import Pipeline
from .reporting import Columns, Reporter, evaluate, missing

Forward = Callable[[Mapping[str, Column], Columns], None]
"""Takes some events' reports, by privatizer, and their fields."""


class Counts(Struct):
    parsed: int = 0
    """Also the ordinal of the next event, by which its noise is addressed."""
    rejected: dict[str, int] = field(default_factory=dict)
    """By reason."""
    unusable: dict[str, int] = field(default_factory=dict)
    """By field: values that were missing or of the wrong type, and had no default."""
    unusable_reports: dict[str, dict[str, int]] = field(default_factory=dict)
    """By privatizer and fault."""
    started_late: list[str] = field(default_factory=list)
    """Estimators that were added or reset after the first event."""


class Position(Struct):
    """How far a partition of a topic has been read."""

    topic: str
    topic_id: str
    offset: int
    """Of the next message."""
    lost: int = 0
    """Offsets that were deleted before they were read."""
    committed_at: float = 0.0


class Partition:
    """Each new object draws new noise keys, so a restored state never meets its old noise."""

    def __init__(self, pipeline: Pipeline, number: int, seed: int | None) -> None:
        self.pipeline, self.number = pipeline, number
        self.counts, self.privacy_holds = Counts(), seed is None
        self.position: Position | None = None
        self.states: dict[str, Any] = {name: e.start() for name, e in pipeline.estimators.items()}
        self._reporter = Reporter(pipeline, number, seed)

    def feed(self, batch: Batch, forward: Forward | None = None) -> None:
        self.privacy_holds &= not batch.seeded
        for rejection in batch.rejections:
            _add(self.counts.rejected, rejection.reason.value, 1)
        for piece in batch.pieces(self.pipeline.events_at_once):
            reports = self._learn(piece)
            if forward:
                forward(reports, piece.columns)

    def _learn(self, batch: Batch) -> dict[str, Column]:
        pipeline = self.pipeline
        self._count_unusable(batch)
        if batch.reports is None:
            reports = self._reporter.steer(self.states, batch.columns, self.counts.parsed)
        else:
            reports = {name: self._receive(name, sent) for name, sent in batch.reports.items()}
        private = {pipeline.operators[name]: column for name, column in reports.items()}
        for name, estimator in pipeline.estimators.items():
            if name not in pipeline.steering:
                inputs = [
                    private[source] if source in private else evaluate(source, batch.columns)
                    for source in estimator.inputs
                ]
                estimator.update(self.states[name], inputs)
        self.counts.parsed += batch.size
        return reports

    def _receive(self, privatizer: str, sent: Reports) -> Column:
        for fault, count in zip(FAULTS, np.bincount(sent.faults)[1:].tolist(), strict=False):
            if count:
                _add(self.counts.unusable_reports.setdefault(privatizer, {}), fault, count)
        column = Column(sent.values, sent.centres)
        if (name := self.pipeline.steered_by.get(privatizer)) is not None:
            self.pipeline.steering[name].update(self.states[name], [column])
        return column

    def _count_unusable(self, batch: Batch) -> None:
        by_name: dict[str, Bools] = {}
        for source, values in batch.columns.items():
            if source.default is None:
                by_name[source.name] = by_name.get(source.name, False) | missing(values)
        for name, rows in by_name.items():
            if count := int(np.count_nonzero(rows)):
                _add(self.counts.unusable, name, count)


def _add(counts: dict[str, int], key: str, count: int) -> None:
    counts[key] = counts.get(key, 0) + count

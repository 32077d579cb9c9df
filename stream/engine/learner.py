"""The one place where an estimator's state is updated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hushstream.operators.arrays import Floats, grouped_rows
from hushstream.operators.clusters import BUCKETS
from hushstream.operators.codes import SkipCause
from hushstream.operators.contract import Column, Estimator, Outcome
from hushstream.operators.estimators.drift import BlockSums
from hushstream.operators.protocols import SharesView, View
from hushstream.operators.sealing import Arrays

from .inputs import Inputs


@dataclass
class UnsavedInputs:
    """An estimator's inputs since the last snapshot, which the next may save for its state."""

    room: int
    """In bytes. Past that, the state is the smaller thing to save."""
    parts: list[Inputs] = field(default_factory=list)


class Learner:
    """One estimator's state in one cell, with the sums and counts that are kept beside it."""

    def __init__(self, estimator: Estimator[Any]) -> None:
        self.estimator, self.state = estimator, estimator.start()
        self.block_sums = BlockSums.empty()
        self.bucket_sums: Floats | None = None
        """The summary of each bucket, once events have had a unit or a cohort."""
        self.skips = Counter[SkipCause]()
        """Of the events whose inputs were unusable."""
        self.not_asked = 0
        """The events that [privacy] epsilon spared its question. They are no skips."""
        self.saved: dict[bytes, bytes] = {}
        """Its records in the last snapshot."""
        self.unsaved: UnsavedInputs | None = None
        self.saved_arrays: Arrays | None = None
        """A copy of its state's arrays in the last snapshot, if the next may save their changes."""

    def update(self, inputs: Inputs, view: View[Any]) -> tuple[Outcome, int]:
        """Returns what the estimator found, and how many of the events were usable."""
        self._keep(inputs)
        if not len(inputs.columns[0].values):
            return Outcome(), 0
        outcome = self._outcome(inputs.columns, view)
        columns = outcome.believed(inputs.columns)
        if inputs.buckets is not None:
            self._add_to_buckets(columns, inputs.buckets)
        return outcome, self.block_sums.add(self.estimator, columns, inputs.times)

    def predict(self, columns: Sequence[Column], view: View[Any]) -> Floats | None:
        """Of events that have no target, from which a model learns nothing."""
        return self._outcome(columns, view).predictions if len(columns[0].values) else None

    def _outcome(self, columns: Sequence[Column], view: View[Any]) -> Outcome:
        if isinstance(self.estimator, SharesView):
            return self.estimator.update_in_view(self.state, columns, view) or Outcome()
        return self.estimator.update(self.state, columns) or Outcome()

    def _keep(self, inputs: Inputs) -> None:
        if self.unsaved:
            self.unsaved.room -= sum(column.values.nbytes for column in inputs.columns)
            if self.unsaved.room > 0:
                self.unsaved.parts.append(Inputs.join([inputs]))  # A view would hold its batch.
            else:
                self.unsaved = None

    def _add_to_buckets(self, columns: Sequence[Column], buckets: Floats) -> None:
        if first := np.count_nonzero(np.isnan(buckets)):  # Those that have none come first.
            columns, buckets = [own.rows(slice(first, None)) for own in columns], buckets[first:]
        for bucket, rows in grouped_rows(buckets):
            summary = self.estimator.summarise([column.rows(rows) for column in columns])
            if self.bucket_sums is None:
                self.bucket_sums = np.zeros((BUCKETS, len(summary)))
            self.bucket_sums[bucket] += summary

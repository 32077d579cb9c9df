"""The one place where an estimator's state is updated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from hushstream.operators.arrays import Edges, Floats, slices
from hushstream.operators.clusters import BUCKETS
from hushstream.operators.codes import SkipCause
from hushstream.operators.contract import Column, Estimator, Outcome
from hushstream.operators.estimators.drift import BlockSums, add_to_blocks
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

    def update(self, inputs: Inputs, view: View[Any]) -> None:
        update_learners([self], inputs, [0, len(inputs.columns[0].values)], view)

    def predict(self, columns: Sequence[Column], view: View[Any]) -> Floats | None:
        """Of events that have no target, from which a model learns nothing."""
        return self._outcome(columns, view).predictions if len(columns[0].values) else None

    def _outcome(self, columns: Sequence[Column], view: View[Any]) -> Outcome:
        if isinstance(self.estimator, SharesView):
            return self.estimator.update_in_view(self.state, columns, view) or Outcome()
        return self.estimator.update(self.state, columns) or Outcome()

    def _keep(self, inputs: Inputs, unsaved: UnsavedInputs) -> None:
        unsaved.room -= sum(column.values.nbytes for column in inputs.columns)
        if unsaved.room > 0:
            unsaved.parts.append(Inputs.join([inputs]))  # A view would hold its batch.
        else:
            self.unsaved = None


def update_learners(
    learners: Sequence[Learner], inputs: Inputs, edges: Edges, view: View[Any]
) -> tuple[Outcome, int]:
    """Give each of one estimator's learners its part of the events. A `view` is for a lone one.

    Returns what the estimator found, and how many of the events were usable.
    """
    estimator, columns = learners[0].estimator, inputs.columns
    for learner, rows in zip(learners, slices(edges), strict=True):
        if learner.unsaved:
            learner._keep(inputs.rows(rows), learner.unsaved)
    if not edges[-1]:
        return Outcome(), 0
    if len({*edges}) < len(edges):  # An estimator is never given an empty part.
        learners, edges = [*compress(learners, np.diff(edges))], sorted({*edges})
    if len(learners) == 1:
        outcome = learners[0]._outcome(columns, view)
    else:
        states = [learner.state for learner in learners]
        outcome = estimator.update_parts(states, columns, edges) or Outcome()
    believed = outcome.believed(columns)
    if inputs.buckets is not None:
        _add_to_buckets(learners, believed, inputs.buckets, edges)
    streams = [learner.block_sums for learner in learners]
    return outcome, add_to_blocks(estimator, streams, believed, inputs.times, edges)


def _add_to_buckets(
    learners: Sequence[Learner], columns: Sequence[Column], buckets: Floats, edges: Edges
) -> None:
    """An event whose bucket is NaN joins none."""
    places = buckets + BUCKETS * np.repeat(np.arange(len(learners)), np.diff(edges))
    if not len(rows := np.flatnonzero(~np.isnan(places))):
        return
    small = places[rows].astype(np.min_scalar_type(BUCKETS * len(learners)))
    counts, rows = np.bincount(small), rows[np.argsort(small, kind="stable")]
    filled = np.flatnonzero(counts)
    summaries = learners[0].estimator.summarise_parts(
        [column.rows(rows) for column in columns], [0, *np.cumsum(counts[filled]).tolist()]
    )
    ends = np.searchsorted(filled, BUCKETS * np.arange(len(learners) + 1)).tolist()
    for learner, own in zip(learners, slices(ends), strict=True):
        if own.start < own.stop:
            if learner.bucket_sums is None:
                learner.bucket_sums = np.zeros((BUCKETS, summaries.shape[1]))
            learner.bucket_sums[filled[own] % BUCKETS] += summaries[own]

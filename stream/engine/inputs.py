"""Computes what an estimator takes from a batch, and why it cannot use some of the events."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hushstream.operators.arrays import Bools, Edges, Floats, has_nan
from hushstream.operators.clusters import BUCKETS
from hushstream.operators.codes import SkipCause
from hushstream.operators.contract import Column, Field
from hushstream.operators.privacy.privatizer import fields_needed
from hushstream.operators.protocols import FollowsEvents

from ..decoding.batch import Batch, Fault
from ..pipeline import Pipeline
from ..pipeline.columns import evaluate, missing
from ..pipeline.slicing.windows import TIMESTAMP


class Inputs(NamedTuple):
    """What one estimator learns from some events. The state topic stores these as they are."""

    columns: list[Column]
    buckets: Floats | None
    """Of the units, unless the estimator follows those by itself."""
    times: Floats | None = None

    @classmethod
    def join(cls, parts: Sequence[Inputs]) -> Inputs:
        """A copy of them all."""
        columns = [Column.join(own) for own in zip(*(p.columns for p in parts), strict=True)]
        buckets = [part.buckets for part in parts if part.buckets is not None]
        if buckets and (unnamed := len(columns[0].values) - sum(map(len, buckets))):
            buckets.insert(0, np.full(unnamed, np.nan))  # They came before the first cohort.
        times = [part.times for part in parts if part.times is not None]
        return cls(columns, *(np.concatenate(own) if own else None for own in (buckets, times)))

    def rows(self, which: slice) -> Inputs:
        rest = (None if own is None else own[which] for own in (self.buckets, self.times))
        return Inputs([column.rows(which) for column in self.columns], *rest)


def inputs_of(
    pipeline: Pipeline,
    name: str,
    batch: Batch,
    reports: Mapping[str, Column],
    buckets: Floats | None,
) -> Inputs:
    """For this estimator. `reports` are by privatizer."""
    estimator, clock = pipeline.estimators[name], pipeline.slicing.clock
    events = pipeline.valid.applied(batch.columns)
    private = {pipeline.operators[privatizer]: own for privatizer, own in reports.items()}
    columns = [private[s] if s in private else evaluate(s, events) for s in estimator.inputs]
    times = batch.columns.get(clock.field) if clock else None
    times = batch.columns.get(TIMESTAMP) if TIMESTAMP in estimator.inputs else times
    if not isinstance(estimator, FollowsEvents):
        return Inputs(columns, buckets, times)
    assert batch.numbers is not None
    buckets = np.broadcast_to(np.nan, batch.size) if buckets is None else buckets
    stamps = batch.columns.get(TIMESTAMP) if times is None else times
    return Inputs(estimator.gather(columns, batch.numbers, buckets, stamps), None, times)


def unusable_inputs(pipeline: Pipeline, name: str, batch: Batch) -> dict[SkipCause, Bools]:
    """The events by cause. One with several faults is only under the first that is found."""
    faults: list[tuple[SkipCause, Bools]] = []
    valid = pipeline.valid.applied(batch.columns)
    for source in pipeline.estimators[name].inputs:
        if batch.reports and not isinstance(source, Field) and source.epsilon:
            sent = batch.reports[pipeline.names[source]]
            faults += [(fault.cause, sent.faults == fault) for fault in Fault]
            continue
        for field in (field for field in fields_needed([source]) if field.default is None):
            cause = SkipCause.NO_TIME if field.kind == "time" else SkipCause.MISSING
            faults.append((cause, missing(batch.columns[field])))
            if valid[field] is not batch.columns[field]:
                faults.append((SkipCause.OUT_OF_RANGE, missing(valid[field])))
    found, counted = dict[SkipCause, Bools](), np.zeros(batch.size, np.bool_)
    for cause, rows in faults:
        if (new := rows & ~counted).any():
            found[cause] = found.get(cause, False) | new
        counted |= rows
    return found


def buckets_of(
    unit: Field | None, batch: Batch, edges: Edges, earlier: Iterable[tuple[int, bool]]
) -> Floats | None:
    """Each event's unit or cohort. One that has neither counts as independent, and they take turns.

    Without [input] unit, those before the first cohort get NaN, so most streams need no buckets.
    For the stream of each part, `earlier` has its events so far, and whether any named a bucket.
    """
    named = batch.columns.get(unit) if unit else None
    if batch.cohorts is not None:
        named = batch.cohorts if named is None else np.where(np.isnan(named), batch.cohorts, named)
    if named is None or not has_nan(named):
        return named
    is_named, (counts, have_begun) = ~np.isnan(named), np.array([*earlier]).T
    have_begun |= unit is not None
    if not (have_begun.any() or is_named.any()):
        return None
    sizes, rows = np.diff(edges), np.arange(batch.size)
    starts = np.repeat(edges[:-1], sizes)
    follows_named = np.maximum.accumulate(np.where(is_named, rows, -1)) >= starts
    has_begun = follows_named | np.repeat(have_begun > 0, sizes)
    turns = (np.repeat(counts, sizes) + rows - starts) % BUCKETS
    return np.where(has_begun & ~is_named, turns, named)

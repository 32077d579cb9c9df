"""The stages that every batch passes, in order, before it is dealt to windows and groups."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hushstream.operators.arrays import Bools, has_nan
from hushstream.operators.contract import Field
from hushstream.operators.encoders.hashed import Hashed
from hushstream.operators.protocols import FollowsEvents

from ..decoding.batch import Batch, Fault
from ..errors import InputError
from ..pipeline import Pipeline
from ..pipeline.columns import missing, unusable
from ..pipeline.slicing.filtering import CHANGES, Filter, change_kinds
from ..pipeline.slicing.windows import Windows
from .counts import Counts
from .crowds import keep_whole_envelopes
from .people import People
from .recent_ids import RecentIds
from .sampler import Sampler

Stage = Callable[[Batch, Counts], Batch]
"""Returns the events that go on, and counts what it has dropped or noticed."""


def stages_of(
    pipeline: Pipeline,
    ids: RecentIds,
    people: People | None,
    needed: Container[Field],
    sampler: Sampler | None = None,
) -> list[Stage]:
    """Values of the `needed` fields that cannot be used are counted."""
    follows_events = any(isinstance(own, FollowsEvents) for own in pipeline.estimators.values())
    return [
        partial(refuse_unfit, pipeline),
        *([number_events] if follows_events else []),
        *([partial(sample_questions, sampler)] if sampler else []),
        count_read,
        partial(drop_repeats, ids),
        count_unknown_reports,
        keep_new_rows,
        partial(keep_matching, pipeline.slicing.filter),
        *([people.limit] if people else []),
        partial(count_unusable, pipeline, needed),
        partial(count_only_true, pipeline),
        *([partial(keep_whole_envelopes, pipeline)] if pipeline.crowd else []),
    ]


def pass_through(stages: Sequence[Stage], batch: Batch, counts: Counts) -> Batch:
    for stage in stages:
        batch = stage(batch, counts)
    return batch


def refuse_unfit(pipeline: Pipeline, batch: Batch, _: Counts) -> Batch:
    """Raises for a kind of input of which the pipeline could use no event."""
    is_raw = batch.reports is None
    if batch.size and is_raw:
        pipeline.limit.refuse_raw_events()
    require_times(pipeline.time_steps or (pipeline.calendar if is_raw else None), batch)
    return batch


def require_times(calendar: Windows | None, batch: Batch) -> None:
    if batch.size and calendar and calendar.field not in batch.columns:
        raise InputError("these events have no Kafka timestamps; set [input] time")


def number_events(batch: Batch, counts: Counts) -> Batch:
    if batch.numbers is not None:
        return batch
    return replace(batch, numbers=np.add(batch.places(), counts.read + 1.0))


def sample_questions(sampler: Sampler, batch: Batch, counts: Counts) -> Batch:
    return sampler.sample(batch, counts.parsed)


def count_read(batch: Batch, counts: Counts) -> Batch:
    counts.parsed += batch.size
    for rejection in batch.rejections:
        _add(counts.rejected, rejection.reason, 1)
    return batch


def drop_repeats(ids: RecentIds, batch: Batch, counts: Counts) -> Batch:
    if batch.report_ids is None:
        return batch
    new = batch.only(~ids.repeats(batch.report_ids))
    counts.repeats += batch.size - new.size
    return new


def count_unknown_reports(batch: Batch, counts: Counts) -> Batch:
    if batch.unknown_reports is not None:
        counts.unknown_reports += int(batch.unknown_reports.sum())
    return batch


def keep_new_rows(batch: Batch, counts: Counts) -> Batch:
    """Of change events, only inserts and snapshots count."""
    if (kinds := change_kinds(batch.columns)) is None:
        return batch
    for kind in range(first := CHANGES.index("update"), len(CHANGES)):
        _add(counts.changes_ignored, CHANGES[kind], np.count_nonzero(kinds == kind))
    return _filtered(batch, ~(kinds >= first), counts)


def keep_matching(where: Filter, batch: Batch, counts: Counts) -> Batch:
    if not (where.fields and batch.size):
        return batch
    passes = where.passes(batch.columns)
    passes = passes if batch.matched is None else passes | batch.matched
    if any(has_nan(batch.columns[field]) for field in where.fields):
        for name, rows in where.unusable(batch.columns).items():
            _add(counts.unusable, name, np.count_nonzero(rows & ~passes))
    return _filtered(batch, passes, counts)


def count_unusable(
    pipeline: Pipeline, needed: Container[Field], batch: Batch, counts: Counts
) -> Batch:
    by_name: dict[str, Bools] = {}
    for field, values in batch.columns.items():
        if field.default is None and field in needed and has_nan(values):
            lacking = missing(values)
            if batch.asked and (readers := pipeline.needed_for.get(field)):
                lacking &= np.any([batch.asked[name] for name in readers], axis=0)
            by_name[field.name] = by_name.get(field.name, False) | lacking
    for field, lacking in _unusable_without_skip(pipeline, batch):
        by_name[field.name] = by_name.get(field.name, False) | lacking
    for name, rows in by_name.items():
        _add(counts.unusable, name, np.count_nonzero(rows))
    for privatizer, sent in (batch.reports or {}).items():
        for fault in Fault if (sent.faults > 0).any() else ():
            own = counts.unusable_reports.setdefault(privatizer, {})
            _add(own, fault.cause, np.count_nonzero(sent.faults == fault))
    return batch


def _unusable_without_skip(pipeline: Pipeline, batch: Batch) -> Iterator[tuple[Field, Bools]]:
    """Where an event is used all the same: in the overflow group, or with a feature fewer."""
    for field in pipeline.slicing.groups.fields:
        if field in batch.columns:
            yield field, unusable(field, batch.columns[field])
    for hashed in pipeline.operators.values():
        if isinstance(hashed, Hashed):
            yield from hashed.unusable(batch.columns).items()


def count_only_true(pipeline: Pipeline, batch: Batch, counts: Counts) -> Batch:
    for field in pipeline.exposed_fields:
        earlier, values = counts.only_true.get(field.name, 0), batch.columns.get(field)
        is_answer = field.kind in ("yes_no", "number") and not field.length
        if earlier >= 0 and is_answer and values is not None and batch.size:
            usable = values[~np.isnan(values)]
            counts.only_true[field.name] = earlier + len(usable) if (usable == 1).all() else -1
    return batch


def _filtered(batch: Batch, wanted: Bools, counts: Counts) -> Batch:
    kept = batch.only(wanted)
    counts.filtered += batch.size - kept.size
    return kept


def _add(counts: dict[str, int], key: str, count: int | np.integer) -> None:
    if count:
        counts[str(key)] = counts.get(key, 0) + int(count)

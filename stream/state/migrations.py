"""Brings snapshots and checkpoints of earlier formats up to date as they are loaded.

hushstream.operators.migrations does the same for the estimators' states within them.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from hushstream.operators.arrays import Floats
from hushstream.operators.clusters import BUCKETS
from hushstream.operators.contract import Field
from hushstream.operators.migrations import settle_fits, settle_sparse_fits
from hushstream.operators.optimizers.methods.score_sums import COUNT
from hushstream.operators.optimizers.optimizer import Optimizer
from hushstream.operators.optimizers.problem.events import BUCKET
from hushstream.operators.optimizers.sparse.optimizer import SparseOptimizer
from hushstream.operators.optimizers.streaming.state import Fit
from hushstream.operators.sealing import checksum_of, version_of

from ..engine.cell import Cell, Slice
from ..engine.counts import Counts
from ..engine.group_cells import GroupCells
from ..engine.headcounts import Bitmap
from ..engine.learner import Learner
from ..engine.retention import Retention
from ..pipeline import Pipeline
from ..pipeline.slicing.groups import Groups


def checksum_in(header: bytes) -> Callable[[bytes], bytes]:
    """What this header's checksum takes of each record. In format 1, that is all of it."""
    return bytes if version_of(header) == 1 else checksum_of


def usual_places(places: Collection[Slice], groups: Groups) -> dict[Slice, Slice]:
    """Where each saved group now belongs. Earlier formats kept apart labels that look the same.

    States cannot be added, so of several spellings the usual one, or else the first, takes the new
    events. The others keep their names and what they have.
    """
    found, taken = {place: place for place in places}, set(places)
    for place in sorted(places, key=lambda own: own.group):
        if (usual := place._replace(group=groups.usual(place.group))) not in taken:
            found[place] = usual
            taken.add(usual)
    return found


def counted(retention: Retention, windows: Mapping[int | None, GroupCells]) -> Retention:
    """Format 1 kept no counts of its windows, and had no clock before its tenth event."""
    if retention.events or not (
        events := {n: w.events for n, w in windows.items() if n is not None}
    ):
        return retention
    clock = max(events, key=events.__getitem__) if retention.clock is None else retention.clock
    return replace(retention, clock=clock, events=events, seen=sum(events.values()))


def count_by_buckets(cell: Cell, name: str) -> None:
    """Format 2 counted no people, nor does a pipeline without `min_group_size`. But each bucket of
    units that has events has at least one."""
    learner = cell.learners[name]
    counts = np.zeros(BUCKETS) if learner.bucket_sums is None else learner.bucket_sums[:, 0]
    if isinstance(learner.estimator, Optimizer):
        counts = _bucket_counts(learner.state)
    if counts.any():
        bitmap = Bitmap.of(counts)
        cell.users[name] = {0: {"earlier": bitmap}}
        fullest = max([bitmap, *cell.senders.values()], key=lambda own: own.people)
        cell.senders = {"earlier": fullest}


def _bucket_counts(fit: Fit) -> Floats:
    """A fit holds some events whole, and has the others in its sums."""
    held = (fit.newton.held if fit.newton else fit.warm_up)[:, BUCKET]
    summed = fit.newton.buckets.rows[:, COUNT] if fit.newton else np.zeros(0)
    counts = np.bincount(held[~np.isnan(held)].astype(np.int64), minlength=BUCKETS)
    return np.asarray(counts + np.pad(summed, (0, BUCKETS - len(summed))))


def settle(old_fits: Iterable[tuple[Cell, str, Any]]) -> None:
    """A fit's cells of one slice are settled together, and are then saved in today's format."""
    together: dict[tuple[Slice, str], list[tuple[Learner, Any]]] = {}
    for cell, name, old in old_fits:
        together.setdefault((cell.place, name), []).append((cell.learners[name], old))
        cell.changed = True
    for own in together.values():
        optimizer, states = own[0][0].estimator, [learner.state for learner, _ in own]
        if isinstance(optimizer, Optimizer):
            settle_fits(optimizer, states)
        elif isinstance(optimizer, SparseOptimizer):
            settle_sparse_fits(optimizer, states, [old for _, old in own])


def read_otherwise(pipeline: Pipeline, counts: Counts) -> dict[Field, Field]:
    """The fields of which formats 1 and 2 read some values otherwise, each as it was then.

    They kept apart texts that look the same, took no lists, and read Debezium's times in UTC.
    They could use no value at all of a union in Avro's JSON.
    """
    section, events = pipeline.input, counts.parsed - counts.filtered - counts.expired
    found = {
        f: f
        for f in pipeline.fields
        if f.kind in ("label", "category", "token") or counts.unusable.get(f.name) == events
    }
    if section.timezone or section.database_timezone:
        clock = section.time_format or "", section.timezone or "UTC"
        found |= {f: replace(f, clock=clock) for f in pipeline.fields if f.kind == "time"}
    return found


def as_checksummed(values: Floats) -> Floats:
    """Format 1's checkpoints took a float32 as it is, and not as the decimal that it stands for."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(np.float64)

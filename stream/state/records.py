"""The keys of a snapshot's records, and the records of one cell."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from hushstream.operators.arrays import Floats
from hushstream.operators.codes import SkipCause
from hushstream.operators.contract import Column
from hushstream.operators.estimators.drift import BlockSums
from hushstream.operators.estimators.histogram import Histogram
from hushstream.operators.migrations import upgraded_block_sums, upgraded_state
from hushstream.operators.protocols import Migrates, View
from hushstream.operators.sealing import (
    arrays_in,
    decode_changes,
    encode_changes,
    encode_state,
    seal,
    unseal,
)

from ..engine.cell import WHOLE, Cell
from ..engine.group_sizes import under_shorter_list
from ..engine.headcounts import Headcount
from ..engine.inputs import Inputs
from ..engine.learner import Learner, UnsavedInputs
from ..errors import SnapshotError, settings_changed
from ..pipeline.edits import Edit, Effect
from ..pipeline.fingerprints import StateFingerprint
from ..pipeline.slicing.groups import Group
from .migrations import count_by_buckets

SMALL_STATE_BYTES = 2**11  # One that is smaller is always saved whole.
MOST_INCREMENTS = 1024
CELL_KINDS = ("state", "increment", "changes")

Records = Mapping[bytes, bytes]


class Key(Struct, array_like=True, frozen=True):
    """The key of a record in a snapshot or in the state topic.

    By its `kind`, the record holds:

    state               an estimator's `SavedState`, or with no operator the partition's `Header`
    settings            the pipeline's `operators` and `input` tables
    overflow            counts of a window's groups that have no place, by hash
    ids, people         64-bit hashes of envelopes' ids, or keyed hashes of people by period
    history             an estimator's past results in one group
    written             a checksum and the groups of one window's entries in an output topic

    Only the state topic has the others:

    increment, changes  an estimator's inputs, or its changed array entries, since its `state`
    new_ids             the ids since the last `ids`. These three kinds apply in order of `index`
    reports             reports for offsets that are not yet committed
    """

    partition: int
    operator: str | None = None
    """None for the header."""
    group: Group = ()
    window: int | None = None
    kind: Literal[
        "state",
        "increment",
        "changes",
        "overflow",
        "ids",
        "new_ids",
        "people",
        "history",
        "reports",
        "written",
        "settings",
    ] = "state"
    index: int = 0

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


class Headcounts(Struct):
    """A cell's `senders`, and one estimator's `users` in it."""

    senders: Headcount
    users: dict[int, Headcount]

    @classmethod
    def of(cls, cell: Cell, name: str) -> Headcounts | None:
        users = dict(sorted(cell.users.get(name, {}).items()))
        return cls(cell.senders, users) if cell.pipeline.input.min_group_size else None


class SavedState(Struct, rename={"block_sums": "ring"}):
    """The record of one estimator in one cell."""

    fingerprint: str
    core_fingerprint: str
    """Of the settings that the state cannot adapt to."""
    state: msgspec.Raw
    events: int
    block_sums: BlockSums
    """By block of events, to detect drift and dependence."""
    bucket_sums: Floats | None = None
    """The same by bucket of [input] unit."""
    skips: dict[SkipCause, int] = msgspec.field(default_factory=lambda: {SkipCause.UNRECORDED: 0})
    """Where none were kept, it lists the cause that stands for them."""
    missed: int = 0
    """Its group's events that went to the overflow."""
    limited: dict[str, int] = {}
    """Its events under a limit for each person, by a hash of that limit."""
    headcounts: Headcounts | None = None
    """None where people were not counted."""
    not_asked: int = 0
    epsilon: float | None = None
    """The cell's. None where every event was asked every question."""

    @property
    def fingerprints(self) -> StateFingerprint:
        return StateFingerprint(self.fingerprint, self.core_fingerprint)


class Increment(Struct):
    """A record of an estimator's inputs since its last one, and of its counts after those."""

    inputs: Inputs
    events: int
    skips: dict[SkipCause, int]
    limited: dict[str, int] = {}
    headcounts: Headcounts | None = None
    not_asked: int = 0
    epsilon: float | None = None


@dataclass
class Allowance:
    """The bytes that one snapshot may spend on saving states whole before it has to.

    Groups fill up together, and would otherwise all be saved whole in the same transaction.
    """

    bytes: int = 2**22


def read_key(key: bytes | None) -> Key:
    try:
        return msgspec.json.decode(key or b"", type=Key)
    except (ValueError, RecursionError):
        raise SnapshotError("a record is no part of a snapshot") from None


def save_cell(cell: Cell, allowance: Allowance | None) -> dict[bytes, bytes]:
    """Its records. With an allowance, a large state is saved by its inputs, until those add up to
    its own size. One that shares a view is saved by its changes, as its inputs do not tell them."""
    records: dict[bytes, bytes] = {}
    for name, learner in cell.learners.items():
        is_sharing = name in cell.pipeline.sharing
        if cell.changed:
            if not (allowance and _add_increment(cell, name, allowance)):
                key = [cell.partition, name, *(() if cell.place == WHOLE else cell.place)]
                learner.saved = {
                    msgspec.json.encode(key): _record(cell, name, encode_state(learner.state))
                }
            learner.unsaved = learner.saved_arrays = None
        size = len(next(iter(learner.saved.values())))
        # A new plan also changes a state, so its inputs alone do not tell what became of it.
        if allowance and size > SMALL_STATE_BYTES and name not in cell.pipeline.steering:
            if not is_sharing:
                learner.unsaved = UnsavedInputs(size)
            elif cell.changed:  # So changes never build on a state that a migration has made.
                learner.saved_arrays = [array.copy() for array in arrays_in(learner.state)]
        records |= learner.saved
    cell.changed = False
    return records


def load_cell(
    cell: Cell, records: dict[str, dict[bytes, bytes]], reset: Collection[str], edit: Edit
) -> tuple[Counter[str], dict[str, Any]]:
    """Each estimator's `records` are its state and then its increments. Returns, for those that
    were reset, how many events they had; and the fits that a migration has yet to settle."""
    old_fits = {}
    discarded, is_current = Counter[str](), True
    saved = {name: unseal(next(iter(own.values())), SavedState) for name, own in records.items()}
    effects = {name: edit.effect(name, part.fingerprints) for name, part in saved.items()}
    outdated = {name for name, effect in effects.items() if effect.action == "restarts"}
    if refused := sorted(outdated - set(reset)):
        raise settings_changed(refused)
    kept = (cell.pipeline.questions.get(name, ()) for name in saved.keys() - outdated)
    all_kept = cell.pipeline.sampling.cost({own for questions in kept for own in questions})
    for name, part in saved.items():
        later = [(read_key(key).kind, sealed) for key, sealed in [*records[name].items()][1:]]
        increments = [unseal(sealed, Increment) for kind, sealed in later if kind == "increment"]
        changes = [unseal(sealed, SavedState) for kind, sealed in later if kind == "changes"]
        latest = changes[-1] if changes else part
        last: SavedState | Increment = increments[-1] if increments else latest
        cell.events, cell.missed, cell.limited = last.events, part.missed, Counter(last.limited)
        cell.epsilon = min(last.epsilon or all_kept, all_kept)
        if name in outdated:
            late = last.skips.get(SkipCause.STARTED_LATE, 0)
            discarded[name] = last.events - last.not_asked - late
        else:
            effect, learner = effects[name], cell.learners[name]
            learner.estimator = effect.old or learner.estimator  # Until it has caught up.
            learner.state, old = upgraded_state(learner.estimator, part.state)
            if old and not increments:
                old_fits[name] = old
            for change in changes:
                kind = learner.estimator.state_type
                learner.state = decode_changes(change.state, kind, arrays_in(learner.state))
            if last.headcounts:
                cell.senders, cell.users[name] = last.headcounts.senders, last.headcounts.users
            _restore(cell, name, latest, increments, effect)
            learner.skips, learner.not_asked = Counter(last.skips), last.not_asked
            is_current &= effect.action == "keeps"
            if cell.pipeline.input.min_group_size and not last.headcounts:
                count_by_buckets(cell, name)
    for name in cell.learners.keys() - (saved.keys() - outdated):
        cell.reset(name)
    if is_current and not outdated and saved.keys() == cell.learners.keys():
        cell.changed = False
        for name, own in records.items():
            cell.learners[name].saved = own
    return discarded, old_fits


def _restore(
    cell: Cell, name: str, saved: SavedState, increments: list[Increment], effect: Effect
) -> None:
    """Complete a learner whose state is decoded, and carry it over any edit of the pipeline."""
    learner, estimator = cell.learners[name], cell.pipeline.estimators[name]
    learner.block_sums = upgraded_block_sums(learner.estimator, saved.block_sums)
    learner.bucket_sums = saved.bucket_sums
    # Where the old settings are not known, the inputs must be learned under the new ones.
    is_blind = effect.action == "migrates" and not (effect.old or effect.changes)
    if is_blind:
        _carry_over(cell, name, effect, increments)
    for inputs in _joined(increments):
        learner.update(inputs, View())
    if effect.old or (is_blind and increments):
        learner.estimator = estimator
        _carry_over(cell, name, effect, [])


def _carry_over(cell: Cell, name: str, effect: Effect, unlearned: list[Increment]) -> None:
    learner, estimator = cell.learners[name], cell.pipeline.estimators[name]
    if isinstance(estimator, Histogram) and len(learner.state.counts) != estimator.mechanism.size:
        length = _relist(learner, estimator, unlearned)
        if length >= estimator.mechanism.size:
            cell.users[name] = under_shorter_list(cell.users.get(name, {}), estimator)
    if isinstance(estimator, Migrates) and isinstance(effect.old, Migrates):
        learner.state = estimator.migrate(learner.state, effect.old, effect.origins)
        if not effect.origins.are_same:
            learner.block_sums = BlockSums.empty()
    elif isinstance(estimator, Migrates):
        estimator.adapt(learner.state)


def _relist(learner: Learner, histogram: Histogram, increments: list[Increment]) -> int:
    """Categories were added or taken back. The blocks start again, as the old ones would look like
    drift. Returns how many there were."""
    length, learner.block_sums = histogram.relist(learner.state), BlockSums.empty()
    if learner.bucket_sums is not None:
        rows = [histogram.relisted_summary(row, length) for row in learner.bucket_sums]
        learner.bucket_sums = np.array(rows)
    for increment in increments:
        ((values, centres),) = increment.inputs.columns
        centres = np.zeros(len(values), np.int64) if centres is None else centres
        increment.inputs.columns[0] = Column(values, np.where(centres > 0, centres, length))
    return length


def _joined(increments: list[Increment]) -> list[Inputs]:
    """One batch for each run of them, as `unit` or `time` may have been set in between."""
    runs = groupby((i.inputs for i in increments), lambda i: (i.buckets is None, i.times is None))
    return [Inputs.join([*run]) for _, run in runs]


def _record(cell: Cell, name: str, state: bytes) -> bytes:
    learner = cell.learners[name]
    return seal(
        SavedState(
            *cell.pipeline.fingerprints.states[name],
            msgspec.Raw(state),
            cell.events,
            learner.block_sums,
            learner.bucket_sums,
            dict(sorted(learner.skips.items())),
            cell.missed,
            dict(+cell.limited),
            Headcounts.of(cell, name),
            learner.not_asked,
            cell.epsilon,
        )
    )


def _add_increment(cell: Cell, name: str, allowance: Allowance) -> bool:
    """False where it is time to save the state whole."""
    learner = cell.learners[name]
    kind: Literal["increment", "changes"]
    if learner.saved_arrays is not None:
        changes = encode_changes(learner.state, learner.saved_arrays)
        kind, sealed = "changes", _record(cell, name, changes)
    elif learner.unsaved and learner.unsaved.parts:
        counts = cell.events, dict(learner.skips), dict(+cell.limited), Headcounts.of(cell, name)
        inputs = Inputs.join(learner.unsaved.parts)
        kind, sealed = (
            "increment",
            seal(Increment(inputs, *counts, learner.not_asked, cell.epsilon)),
        )
    else:
        return False
    whole, *increments = map(len, learner.saved.values())
    allowance.bytes += len(sealed)
    is_due = sum(increments) + len(sealed) > whole or len(increments) >= MOST_INCREMENTS
    if is_due and allowance.bytes > 0:
        allowance.bytes -= 2 * whole  # A warm-up may have doubled it.
        return False
    key = Key(cell.partition, name, *cell.place, kind, len(learner.saved))
    learner.saved = learner.saved | {key.encode(): sealed}
    return True

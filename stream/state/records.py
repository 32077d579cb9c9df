"""The keys of a snapshot's records, and the records of one cell."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct

from hushstream.operators.arrays import Floats
from hushstream.operators.codes import SkipCause
from hushstream.operators.contract import Column
from hushstream.operators.estimators.drift import BlockSums
from hushstream.operators.estimators.histogram import Histogram
from hushstream.operators.sealing import decode_state, encode_state, seal, unseal

from ..engine.cell import WHOLE, Cell, Inputs, Slice, UnsavedInputs
from ..errors import SettingsChanged, SnapshotError
from ..pipeline import Pipeline
from ..pipeline.slicing.groups import Group

SMALL_STATE_BYTES = 2**14  # One that is smaller is always saved whole.
MOST_INCREMENTS = 1024

Records = Mapping[bytes, bytes]


class Key(Struct, array_like=True, frozen=True):
    partition: int
    operator: str | None = None
    """None for the header."""
    group: Group = ()
    window: int | None = None
    kind: Literal["state", "increment", "overflow", "ids", "history", "reports"] = "state"
    index: int = 0


class SavedState(Struct, rename={"block_sums": "ring"}):
    fingerprint: str
    core_fingerprint: str
    """Of the settings that the state cannot adapt to."""
    state: msgspec.Raw
    events: int
    block_sums: BlockSums
    bucket_sums: Floats | None = None
    skips: dict[SkipCause, int] = msgspec.field(default_factory=lambda: {SkipCause.UNRECORDED: 0})
    missed: int = 0

    def fits(self, pipeline: Pipeline, name: str) -> bool:
        is_same = self.core_fingerprint == pipeline.fingerprints.get(name, ("", ""))[1]
        return is_same or pipeline.had_fewer_categories(name, self.core_fingerprint)


class Increment(Struct):
    """What an estimator has learned from since its last record, and its counts after that."""

    inputs: Inputs
    events: int
    skips: dict[SkipCause, int]


@dataclass
class Allowance:
    """The bytes of one snapshot that may go to states that could still wait.

    Groups fill up together, and would otherwise all be saved whole in the same transaction.
    """

    bytes: int = 2**22


def read_key(key: bytes | None) -> Key:
    try:
        return msgspec.json.decode(key or b"", type=Key)
    except (ValueError, RecursionError):
        raise SnapshotError("a record is no part of a snapshot") from None


def save_cell(cell: Cell, place: Slice, allowance: Allowance | None) -> None:
    """Bring `cell.saved` up to date. With an allowance, a large state is saved by its inputs,
    until those add up to its own size."""
    for name in cell.states if cell.changed else ():
        if not (allowance and _add_increment(cell, place, name, allowance)):
            key = [cell.partition, name, *(() if place == WHOLE else place)]
            cell.saved[name] = {msgspec.json.encode(key): _whole(cell, name)}
    if cell.changed:
        cell.changed, cell.unsaved = False, {}
    for name, records in cell.saved.items() if allowance and not cell.unsaved else ():
        size = len(next(iter(records.values())))
        # Steering also changes a state, so its inputs alone do not tell what became of it.
        if size > SMALL_STATE_BYTES and name not in cell.pipeline.steering:
            cell.unsaved[name] = UnsavedInputs(size)


def load_cell(
    cell: Cell, records: dict[str, dict[bytes, bytes]], reset: Collection[str]
) -> Counter[str]:
    """Each estimator's `records` are its state and then its increments. Returns, for those that
    were reset, how many events they had."""
    pipeline, discarded, is_current = cell.pipeline, Counter[str](), True
    saved = {name: unseal(next(iter(own.values())), SavedState) for name, own in records.items()}
    outdated = {name for name, part in saved.items() if not part.fits(pipeline, name)}
    if refused := sorted(outdated - set(reset)):
        raise SettingsChanged(refused)
    for name, part in saved.items():
        increments = [unseal(sealed, Increment) for sealed in [*records[name].values()][1:]]
        last: SavedState | Increment = increments[-1] if increments else part
        cell.events, cell.missed = last.events, part.missed
        if name in outdated:
            discarded[name] = last.events - last.skips.get(SkipCause.STARTED_LATE, 0)
        else:
            _restore(cell, name, part, increments)
            cell.skips[name] = Counter(last.skips)
            is_current &= part.fingerprint == pipeline.fingerprints[name][0]
    for name in cell.states.keys() - (saved.keys() - outdated):
        cell.reset(name)
    if is_current and not outdated and saved.keys() == cell.states.keys():
        cell.saved, cell.changed = records, False
    return discarded


def _restore(cell: Cell, name: str, saved: SavedState, increments: list[Increment]) -> None:
    estimator = cell.pipeline.estimators[name]
    state = cell.states[name] = decode_state(saved.state, estimator.state_type)
    cell.block_sums[name] = saved.block_sums
    if saved.bucket_sums is not None and cell.pipeline.slicing.unit:
        cell.bucket_sums[name] = saved.bucket_sums
    estimator.upgrade(state)
    if isinstance(estimator, Histogram) and len(state.counts) < len(estimator.names):
        increments = _lengthen(cell, name, estimator, increments)
    if must_adapt := saved.fingerprint != cell.pipeline.fingerprints[name][0]:
        estimator.adapt(state)
    for increment in _joined(increments):
        cell.update(name, increment)
    if must_adapt and increments:  # They were read under the old settings.
        estimator.adapt(state)


def _lengthen(
    cell: Cell, name: str, histogram: Histogram, increments: list[Increment]
) -> list[Increment]:
    """Categories were added. The blocks start again, as the old ones would look like drift."""
    length, cell.block_sums[name] = histogram.lengthen(cell.states[name]), BlockSums.empty()
    if name in cell.bucket_sums:
        rows = [histogram.lengthened_summary(row, length) for row in cell.bucket_sums[name]]
        cell.bucket_sums[name] = np.array(rows)
    for increment in increments:
        ((values, centres),) = increment.inputs.columns
        centres = np.zeros(len(values), np.int64) if centres is None else centres
        increment.inputs.columns[0] = Column(values, np.where(centres > 0, centres, length))
    return increments


def _joined(increments: list[Increment]) -> list[Inputs]:
    """One batch for each run of them, as `unit` or `time` may have been set in between."""
    runs = groupby((i.inputs for i in increments), lambda i: (i.buckets is None, i.times is None))
    return [Inputs.join([*run]) for _, run in runs]


def _whole(cell: Cell, name: str) -> bytes:
    return seal(
        SavedState(
            *cell.pipeline.fingerprints[name],
            msgspec.Raw(encode_state(cell.states[name])),
            cell.events,
            cell.block_sums[name],
            cell.bucket_sums.get(name),
            dict(sorted(cell.skips[name].items())),
            cell.missed,
        )
    )


def _add_increment(cell: Cell, place: Slice, name: str, allowance: Allowance) -> bool:
    """False where it is time to save the state whole."""
    if not (unsaved := cell.unsaved.get(name)):
        return False
    records = cell.saved[name]
    sealed = seal(Increment(Inputs.join(unsaved.parts), cell.events, dict(cell.skips[name])))
    whole, *increments = map(len, records.values())
    allowance.bytes += len(sealed)
    is_due = sum(increments) + len(sealed) > whole or len(increments) >= MOST_INCREMENTS
    if is_due and allowance.bytes > 0:
        allowance.bytes -= 2 * whole  # A warm-up may have doubled it.
        return False
    key = Key(cell.partition, name, *place, "increment", len(records))
    cell.saved[name] = records | {msgspec.json.encode(key): sealed}
    return True

"""Saved state, as docs/snapshots.md describes it: plain data, with no code and no noise key."""

from __future__ import annotations

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any
from unicodedata import normalize

import msgspec
from msgspec import Struct

from hushstream.operators.sealing import checksum_of, seal, unseal

from ..engine.cell import Cell, Slice
from ..engine.counts import Counts
from ..engine.history import History, Series, Subject
from ..engine.overflow import Overflow
from ..engine.partition import Partition, Position
from ..engine.recent_ids import Chunk
from ..engine.retention import Retention
from ..errors import SnapshotError
from ..pipeline import Pipeline
from .records import Allowance, Key, Records, SavedState, load_cell, read_key, save_cell

log = logging.getLogger("hushstream")

FRAMING_BYTES = 2**16  # More than a record holds beside its state's arrays and numbers.


class Header(Struct, rename={"overflowed": "crowded"}):
    counts: Counts
    privacy_holds: bool
    position: Position | None
    states_sha256: bytes
    retention: Retention
    overflowed: list[int | None]
    report_versions: int = 1


class SnapshotFile(Struct):
    records: list[tuple[bytes, bytes]]
    input: Any = None
    """In a checkpoint, what was read."""


def header_key(partition: int) -> bytes:
    return msgspec.json.encode([partition])


def read_header(records: Records, number: int) -> Header:
    if header_key(number) not in records:
        raise SnapshotError(f"the snapshot of partition {number} is cut off: it has no header")
    return unseal(records[header_key(number)], Header)


def outdated_estimators(records: Records, pipeline: Pipeline) -> list[str]:
    """Those whose saved state is for other settings. One record of each is enough to tell."""
    keys = ((read_key(encoded), value) for encoded, value in records.items())
    examples = {key.operator: value for key, value in keys if key.operator and key.kind == "state"}
    return sorted(n for n, one in examples.items() if not unseal(one, SavedState).fits(pipeline, n))


def save_partition(partition: Partition, allowance: Allowance | None = None) -> dict[bytes, bytes]:
    """Its states, and last its header."""
    records: dict[bytes, bytes] = {}
    for window, cells in partition.cells.items():
        for group, cell in cells.items():
            save_cell(cell, Slice(group, window), allowance)
            for own in cell.saved.values():
                records |= own
    for window, overflow in partition.overflowed.items():
        key = Key(partition.number, "", (), window, "overflow")
        records[msgspec.json.encode(key)] = seal(overflow)
    for number, hashes in (ids := partition.ids).chunks.items():
        key = Key(partition.number, "", (), None, "ids", number)
        ids.saved[number] = ids.saved.get(number) or seal(Chunk(hashes))
        records[msgspec.json.encode(key)] = ids.saved[number]
    records |= _save_history(partition.history, partition.number)
    header = Header(
        partition.counts,
        partition.privacy_holds,
        partition.position,
        _digest(records, checksum_of),
        partition.retention,
        sorted(partition.overflowed, key=str),
        partition.report_versions,
    )
    records[header_key(partition.number)] = seal(header)
    return records


def load_partition(
    records: Records,
    pipeline: Pipeline,
    number: int,
    seed: int | None,
    reset: Collection[str] = (),
    earlier: Partition | None = None,
) -> Partition:
    """Operators that are new start empty, and so do those in `reset` whose settings changed.

    It takes over the cells of `earlier` that have not changed, which spares decoding them.
    """
    header, partition = read_header(records, number), Partition(pipeline, number, seed)
    parts = dict(records)
    del parts[header_key(number)]
    # Format 1 hashed the whole of each record.
    if header.states_sha256 not in (_digest(parts, part) for part in (checksum_of, bytes)):
        raise SnapshotError(
            f"the snapshot of partition {number} is damaged: its parts do not match"
        )
    overflowed = {window: Overflow() for window in header.overflowed}
    by_slice: dict[Slice, dict[str, dict[bytes, bytes]]] = {}
    for key, encoded in sorted(((read_key(e), e) for e in parts), key=lambda pair: pair[0].index):
        if key.kind == "overflow":
            overflowed[key.window] = unseal(parts[encoded], Overflow)
        elif key.kind == "history":
            subject = Subject(str(key.operator), key.group)
            _load_series(partition.history, subject, parts[encoded], earlier)
        elif key.kind == "ids":
            sealed = partition.ids.saved[key.index] = parts[encoded]
            is_known = earlier and earlier.ids.saved.get(key.index) is sealed
            partition.ids.chunks[key.index] = (
                earlier.ids.chunks[key.index]
                if earlier and is_known
                else unseal(sealed, Chunk).hashes
            )
        else:
            own = by_slice.setdefault(Slice(key.group, key.window), {})
            own.setdefault(str(key.operator), {})[encoded] = parts[encoded]

    late = set(header.counts.started_late)
    for saved_at, own in by_slice.items():
        place = saved_at._replace(group=tuple(normalize("NFC", label) for label in saved_at.group))
        place = saved_at if place in by_slice else place  # Format 1 kept any normal form.
        cell = earlier and earlier.cells.get(place.window, {}).get(place.group)
        if not cell or cell.changed or cell.saved != own:
            discarded = load_cell(cell := Cell(pipeline, number, place, seed), own, reset)
            cell.changed |= place != saved_at
            late |= cell.states.keys() - (own.keys() - discarded.keys())
            if place.group or not pipeline.slicing.groups.total:
                partition.discarded.update(discarded)
            if discarded.keys() == own.keys():
                continue
        partition.cells.setdefault(place.window, {})[place.group] = cell
    partition.counts, partition.position = header.counts, header.position
    partition.counts.started_late = sorted(late & pipeline.estimators.keys())
    partition.privacy_holds &= header.privacy_holds
    partition.report_versions = header.report_versions
    if partition.cells or not by_slice:  # Otherwise the windows may have another meaning now.
        partition.retention, partition.overflowed = header.retention, overflowed
    if (windows := [w for w in partition.cells if w is not None]) and not header.retention.events:
        partition.retention.upgrade({window: partition.events_in(window) for window in windows})
    return partition


def log_resets(partitions: Iterable[Partition]) -> None:
    for name, events in sum((p.discarded for p in partitions), Counter[str]()).items():
        log.warning("reset %r, whose state for other settings had %s events", name, f"{events:,}")


def save_file(partitions: Iterable[Partition], input_read: Any = None) -> bytes:
    records = [record for partition in partitions for record in save_partition(partition).items()]
    return seal(SnapshotFile(records, input_read))


def load_file(
    snapshot: bytes, pipeline: Pipeline, seed: int | None, reset: Collection[str] = ()
) -> tuple[dict[int, Partition], Any]:
    """The partitions, and what was read."""
    file, grouped = unseal(snapshot, SnapshotFile), dict[int, dict[bytes, bytes]]()
    for key, value in file.records:
        grouped.setdefault(read_key(key).partition, {})[key] = value
    loaded = {
        n: load_partition(records, pipeline, n, seed, reset) for n, records in grouped.items()
    }
    return loaded, file.input


def load_path(
    path: Path, pipeline: Pipeline, seed: int | None, reset: Collection[str]
) -> tuple[dict[int, Partition], Any]:
    """The same from disk, with errors that name the file."""
    try:
        return load_file(path.read_bytes(), pipeline, seed, reset)
    except SnapshotError as error:
        raise SnapshotError(f"{path}: {error}") from None


def _save_history(history: History, partition: int) -> dict[bytes, bytes]:
    earlier, history.saved, records = history.saved, {}, {}
    for subject, series in history.series.items():
        old = earlier.get(subject)
        history.saved[subject] = old if old and old[0] is series else (series, seal(series))
        key = Key(partition, *subject, None, "history")
        records[msgspec.json.encode(key)] = history.saved[subject][1]
    return records


def _load_series(
    history: History, subject: Subject, sealed: bytes, earlier: Partition | None
) -> None:
    """One that was made under other settings is dropped."""
    old = earlier.history.saved.get(subject) if earlier else None
    series = old[0] if old and old[1] is sealed else unseal(sealed, Series)
    if series.fingerprint == history.pipeline.fingerprints.get(subject.operator, ("",))[0]:
        history.series[subject], history.saved[subject] = series, (series, sealed)


def _digest(records: Records, summary: Callable[[bytes], bytes]) -> bytes:
    digest = hashlib.sha256()
    for key in sorted(records):
        digest.update(key)
        digest.update(summary(records[key]))
    return digest.digest()

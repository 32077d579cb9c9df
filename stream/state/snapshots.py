"""Saved state, as docs/snapshots.md describes it: plain data, with no code and no noise key."""

from __future__ import annotations

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from hushstream.operators.sealing import checksum_of, seal, unseal

from ..engine.cell import Cell, Slice
from ..engine.counts import Counts
from ..engine.headcounts import Headcount
from ..engine.history import History, Series, Subject
from ..engine.overflow import Overflow
from ..engine.partition import Partition
from ..engine.people import People, Register
from ..engine.pseudonyms import SECRET_VARIABLE
from ..engine.recent_ids import RecentIds
from ..engine.retention import Retention
from ..engine.watermark import Watermark
from ..errors import SnapshotError, settings_changed
from ..pipeline import Pipeline
from ..pipeline.edits import Edit, Effect
from . import migrations
from .edits import carried_notes, edit_of, sealed_settings, settings_key
from .records import CELL_KINDS, Allowance, Key, Records, SavedState, load_cell, read_key, save_cell
from .run_state import Position, RunState

log = logging.getLogger("hushstream")

FRAMING_BYTES = 2**16  # More than a record holds beside its state's arrays and numbers.
PERSON = "privacy.person"  # By which `--reset` names the people who were counted.


class Header(Struct, rename={"overflowed": "crowded"}):
    """The record that ends a partition's snapshot, with its counts and a checksum of the others."""

    counts: Counts
    privacy_holds: bool
    position: Position | None
    states_sha256: bytes
    """Of each other record's key and `sha256`, in order of key. Version 1 took the whole value."""
    retention: Retention
    overflowed: list[int | None]
    """The windows that had no room for a group."""
    report_versions: int = 1
    people: Register | None = None
    watermark: Watermark = msgspec.field(default_factory=Watermark)


class SnapshotFile(Struct):
    """The records of all partitions in one file, as a checkpoint or `Run.save` has them."""

    records: list[tuple[bytes, bytes]]
    input: Any = None
    """In a checkpoint, what was read."""


class Part(NamedTuple):
    """One record of a snapshot, with its key both decoded and as it is stored."""

    key: Key
    encoded_key: bytes
    sealed: bytes


def header_key(partition: int) -> bytes:
    return msgspec.json.encode([partition])


def read_header(records: Records, number: int) -> Header:
    if header_key(number) not in records:
        raise SnapshotError(f"the snapshot of partition {number} is cut off: it has no header")
    return unseal(records[header_key(number)], Header)


def effects_on(records: Records, number: int, pipeline: Pipeline) -> dict[str, Effect]:
    """What this pipeline does with the state of each estimator in a partition's snapshot."""
    keys = ((read_key(encoded), value) for encoded, value in records.items())
    examples = {key.operator: value for key, value in keys if key.operator and key.kind == "state"}
    edit = edit_of(pipeline, records, number)
    return {n: edit.effect(n, unseal(one, SavedState).fingerprints) for n, one in examples.items()}


def outdated_parts(
    records: Records, number: int, pipeline: Pipeline, effects: Mapping[str, Effect] | None = None
) -> list[str]:
    """The estimators, and perhaps PERSON, whose saved state cannot go on under these settings."""
    effects = effects or effects_on(records, number, pipeline)
    outdated = sorted(name for name, effect in effects.items() if effect.action == "restarts")
    people = read_header(records, number).people
    return outdated + [PERSON] * bool(people and not people.fits(pipeline))


def refusal(parts: list[str]) -> SnapshotError:
    """The error for outdated parts that may not be reset."""
    if PERSON not in parts:
        return settings_changed(parts)
    return SnapshotError(
        "the saved state has counted people under another [privacy] person or period, another "
        f"time or zone, or another {SECRET_VARIABLE} than this command has; use the earlier ones, "
        f"or start once with --reset {PERSON}, which forgets who was counted, and so ends the "
        "promise to a person for the events so far"
    )


def saved_people(state: RunState, records: Records, number: int) -> People | None:
    """Those of one partition's snapshot, if it has any under these settings."""
    if not (records and (people := state.new_people())):
        return None
    header, parts = _checked(records, number)
    if not (header.people and header.people.fits(state.pipeline)):
        return None
    people.load(header.people, _chunks_of_people(parts))
    return people


def save_partition(
    state: RunState, number: int, allowance: Allowance | None = None
) -> dict[bytes, bytes]:
    """Its records, and last its header. The first partition also has what all of them share."""
    partition, records = state.partitions[number], dict[bytes, bytes]()
    for cell in partition.cells():
        records |= save_cell(cell, allowance)
    if records:
        records[settings_key(number)] = sealed_settings(state.pipeline)
    overflows = {n: own.overflow for n, own in partition.windows.items() if own.overflow}
    for window, overflow in overflows.items():
        records[Key(number, "", (), window, "overflow").encode()] = seal(overflow)
    for (kind, index), sealed in partition.ids.save(by_increments=bool(allowance)).items():
        records[Key(number, "", (), None, kind, index).encode()] = sealed
    if is_first := number == min(state.partitions):
        records |= _save_history(state.history, number)
        for name, sealed in state.written.items():
            records[Key(number, "", name, None, "written").encode()] = sealed
    if (people := partition.people) and (is_first or people is not state.people):
        for index, sealed in people.chunks.items():
            records[Key(number, "", (), None, "people", index).encode()] = sealed
    header = Header(
        partition.counts,
        state.privacy_holds,
        state.positions.get(number),
        _digest(records, checksum_of),
        partition.retention,
        sorted(overflows, key=str),
        state.report_versions,
        people.register if people and (people.register.counted or people.register.homes) else None,
        partition.watermark,
    )
    return records | {header_key(number): seal(header)}


def load_partitions(
    state: RunState, snapshots: Mapping[int, Records], reset: Collection[str] = ()
) -> None:
    """Replace these partitions of the state. What has not changed in them is not decoded again.

    Operators that are new start empty, and so do those in `reset` whose settings changed.
    """
    old_fits = []
    for number, records in snapshots.items():
        header, parts = _checked(records, number)
        earlier = state.partitions.pop(number, None)
        state.partition(number).counts = header.counts
        edit = edit_of(state.pipeline, records, number)
        old_fits += _load_windows(state, number, header, parts, reset, earlier, edit)
        if earlier:  # Its windows refer to it, and a cycle could hold their cells for long.
            earlier.windows.clear()
        state.migrated.update(name for name, _ in edit.cores())
        _load_ids(state.partitions[number].ids, parts, earlier.ids if earlier else None)
        if header.people:
            _load_people(state, number, header.people, parts, reset)
        _load_history(state.history, number, parts)
        if number == 0:
            notes = {p.key.group: p.sealed for p in parts if p.key.kind == "written"}
            state.written = carried_notes(notes, edit)
        state.privacy_holds &= header.privacy_holds
        state.report_versions = max(state.report_versions, header.report_versions)
        if header.position:
            state.positions[number] = header.position
    migrations.settle(old_fits)


def share_committed(state: RunState, snapshots: Mapping[int, Records]) -> None:
    """Put other workers' partitions in the shared view, if any estimator looks at it."""
    for number in snapshots.keys() - state.partitions.keys() if state.pipeline.sharing else ():
        state.shared.committed[number] = _cell_finder(state.pipeline, snapshots[number], number)


def _cell_finder(
    pipeline: Pipeline, records: Records, number: int
) -> Callable[[Slice], Cell | None]:
    """It decodes a cell when that is first asked for, and only the estimators that share."""

    @cache
    def by_slice() -> dict[Slice, dict[str, dict[bytes, bytes]]]:
        saved = _by_slice(_checked(records, number)[1])
        usual = migrations.usual_places(saved, pipeline.slicing.groups)
        return {usual[place]: own for place, own in saved.items()}

    @cache
    def find(place: Slice) -> Cell | None:
        names = [name for name in pipeline.estimators_in(place.group) if name in pipeline.sharing]
        if not (own := {n: own for n, own in by_slice().get(place, {}).items() if n in names}):
            return None
        cell = Cell(pipeline, number, place, None, names)
        load_cell(cell, own, names, edit_of(pipeline, records, number))
        return cell

    return find


def log_resets(state: RunState) -> None:
    for name, events in (+state.discarded).items():
        log.warning("reset %r, whose state for other settings had %s events", name, f"{events:,}")


def save_file(state: RunState, input_read: Any = None) -> bytes:
    records = [own for number in state.partitions for own in save_partition(state, number).items()]
    return seal(SnapshotFile(records, input_read))


def read_file(snapshot: bytes) -> tuple[Mapping[int, Records], Any]:
    """Each partition's records, and what the file says was read."""
    file, grouped = unseal(snapshot, SnapshotFile), dict[int, dict[bytes, bytes]]()
    for key, value in file.records:
        grouped.setdefault(read_key(key).partition, {})[key] = value
    return grouped, file.input


def load_file(state: RunState, snapshot: bytes, reset: Collection[str] = ()) -> Any:
    """Returns what the file says was read."""
    snapshots, input_read = read_file(snapshot)
    load_partitions(state, snapshots, reset)
    return input_read


def load_path(state: RunState, path: Path, reset: Collection[str]) -> Any:
    """The same from disk, with errors that name the file."""
    try:
        return load_file(state, path.read_bytes(), reset)
    except SnapshotError as error:
        raise SnapshotError(f"{path}: {error}") from None


def verify(records: Records, number: int) -> Header:
    """Check every checksum of a partition's snapshot, without loading it."""
    header, parts = _checked(records, number)
    for part in parts:
        unseal(part.sealed, msgspec.Raw)
    return header


def with_notes_of(records: Records, others: Records, topic: str) -> Records:
    """The snapshot of partition 0, with another's notes of what is in this topic."""

    def is_note(key: bytes) -> bool:
        return (own := read_key(key)).kind == "written" and own.group[0] == topic

    if not any(map(is_note, [*records, *others])):
        return records
    header, parts = read_header(records, 0), {k: v for k, v in records.items() if not is_note(k)}
    del parts[header_key(0)]
    parts |= {key: sealed for key, sealed in others.items() if is_note(key)}
    header.states_sha256 = _digest(parts, checksum_of)
    return parts | {header_key(0): seal(header)}


def _checked(records: Records, number: int) -> tuple[Header, list[Part]]:
    """The header, and the other records in order of their index."""
    header, others = read_header(records, number), dict(records)
    del others[header_key(number)]
    if header.states_sha256 != _digest(others, migrations.checksum_in(records[header_key(number)])):
        raise SnapshotError(
            f"the snapshot of partition {number} is damaged: its parts do not match"
        )
    parts = (Part(read_key(encoded), encoded, sealed) for encoded, sealed in others.items())
    return header, sorted(parts, key=lambda part: part.key.index)


def _load_windows(
    state: RunState,
    number: int,
    header: Header,
    parts: list[Part],
    reset: Collection[str],
    earlier: Partition | None,
    edit: Edit,
) -> list[tuple[Cell, str, Any]]:
    """Returns the cell and the name of each fit that is still as an older format left it."""
    pipeline, partition, old_fits = state.pipeline, state.partitions[number], []
    by_slice = _by_slice(parts)
    usual = migrations.usual_places(by_slice, pipeline.slicing.groups)
    unchanged = {c.place: c for c in earlier.cells() if not c.changed} if earlier else {}
    late = set(header.counts.started_late)
    for saved_at, own in by_slice.items():
        if edit.drops_total and not saved_at.group:
            continue
        cell = unchanged.get(place := usual[saved_at])
        if not cell or own != {name: learner.saved for name, learner in cell.learners.items()}:
            cell = Cell(pipeline, number, place, state.seed)
            discarded, old = load_cell(cell, own, reset, edit)
            cell.changed |= place != saved_at
            late |= cell.learners.keys() - (own.keys() - discarded.keys())
            if place.group or not pipeline.slicing.groups.total:
                state.discarded.update(discarded)
            # A window that has begun must remember the events that its estimators now lack.
            if discarded.keys() == own.keys() and not _keeps_window(edit, own):
                continue
            old_fits += [(cell, *fit) for fit in old.items()]
        partition.hold(cell)
    partition.counts.started_late = sorted(late & pipeline.estimators.keys())
    if partition.windows or not by_slice:  # Otherwise the windows may have another meaning now.
        overflows = {p.key.window: p.sealed for p in parts if p.key.kind == "overflow"}
        for window in header.overflowed:
            saved = overflows.get(window)
            partition.window(window).overflow = unseal(saved, Overflow) if saved else Overflow()
        partition.retention = migrations.counted(header.retention, partition.windows)
        partition.watermark = header.watermark
    else:
        partition.watermark.released = header.watermark.released
    if edit.adds_total:
        for cells in partition.windows.values():
            cells.begin_total()
    return old_fits


def _keeps_window(edit: Edit, records: dict[str, dict[bytes, bytes]]) -> bool:
    name, own = next(iter(records.items()))
    return edit.keeps_windows(name, unseal(next(iter(own.values())), SavedState).fingerprints)


def _by_slice(parts: list[Part]) -> dict[Slice, dict[str, dict[bytes, bytes]]]:
    """The records of each cell, by estimator."""
    by_slice: dict[Slice, dict[str, dict[bytes, bytes]]] = {}
    for key, encoded, sealed in (part for part in parts if part.key.kind in CELL_KINDS):
        own = by_slice.setdefault(Slice(key.group, key.window), {})
        own.setdefault(str(key.operator), {})[encoded] = sealed
    return by_slice


def _load_ids(ids: RecentIds, parts: list[Part], earlier: RecentIds | None) -> None:
    own = {(k.kind, k.index): sealed for k, _, sealed in parts if k.kind in ("ids", "new_ids")}
    ids.load(own, earlier)


def _load_people(
    state: RunState, number: int, register: Register, parts: list[Part], reset: Collection[str]
) -> None:
    partition = state.partitions[number]
    if (people := partition.people) and register.fits(state.pipeline):
        people.load(register, people.chunks | _chunks_of_people(parts))
        return
    if PERSON not in reset:
        raise refusal([PERSON])
    # Its people may now count again, and under other hashes.
    if state.pipeline.crowd:
        partition.withhold_rest_of_period()
    for cell in partition.cells():
        cell.limited, cell.changed = Counter(), True
        cell.senders = _set_apart(cell.senders)
        for by_length in cell.users.values():
            by_length |= {length: _set_apart(own) for length, own in by_length.items()}


def _set_apart(headcount: Headcount) -> Headcount:
    return {f"earlier/{kind}": bitmap for kind, bitmap in headcount.items()}


def _chunks_of_people(parts: list[Part]) -> dict[int, bytes]:
    return {part.key.index: part.sealed for part in parts if part.key.kind == "people"}


def _save_history(history: History, partition: int) -> dict[bytes, bytes]:
    earlier, history.saved, records = history.saved, {}, {}
    for subject, series in history.series.items():
        old = earlier.get(subject)
        history.saved[subject] = old if old and old[0] is series else (series, seal(series))
        records[Key(partition, *subject, None, "history").encode()] = history.saved[subject][1]
    return records


def _load_history(history: History, partition: int, parts: list[Part]) -> None:
    """A series that was made under other settings is dropped."""
    parts = [part for part in parts if part.key.kind == "history"]
    if not parts and partition != history.loaded_from:
        return
    saved, fingerprints = {}, history.pipeline.fingerprints.states
    for key, _, sealed in parts:
        old = history.saved.get(subject := Subject(str(key.operator), key.group))
        series = old[0] if old and old[1] is sealed else unseal(sealed, Series)
        if (own := fingerprints.get(subject.operator)) and own.whole == series.fingerprint:
            saved[subject] = series, sealed
    history.series = {subject: series for subject, (series, _) in saved.items()}
    history.saved, history.loaded_from = saved, partition


def _digest(records: Records, summary: Callable[[bytes], bytes]) -> bytes:
    digest = hashlib.sha256()
    for key in sorted(records):
        digest.update(key)
        digest.update(summary(records[key]))
    return digest.digest()

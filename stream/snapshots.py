"""Saved state, as docs/snapshots.md describes it: plain data, with no code and no noise key."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from .errors import SettingsChanged, SnapshotError
from .partition import Counts, Partition, Position
from .pipeline import Pipeline

T = TypeVar("T")

FORMAT_VERSION = 1
FRAMING_BYTES = 2**16  # More than a record holds beside its state's arrays and numbers.

Records = Mapping[bytes, bytes]
"""One partition's snapshot, by key: its states, and last its header."""


class Seal(Struct):
    hushstream_snapshot: int
    sha256: bytes = b""
    body: bytes = b""


class Key(Struct, array_like=True, frozen=True):
    partition: int
    operator: str | None = None
    """None for the header."""


class Header(Struct):
    counts: Counts
    privacy_holds: bool
    position: Position | None
    states_sha256: bytes


class SavedState(Struct):
    fingerprint: str
    core_fingerprint: str
    """Of the settings that the state cannot adapt to."""
    state: msgspec.Raw


class SnapshotFile(Struct):
    records: list[tuple[bytes, bytes]]
    input: Any = None
    """In a checkpoint, what was read."""


def seal(body: Struct) -> bytes:
    encoded = msgspec.msgpack.encode(body)
    return msgspec.msgpack.encode(Seal(FORMAT_VERSION, hashlib.sha256(encoded).digest(), encoded))


def unseal(sealed: bytes, kind: type[T]) -> T:
    outside = _decode(sealed, Seal)
    if outside.hushstream_snapshot != FORMAT_VERSION:
        raise SnapshotError(
            f"the snapshot has format version {outside.hushstream_snapshot}, and this "
            f"hushstream reads version {FORMAT_VERSION}; upgrade it"
        )
    if hashlib.sha256(outside.body).digest() != outside.sha256:
        raise SnapshotError("the snapshot is damaged: its checksum does not match")
    return _decode(outside.body, kind)


def read_key(key: bytes | None) -> Key:
    try:
        return msgspec.json.decode(key or b"", type=Key)
    except (ValueError, RecursionError):
        raise SnapshotError("a record is no part of a snapshot") from None


def save_partition(partition: Partition) -> dict[bytes, bytes]:
    encode, records = msgspec.msgpack.Encoder(enc_hook=_plain).encode, {}
    for name, state in partition.states.items():
        saved = SavedState(*partition.pipeline.fingerprints[name], msgspec.Raw(encode(state)))
        records[msgspec.json.encode(Key(partition.number, name))] = seal(saved)
    header = Header(partition.counts, partition.privacy_holds, partition.position, _digest(records))
    return records | {_header_key(partition.number): seal(header)}


def load_partition(
    records: Records, pipeline: Pipeline, number: int, seed: int | None, reset: Collection[str] = ()
) -> Partition:
    """Operators that are new start empty, and so do those in `reset` whose settings changed."""
    states = dict(records)
    if _header_key(number) not in states:
        raise SnapshotError(f"the snapshot of partition {number} is cut off: it has no header")
    header = unseal(states.pop(_header_key(number)), Header)
    saved = {str(read_key(key).operator): unseal(part, SavedState) for key, part in states.items()}
    if _digest(states) != header.states_sha256:
        raise SnapshotError(
            f"the snapshot of partition {number} is damaged: its parts do not match"
        )
    cores = {name: core for name, (_, core) in pipeline.fingerprints.items()}
    kept = {name: part for name, part in saved.items() if part.core_fingerprint == cores.get(name)}
    if changed := sorted(saved.keys() - kept.keys() - set(reset)):
        raise SettingsChanged(changed)

    partition = Partition(pipeline, number, seed)
    partition.counts, partition.position = header.counts, header.position
    partition.privacy_holds &= header.privacy_holds
    late = set(header.counts.started_late) & kept.keys()
    late |= cores.keys() - kept.keys() if header.counts.parsed else set()
    partition.counts.started_late = sorted(late)
    for name, part in kept.items():
        estimator = pipeline.estimators[name]
        partition.states[name] = _decode(part.state, estimator.state_type)
        if part.fingerprint != pipeline.fingerprints[name][0]:
            estimator.adapt(partition.states[name])
    return partition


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


def _header_key(partition: int) -> bytes:
    return msgspec.json.encode([partition])


def _digest(states: Records) -> bytes:
    digest = hashlib.sha256()
    for key in sorted(states):
        digest.update(key)
        digest.update(states[key])
    return digest.digest()


def _decode(encoded: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(encoded, type=kind, dec_hook=_array)
    except (ValueError, RecursionError):
        raise SnapshotError("the snapshot is cut off, damaged or not a snapshot") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    return value.item()


def _array(_: type, plain: Any) -> Any:
    dtype, shape, data = plain
    return np.frombuffer(data, dtype).reshape(shape).copy()

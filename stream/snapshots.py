"""Saved state: MessagePack under a format version and a checksum, with no code or noise key."""

from __future__ import annotations

import hashlib
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from .errors import SnapshotError
from .partition import Counts, Partition
from .pipeline import Pipeline

FORMAT_VERSION = 1


class Envelope(Struct):
    hushstream_snapshot: int
    sha256: bytes = b""
    body: bytes = b""


class SavedState(Struct):
    fingerprint: str
    state: msgspec.Raw


class SavedPartition(Struct):
    counts: Counts
    operators: dict[str, SavedState]


class SavedRun(Struct):
    privacy_holds: bool
    partitions: dict[int, SavedPartition]


def save(partitions: dict[int, Partition], privacy_holds: bool) -> bytes:
    saved = {number: _save_partition(partition) for number, partition in partitions.items()}
    body = msgspec.msgpack.encode(SavedRun(privacy_holds, saved))
    return msgspec.msgpack.encode(Envelope(FORMAT_VERSION, hashlib.sha256(body).digest(), body))


def load(
    snapshot: bytes, pipeline: Pipeline, seed: int | None
) -> tuple[dict[int, Partition], bool]:
    """The partitions, and whether privacy held when they were saved."""
    try:
        envelope = msgspec.msgpack.decode(snapshot, type=Envelope)
        if envelope.hushstream_snapshot != FORMAT_VERSION:
            raise SnapshotError(
                f"the snapshot has format version {envelope.hushstream_snapshot}, and this "
                f"hushstream reads version {FORMAT_VERSION}; upgrade it"
            )
        if hashlib.sha256(envelope.body).digest() != envelope.sha256:
            raise SnapshotError("the snapshot is damaged: its checksum does not match")
        saved = msgspec.msgpack.decode(envelope.body, type=SavedRun)
        partitions = {number: Partition(pipeline, number, seed) for number in saved.partitions}
        for number, partition in partitions.items():
            _load_partition(saved.partitions[number], partition)
    except ValueError:
        raise SnapshotError("the snapshot is cut off, damaged or not a snapshot") from None
    return partitions, saved.privacy_holds


def _save_partition(partition: Partition) -> SavedPartition:
    encoder = msgspec.msgpack.Encoder(enc_hook=_plain)
    operators = {
        name: SavedState(partition.pipeline.fingerprint(name), msgspec.Raw(encoder.encode(state)))
        for name, state in partition.states.items()
    }
    return SavedPartition(partition.counts, operators)


def _load_partition(saved: SavedPartition, partition: Partition) -> None:
    pipeline = partition.pipeline
    expected = {name: pipeline.fingerprint(name) for name in pipeline.estimators}
    found = {name: operator.fingerprint for name, operator in saved.operators.items()}
    if changed := sorted({name for name, _ in expected.items() ^ found.items()}):
        raise SnapshotError(f"the snapshot was made with other settings for {', '.join(changed)}")
    partition.counts = saved.counts
    for name, estimator in pipeline.estimators.items():
        state = saved.operators[name].state
        partition.states[name] = msgspec.msgpack.decode(
            state, type=estimator.state_type, dec_hook=_array
        )


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    return value.item()


def _array(_: type, plain: Any) -> Any:
    dtype, shape, data = plain
    return np.frombuffer(data, dtype).reshape(shape).copy()

"""The file that `backup` writes and `restore` reads: a snapshot of every partition, as it was."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from hushstream.operators.sealing import seal

from ..engine.pseudonyms import SECRET_VARIABLE
from ..errors import HushstreamError, SnapshotError
from ..files.atomic import replacing
from ..pipeline import Pipeline
from .records import Records
from .snapshots import PERSON, SnapshotFile, outdated_parts, read_file, read_header, verify

Snapshots = Mapping[int, Records]
"""By partition."""


def events_in(snapshots: Snapshots) -> int:
    return sum(read_header(records, number).counts.read for number, records in snapshots.items())


def write_backup(path: Path, snapshots: Snapshots, replace: bool) -> None:
    """A backup on a timer must not put a state that has started again in place of a good one."""
    if not replace and path.is_file() and path.stat().st_size:
        try:
            earlier = events_in(_read(path))
        except SnapshotError:
            raise HushstreamError(f"{path} is no backup; --replace overwrites it") from None
        if earlier > (events := events_in(snapshots)):
            raise HushstreamError(
                f"{path} has {earlier:,} events, and the state only {events:,}; "
                "--replace overwrites it"
            )
    with replacing(path) as file:
        file.write(encode_backup(snapshots))


def encode_backup(snapshots: Snapshots) -> bytes:
    return seal(SnapshotFile([part for records in snapshots.values() for part in records.items()]))


def read_backup(path: Path, pipeline: Pipeline, *, of_kafka: bool) -> Snapshots:
    """Its snapshots, if they are whole and this pipeline can go on from them in that store."""
    snapshots = _read(path)
    for number, records in snapshots.items():
        if bool(read_header(records, number).position) != of_kafka:
            whose = "a collector's files; give" if of_kafka else "a state topic; leave out"
            raise HushstreamError(f"{path} is a backup of {whose} --checkpoint")
        if outdated := outdated_parts(records, number, pipeline):
            secret = f" and the {SECRET_VARIABLE}" * (PERSON in outdated)
            raise HushstreamError(
                f"{path} was saved under other settings of {', '.join(map(repr, outdated))}; "
                f"use the pipeline file{secret} of that time, and make the change afterwards"
            )
    if of_kafka and not snapshots:
        raise HushstreamError(f"{path} holds no state")
    return snapshots


def in_the_way(place: object, holds: str, backup: Snapshots) -> HushstreamError:
    """The error for a state that a restore would overwrite."""
    return HushstreamError(
        f"{place} holds {holds}, and the backup has {events_in(backup):,} events; "
        "--replace discards what is there"
    )


def _read(path: Path) -> Snapshots:
    try:
        snapshots, input_read = read_file(path.read_bytes())
        for number, records in snapshots.items():
            verify(records, number)
        if input_read is not None:
            raise SnapshotError("this is a checkpoint of `replay`, and no backup")
    except SnapshotError as error:
        raise SnapshotError(f"{path}: {error}") from None
    return snapshots

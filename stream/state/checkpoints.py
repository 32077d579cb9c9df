"""Lets a replay resume where it stopped, provided that it is given the same input.

A checksum of sensitive values would let someone who knows all but one of them find that one. So
the input is known by checksums of its other values, and by its files' names and times.
"""

from __future__ import annotations

import hashlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from hushstream.operators.arrays import Floats, as_floats
from hushstream.operators.contract import Field, upstream
from hushstream.operators.sealing import FORMAT_VERSION

from ..decoding.batch import Batch, Rejection
from ..errors import InputError, SnapshotError
from ..files import FileSource
from ..files.atomic import replacing
from ..files.source import STANDARD_INPUT
from ..pipeline import Pipeline
from ..pipeline.slicing.filtering import CHANGE, Mark
from .migrations import as_checksummed, read_otherwise
from .run import Run
from .snapshots import load_path, log_resets, save_file

log = logging.getLogger("hushstream")
T = TypeVar("T")

SAVE_SECONDS = 1.0
WORK_PER_SAVE = 20

Shuffling = Sequence[bool | int | None]
"""The settings that put the rows in a random order. It is empty for the files' own order."""


class InputRead(Struct):
    """What a checkpoint knows of the input so far, by which it refuses a different one."""

    order: list[bool | int | None]
    """Where it is random: the `Shuffling`, and the number of files."""
    files: list[tuple[str, int]]
    """Names and times of change, where the files hold sensitive values."""
    checksums: dict[int, dict[str, bytes]]
    """By partition and column, of the events so far."""
    version: int = 2
    """The format under whose rules the values were read."""


READING = ("name", "kind", "categories", "default", "length", "clock")
"""What names a field's checksum. Saved checkpoints hold these names, so this list never changes."""


CHANGE_CHECKSUM, ID_CHECKSUM, UNKNOWN_CHECKSUM = "/39334fa6", "/5bec9446", "/a893d340"
"""The same for Debezium's `op`, for envelopes' ids and for their counts of unknown reports."""


def _checksum_name(field: Field) -> str:
    if field == CHANGE:
        return CHANGE_CHECKSUM
    reading = msgspec.json.encode({key: getattr(field, key) for key in READING})
    return f"{field.name}/{hashlib.sha256(reading).hexdigest()[:8]}"


def _canonical(values: Floats) -> bytes:
    if values.dtype == object and values.ndim == 1:
        return msgspec.json.Encoder().encode_lines(values.tolist())
    return np.where(np.isnan(as_floats(values)), np.inf, values).astype("<f8").tobytes()


def amend(path: Path, pipeline: Pipeline, reset: Collection[str], change: Callable[[Run], T]) -> T:
    """Change the state in a checkpoint or a snapshot's file, and keep what it says was read."""
    read = load_path(state := Run(pipeline), path, reset)
    outcome = change(state)
    with replacing(path) as file:
        file.write(save_file(state, read))
    return outcome


class Checkpoint:
    """Saves a replay's state to a file now and then, and passes over what that has counted."""

    def __init__(
        self,
        path: Path,
        run: Run,
        source: FileSource,
        order: Shuffling,
        reset: Collection[str] = (),
    ) -> None:
        self.path, self._run, self._source = path, run, source
        self.on_save: Callable[[], None] = lambda: None
        self._order = [*order, len(source.files)] if order else []
        self._due, self._is_stale = time.monotonic() + SAVE_SECONDS, False
        self._sensitive = () if source.privatized else run.pipeline.secret_fields
        if self._sensitive and not all(Path(file).is_file() for file in source.files):
            piped = "standard input" if STANDARD_INPUT in source.files else "a pipe"
            raise InputError(f"--checkpoint cannot recognise sensitive values from {piped}")
        self._files = [
            (p.name, p.stat().st_mtime_ns) for p in map(Path, source.files) if self._sensitive
        ]
        self._hashes: dict[int, dict[str, hashlib._Hash]] = {}
        self._old_hashes = defaultdict[tuple[int, str], "hashlib._Hash"](hashlib.sha256)
        self._earlier = self._load(reset) if path.exists() else InputRead([], [], {})
        self._events_to_pass = Counter({n: p.counts.parsed for n, p in run.partitions.items()})
        self._rejections_to_pass = Counter(
            {n: sum(p.counts.rejected.values()) for n, p in run.partitions.items()}
        )
        self.resumed_at = self._to_pass()

    def unread(
        self, batches: Iterable[Batch], on_passing: Callable[[Rejection], None]
    ) -> Iterator[Batch]:
        """The batches, less what the checkpoint has counted."""
        for batch in batches:
            number = batch.partition
            events = min(batch.size, self._events_to_pass[number])
            rejections = min(len(batch.rejections), self._rejections_to_pass[number])
            for rejection in batch.rejections[:rejections]:
                on_passing(rejection)
            self._rejections_to_pass[number] -= rejections
            self._events_to_pass[number] -= events
            if events:
                self._absorb(batch.take(slice(events)), is_passing=True)
                if not self._events_to_pass[number]:
                    self._compare(number)
            gaps = [gap - events for gap in batch.gaps[rejections:]]
            yield replace(
                batch.take(slice(events, None)), rejections=batch.rejections[rejections:], gaps=gaps
            )
        if self._events_to_pass.total():
            raise self._different("this input ends sooner")
        if self._to_pass():
            raise self._different("a row that was rejected then has been mended or removed")

    def observe(self, batch: Batch, seconds: float) -> None:
        self._absorb(batch)
        self._is_stale |= bool(batch.size or batch.rejections)
        if self._is_stale and (started := time.monotonic()) >= self._due:
            self.save()
            took = time.monotonic() - started
            self._due = time.monotonic() + max(SAVE_SECONDS, WORK_PER_SAVE * took)

    def save(self) -> None:
        if self._to_pass():  # The input is not yet known to be the same.
            return
        checksums = {n: {k: h.digest() for k, h in own.items()} for n, own in self._hashes.items()}
        files = self._files[: self._source.files_opened]
        read = InputRead(self._order, files, checksums, FORMAT_VERSION)
        with replacing(self.path) as file:
            file.write(save_file(self._run, read))
        self._is_stale = False
        self.on_save()

    def _load(self, reset: Collection[str]) -> InputRead:
        read = load_path(self._run, self.path, reset)
        try:
            earlier = msgspec.convert(read, InputRead)
        except msgspec.ValidationError:
            raise SnapshotError(f"{self.path}: this snapshot is no checkpoint") from None
        if earlier.order != self._order:
            raise self._different("the rows come in another order")
        for index, (name, changed) in enumerate(earlier.files):
            if self._files[index : index + 1] != [(name, changed)]:
                raise self._different(f"{name!r} has been modified since, or is not in its place")
        log_resets(self._run)
        return earlier

    def _absorb(self, batch: Batch, is_passing: bool = False) -> None:
        if not batch.size:
            return
        columns = {name: sent.values for name, sent in (batch.reports or {}).items()}
        for name, own in (ID_CHECKSUM, batch.report_ids), (UNKNOWN_CHECKSUM, batch.unknown_reports):
            if own is not None:
                columns[name] = own.astype(np.float64)
        for field, values in batch.columns.items():
            if field.name not in self._sensitive and field.kind != "id" and type(field) is not Mark:
                columns[_checksum_name(field)] = values
        hashes = self._hashes.setdefault(batch.partition, {})
        for name, values in columns.items():
            hashes.setdefault(name, hashlib.sha256()).update(_canonical(values))
            if is_passing and values.dtype != object:
                self._old_hashes[batch.partition, name].update(_canonical(as_checksummed(values)))

    def _compare(self, partition: int) -> None:
        earlier, needed = self._earlier.checksums.get(partition, {}), self._learned_from(partition)
        pipeline, counts = self._run.pipeline, self._run.partitions[partition].counts
        excused = {
            _checksum_name(field)
            for field, was in read_otherwise(pipeline, counts).items()
            if self._earlier.version < 3 and _checksum_name(was) in earlier
        }
        for name, own in self._hashes[partition].items():
            column = name.rsplit("/", 1)[0]
            digests = own.digest(), self._old_hashes[partition, name].digest()
            if earlier.get(name) in digests:
                continue
            if name in excused:
                log.warning("%r differs, but an earlier version read it by other rules", column)
            elif name in earlier:
                what = f"the values of {column!r}" if column else "the envelopes"
                raise self._different(f"{what} differ")
            elif name in needed:
                raise InputError(
                    f"{self.path} has no checksum of {column!r} as it is read now, so it cannot "
                    "tell that this is the same input; delete it to start again"
                )

    def _learned_from(self, partition: int) -> set[str]:
        """The columns behind the state that was kept. A new or an edited operator may read more."""
        pipeline, late = self._run.pipeline, self._run.partitions[partition].counts.started_late
        timed = [pipeline.slicing.windows.field] if pipeline.slicing.windows else []
        return {
            _checksum_name(source) if isinstance(source, Field) else pipeline.names[source]
            for name, estimator in pipeline.estimators.items()
            if name not in late and name not in self._run.migrated
            for source in (*upstream(estimator.inputs), *timed)
        }

    def _to_pass(self) -> int:
        return self._events_to_pass.total() + self._rejections_to_pass.total()

    def _different(self, how: str) -> InputError:
        return InputError(
            f"{self.path} was made from other input: {how}; give the same files first and any "
            "new ones after them, or delete it to start again"
        )

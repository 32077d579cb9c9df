"""Stores reports with no Kafka: a checkpoint, and a journal of the envelopes that came after it."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from threading import Lock

import msgspec
from msgspec import Struct

from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch
from ..decoding.envelopes import Envelope, EnvelopeDecoder
from ..errors import HushstreamError, SnapshotError
from ..files.atomic import replacing, sync_folder
from ..monitoring.status import LiveStatus
from ..state.run import Run
from ..state.snapshots import load_path, log_resets, save_file

log = logging.getLogger("hushstream")

LARGEST_JOURNAL = 2**25  # Bytes, unless the checkpoint is larger.
SAVE_SECONDS = 60
RETRY_SECONDS = 5


class Opening(Struct):
    """The first line of a journal file: its format's version, and its place in the stream."""

    hushstream_journal: int
    after: int
    """How many envelopes came before its first."""


class Journal:
    """The collector's store without Kafka: it logs envelopes to disk and runs the pipeline.

    From time to time it saves a checkpoint, and starts the log again.
    """

    def __init__(self, path: Path, run: Run, reset: Collection[str]) -> None:
        self.trouble: str | None = None
        self._path, self._run, self._lock = path, run, Lock()
        self._decoder = EnvelopeDecoder(run.pipeline)
        self._encode = msgspec.json.Encoder().encode_lines
        self._name = path.with_name(f"{path.name}.journal")
        self._file = open(self._name, "a+b", buffering=0, opener=_private)  # noqa: SIM115
        _lock_file(self._file.fileno(), path)
        if path.exists():
            read = load_path(run, path, reset)
            if read is not None:
                raise SnapshotError(
                    f"{path}: this is a checkpoint of `replay`; choose another file"
                )
            log_resets(run)
        self._recover()
        self._save()
        self.status, self._shown = LiveStatus(run), self._count()

    def write(self, envelopes: Sequence[Envelope], batch: Batch) -> None:
        with self._lock:
            if self.trouble:
                raise HushstreamError(self.trouble)
            try:
                self._append(self._encode(envelopes))
            except OSError as error:
                self._fail(f"{self._name}: {error.strerror}")
                raise HushstreamError(self.trouble) from None
            self._feed(batch)

    def tend(self) -> None:
        """Saving also ends trouble, since it leaves nothing half written."""
        with self._lock:
            waited = time.monotonic() - self._saved_at
            is_due = self._size > self._largest or (self._has_entries and waited > SAVE_SECONDS)
            if waited > RETRY_SECONDS if self.trouble else is_due:
                try:
                    self._save()
                    self.trouble = None
                except (OSError, HushstreamError) as error:
                    self._fail(getattr(error, "strerror", None) or str(error))
            if self._shown != self._count() and self.status.due():
                self._shown = self._count()
                self.status.publish(self._run, record=True)
        self.status.trouble = self.trouble
        self.status.sample_pace()

    def close(self) -> None:
        with self._lock, self._file:
            self.trouble = "stopping"
            self._save()
            self.status.publish(self._run)

    def _recover(self) -> None:
        """A crash may have cut off the last line, or come between a save and the new journal."""
        with self._name.open("rb") as lines:
            if not (first := lines.readline()).endswith(b"\n"):
                return
            try:
                opening = msgspec.json.decode(first, type=Opening)
            except ValueError:
                raise SnapshotError(f"{self._name}: this is no journal") from None
            if opening.hushstream_journal != 1 or opening.after > self._count():
                raise SnapshotError(f"{self._name} does not follow on from {self._path}")
            whole = (line for line in lines if line.endswith(b"\n"))
            unread = islice(whole, self._count() - opening.after, None)
            while chunk := list(islice(unread, DEFAULT_BATCH_SIZE)):
                self._feed(self._decoder.decode(chunk, range(len(chunk)), self._name.name, "line"))

    def _feed(self, batch: Batch) -> None:
        self._run.feed(batch.stamped([-1] * (batch.size + len(batch.rejections))))

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        with replacing(self._path) as file:
            self._largest = max(LARGEST_JOURNAL, file.write(save_file(self._run)))
        self._file.truncate(0)
        self._size = 0
        self._append(self._encode([Opening(1, self._count())]))
        sync_folder(self._name.parent)
        self._has_entries = False

    def _append(self, lines: bytes) -> None:
        try:
            rest = memoryview(lines)
            while rest:
                rest = rest[self._file.write(rest) :]
            os.fsync(self._file.fileno())
        except OSError:
            with suppress(OSError):
                self._file.truncate(self._size)
            raise
        self._size, self._has_entries = self._size + len(lines), True

    def _fail(self, trouble: str) -> None:
        if not self.trouble:
            log.warning("%s; refusing reports until it can be written", trouble)
        self.trouble = trouble

    def _count(self) -> int:
        return sum(partition.counts.read for partition in self._run.partitions.values())


def _private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)


def _lock_file(descriptor: int, path: Path) -> None:
    if os.name == "posix":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HushstreamError(f"{path} is in use by another collector") from None

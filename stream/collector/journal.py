"""Stores reports with no Kafka: a checkpoint, and a journal of the envelopes that came after it."""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import BinaryIO, NamedTuple

import msgspec
from msgspec import Struct

from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch
from ..decoding.envelopes import Envelope, EnvelopeDecoder
from ..engine.wall_clock import Arrivals, finalize_alone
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


class Stamp(NamedTuple):
    """What tells a file from another, and from itself before a change."""

    inode: tuple[int, int]
    size: int
    changed_at: int

    @classmethod
    def of(cls, file: Path | int) -> Stamp | None:
        """Of a path or a descriptor. None if it cannot be found."""
        try:
            found = os.fstat(file) if isinstance(file, int) else file.stat()
        except OSError:
            return None
        return cls((found.st_dev, found.st_ino), found.st_size, found.st_mtime_ns)


class InUse(HushstreamError):
    """The error for a journal that another collector has locked."""


class Journal:
    """The collector's store without Kafka: it logs envelopes to disk and runs the pipeline.

    From time to time it saves a checkpoint, and starts the log again. It also does so as soon as
    either file is not as it left it, since a restart would then miss what it has acknowledged.
    """

    def __init__(self, path: Path, run: Run, reset: Collection[str]) -> None:
        self.trouble: str | None = None
        self._path, self._run, self._lock = path.absolute(), run, Lock()
        self._encode = msgspec.json.Encoder().encode_lines
        self._name = journal_of(self._path)
        if path.exists() and not self._name.exists():
            log.warning("%s is missing, with any reports that came after %s", self._name, path)
        self._file = locked_journal(self._path)
        self._checkpoint_stamp = Stamp.of(path)
        if path.exists():
            read = load_path(run, path, reset)
            if read is not None:
                raise SnapshotError(
                    f"{path}: this is a checkpoint of `replay`; choose another file"
                )
            log_resets(run)
        with self._name.open("rb") as lines:
            recover(run, lines, path)
        self._arrivals = Arrivals(run.partition(0))
        self._save()
        self.status, self._shown = LiveStatus(run), _count(self._run)

    def write(self, envelopes: Sequence[Envelope], batch: Batch) -> None:
        with self._lock:
            if self.trouble:
                raise HushstreamError(self.trouble)
            try:
                if self._have_files_changed():
                    self._save_again()
                self._append(self._encode(envelopes))
                if self._have_files_changed():
                    self._saved_at = -math.inf  # So that the next `tend` saves.
                    raise HushstreamError(f"{self._path} or its journal was deleted or changed")
            except (OSError, HushstreamError) as error:
                self._fail(error)
                raise HushstreamError(self.trouble) from None
            _feed(self._run, batch)

    def tend(self) -> None:
        """Saving also ends trouble, since it leaves nothing half written."""
        with self._lock:
            waited = time.monotonic() - self._saved_at
            is_due = self._size > self._largest or (self._has_entries and waited > SAVE_SECONDS)
            if finalize_alone(self._run.partition(0), self._arrivals):
                self._shown = -1
            # A window is saved as final before it is shown so, or a lost journal could reopen it.
            is_due |= self._saved_final != self._run.partition(0).watermark.final
            try:
                if not self.trouble and self._have_files_changed():
                    self._save_again()
                elif waited > RETRY_SECONDS if self.trouble else is_due:
                    self._save()
                    self.trouble = None
            except InUse:
                raise
            except (OSError, HushstreamError) as error:
                self._fail(error)
            if not self.trouble and self._shown != _count(self._run) and self.status.due():
                self._shown = _count(self._run)
                self.status.publish(self._run, record=True)
        self.status.trouble = self.trouble
        self.status.sample_pace()

    def close(self) -> None:
        with self._lock:
            self.trouble = "stopping"
            try:
                self._save()
            except InUse as error:
                with replacing(rescued := _beside(self._path, "rescued")) as file:
                    file.write(save_file(self._run))
                raise InUse(f"{error}, so this one's reports were saved in {rescued}") from None
            finally:
                self._file.close()
            self.status.publish(self._run)

    def _have_files_changed(self) -> bool:
        journal, checkpoint = Stamp.of(self._name), Stamp.of(self._path)
        is_whole = journal and journal.size == self._size
        return not is_whole or (journal, checkpoint) != (self._stamp, self._checkpoint_stamp)

    def _save_again(self) -> None:
        log.warning("%s or its journal was deleted or changed; saving both again", self._path)
        self._save()

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        self._regain_journal()
        with replacing(self._path) as file:
            self._largest = max(LARGEST_JOURNAL, file.write(save_file(self._run)))
            file.flush()
            os.fsync(file.fileno())
            if Stamp.of(self._path) != self._checkpoint_stamp:
                _set_aside(self._path)
            stamp = Stamp.of(file.fileno())
        self._checkpoint_stamp, self._saved_final = stamp, self._run.partition(0).watermark.final
        self._file.truncate(0)
        self._size = 0
        self._append(self._encode([Opening(1, _count(self._run))]))
        sync_folder(self._name.parent)
        self._has_entries = False

    def _regain_journal(self) -> None:
        """Open a new one if the open file has lost its name, and with that its use as a lock."""
        named, own = Stamp.of(self._name), Stamp.of(self._file.fileno())
        if named and own and named.inode == own.inode:
            return
        self._name.resolve().parent.mkdir(parents=True, exist_ok=True)
        if named:
            with locked_journal(self._path):
                _set_aside(self._name)
        lost, self._file = self._file, locked_journal(self._path)
        lost.close()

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
        self._stamp = Stamp.of(self._file.fileno())

    def _fail(self, error: Exception) -> None:
        trouble = f"{self._name}: {error.strerror}" if isinstance(error, OSError) else str(error)
        if not self.trouble:
            log.warning("%s; refusing reports until it can be written", trouble)
        self.trouble = trouble


def journal_of(path: Path) -> Path:
    return _beside(path, "journal")


def locked_journal(path: Path) -> BinaryIO:
    """Open the journal of a checkpoint, unless a collector has it."""
    file = open(journal_of(path), "a+b", buffering=0, opener=_private)  # noqa: SIM115
    if not _lock_file(file.fileno()):
        file.close()
        raise InUse(f"{path} is in use by another collector")
    return file


def recover(run: Run, lines: BinaryIO, path: Path) -> None:
    """Feed a checkpoint's run what it lacks of the journal.

    A crash may have cut off the last line, or come between a save and the new journal.
    """
    name, decoder = journal_of(path), EnvelopeDecoder(run.pipeline)
    if not (first := lines.readline()).endswith(b"\n"):
        return
    try:
        opening = msgspec.json.decode(first, type=Opening)
    except ValueError:
        raise SnapshotError(f"{name}: this is no journal") from None
    if opening.hushstream_journal != 1:
        raise SnapshotError(f"{name} has a newer format; upgrade hushstream")
    if (missing := opening.after - _count(run)) > 0:
        raise SnapshotError(
            f"{name} does not follow on from {path}: {missing:,} reports are missing between them; "
            "put a later checkpoint there, use `hushstream restore`, or delete the journal to go "
            "on without those and its own"
        )
    unread = islice((line for line in lines if line.endswith(b"\n")), -missing, None)
    while chunk := list(islice(unread, DEFAULT_BATCH_SIZE)):
        _feed(run, decoder.decode(chunk, range(len(chunk)), name.name, "line"))


def _feed(run: Run, batch: Batch) -> None:
    run.feed(batch.stamped([-1] * (batch.size + len(batch.rejections))))


def _count(run: Run) -> int:
    return sum(partition.counts.read for partition in run.partitions.values())


def _private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


def _set_aside(path: Path) -> None:
    """Keep a file that another program has put here, since it may hold reports of its own."""
    if path.is_file():
        kept = path.resolve().replace(_beside(path.resolve(), "replaced"))
        log.warning("the file that was found at %s is kept as %s", path, kept)


def _lock_file(descriptor: int) -> bool:
    if os.name == "posix":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True

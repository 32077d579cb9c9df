"""Works on a collector's checkpoint and journal as one: to copy, put back or change them."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from ..errors import SnapshotError
from ..files.atomic import replacing
from ..pipeline import Pipeline
from ..service.disclosure import withhold_ended_windows
from ..state.backups import Snapshots, encode_backup, events_in, in_the_way, read_backup
from ..state.checkpoints import amend
from ..state.run import Run
from ..state.snapshots import load_partitions, read_file, save_partition
from .intake import FURTHEST_SECONDS
from .journal import journal_of, locked_journal, recover

log = logging.getLogger("hushstream")

DAMAGED = "a damaged state, or something else"


def collected_snapshots(path: Path, pipeline: Pipeline) -> Snapshots:
    """With every report that was acknowledged before the call. The collector may be running.

    It saves a checkpoint before it empties the journal, so the journal is read first.
    """
    lines = b""
    with suppress(FileNotFoundError), journal_of(path).open("rb", buffering=0) as file:
        lines = file.read()
        file.seek(0)
        opening = lines[: lines.find(b"\n") + 1]
        if file.read(len(opening)) != opening:  # It was emptied meanwhile.
            lines = b""
    run = _loaded(read_backup(path, pipeline, of_kafka=False), pipeline)
    recover(run, BytesIO(lines), path)
    return {number: save_partition(run, number) for number in run.partitions}


def restore_collected(path: Path, pipeline: Pipeline, backup: Snapshots, may_replace: bool) -> None:
    """A journal whose checkpoint is lost or damaged is kept, if it follows on from the backup."""
    path.parent.mkdir(parents=True, exist_ok=True)
    events = events_in(backup)
    with locked_journal(path) as journal:
        journal.seek(0)
        lines = journal.read()
        holds = _holdings(path, lines) if path.exists() else None
        if holds and not may_replace:
            raise in_the_way(path, holds, backup)
        if path.exists() and holds != DAMAGED:
            journal.truncate(0)  # First, lest a crash leave its reports to follow the backup.
        else:
            try:
                recover(run := _loaded(backup, pipeline), BytesIO(lines), path)
                events = sum(partition.counts.read for partition in run.partitions.values())
            except SnapshotError:
                if not may_replace and _entries(lines):
                    holds = f"{_entries(lines):,} reports that do not follow on from the backup"
                    raise in_the_way(journal_of(path), holds, backup) from None
                journal.truncate(0)
        if pipeline.crowd:
            withhold_ended_windows(run := _loaded(backup, pipeline), time.time() + FURTHEST_SECONDS)
            backup = {number: save_partition(run, number) for number in run.partitions}
        with replacing(path) as file:
            file.write(encode_backup(backup))
    log.info("restored %s events", f"{events:,}")


def amend_collected(
    path: Path, pipeline: Pipeline, reset: Collection[str], change: Callable[[Run], int]
) -> int:
    """As `amend`, with the journal's reports too. A running collector would undo the change."""
    with locked_journal(path) as journal:

        def change_all(run: Run) -> int:
            journal.seek(0)
            recover(run, BytesIO(journal.read()), path)
            return change(run)

        outcome = amend(path, pipeline, reset, change_all)
        journal.truncate(0)
    return outcome


def _loaded(snapshots: Snapshots, pipeline: Pipeline) -> Run:
    load_partitions(run := Run(pipeline), snapshots)
    return run


def _holdings(path: Path, journal: bytes) -> str | None:
    """What a checkpoint and its journal have that would be lost, in words."""
    try:
        events = events_in(read_file(path.read_bytes())[0]) + _entries(journal)
    except SnapshotError:
        return DAMAGED
    return f"{events:,} events" if events else None


def _entries(journal: bytes) -> int:
    return max(0, journal.count(b"\n") - 1)

"""Brings a partition's records of format 1 up to date as they are loaded.

hushstream.operators.migrations does the same for the estimators' states within them.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from unicodedata import normalize

import numpy as np
from msgspec.structs import replace

from hushstream.operators.arrays import Floats
from hushstream.operators.migrations import settle_fits
from hushstream.operators.optimizers.optimizer import Optimizer
from hushstream.operators.sealing import checksum_of, version_of

from ..engine.cell import Cell, Slice
from ..engine.group_cells import GroupCells
from ..engine.retention import Retention


def checksum_in(header: bytes) -> Callable[[bytes], bytes]:
    """What this header's checksum takes of each record. In format 1, that is all of it."""
    return bytes if version_of(header) == 1 else checksum_of


def usual_place(place: Slice, taken: Container[Slice]) -> Slice:
    """Format 1 kept a group's labels in any of Unicode's normal forms."""
    usual = place._replace(group=tuple(normalize("NFC", label) for label in place.group))
    return place if usual in taken else usual


def counted(retention: Retention, windows: Mapping[int | None, GroupCells]) -> Retention:
    """Format 1 kept no counts of its windows, and had no clock before its tenth event."""
    if retention.events or not (
        events := {n: w.events for n, w in windows.items() if n is not None}
    ):
        return retention
    clock = max(events, key=events.__getitem__) if retention.clock is None else retention.clock
    return replace(retention, clock=clock, events=events, seen=sum(events.values()))


def is_old(records: Mapping[str, Mapping[bytes, bytes]]) -> bool:
    """Whether a cell was saved in format 1, given each estimator's records."""
    return all(version_of(sealed) == 1 for own in records.values() for sealed in own.values())


def upgrade_cells(cells: Iterable[Cell]) -> None:
    """The fits of one slice are settled together, and are then saved in today's format."""
    by_place: dict[Slice, list[Cell]] = {}
    for cell in cells:
        by_place.setdefault(cell.place, []).append(cell)
        cell.changed = True
    for own in by_place.values():
        for name, learner in own[0].learners.items():
            if isinstance(learner.estimator, Optimizer):
                settle_fits(learner.estimator, [cell.learners[name].state for cell in own])


def as_checksummed(values: Floats) -> Floats:
    """Format 1's checkpoints took a float32 as it is, and not as the decimal that it stands for."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(np.float64)

"""Drops one group, window or estimator's state on purpose. Each returns how many events went."""

from collections.abc import Callable

from hushstream.operators.codes import SkipCause

from ..pipeline.slicing.groups import Group
from .partition import Partition

Forget = Callable[[Partition], int]


def forget_window(partition: Partition, window: int) -> int:
    windows, events = partition.pipeline.slicing.windows, partition.events_in(window)
    assert windows
    for gone in partition.retention.forget(window, windows.kept):
        partition.drop_window(gone)
    return events


def forget_group(partition: Partition, group: Group, only_in: int | None = None) -> int:
    """A total cannot give back one group's part, so it keeps that."""
    events = 0
    partition.history.forget(lambda subject: subject.group == group)
    for window, cells in list(partition.cells.items()):
        if only_in in (None, window) and (cell := cells.pop(group, None)):
            partition.counts.expired += cell.events
            events += cell.events
            if cells.keys() <= {()} and window is not None:
                forget_window(partition, window)
            elif cells.keys() <= {()}:
                partition.drop_window(window)
    return events


def forget_estimator(partition: Partition, name: str) -> int:
    partition.history.forget(lambda subject: subject.operator == name)
    if name not in partition.pipeline.estimators:
        return partition.discarded[name]
    events = 0
    for cells in partition.cells.values():
        for group, cell in cells.items():
            if name in cell.states:
                if group or not partition.pipeline.slicing.groups.total:
                    events += cell.events - cell.skips[name][SkipCause.STARTED_LATE]
                cell.reset(name)
    partition.counts.started_late = sorted({*partition.counts.started_late, name})
    return events + partition.discarded[name]

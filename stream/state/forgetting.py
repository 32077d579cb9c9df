"""Drops one group, window or estimator's state on purpose. Each returns how many events went."""

from collections.abc import Callable

from hushstream.operators.codes import SkipCause

from ..engine.partition import Partition
from ..errors import HushstreamError
from ..pipeline.slicing.groups import Group
from .run_state import RunState

Forget = Callable[[RunState], int]


def forget_window(state: RunState, window: int) -> int:
    return sum(_drop(partition, window) for partition in state.partitions.values())


def forget_group(state: RunState, group: Group, only_in: int | None = None) -> int:
    """A total cannot give back one group's part, so it keeps that."""
    if state.pipeline.crowd:
        raise HushstreamError(
            "under [privacy] crowd, the results with and without a group would give its people "
            "away; forget the whole window"
        )
    events, usual = 0, state.pipeline.slicing.groups.usual
    state.history.forget(lambda subject: usual(subject.group) == group)
    for partition in state.partitions.values():
        for number, window in list(partition.windows.items()):
            spellings = [own for own in window.cells if usual(own) == group]
            for cell in map(window.cells.pop, spellings if only_in in (None, number) else ()):
                partition.counts.expired += cell.events
                events += cell.events
                if window.cells.keys() <= {()}:
                    _drop(partition, number)
    return events


def forget_estimator(state: RunState, name: str) -> int:
    state.history.forget(lambda subject: subject.operator == name)
    events = state.discarded[name]
    for partition in state.partitions.values() if name in state.pipeline.estimators else ():
        for cell in (cell for cell in partition.cells() if name in cell.learners):
            if cell.place.group or not state.pipeline.slicing.groups.total:
                events += cell.asked(name) - cell.learners[name].skips[SkipCause.STARTED_LATE]
            cell.reset(name)
        partition.counts.started_late = sorted({*partition.counts.started_late, name})
    return events


def _drop(partition: Partition, window: int | None) -> int:
    events = partition.windows[window].events if window in partition.windows else 0
    partition.drop_window(window)
    if window is not None and (windows := partition.pipeline.slicing.windows):
        for gone in partition.retention.forget(window, windows.kept):
            partition.drop_window(gone)
    return events

"""Under [privacy] crowd, keeps a restored or lost state from showing any window a second time.

Read again, a window may have other late events or new noise, and two results that differ by a few
people would give those away. So each partition's `Disclosure` is kept beside the group's offset,
which outlives the state.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable

from msgspec.structs import replace

from ..engine.partition import Partition
from ..engine.runs import including, joined, without
from ..pipeline import Pipeline
from ..pipeline.fingerprints import short_hash
from ..state.run_state import Disclosure, Position, RunState

log = logging.getLogger("hushstream")


def note_final_windows(partition: Partition, position: Position) -> None:
    """Before each commit. A window that was final once, and is not now, is withheld for good."""
    if not partition.pipeline.crowd:
        position.disclosure = None
        return
    settings, mark, noted = _settings(partition.pipeline), partition.watermark, position.disclosure
    if not noted or noted.settings != settings:
        noted = Disclosure(settings, position.offset)
    mark.withheld = joined([*mark.withheld, *without(noted.final, mark.final)])
    position.disclosure = replace(noted, final=joined([*noted.final, *mark.final]))


def after_disclosure(
    pipeline: Pipeline, position: Position, gone: Disclosure | None, read: int, held: Iterable[int]
) -> Position:
    """The position of a state with the `held` windows, in place of one that had `read` so far."""
    if not pipeline.crowd:
        return position
    if not gone or gone.settings != _settings(pipeline):
        if read <= position.offset:
            return position
        gone = Disclosure(_settings(pipeline), read, including([], held))
    if gone.since > position.offset:
        log.warning(
            "passing over the offsets before %d, whose results were shown without this "
            "[privacy] crowd",
            gone.since,
        )
    return replace(position, offset=max(position.offset, gone.since), disclosure=gone)


def withhold_ended_windows(state: RunState, now: float) -> None:
    """For a backup with no offsets to go by: a window that was open in it may have been shown
    since, if its grace is over by `now`."""
    if state.pipeline.crowd and (windows := state.pipeline.slicing.windows):
        oldest_open = windows.number(now - windows.grace)
        for partition in state.partitions.values():
            mark = partition.watermark
            ended = including(
                [], (n for n in partition.windows if n is not None and n < oldest_open)
            )
            mark.withheld = joined([*mark.withheld, *without(ended, mark.final)])


def _settings(pipeline: Pipeline) -> str:
    return short_hash(pipeline.slicing.meaning)

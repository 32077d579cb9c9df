"""Where a partition is read on from, and what is known of a state that was lost.

A group's offsets outlive the state topic. Each is committed with a `Trace`, so that whoever starts
again, or restores a backup, knows which messages are missing and which were privatized before.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..engine.runs import Runs
from ..errors import HushstreamError
from ..kafka.cluster import Cluster
from ..kafka.interface import NO_TOPIC_ID, is_same_topic
from ..state.run_state import Disclosure, Position, RunState
from .disclosure import after_disclosure
from .job import Job

log = logging.getLogger("hushstream")

FOR_GOOD = 2**62  # An offset that is never reached.
MOST_READINGS = 16  # Kafka limits the text beside an offset.


class Trace(Struct, omit_defaults=True):
    """The part of a partition's `Position` that is also kept beside the group's offset."""

    offset: int = 0
    first: int = 0
    read_before: list[int] = []
    published: int = 0
    final_windows: dict[str, Runs] = {}
    versions: int = 1
    disclosure: Disclosure | None = None

    @classmethod
    def of(cls, position: Position, versions: int) -> Trace:
        return replace(msgspec.convert(position, cls, from_attributes=True), versions=versions)

    @classmethod
    def read(cls, offset: int, text: str) -> Trace:
        """Earlier releases wrote no text, and other programs may write their own."""
        try:
            return replace(msgspec.json.decode(text, type=cls), offset=offset)
        except ValueError:
            return cls(offset)

    def text(self) -> str:
        return msgspec.json.encode(replace(self, offset=0)).decode()


def traces_of(state: RunState) -> dict[int, str]:
    """The text to commit beside each partition's offset."""
    return {n: Trace.of(at, state.report_versions).text() for n, at in state.positions.items()}


class Resumption:
    """Decides where each partition of the topic is read on from, as the topic is now."""

    def __init__(self, job: Job, cluster: Cluster) -> None:
        self._job, self.topic = job, cluster.require(job.kafka.topic)
        found = cluster.group_offsets(str(job.kafka.group), self.topic)
        self.traces = {number: Trace.read(*own) for number, own in found.items()}
        self.firsts = cluster.beginnings(self.topic)
        self.ends = cluster.ends(self.topic, committed=False)

    def positions(
        self, numbers: Collection[int], saved: Mapping[int, Position], with_state: Collection[int]
    ) -> dict[int, Position]:
        """For a worker's partitions. It stops for others' lost state too, so that none starts."""
        trimmed = [
            number
            for number, trace in sorted(self.traces.items())
            if number not in with_state and trace.first < self.firsts[number]
        ]
        if trimmed and not self._job.accept_loss:
            kafka, number = self._job.kafka, trimmed[0]
            raise HushstreamError(
                f"{kafka.state_topic} has no state for {kafka.topic}/{number}, although the group "
                f"{kafka.group!r} had read it up to offset {self.traces[number].offset}, and its "
                f"messages before offset {self.firsts[number]} are deleted; `hushstream restore` "
                "brings back a backup, and --accept-loss starts again and counts those as lost"
            )
        return {n: self.resumed(n, saved[n]) if n in saved else self._started(n) for n in numbers}

    def beginning(self, number: int) -> Position:
        """Of a partition with no events: where the group first read it, if it has."""
        first = self.traces[number].first if number in self.traces else self.firsts[number]
        return Position(self.topic.name, self.topic.id, first, first=first)

    def resumed(self, number: int, saved: Position) -> Position:
        topic, first, end = self.topic, self.firsts[number], self.ends[number]
        place = f"{topic.name}/{number}"
        moved = replace(saved, topic=topic.name, topic_id=topic.id, offset=first, committed_at=0.0)
        disclosure = saved.disclosure and replace(saved.disclosure, since=first)
        anew = replace(moved, first=first, read_before=[], published=0, disclosure=disclosure)
        if saved.topic != topic.name:
            problem = f"the saved state is from the topic {saved.topic!r}, not {topic.name!r}"
        elif not is_same_topic(saved.topic_id, topic.id):
            problem = (
                f"the topic {topic.name!r} was deleted and made again since its state was saved"
            )
        elif saved.offset < first:
            anew = replace(moved, lost=saved.lost + first - saved.offset)
            problem = f"{place}: offsets {saved.offset} to {first - 1} were deleted unread"
        elif saved.offset > end:
            anew = replace(anew, offset=end, first=min(saved.first, end))
            problem = f"{place} ends at offset {end}, but was read up to {saved.offset}"
        else:
            return replace(saved, topic_id=saved.topic_id if topic.id in NO_TOPIC_ID else topic.id)
        if not self._job.accept_loss:
            raise HushstreamError(f"{problem}; --accept-loss keeps the state and reads on")
        log.warning("%s; reading on from offset %d", problem, anew.offset)
        return anew

    def in_place_of(
        self,
        gone: Trace,
        reach: int,
        position: Position,
        versions: int,
        is_short: bool,
        held: Collection[int] = (),
    ) -> Position:
        """The position, for a state that replaces one which privatized events up to `reach`.

        `versions` is the new state's own count. One that `is_short` will never see some events
        that the other counted. `held` are its windows.
        """
        pipeline = self._job.pipeline
        position = after_disclosure(pipeline, position, gone.disclosure, gone.offset, held)
        if is_short and pipeline.limit.person:
            reach = FOR_GOOD  # The people of those events may count again, at any time.
        # A version that no reading explains came from a frozen worker, perhaps among these events.
        frozen = gone.versions > max(versions, 1 + len(gone.read_before))
        readings = Counter(position.read_before) | Counter(gone.read_before)
        readings[reach] += (reach > position.offset) * (1 + frozen)
        return replace(position, read_before=sorted(readings.elements())[-MOST_READINGS:])

    def _started(self, number: int) -> Position:
        first, place = self.firsts[number], f"{self.topic.name}/{number}"
        position = replace(self.beginning(number), offset=first)
        if not (trace := self.traces.get(number)):
            if first:
                log.info("%s has no saved state, and begins at offset %d", place, first)
            return position
        position.lost, position.final_windows = max(0, first - trace.first), trace.final_windows
        log.warning(
            "the state of %s up to offset %d is gone; starting again from offset %d",
            *(place, trace.offset, first),
        )
        # Reports are logged ahead of their commit, so the group's offset does not bound them.
        return self.in_place_of(trace, self.ends[number], position, 1, bool(position.lost))

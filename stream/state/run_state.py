"""All that a running pipeline remembers, and so all that a snapshot holds."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from hushstream.operators.arrays import Floats, Ints
from hushstream.operators.findings import Outlier

from ..engine.history import History
from ..engine.partition import Partition
from ..engine.people import People
from ..engine.pseudonyms import new_salt
from ..engine.runs import Runs
from ..engine.shared_view import SharedView
from ..files.public import load_public_files
from ..pipeline import Pipeline


class Disclosure(Struct, frozen=True):
    """Under [privacy] crowd, what readers may have seen of a partition."""

    settings: str
    """A fingerprint of those that make the crowds."""
    since: int
    """The offset from which it has been read under them."""
    final: Runs = []


class Numbering(Struct, frozen=True):
    """From the event numbered `first` up to the `last` one, an offset is a number less `shift`."""

    first: int
    last: int
    shift: int


class Position(Struct):
    """How far a partition of a topic has been read."""

    topic: str
    topic_id: str
    offset: int
    """Of the next message."""
    lost: int = 0
    """Offsets that were deleted before they were read."""
    committed_at: float = 0.0
    unpublished: int = 0
    """Records that were too large for their topic."""
    partitions: int = 0
    """Of the topic, or 0 if that is not known."""
    is_behind: bool = False
    """Whether it had a backlog."""
    first: int = 0
    """The offset at which the reading began."""
    read_before: list[int] = []
    """For each state that was lost or replaced, the offset that it may have read up to."""
    published: int = 0
    """After a restore, the output topics already have the records of the offsets before this."""
    final_windows: dict[str, Runs] = {}
    """In partition 0, those that were written as final, by their topic and length."""
    disclosure: Disclosure | None = None
    numbering: Numbering | None = None

    def numbered(self, offsets: Ints, read: int) -> Floats:
        """Numbers for the next events, after `read` messages. They skip where the offsets do."""
        own, start = self.numbering, int(offsets[0])
        if not own or start + own.shift <= own.last:  # The topic is new, or has gone back.
            first = 1 + max(read, own.last if own else 0)
            own = Numbering(first, first, first - start)
        self.numbering = replace(own, last=int(offsets[-1]) + own.shift)
        return np.add(offsets, own.shift, dtype=np.float64)

    def located(self, outlier: Outlier) -> Outlier:
        """With its offsets, unless some of its events came before the numbering began."""
        if not (own := self.numbering) or min(outlier.events) < own.first:
            return outlier
        return replace(outlier, offsets=tuple(number - own.shift for number in outlier.events))

    def readings(self, offset: int) -> int:
        """How many states may have privatized the event at this offset, this one included."""
        return 1 + sum(end > offset for end in self.read_before)


class RunState:
    """A pipeline's partitions, and what is saved beside them."""

    def __init__(self, pipeline: Pipeline, *, insecure_seed: int | None = None) -> None:
        load_public_files(pipeline)
        self.pipeline, self.seed = pipeline, insecure_seed
        self.partitions: dict[int, Partition] = {}
        self.shared = SharedView(self.partitions)
        self.people = self.new_people()
        """Shared by all partitions. Where it is None, as under Kafka, each has its own."""
        self.positions: dict[int, Position] = {}
        """Of those that are read from Kafka."""
        self.history = History(pipeline)
        self.written: dict[tuple[str, ...], bytes] = {}
        """Sealed notes of the entries that are in the topics of results and windows."""
        self.privacy_holds = insecure_seed is None
        self.report_versions = 1
        """The most differently noised versions of any one report that were written to Kafka."""
        self.discarded = Counter[str]()
        """By estimator, the events that it lost by a reset when the state was loaded."""
        self.migrated = set[str]()
        """The estimators whose state was carried over an edit when it was loaded."""

    def partition(self, number: int) -> Partition:
        """It is made if it is new."""
        if number not in self.partitions:
            people = self.people or self.new_people()
            self.partitions[number] = Partition(
                self.pipeline, number, self.seed, people, self.shared.of
            )
        return self.partitions[number]

    def new_people(self) -> People | None:
        return People(self.pipeline, new_salt(self.seed)) if self.pipeline.limit.person else None


def topic_partitions(positions: Mapping[int, Position]) -> range:
    """The partitions that the topic had at the latest of these commits."""
    latest = max(positions.values(), key=lambda at: at.committed_at)
    return range(latest.partitions or 1 + max(positions))

"""All that is asked of a Kafka client. Each `with_*` module implements the three protocols.

Under `talking`, their failures are `Outage`s, or `HushstreamError`s where waiting would not help.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple, Protocol

import numpy as np

from hushstream.operators.arrays import Ints

from ..errors import HushstreamError
from ..pipeline.sections import KafkaSection

LARGEST_RESPONSE = 2**29
STATE_RECORDS_AT_ONCE = 32  # Each may be megabytes.
BATCH_BYTES = 2**17
NO_TOPIC_ID = {"None", "00000000-0000-0000-0000-000000000000"}
ID_HEADER = "__value_schema_id"
STARTING_SECONDS = 30  # A new cluster first has to make its topic of transactions.


def is_same_topic(one: str, other: str) -> bool:
    """Whether two topic ids may be of one topic. Some brokers give none until they are upgraded."""
    return one == other or not NO_TOPIC_ID.isdisjoint((one, other))


class Record(NamedTuple):
    """A message to write to one partition of a Kafka topic."""

    topic: str
    partition: int
    key: bytes | None
    value: bytes | None
    timestamp: int | None = None


Read = Callable[[str, Any], list[Any]]
"""Copies the `offset`, `timestamp`, `key`, `value` or `headers` out of some of a client's rows."""


@dataclass(frozen=True)
class Messages:
    """The messages that one or more polls returned from one partition, in order.

    They stay as the client has them, and each part is copied out only if it is asked for.
    """

    polls: tuple[tuple[Sequence[Any], Read], ...] = ()
    """Of each, at least one row."""
    bytes: int = 0
    """About how many they hold."""

    @classmethod
    def of(cls, rows: Sequence[Any], read: Read, size: int) -> Messages:
        return cls(((rows, read),), size) if rows else cls()

    def __len__(self) -> int:
        return sum(len(rows) for rows, _ in self.polls)

    def __add__(self, later: Messages) -> Messages:
        return Messages(self.polls + later.polls, self.bytes + later.bytes)

    def split(self, count: int) -> tuple[Messages, Messages]:
        first, rest, size = [], [], self.bytes * min(count, len(self)) // len(self)
        for rows, read in self.polls:
            if count > 0:
                first.append((rows if count >= len(rows) else rows[:count], read))
            if count < len(rows):
                rest.append((rows[count:] if count > 0 else rows, read))
            count -= len(rows)
        return Messages(tuple(first), size), Messages(tuple(rest), self.bytes - size)

    def column(self, name: str) -> list[Any]:
        return reduce(iadd, (read(name, rows) for rows, read in self.polls), [])

    def parts(self, *names: str) -> Iterable[tuple[Any, ...]]:
        """Any of `offset`, `timestamp`, `key` and `value`, for each message."""
        return zip(*map(self.column, names), strict=True)

    @property
    def next_offset(self) -> int:
        rows, read = self.polls[-1]
        return int(read("offset", rows[-1:])[0]) + 1

    def values(self, framed: bool = False) -> list[Any]:
        """If `framed`, a schema's id that is in a header is put at the start of the value."""
        values = self.column("value")
        if framed and any(all_headers := self.column("headers")):
            for place, headers in enumerate(all_headers):
                if headers and values[place] is not None:
                    values[place] = (dict(headers).get(ID_HEADER) or b"") + values[place]
        return values

    def offsets(self) -> Ints:
        rows, read = self.polls[0]
        (first,), end = read("offset", rows[:1]), self.next_offset
        return (
            np.arange(first, end) if end - first == len(self) else np.array(self.column("offset"))
        )


class Assignment(NamedTuple):
    """The partitions that a consumer group gave one member in a rebalance."""

    partitions: tuple[int, ...]
    membership: Any
    """The group's metadata when they were assigned. Later, the client may reset its own to
    generation -1, with which the broker would accept an evicted worker's commit."""


class Outage(HushstreamError):
    """A failure of Kafka, or of a service beside it, that may pass with time."""


class PositionLost(Exception):
    """The error for a partition that is no longer assigned, or no longer holds the next offset."""


class TopicConsumer(Protocol):
    """A consumer of one topic's committed messages, from offsets that its caller chooses.

    A `compacted` one reads on past messages that are gone.
    """

    def __init__(self, kafka: KafkaSection, topic: str, compacted: bool = False) -> None: ...

    def start_at(self, offsets: Mapping[int, int]) -> None:
        """Read these partitions, from these offsets."""

    def pause(self, partitions: Iterable[int]) -> None: ...

    def poll(self, seconds: float) -> dict[int, Messages]: ...

    def position(self, partition: int) -> int:
        """The next offset. It also passes the gaps that markers and compaction leave."""

    def close(self) -> None: ...


class GroupMember(TopicConsumer, Protocol):
    """A consumer of the pipeline's topic whose consumer group assigns it its partitions.

    Every rebalance replaces `assignment`, and pauses its partitions until `start_at`.
    """

    assignment: Assignment | None

    def __init__(self, kafka: KafkaSection) -> None: ...


class TopicProducer(Protocol):
    """A producer of records to Kafka topics, with or without transactions.

    With an `identity` it is transactional, and fences any earlier one that had the same.
    """

    def __init__(
        self, kafka: KafkaSection, identity: str | None = None, batch_bytes: int = BATCH_BYTES
    ) -> None: ...

    def begin(self) -> None: ...

    def send(self, record: Record) -> None: ...

    def confirm(self, seconds: float) -> None:
        """Wait until the brokers have all that was sent."""

    def failures(self) -> Iterable[tuple[str, int]]:
        """The topic and Kafka's error code, for the records that have failed."""

    def send_offsets(
        self, offsets: Mapping[int, int], membership: Any, texts: Mapping[int, str]
    ) -> None:
        """Each partition's text is kept beside its offset, as Kafka's `metadata`."""

    def commit(self) -> None: ...

    def abort(self) -> None: ...

    def close(self) -> None: ...

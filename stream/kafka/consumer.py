"""Reads committed messages: of chosen partitions, or of those that a group assigns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from kafka import ConsumerRebalanceListener, KafkaConsumer, TopicPartition, errors

from ..background import in_background
from ..decoding.batch import DEFAULT_BATCH_SIZE
from ..pipeline.sections import KafkaSection
from .connection import client_settings, connecting, talking

LARGEST_RESPONSE = 2**29


class Message(Protocol):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None


class Assignment(NamedTuple):
    partitions: tuple[int, ...]
    membership: Any
    """The group's metadata when they were assigned. Later, the client may reset its own to
    generation -1, with which the broker would accept an evicted worker's commit."""


class PositionLost(Exception):
    """A partition is no longer assigned, or no longer holds the offset that was next."""


class Reader:
    def __init__(self, kafka: KafkaSection, topic: str, **settings: Any) -> None:
        self.kafka, self.topic = kafka, topic
        settings = client_settings(kafka) | {"auto_offset_reset": "none"} | settings
        with connecting(kafka):
            self._consumer = KafkaConsumer(
                **settings,
                allow_auto_create_topics=False,
                enable_auto_commit=False,
                metrics_enabled=False,
                isolation_level="read_committed",
                max_poll_records=DEFAULT_BATCH_SIZE,
                fetch_max_wait_ms=200,
                receive_message_max_bytes=LARGEST_RESPONSE,
            )

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._consumer.assign(self._named(offsets))
        self.start_at(offsets)

    def start_at(self, offsets: Mapping[int, int]) -> None:
        try:
            for partition in self._named(offsets):
                self._consumer.seek(partition, offsets[partition.partition])
                self._consumer.resume(partition)
        except (ValueError, KeyError):
            raise PositionLost from None

    def pause(self, partitions: Iterable[int]) -> None:
        self._consumer.pause(*self._consumer.assignment() & set(self._named(partitions)))

    def poll(self, seconds: float) -> dict[int, Sequence[Message]]:
        with self._talking():
            try:
                polled = self._consumer.poll(1000 * seconds)
            except (errors.OffsetOutOfRangeError, errors.NoOffsetForPartitionError):
                raise PositionLost from None
        return {partition.partition: messages for partition, messages in polled.items()}

    def position(self, partition: int) -> int:
        """The next offset. It also passes the gaps that markers and compaction leave."""
        with self._talking():
            try:
                return int(self._consumer.position(TopicPartition(self.topic, partition), 0) or 0)
            except (errors.IllegalStateError, KeyError):
                raise PositionLost from None

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)

    def _talking(self) -> AbstractContextManager[None]:
        return talking(self.kafka, f"read the topic {self.topic!r}")

    def _named(self, partitions: Iterable[int]) -> list[TopicPartition]:
        return [TopicPartition(self.topic, number) for number in partitions]


class Member(Reader):
    """Every rebalance replaces `assignment`, and pauses its partitions until `start_at`."""

    def __init__(self, kafka: KafkaSection) -> None:
        session_ms = round(1000 * kafka.session_timeout_seconds)
        super().__init__(
            kafka,
            kafka.topic,
            group_id=kafka.group,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            max_poll_interval_ms=max(300_000, 2 * session_ms),
            request_timeout_ms=max(30_000, session_ms + 5000),
            metadata_max_age_ms=5000,  # So that added partitions are noticed.
        )
        self.assignment: Assignment | None = None
        self._consumer.subscribe([kafka.topic], listener=_Listener(self))
        # kafka-python loses a join that ends between two polls, and then waits for ever. So each
        # join is followed to its end by a thread of its own.
        coordinator = self._consumer._coordinator
        self._join, coordinator.ensure_active_group = coordinator.ensure_active_group, self._begin
        self._joining: Future[bool] | None = None

    def poll(self, seconds: float) -> dict[int, Sequence[Message]]:
        with self._talking():
            joined = self._joined(seconds)
        return super().poll(seconds) if joined else {}

    def _begin(self, timeout_ms: float) -> bool:
        self._joining = self._joining or in_background(self._join)
        return self._joined(timeout_ms / 1000)

    def _joined(self, seconds: float) -> bool:
        if self._joining and wait([self._joining], seconds).done:
            ended, self._joining = self._joining, None
            ended.result()
        return self._joining is None

    def _talking(self) -> AbstractContextManager[None]:
        return talking(
            self.kafka, f"read the topic {self.topic!r} as the group {self.kafka.group!r}"
        )


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """It runs on the client's I/O thread, where nothing may block, so it only marks ownership."""

    def __init__(self, member: Member) -> None:
        self.member = member

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        consumer = self.member._consumer
        for partition in assigned:
            consumer.pause(partition)
            consumer.seek(partition, 0)  # Spares the client looking up the group's offsets.
        numbers = tuple(sorted(partition.partition for partition in assigned))
        self.member.assignment = Assignment(numbers, consumer.group_metadata())

    def on_partitions_revoked(self, _: object) -> None:
        self.member.assignment = None

    on_partitions_lost = on_partitions_revoked

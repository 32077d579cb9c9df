"""The consumers and the producer of `interface.py`, on kafka-python."""

import gc
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)

from ..background import in_background
from ..decoding.batch import DEFAULT_BATCH_SIZE
from ..pipeline.sections import KafkaSection
from .connection import client_settings, connecting, group_timeouts, reading, talking
from .interface import (
    BATCH_BYTES,
    LARGEST_RESPONSE,
    STARTING_SECONDS,
    STATE_RECORDS_AT_ONCE,
    Assignment,
    Messages,
    PositionLost,
    Record,
)
from .record_batches import messages_in, poll_whole_batches

COLLECT_EVERY_BYTES = 2**26
JOINING_POLL_SECONDS = 3600  # Longer than any join.


class KafkaPythonConsumer:
    """A consumer of one topic's committed messages, on kafka-python."""

    def __init__(
        self, kafka: KafkaSection, topic: str, compacted: bool = False, **settings: Any
    ) -> None:
        self.kafka, self.topic, self._task = kafka, topic, reading(topic)
        self._uncollected_bytes = 0
        settings |= client_settings(kafka)
        with connecting(kafka):
            self._consumer = KafkaConsumer(
                **settings,
                allow_auto_create_topics=False,
                auto_offset_reset="earliest" if compacted else "none",
                max_partition_fetch_bytes=2**22 if compacted else 2**20,
                enable_auto_commit=False,
                metrics_enabled=False,
                isolation_level="read_committed",
                max_poll_records=STATE_RECORDS_AT_ONCE if compacted else DEFAULT_BATCH_SIZE,
                fetch_max_wait_ms=200,
                receive_message_max_bytes=LARGEST_RESPONSE,
            )
        poll_whole_batches(self._consumer)

    def start_at(self, offsets: Mapping[int, int]) -> None:
        if not self._consumer.subscription():
            self._consumer.assign(self._named(offsets))
        try:
            for partition in self._named(offsets):
                self._consumer.seek(partition, offsets[partition.partition])
                self._consumer.resume(partition)
        except (ValueError, KeyError):
            raise PositionLost from None

    def pause(self, partitions: Iterable[int]) -> None:
        self._consumer.pause(*self._consumer.assignment() & set(self._named(partitions)))

    def poll(self, seconds: float) -> dict[int, Messages]:
        with talking(self.kafka, self._task):
            try:
                polled = self._fetch(seconds)
            except (errors.OffsetOutOfRangeError, errors.NoOffsetForPartitionError):
                raise PositionLost from None
            found = {part.partition: messages_in(own) for part, own in polled.items()}
        self._collect_after(sum(messages.bytes for messages in found.values()))
        return {number: messages for number, messages in found.items() if messages}

    def position(self, partition: int) -> int:
        with talking(self.kafka, self._task):
            try:
                return int(self._consumer.position(TopicPartition(self.topic, partition), 0) or 0)
            except (errors.IllegalStateError, KeyError):
                raise PositionLost from None

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)

    def _fetch(self, seconds: float) -> Any:
        return self._consumer.poll(1000 * seconds)

    def _collect_after(self, size: int) -> None:
        """The client leaves its responses in reference cycles. Whole batches make too few objects
        for Python to look for those by itself."""
        self._uncollected_bytes += size
        if self._uncollected_bytes > COLLECT_EVERY_BYTES:
            self._uncollected_bytes = 0
            gc.collect()

    def _named(self, partitions: Iterable[int]) -> list[TopicPartition]:
        return [TopicPartition(self.topic, number) for number in partitions]


class KafkaPythonMember(KafkaPythonConsumer):
    """A member of the pipeline's consumer group, on kafka-python.

    The client loses a join that ends between two polls, and can then wait for ever. So each join
    runs within one long poll, on a thread of its own. The listener's exceptions end the short poll
    just before a join, and the long poll just after it.
    """

    def __init__(self, kafka: KafkaSection) -> None:
        settings = group_timeouts(kafka)
        settings["request_timeout_ms"] = max(30_000, settings["session_timeout_ms"] + 5000)
        super().__init__(kafka, kafka.topic, False, group_id=kafka.group, **settings)
        self._task = reading(kafka.topic, kafka.group)
        self.assignment: Assignment | None = None
        self._joining: Future[None] | None = None
        self._listener = _Listener(self._consumer)
        self._consumer.subscribe([kafka.topic], listener=self._listener)

    def close(self) -> None:
        self._listener.interrupts_revocation = False  # Closing revokes the partitions too.
        super().close()

    def _fetch(self, seconds: float) -> Any:
        try:
            if self._joining is None:
                return super()._fetch(seconds)
            if wait([self._joining], seconds).done:
                self._joining.result()
        except errors.KafkaError as error:
            if not isinstance(error.__cause__, _Rebalance):
                raise
            self._adopt(error.__cause__.assignment)
        return {}

    def _adopt(self, assignment: Assignment | None) -> None:
        self.assignment, self._joining = assignment, None
        self._listener.interrupts_revocation = assignment is not None
        if assignment is None:
            self._joining = in_background(self._join)
        else:
            # With a position, the client does not look up the group's offsets.
            self.start_at(dict.fromkeys(assignment.partitions, 0))
            self.pause(assignment.partitions)

    def _join(self) -> None:
        while True:
            super()._fetch(JOINING_POLL_SECONDS)


class _Rebalance(Exception):
    """Ends a poll: with no assignment before a join, and with the new one after it."""

    def __init__(self, assignment: Assignment | None) -> None:
        self.assignment = assignment


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Raises `_Rebalance`, which the client's `poll` passes on as the cause of a `KafkaError`."""

    def __init__(self, consumer: KafkaConsumer) -> None:
        self._consumer, self.interrupts_revocation = consumer, True

    def on_partitions_revoked(self, _: object) -> None:
        if self.interrupts_revocation:
            raise _Rebalance(None)

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        numbers = tuple(sorted(partition.partition for partition in assigned))
        raise _Rebalance(Assignment(numbers, self._consumer.group_metadata()))


class KafkaPythonProducer:
    """A producer of records, with or without transactions, on kafka-python."""

    def __init__(
        self, kafka: KafkaSection, identity: str | None = None, batch_bytes: int = BATCH_BYTES
    ) -> None:
        self.topic, settings = kafka.topic, client_settings(kafka)
        self._pending: list[tuple[str, Any]] = []
        with connecting(kafka):
            self._producer = _ClosableProducer(
                **settings,
                transactional_id=identity,
                # A dead worker's open transaction holds up the next owner for this long.
                transaction_timeout_ms=round(1000 * kafka.session_timeout_seconds),
                max_request_size=LARGEST_RESPONSE,
                max_block_ms=1000 * STARTING_SECONDS,
                allow_auto_create_topics=False,
                metrics_enabled=False,
                batch_size=batch_bytes,
                compression_type=kafka.compression,
                linger_ms=50,
                retry_backoff_ms=20,
            )
        try:
            if identity:
                self._producer.init_transactions()
        except BaseException:
            self.close()
            raise

    def begin(self) -> None:
        self._producer.begin_transaction()

    def send(self, record: Record) -> None:
        topic, partition, key, value, timestamp = record
        self._pending.append(
            (topic, self._producer.send(topic, value, key, None, partition, timestamp))
        )

    def confirm(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._producer.flush(seconds)
        left = max(0, deadline - time.monotonic())  # A batch that was split outlasts the flush.
        for _, future in self._pending:
            future.get(left)
        self._pending = []

    def failures(self) -> Iterable[tuple[str, int]]:
        failed = ((topic, future.exception) for topic, future in self._pending if future.failed())
        return [(topic, getattr(error, "errno", 0)) for topic, error in failed]

    def send_offsets(
        self, offsets: Mapping[int, int], membership: Any, texts: Mapping[int, str]
    ) -> None:
        named = {
            TopicPartition(self.topic, n): OffsetAndMetadata(at, texts[n])
            for n, at in offsets.items()
        }
        self._producer.send_offsets_to_transaction(named, membership)

    def commit(self) -> None:
        self._producer.commit_transaction()

    def abort(self) -> None:
        self._producer.abort_transaction()

    def close(self) -> None:
        self._producer.close(timeout=0.25)  # For the flush, and again for the client's thread.


class _ClosableProducer(KafkaProducer):  # type: ignore[misc]
    """A `KafkaProducer` that can close with messages unsent.

    Its `close` begins with a `flush`, whose timeout would leave it open and retrying. Each
    message's future still tells whether it was sent.
    """

    def flush(self, timeout: float | None = None) -> None:
        with suppress(errors.KafkaTimeoutError):
            super().flush(timeout)

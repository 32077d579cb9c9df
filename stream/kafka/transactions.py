"""Writes records and a group's offsets, all or none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError

from ..pipeline.sections import KafkaSection
from .connection import PATIENCE_SECONDS, client_settings, connecting, talking, within
from .consumer import LARGEST_RESPONSE, Assignment
from .producer import close_producer

STARTING_SECONDS = 30  # A new cluster first has to make its topic of transactions.


class Record(NamedTuple):
    topic: str
    partition: int
    key: bytes | None
    value: bytes | None
    timestamp: int | None = None


class Transactions:
    """After a failed commit it is of no more use. A new one under the same `identity` fences it,
    and settles its transaction one way or the other."""

    def __init__(self, kafka: KafkaSection, identity: str) -> None:
        self.kafka, settings = kafka, client_settings(kafka)
        with connecting(kafka):
            self._producer = KafkaProducer(
                **settings,
                transactional_id=identity,
                # A dead worker's open transaction holds up the next owner for this long.
                transaction_timeout_ms=round(1000 * kafka.session_timeout_seconds),
                max_request_size=LARGEST_RESPONSE,
                max_block_ms=1000 * STARTING_SECONDS,
                allow_auto_create_topics=False,
                metrics_enabled=False,
                batch_size=2**17,
                linger_ms=50,
                retry_backoff_ms=20,
            )
        try:
            with talking(kafka, f"use the transactional id {identity!r}"):
                self._producer.init_transactions()
        except BaseException:
            self.close()
            raise

    def commit(
        self, records: Sequence[Record], offsets: Mapping[int, int], assignment: Assignment
    ) -> None:
        """
        1. Write the records, and wait until the brokers have them all.
        2. Only then send the offsets, which the group refuses once it has rebalanced. So whatever
           can still be committed lies before the end that a later owner reads up to.
        3. Commit.
        """
        producer, topic = self._producer, self.kafka.topic
        positions = {TopicPartition(topic, n): OffsetAndMetadata(o) for n, o in offsets.items()}

        def steps() -> None:
            producer.begin_transaction()
            sent = [
                producer.send(r.topic, r.value, r.key, None, r.partition, r.timestamp)
                for r in records
            ]
            producer.flush()
            for future in sent:
                future.get()
            try:
                producer.send_offsets_to_transaction(positions, assignment.membership)
            except KafkaError:
                with suppress(KafkaError):
                    producer.abort_transaction()
                raise
            producer.commit_transaction()

        topics = ", ".join(repr(name) for name in sorted({record.topic for record in records}))
        with talking(self.kafka, f"commit to {topics}"):
            within(self.kafka.session_timeout_seconds + PATIENCE_SECONDS, steps)

    def close(self) -> None:
        close_producer(self._producer, 0.5)

"""Turns a topic into batches."""

from __future__ import annotations

import time
from collections.abc import Iterator
from threading import Event

from kafka import KafkaConsumer, TopicPartition

from hushstream.operators.errors import suggestion

from ..decoding.batch import DEFAULT_BATCH_SIZE, IDLE, Batch
from ..decoding.envelopes import EnvelopeDecoder
from ..decoding.messages import MessageDecoder
from ..errors import HushstreamError
from ..pipeline.sections import KafkaSection
from .connection import client_settings, connecting, talking

POLL_MS = 200
PARTITION_CHECK_SECONDS = 5


class TopicSource:
    """Reads every partition from its beginning. State lives in memory, so it commits no offsets."""

    def __init__(self, kafka: KafkaSection, decoder: MessageDecoder | EnvelopeDecoder) -> None:
        self.kafka, self.decoder = kafka, decoder
        self.lag: dict[int, int] = {}
        """Replaced, never changed, so another thread may read it."""
        with connecting(kafka):
            self.consumer = KafkaConsumer(
                **client_settings(kafka),
                allow_auto_create_topics=False,
                auto_offset_reset="earliest",
                enable_auto_commit=False,
                metrics_enabled=False,
                isolation_level="read_committed",
                max_poll_records=DEFAULT_BATCH_SIZE,
                fetch_max_wait_ms=POLL_MS,
                metadata_max_age_ms=1000 * PARTITION_CHECK_SECONDS,
            )
            self.consumer.bootstrap()
            topics = self.consumer.topics()
        if kafka.topic not in topics:
            self.close()
            hint = suggestion(kafka.topic, topics)
            raise HushstreamError(f"Kafka at {kafka.brokers} has no topic {kafka.topic!r}{hint}")

    def batches(self, stop: Event) -> Iterator[Batch]:
        next_check = 0.0
        with talking(self.kafka):
            while not stop.is_set():
                if time.monotonic() >= next_check:
                    self._follow_all_partitions()
                    next_check = time.monotonic() + PARTITION_CHECK_SECONDS
                polled = self.consumer.poll(POLL_MS)
                for (topic, partition), records in polled.items():
                    messages = [(record.offset, record.value) for record in records]
                    yield self.decoder.decode(messages, f"{topic}/{partition}", "offset", partition)
                self._measure_lag()
                yield IDLE

    def close(self) -> None:
        self.consumer.close(autocommit=False, timeout_ms=1000)

    def _follow_all_partitions(self) -> None:
        topic = self.kafka.topic
        partitions = {TopicPartition(topic, n) for n in self.consumer.partitions_for_topic(topic)}
        if partitions - self.consumer.assignment():
            self.consumer.assign(sorted(partitions))

    def _measure_lag(self) -> None:
        lag = {}
        for assigned in self.consumer.assignment():
            end = self.consumer.highwater(assigned)
            position = None if end is None else self.consumer.position(assigned, timeout_ms=0)
            if position is not None:
                lag[assigned.partition] = max(0, end - position)
        self.lag = lag

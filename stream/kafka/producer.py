"""Sends messages to a topic, spread evenly over its partitions."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer

from ..errors import HushstreamError
from ..pipeline.sections import KafkaSection
from .connection import client_settings, connecting, talking

MOST_UNCONFIRMED = 20_000  # The client's own queue has no bound.


def produce(kafka: KafkaSection, messages: Iterable[bytes], create_partitions: int | None) -> int:
    """Returns how many messages the brokers confirmed, which is all of them."""
    _require_topic(kafka, create_partitions)
    with connecting(kafka):
        producer = KafkaProducer(
            **client_settings(kafka), allow_auto_create_topics=False, batch_size=2**17, linger_ms=20
        )
    sent = 0
    unconfirmed: list[Any] = []

    def confirm() -> None:
        producer.flush()
        for future in unconfirmed:
            future.get()
        unconfirmed.clear()

    with talking(kafka), closing(producer):
        # Dealing in turn makes the partitions alike, which first-order methods rely on.
        partitions = itertools.cycle(sorted(producer.partitions_for(kafka.topic)))
        for message in messages:
            unconfirmed.append(producer.send(kafka.topic, message, partition=next(partitions)))
            sent += 1
            if len(unconfirmed) == MOST_UNCONFIRMED:
                confirm()
        confirm()
    return sent


def _require_topic(kafka: KafkaSection, create_partitions: int | None) -> None:
    with connecting(kafka):
        admin = KafkaAdminClient(**client_settings(kafka))
    with talking(kafka), closing(admin):
        if kafka.topic in admin.list_topics():
            return
        if create_partitions is None:
            raise HushstreamError(
                f"Kafka at {kafka.brokers} has no topic {kafka.topic!r}; --partitions N creates it"
            )
        admin.create_topics(
            {kafka.topic: {"num_partitions": create_partitions}}, wait_for_metadata=True
        )

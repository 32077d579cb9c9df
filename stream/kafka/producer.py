"""Sends messages to a topic, spread evenly over its partitions."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaTimeoutError

from ..errors import HushstreamError
from ..pipeline.sections import KafkaSection
from .cluster import Cluster
from .connection import client_settings, connecting, talking

MOST_UNCONFIRMED = 20_000  # The client's own queue has no bound.
CONFIRM_EVERY_SECONDS = 2
GIVE_UP_SECONDS = 30


def produce(kafka: KafkaSection, messages: Iterable[bytes], create_partitions: int | None) -> int:
    """Returns how many messages were sent, once the brokers have confirmed them all."""
    _require_topic(kafka, create_partitions)
    with connecting(kafka):
        producer = KafkaProducer(
            **client_settings(kafka), allow_auto_create_topics=False, batch_size=2**17, linger_ms=20
        )
    confirmed, due = 0, time.monotonic() + CONFIRM_EVERY_SECONDS
    pending: list[Any] = []

    def confirm() -> None:
        nonlocal confirmed, due
        for future in pending:
            future.get(GIVE_UP_SECONDS)
            confirmed += 1
        pending.clear()
        due = time.monotonic() + CONFIRM_EVERY_SECONDS

    try:
        with talking(kafka, f"write to the topic {kafka.topic!r}"):
            # Dealing in turn makes the partitions alike, which first-order methods rely on.
            partitions = itertools.cycle(sorted(producer.partitions_for(kafka.topic)))
            for message in messages:
                pending.append(producer.send(kafka.topic, message, partition=next(partitions)))
                if len(pending) == MOST_UNCONFIRMED or time.monotonic() > due:
                    confirm()
            confirm()
    except HushstreamError as error:
        sent = (
            f"; at least the first {confirmed:,} events were sent" if confirmed or pending else ""
        )
        raise HushstreamError(f"{error}{sent}") from None
    finally:
        close_producer(producer, 2)
    return confirmed


def close_producer(producer: Any, seconds: float) -> None:
    try:
        producer.close(timeout=seconds)
    except KafkaTimeoutError:
        # kafka-python cannot close with messages unsent. It would try again when collected, and
        # print a traceback, while its sender went on retrying.
        producer._sender.force_close()
        producer._closed = True


def _require_topic(kafka: KafkaSection, create_partitions: int | None) -> None:
    with closing(Cluster(kafka)) as cluster:
        if create_partitions is None:
            cluster.require(kafka.topic, "; --partitions N creates it")
        else:
            cluster.ensure(kafka.topic, create_partitions, {})

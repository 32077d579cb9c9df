"""Sends messages to a topic, each to its person's partition or else to each in turn."""

import itertools
import time
from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple

from hushstream.operators.arrays import Floats

from ..errors import HushstreamError
from ..pipeline.sections import KafkaSection
from .clients import client
from .cluster import Cluster, TopicInfo
from .connection import talking
from .homes import Homes
from .interface import Record

MOST_UNCONFIRMED = 20_000  # The client's own queue has no bound.
CONFIRM_EVERY_SECONDS = 2
GIVE_UP_SECONDS = 30


class Keyed(NamedTuple):
    """A message whose key is a person's id, with that id's hashes as an array of one row."""

    value: bytes
    key: bytes
    hashes: Floats


def produce(
    kafka: KafkaSection, messages: Iterable[bytes | Keyed], create_partitions: int | None
) -> int:
    """Returns how many messages were sent, once the brokers have confirmed them all."""
    make_producer, topic = client(kafka).producer, _topic(kafka, create_partitions)
    sent = confirmed = 0
    due = time.monotonic() + CONFIRM_EVERY_SECONDS
    # Dealing in turn makes the partitions alike, which first-order methods rely on.
    partitions = itertools.cycle(range(topic.partitions))
    homes = Homes(kafka.partitioner, topic.partitions)
    try:
        with (
            talking(kafka, f"write to the topic {topic.name!r}"),
            closing(make_producer(kafka)) as producer,
        ):
            for sent, message in enumerate(messages, 1):
                if isinstance(message, Keyed):
                    home = homes.of(message.hashes).item()
                    producer.send(Record(topic.name, home, message.key, message.value))
                else:
                    producer.send(Record(topic.name, next(partitions), None, message))
                if sent - confirmed == MOST_UNCONFIRMED or time.monotonic() > due:
                    producer.confirm(GIVE_UP_SECONDS)
                    confirmed, due = sent, time.monotonic() + CONFIRM_EVERY_SECONDS
            producer.confirm(GIVE_UP_SECONDS)
    except HushstreamError as error:
        progress = f"; at least the first {confirmed:,} events were sent" if sent else ""
        raise HushstreamError(f"{error}{progress}") from None
    return sent


def _topic(kafka: KafkaSection, create_partitions: int | None) -> TopicInfo:
    with closing(Cluster(kafka)) as cluster:
        if create_partitions is None:
            return cluster.require(kafka.topic, "; --partitions N creates it")
        return cluster.ensure(kafka.topic, create_partitions, {})

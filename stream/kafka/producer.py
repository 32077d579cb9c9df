"""Sends messages to a topic, each to its person's partition or else to each in turn."""

import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

from hushstream.operators.arrays import Floats
from hushstream.operators.contract import Field

from ..decoding.formats import Schemas
from ..decoding.messages import MessageDecoder
from ..errors import HushstreamError
from ..pipeline.sections import InputSection, KafkaSection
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


def keyed(
    messages: Iterator[bytes],
    person: Field,
    settings: InputSection,
    schemas: Schemas | None,
    at_once: int,
) -> Iterator[bytes | Keyed]:
    """Give each message its person's id as its key. One that names no person stays as it is."""
    text = Field(person.name, "label", is_id=True)
    decoder = MessageDecoder([person, text], settings, schemas)
    while block := [*itertools.islice(messages, at_once)]:
        batch = decoder.decode(block, range(len(block)), "", "")
        rows = {place: row for row, place in enumerate(batch.places().tolist())}
        ids, texts = batch.columns[person], batch.columns[text].tolist()
        for place, message in enumerate(block):
            row = rows.get(place)
            is_named = row is not None and ids[row, 0] > 0
            yield Keyed(message, texts[row].encode(), ids[row][None]) if is_named else message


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

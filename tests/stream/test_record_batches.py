"""Batches that are decoded whole, held to kafka-python's own parser."""

import random
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from kafka import KafkaConsumer, TopicPartition, errors
from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords
from kafka.record.util import calc_crc32c

from experiments.fleet import create_topic, wait_for
from hushstream.stream.decoding.batch import DEFAULT_BATCH_SIZE
from hushstream.stream.kafka.clients import client as client_for
from hushstream.stream.kafka.interface import Messages
from hushstream.stream.kafka.record_batches import messages_in, poll_whole_batches
from hushstream.stream.pipeline.sections import KafkaSection

PARTS = ("offset", "timestamp", "key", "value", "headers")
SIZES = (None, 0, 1, 57, 63, 64, 200, 8185, 8192, 20_000)  # Lengths of one, two and three bytes.


@pytest.fixture
def client():
    return "kafka-python"


def varied(count, seed=1):
    """Each message's value, key, headers and timestamp."""
    draw = random.Random(seed)

    def some():
        return None if (size := draw.choice(SIZES)) is None else draw.randbytes(size)

    for _ in range(count):
        headers = [("é", b""), ("name", draw.randbytes(70))][: draw.randrange(3)]
        yield some(), some(), headers, draw.choice([0, 5, round(1000 * time.time())])


def parts_of(records):
    return [tuple(getattr(record, name) for name in PARTS) for record in records]


def consumer_of(topic, name=None):
    kafka = KafkaSection(brokers=topic.broker, topic=topic.name, client=topic.client)
    return closing(client_for(kafka).consumer(kafka, name or topic.name))


def polled(consumer, end):
    polls = []

    def has_ended():
        polls.extend(consumer.poll(0.1).values())
        return consumer.position(0) >= end

    wait_for(has_ended, "the end", 30)
    return polls


def assert_as_the_client(topic, name=None, starts=(0,)):
    """From each of these offsets in turn, on one consumer. Returns the messages."""
    expected, place = (
        parts_of(topic.read(name or topic.name)),
        TopicPartition(name or topic.name, 0),
    )
    with closing(KafkaConsumer(bootstrap_servers=topic.broker)) as reader:
        end = reader.end_offsets([place])[place]
    with consumer_of(topic, name) as consumer:
        for start in starts:
            consumer.start_at({0: start})
            messages = sum(polled(consumer, end), Messages())
            wanted = [own for own in expected if own[0] >= start]
            assert [*messages.parts(*PARTS)] == wanted
            assert messages.offsets().tolist() == [own[0] for own in wanted]
            assert consumer.position(0) == end
    return expected


def test_every_compression_and_a_seek_into_a_batch(topic):
    for seed, codec in enumerate([None, "gzip", "snappy", "lz4", "zstd"]):
        with topic.producer(compression_type=codec, batch_size=2**18) as sender:
            for value, key, headers, stamp in varied(60, seed):
                if key is not None or value is not None:
                    sender.send(topic.name, value, key, headers, 0, stamp)
            sender.flush()
    assert len(assert_as_the_client(topic, starts=(0, 131, 7, 250))) > 280


def test_aborted_transactions_and_markers_are_passed_over(topic):
    for number, commit in enumerate([False, True, False, True, False]):
        topic.transact([b"%d" % number] * 3, commit)
    with consumer_of(topic) as consumer:  # Until the last marker is written.
        consumer.start_at({0: 0})
        polled(consumer, 20)
    found = assert_as_the_client(topic, starts=(0, 1, 5, 9))
    assert [own[3] for own in found] == [b"1"] * 3 + [b"3"] * 3


def test_the_brokers_own_timestamps(topic):
    create_topic(
        topic.broker,
        name := f"{topic.name}.appended",
        1,
        **{"message.timestamp.type": "LogAppendTime"},
    )
    topic.send([b"a", b"b"], topic=name, timestamp=5)
    assert [own[1] > 5 for own in assert_as_the_client(topic, name)] == [True, True]


@pytest.mark.slow
def test_the_gaps_that_compaction_leaves(topic):
    settings = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    create_topic(topic.broker, name := f"{topic.name}.compacted", 1, **settings)
    with topic.producer() as sender:
        for number in [*range(300), *range(0, 300, 3), *range(150, 300)]:
            sender.send(name, b"value" if number % 7 else None, b"%d" % number)
        sender.flush()

    def is_compacted():
        time.sleep(1)
        topic.send([b"rolls the segment"], topic=name)
        return topic.read(name)[0].offset > 0

    wait_for(is_compacted, "compaction")
    assert len(assert_as_the_client(topic, name, starts=(0, 3, 160))) < 400


@pytest.mark.slow
def test_a_poll_of_compressed_batches_is_bounded(topic):
    topic.send([b"0"] * (count := 3 * DEFAULT_BATCH_SIZE), compression_type="gzip")
    with consumer_of(topic) as consumer:
        consumer.start_at({0: 0})
        sizes = [*map(len, polled(consumer, count))]
    assert sum(sizes) == count
    assert max(sizes) < 2 * DEFAULT_BATCH_SIZE


# No broker of today stores the batches below.


def batch(first, messages, edit=lambda _: None, magic=2):
    if magic == 2:
        builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**30)
    else:
        builder = LegacyRecordBatchBuilder(magic, 0, 2**30)
    for place, (value, key, headers, stamp) in enumerate(messages):
        builder.append(place + first * (magic < 2), stamp, key, value, headers * (magic == 2))
    built = builder.build()
    if magic == 2:
        edit(built)
        built[:8], built[17:21] = first.to_bytes(8), calc_crc32c(bytes(built[21:])).to_bytes(4)
    return bytes(built)


def fetched(data, start=0, whole=True):
    consumer = SimpleNamespace(_fetcher=SimpleNamespace(PartitionRecords=Fetcher.PartitionRecords))
    if whole:
        poll_whole_batches(consumer)
    fetch = consumer._fetcher.PartitionRecords(start, TopicPartition("t", 0), MemoryRecords(data))
    records = fetch.take(1000)
    found = [*messages_in(records).parts(*PARTS)] if whole else parts_of(records)
    return found, fetch.next_fetch_offset


@pytest.mark.parametrize("magics", [(2, 2), (1, 2), (2, 0)])
def test_old_formats_and_a_batch_that_compaction_has_emptied(magics):
    first, second = (batch(at, varied(20), magic=m) for at, m in zip((0, 20), magics, strict=True))
    data = first + second + batch(40, [])
    for start in (0, 5, 25, 40):
        assert fetched(data, start) == fetched(data, start, whole=False)
    assert len(fetched(data)[0]) == 40


@pytest.mark.parametrize(("place", "byte"), [(60, 1), (60, 3), (61, 2), (66, 40), (-1, 1)])
def test_a_malformed_batch_is_refused_as_by_the_client(place, byte):
    data = batch(0, [(b"value", None, [], 0)] * 2, lambda built: built.__setitem__(place, byte))
    with pytest.raises(errors.CorruptRecordError):
        [*MemoryRecords(data).next_batch()]
    with pytest.raises(errors.CorruptRecordError):
        fetched(data)


def test_a_changed_byte_fails_the_checksum():
    with pytest.raises(errors.CorruptRecordError, match="crc"):
        fetched(batch(0, [(b"value", None, [], 0)]).replace(b"value", b"valve"))


@pytest.mark.parametrize("count", [1, 3, 4, 5, 6, 9])
def test_the_messages_of_several_polls_split_anywhere(count):
    polls = [range(3), range(3, 5), range(7, 8)]
    joined = sum((Messages.of(own, lambda _, rows: [*rows], 10) for own in polls), Messages())
    first, rest = joined.split(count)
    assert first.offsets().tolist() == [0, 1, 2, 3, 4, 7][:count]
    assert rest.column("offset") == [0, 1, 2, 3, 4, 7][count:]
    assert (len(first) + len(rest), first.bytes + rest.bytes) == (6, 30)

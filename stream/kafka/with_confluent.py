"""The consumers and the producer of `interface.py`, on confluent-kafka."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import groupby
from operator import call
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from ..decoding.batch import DEFAULT_BATCH_SIZE
from ..pipeline.sections import KafkaSection
from .connection import group_timeouts, reading, talking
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
from .security import password, protocol
from .tokens import Tokens


def _headers(message: Message) -> Any:
    try:
        return call(Message.headers, message)  # A direct call can leave its error pending.
    except SystemError:  # A name is not UTF-8.
        return None


def _read(name: str, messages: list[Any]) -> list[Any]:
    if name == "timestamp":
        return [stamp for _, stamp in map(Message.timestamp, messages)]
    return [*map(_headers if name == "headers" else getattr(Message, name), messages)]


# The worker's own survey of its topics says what has become of one that is gone.
PASSING = {
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
}
CLIENT_LOG = logging.getLogger("confluent_kafka")
CLIENT_LOG.addHandler(logging.NullHandler())  # Failures are reported once, in this product's words.


class ConfluentConsumer:
    """A consumer of one topic's committed messages, on confluent-kafka."""

    _ignored = PASSING | {KafkaError.GROUP_AUTHORIZATION_FAILED}  # It never joins its group.

    def __init__(
        self, kafka: KafkaSection, topic: str, compacted: bool = False, **settings: Any
    ) -> None:
        self.kafka, self.topic, self._task = kafka, topic, reading(topic)
        # The client's own positions can outlive a seek, which would skip events.
        self._positions: dict[int, int] = {}
        self._most = STATE_RECORDS_AT_ONCE if compacted else DEFAULT_BATCH_SIZE
        settings = {
            "group.id": kafka.group,  # It asks for one, even of a consumer that never joins it.
            "auto.offset.reset": "earliest" if compacted else "error",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "check.crcs": True,
            "fetch.wait.max.ms": 200,
            "fetch.queue.backoff.ms": 10,
            "queued.min.messages": 5 * DEFAULT_BATCH_SIZE,
            "receive.message.max.bytes": LARGEST_RESPONSE,
            **settings,
        }
        with talking(self.kafka, self._task):
            self._consumer = Consumer(_settings(kafka) | settings)

    def start_at(self, offsets: Mapping[int, int]) -> None:
        self._positions = dict(offsets)
        with talking(self.kafka, self._task):
            self._consumer.assign([TopicPartition(self.topic, *at) for at in offsets.items()])

    def pause(self, partitions: Iterable[int]) -> None:
        if paused := self._positions.keys() & set(partitions):
            self.start_at({n: at for n, at in self._positions.items() if n not in paused})

    def poll(self, seconds: float) -> dict[int, Messages]:
        with talking(self.kafka, self._task):
            polled = self._consumer.consume(self._most, seconds)
            if any(map(Message.error, polled)):
                polled = [message for message in polled if self._is_event(message)]
        runs: dict[Any, list[Message]] = {}
        for number, run in groupby(polled, Message.partition):
            runs.setdefault(number, []).extend(run)
        found = {
            number: Messages.of(run, _read, sum(map(len, run)))
            for number, run in runs.items()
            if number in self._positions
        }
        for number, messages in found.items():
            self._pass(number, messages.next_offset)
        return found

    def position(self, partition: int) -> int:
        if partition not in self._positions:
            raise PositionLost
        return self._positions[partition]

    def close(self) -> None:
        self._consumer.close()

    def _is_event(self, message: Any) -> bool:
        if (error := message.error()) is None:
            return True
        if error.code() == KafkaError._PARTITION_EOF:
            self._pass(message.partition(), message.offset())
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise PositionLost
        elif error.code() not in self._ignored:
            raise KafkaException(error)
        return False

    def _pass(self, partition: int, offset: int) -> None:
        if partition in self._positions:
            self._positions[partition] = max(self._positions[partition], offset)


class ConfluentMember(ConfluentConsumer):
    """A member of the pipeline's consumer group, on confluent-kafka."""

    _ignored = PASSING

    def __init__(self, kafka: KafkaSection) -> None:
        settings = {key.replace("_", "."): value for key, value in group_timeouts(kafka).items()}
        settings["topic.metadata.refresh.interval.ms"] = settings.pop("metadata.max.age.ms")
        super().__init__(kafka, kafka.topic, False, **settings)
        self._task = reading(kafka.topic, kafka.group)
        self.assignment: Assignment | None = None
        self._consumer.subscribe(
            [kafka.topic], on_assign=self._assigned, on_revoke=self._lost, on_lost=self._lost
        )

    def close(self) -> None:
        """librdkafka can deadlock, with Python's lock held, if a rebalance is still waiting for
        its callback when the consumer closes. So leave the group first, and serve those."""
        with suppress(KafkaException):
            self._consumer.unsubscribe()
            for _ in range(20):
                self._consumer.consume(DEFAULT_BATCH_SIZE, 0.05)
                if self.assignment is None:
                    break
        super().close()

    def _assigned(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        self.start_at({})
        numbers = tuple(sorted(partition.partition for partition in assigned))
        self.assignment = Assignment(numbers, consumer.consumer_group_metadata())

    def _lost(self, *_: object) -> None:
        self.assignment, self._positions = None, {}


class ConfluentProducer:
    """A producer of records, with or without transactions, on confluent-kafka."""

    def __init__(
        self, kafka: KafkaSection, identity: str | None = None, batch_bytes: int = BATCH_BYTES
    ) -> None:
        self.kafka, failures = kafka, list[tuple[str, KafkaError]]()
        self._failures, self._seconds = failures, kafka.session_timeout_seconds
        settings = {
            "enable.idempotence": True,
            "on_delivery": lambda error, message: failures.append((message.topic(), error)),
            "delivery.report.only.error": True,
            "message.max.bytes": LARGEST_RESPONSE,
            "queue.buffering.max.messages": 0,
            "batch.size": batch_bytes,
            "compression.type": kafka.compression,
            "linger.ms": 20,
            "retry.backoff.ms": 20,
        }
        if identity:
            timeout = round(1000 * self._seconds)
            settings |= {"transactional.id": identity, "transaction.timeout.ms": timeout}
        self._producer = Producer(_settings(kafka) | settings)
        if identity:
            self._producer.init_transactions(STARTING_SECONDS)

    def begin(self) -> None:
        self._producer.begin_transaction()

    def send(self, record: Record) -> None:
        topic, partition, key, value, timestamp = record
        try:
            self._producer.produce(topic, value, key, partition, timestamp=timestamp or 0)
        except KafkaException as error:
            raise self._cause(error.args[0]) from None

    def confirm(self, seconds: float) -> None:
        unsent = self._producer.flush(seconds)
        if self._failures:
            raise self._cause(self._failures[0][1])
        if unsent:
            raise TimeoutError

    def failures(self) -> Iterable[tuple[str, int]]:
        self._take_failures()
        return [(topic, error.code()) for topic, error in self._failures]

    def send_offsets(
        self, offsets: Mapping[int, int], membership: Any, texts: Mapping[int, str]
    ) -> None:
        positions = [TopicPartition(self.kafka.topic, n, at, texts[n]) for n, at in offsets.items()]
        self._producer.send_offsets_to_transaction(positions, membership, self._seconds)

    def commit(self) -> None:
        self._producer.commit_transaction(self._seconds)

    def abort(self) -> None:
        self._producer.abort_transaction(self._seconds)

    def close(self) -> None:
        self._producer.purge()
        self._take_failures()

    def _take_failures(self) -> None:
        with suppress(KafkaException):  # A producer that was fenced raises that here once more.
            self._producer.poll(0)

    def _cause(self, error: KafkaError) -> KafkaException:
        """A spoiled transaction only purges its records. It says why to whoever begins another."""
        if error.code() in (KafkaError._PURGE_QUEUE, KafkaError._STATE):
            self.begin()
        return KafkaException(error)


def _settings(kafka: KafkaSection) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "bootstrap.servers": kafka.brokers.replace(" ", ""),
        "client.id": "hushstream",
        "allow.auto.create.topics": False,
        "reconnect.backoff.max.ms": 1000,
        "enable.metrics.push": False,
        "log_level": 0,
        "logger": CLIENT_LOG,
        "security.protocol": protocol(kafka),
        "ssl.ca.location": kafka.ca_file,
        "ssl.certificate.location": kafka.cert_file,
        "ssl.key.location": kafka.key_file or kafka.cert_file,
    }
    if kafka.uses_tokens:
        tokens, settings["sasl.mechanism"] = Tokens(kafka), "OAUTHBEARER"
        settings["oauth_cb"] = lambda _: (*tokens.current()[:2], "", tokens.extensions())
    elif kafka.sasl:
        settings |= {"sasl.mechanism": kafka.sasl, "sasl.username": kafka.username}
        settings["sasl.password"] = password(kafka)
    return {key: value for key, value in settings.items() if value is not None}

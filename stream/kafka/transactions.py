"""Writes records and a group's offsets, all or none."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from ..errors import HushstreamError
from ..pipeline.sections import KafkaSection
from .clients import client
from .connection import PATIENCE_SECONDS, talking, within
from .interface import Assignment, Record, TopicProducer

REFUSALS = {
    10: "MESSAGE_TOO_LARGE; raise its max.message.bytes",
    17: "INVALID_TOPIC_EXCEPTION; choose another topic",
    18: "RECORD_LIST_TOO_LARGE; raise its segment.bytes",
    32: "INVALID_TIMESTAMP; relax its message.timestamp settings",
    43: "UNSUPPORTED_FOR_MESSAGE_FORMAT; upgrade its message format",
    44: "POLICY_VIOLATION; ask the cluster's operator",
    87: "INVALID_RECORD; check its cleanup.policy, and any validation of schemas",
}
"""By Kafka's error code, the failures that sending the same record again cannot mend."""


class Refused(HushstreamError):
    """The error for a record that its topic's settings do not allow."""


class Transactions:
    """A worker's producer, which commits records and consumed offsets in one transaction.

    After a failed write it is of no more use. A new one under the same `identity` fences it, and
    settles its transaction one way or the other.
    """

    def __init__(self, kafka: KafkaSection, identity: str, batch_bytes: int) -> None:
        self.kafka, self._batch_bytes = kafka, batch_bytes
        self._plain: TopicProducer | None = None
        with talking(kafka, f"use the transactional id {identity!r}"):
            self._producer = client(kafka).producer(kafka, identity, batch_bytes)

    def plain_producer(self) -> TopicProducer:
        """The one that writes ahead, which connects when it is first asked for."""
        with talking(self.kafka, "connect"):
            self._plain = self._plain or client(self.kafka).producer(
                self.kafka, None, self._batch_bytes
            )
        return self._plain

    def write_ahead(self, records: Sequence[Record]) -> None:
        """Outside any transaction, so they stay even if the next commit fails."""
        producer = self.plain_producer()
        self._attempt(producer, records, lambda: self._send(producer, records))

    def commit(
        self,
        records: Sequence[Record],
        offsets: Mapping[int, int],
        assignment: Assignment,
        texts: Mapping[int, str],
    ) -> None:
        """The `records` are the outputs and the partitions' states. `texts` go with the offsets.

        1. Write the records, and wait until the brokers have them all.
        2. Only then send the offsets. Kafka refuses them if the partitions have a new owner.
        3. Commit.

        A new owner loads the state only after it has read to the end of the state topic, open
        transactions included (Worker._drop_owned). By this order, any transaction that can still
        commit has its records before that end, so the new owner cannot miss it.
        """
        producer = self._producer

        def steps() -> None:
            producer.begin()
            self._send(producer, records)
            try:
                producer.send_offsets(offsets, assignment.membership, texts)
            except Exception:
                with suppress(Exception):
                    producer.abort()
                raise
            producer.commit()

        self._attempt(producer, records, steps)

    def close(self) -> None:
        self._producer.close()
        if self._plain:
            self._plain.close()

    def _send(self, producer: TopicProducer, records: Sequence[Record]) -> None:
        for record in records:
            producer.send(record)
        producer.confirm(self.kafka.session_timeout_seconds)

    def _attempt(
        self, producer: TopicProducer, records: Sequence[Record], steps: Callable[[], None]
    ) -> None:
        topics = ", ".join(repr(name) for name in sorted({record.topic for record in records}))
        try:
            with talking(self.kafka, f"commit to {topics}"):
                within(self.kafka.session_timeout_seconds + PATIENCE_SECONDS, steps)
        except HushstreamError:
            for topic, code in producer.failures():
                if code in REFUSALS:
                    raise Refused(
                        f"the topic {topic!r} refuses a record: {REFUSALS[code]}"
                    ) from None
            raise

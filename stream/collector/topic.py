"""Stores reports in the pipeline's topic."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from contextlib import closing, suppress

import msgspec

from ..decoding.batch import Batch
from ..decoding.envelopes import Envelope
from ..errors import HushstreamError
from ..kafka.clients import client
from ..kafka.cluster import Cluster
from ..kafka.connection import PATIENCE_SECONDS, talking, within
from ..kafka.interface import Outage, Record
from ..monitoring.status import LiveStatus
from ..pipeline.sections import KafkaSection

log = logging.getLogger("hushstream")


class TopicStore:
    """The collector's store on Kafka, which writes envelopes to the pipeline's topic.

    An id always goes to the same partition, whose worker drops its repeats. So all collectors must
    deal ids to the same number of partitions, even after the topic has grown. The first one records
    that number as the size of an empty topic, since Kafka lets only one of them create it.
    """

    def __init__(self, kafka: KafkaSection, status: LiveStatus, partitions: int | None) -> None:
        self.trouble: str | None = None
        self.status, self._kafka, self._id_partitions = status, kafka, 0
        if partitions:
            with closing(Cluster(kafka)) as cluster:
                cluster.ensure(kafka.topic, partitions, {})
        self._connect()

    def write(self, envelopes: Sequence[Envelope], batch: Batch) -> None:
        if self.trouble:
            raise Outage(self.trouble)
        topic, producer, encode = self._kafka.topic, self._producer, msgspec.json.encode
        ids = batch.report_ids
        assert ids is not None

        def send() -> None:
            for envelope, key in zip(envelopes, ids.tolist(), strict=True):
                partition = key % self._id_partitions if key else next(self._turns)
                producer.send(Record(topic, partition, None, encode(envelope)))
            producer.confirm(PATIENCE_SECONDS)

        try:
            with talking(self._kafka, f"write to the topic {topic!r}"):
                within(2 * PATIENCE_SECONDS, send)
        except HushstreamError as error:
            log.warning("%s; refusing reports until it answers", error)
            self.close()
            self.trouble = self.status.trouble = str(error)
            raise

    def tend(self) -> None:
        if self.trouble:
            with suppress(Outage):
                self._connect()
                self.trouble = self.status.trouble = None
                log.info("connected to Kafka again")

    def close(self) -> None:
        with suppress(Exception):  # It may be in any state, and is of no more use.
            within(1, self._producer.close)

    def _connect(self) -> None:
        with closing(Cluster(self._kafka)) as cluster:
            name, marker = self._kafka.topic, f"{self._kafka.topic}.id-partitions"
            topic = cluster.require(name, "; --partitions N creates it")
            used = cluster.ensure(marker, self._id_partitions or topic.partitions, {}).partitions
            if used > (topic := cluster.require(name)).partitions:  # It may just have grown.
                raise HushstreamError(
                    f"reports went to {used} partitions of {name!r}, which now has "
                    f"{topic.partitions}; if it was made again, delete {marker!r}"
                )
            cluster.ends(topic, committed=False)  # Every partition's leader must answer.
        with talking(self._kafka, "connect"):
            self._producer = client(self._kafka).producer(self._kafka)
        self._id_partitions, self._turns = used, itertools.cycle(range(topic.partitions))
        if used < topic.partitions:
            log.info(
                "%r has grown: reports with an id stay in %d of its %d partitions, to count once",
                name,
                used,
                topic.partitions,
            )

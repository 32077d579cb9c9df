"""Questions about topics, and their creation."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource, OffsetSpec, OffsetTimestamp

from hushstream.operators.errors import suggestion

from ..errors import HushstreamError
from ..pipeline.sections import REPLICAS, KafkaSection
from .connection import PATIENCE_SECONDS, client_settings, connecting, talking, within

T = TypeVar("T")

log = logging.getLogger("hushstream")

REFUSED_SETTINGS = (
    errors.InvalidConfigurationError,
    errors.InvalidReplicationFactorError,
    errors.PolicyViolationError,
)


class TopicInfo(NamedTuple):
    """A Kafka topic's name, id and number of partitions."""

    name: str
    id: str
    partitions: int


class Cluster:
    """An admin connection to Kafka, which describes and creates topics and lists offsets."""

    def __init__(self, kafka: KafkaSection) -> None:
        self.kafka, settings = kafka, client_settings(kafka)
        with connecting(kafka):
            self._admin = KafkaAdminClient(**settings)

    def describe(self, topic: str) -> TopicInfo | None:
        def ask() -> TopicInfo | None:
            (found,) = self._admin.describe_topics([topic])
            if found["error_code"] == errors.UnknownTopicOrPartitionError.errno:
                return None
            if found["error_code"]:
                raise errors.for_code(found["error_code"])
            return TopicInfo(topic, str(found.get("topic_id")), len(found["partitions"]))

        return self._patiently(f"describe the topic {topic!r}", ask)

    def require(self, topic: str, advice: str = "") -> TopicInfo:
        if found := self.describe(topic):
            return found
        hint = suggestion(topic, self._patiently("list topics", self._admin.list_topics))
        raise HushstreamError(f"Kafka at {self.kafka.brokers} has no topic {topic!r}{hint}{advice}")

    def ensure(self, topic: str, partitions: int, *choices: Mapping[str, str]) -> TopicInfo:
        """The topic. If it is missing, it is created with the first settings that are allowed."""

        def create(given: Mapping[str, str]) -> bool:
            replicas = int((configs := dict(given)).pop(REPLICAS, -1))
            wanted = {"num_partitions": partitions, "replication_factor": replicas}
            try:
                with suppress(errors.TopicAlreadyExistsError):  # Another worker was quicker.
                    self._admin.create_topics({topic: wanted | {"configs": configs}})
            except REFUSED_SETTINGS as error:
                refusals.append(str(error))
                return False
            self._admin.wait_for_topics([topic])
            return True

        refusals, task = list[str](), f"create the topic {topic!r}"
        if not self.describe(topic):
            attempts = (partial(create, configs) for configs in choices)
            if not any(self._patiently(task, own, 4 * PATIENCE_SECONDS) for own in attempts):
                problem = f"Kafka at {self.kafka.brokers} refuses to {task}: {refusals[-1]}"
                raise HushstreamError(f"{problem}; see [kafka.topic_settings]")
            if refusals:
                log.warning("%r lacks some of our settings, which the cluster refuses", topic)
        return self.require(topic)

    def configs(self, topic: str) -> dict[str, str]:
        """Empty where they may not be read."""
        resources = [ConfigResource("TOPIC", topic)]
        found = self._patiently(
            f"read the settings of {topic!r}",
            lambda: self._admin.describe_configs(resources, config_filter="all"),
        )
        return {key: config["value"] for key, config in found["topic"][topic].items()}

    def has_members(self, group: str) -> bool:
        found = self._patiently(
            f"describe the group {group!r}", lambda: self._admin.describe_groups([group])
        )
        return bool(found[group]["members"])

    def group_offsets(self, group: str, topic: TopicInfo) -> dict[int, tuple[int, str]]:
        """By partition, the offset that the group has committed, and the text beside it."""
        wanted = [TopicPartition(topic.name, number) for number in range(topic.partitions)]
        found = self._patiently(
            f"list the offsets of the group {group!r}",
            lambda: self._admin.list_group_offsets({group: wanted}),
        )
        return {  # confluent-kafka ends its text with a NUL.
            place.partition: (own.offset, (own.metadata or "").rstrip("\0"))
            for place, own in found[group].items()
            if own.offset >= 0
        }

    def beginnings(self, topic: TopicInfo) -> list[int]:
        return self._offsets(topic, OffsetSpec.EARLIEST, "read_uncommitted")

    def ends(self, topic: TopicInfo, *, committed: bool) -> list[int]:
        """Where the first open transaction begins or, if not `committed`, past all of them."""
        isolation = "read_committed" if committed else "read_uncommitted"
        return self._offsets(topic, OffsetSpec.LATEST, isolation)

    def offsets_at(self, topic: TopicInfo, milliseconds: int) -> list[int]:
        """Of each partition's first message from that time on, or its end if there is none."""
        ends = self.ends(topic, committed=True)
        found = self._offsets(topic, OffsetTimestamp(max(milliseconds, 0)), "read_committed")
        return [end if offset < 0 else offset for offset, end in zip(found, ends, strict=True)]

    def close(self) -> None:
        self._admin.close()

    def _offsets(self, topic: TopicInfo, spec: Any, isolation: str) -> list[int]:
        wanted = {TopicPartition(topic.name, n): spec for n in range(topic.partitions)}
        found = self._patiently(
            f"list the offsets of {topic.name!r}",
            lambda: self._admin.list_partition_offsets(wanted, isolation),
        )
        return [found[partition].offset for partition in wanted]

    def _patiently(self, task: str, call: Callable[[], T], seconds: float = PATIENCE_SECONDS) -> T:
        """One broker of several may be restarting, which is no outage."""
        deadline = time.monotonic() + seconds
        with talking(self.kafka, task):
            while True:
                try:
                    return within(seconds, call)
                except errors.KafkaError as error:
                    if not error.retriable or time.monotonic() > deadline:
                        raise
                time.sleep(0.1)

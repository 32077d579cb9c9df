"""Finds the service's topics, creates those that it writes, and checks that they will do."""

from __future__ import annotations

import math
from typing import NamedTuple

from hushstream.operators.protocols import Migrates

from ..errors import HushstreamError
from ..kafka.cluster import Cluster, TopicInfo
from ..kafka.interface import BATCH_BYTES
from ..pipeline.sections import TopicKind
from ..pipeline.sizes import most_record_bytes
from ..state.run_state import RunState
from ..state.snapshots import FRAMING_BYTES
from .job import Job

ROOMY_RECORD = 2**23  # The most that hosted clusters commonly allow.
BATCH_HEADER_BYTES = 128
# Each commit supersedes the last, and a new worker reads all that has not been cleaned away.
COMPACTED = {
    "cleanup.policy": "compact",
    "segment.ms": "600000",
    "segment.bytes": str(2**27),
    "min.cleanable.dirty.ratio": "0.1",
}
# Reports stand in for raw events, which may be deleted.
KEPT_FOR_GOOD = {"cleanup.policy": "delete", "retention.ms": "-1"}
FALLBACKS = (
    ("cleanup.policy", "retention.ms", "max.message.bytes"),
    ("cleanup.policy", "retention.ms"),
    ("cleanup.policy",),
)
# Taken for a topic whose settings may not be read.
KAFKAS_DEFAULTS = {
    "cleanup.policy": "delete",
    "max.message.bytes": "1048588",
    "retention.ms": "604800000",
    "message.timestamp.after.max.ms": "3600000",
}


class Output(NamedTuple):
    """A topic that the service writes, with the settings that limit its records."""

    name: str
    partitions: int
    configs: dict[str, str]

    @property
    def most_bytes(self) -> int:
        """The largest record that the topic takes."""
        return int(self.configs["max.message.bytes"]) - BATCH_HEADER_BYTES

    def safe_timestamps(self, now: int) -> range:
        """The timestamps that the topic will neither refuse, nor delete early, nor keep for long.

        Half of each limit is left for the brokers' clocks to differ.
        """
        if self.configs.get("message.timestamp.type") == "LogAppendTime":
            return range(0)

        def half_of_least(*keys: str) -> int:
            limits = (int(self.configs.get(key, -1)) for key in keys)
            return min((limit // 2 for limit in limits if limit >= 0), default=now)

        either_way = "message.timestamp.difference.max.ms"
        before = half_of_least("retention.ms", "message.timestamp.before.max.ms", either_way)
        after = half_of_least("message.timestamp.after.max.ms", either_way)
        return range(max(now - before, 1), now + min(after, 1_800_000))


class Topics(NamedTuple):
    """The topics that the service reads and writes. An optional one may be None."""

    events: TopicInfo
    state: TopicInfo
    results: Output | None
    windows: Output | None
    reports: Output | None
    rejects: Output | None
    predictions: Output | None
    batch_bytes: int
    """The largest batch that all the written topics take."""


def check_partitions(job: Job, events: TopicInfo) -> None:
    """Refuse a topic of several partitions, if the pipeline needs its events in one order."""
    if events.partitions == 1:
        return
    steering, found = job.pipeline.steering, f"{events.name!r} has {events.partitions}"
    for name in (name for name, e in steering.items() if job.privatized and e.needs_one_stream):
        raise HushstreamError(
            f"{name!r} steps on clients' gradients in turn, so it needs a topic of one "
            f"partition, and {found}"
        )
    for name, settings in job.pipeline.forgetting.items():
        if math.isfinite(settings.half_life_events):
            remedy = (
                "use [input] window instead, or a topic of one partition"
                if name in steering
                else 'give a length of time instead, such as half_life = "7d", or "auto"'
            )
            raise HushstreamError(
                f"operators.{name}.half_life: a number of events needs a topic of one partition, "
                f"and {found}; {remedy}"
            )


def prepare_topics(cluster: Cluster, job: Job) -> Topics:
    kafka, largest = job.kafka, max(most_record_bytes(job.pipeline)) + FRAMING_BYTES
    roomy = {"max.message.bytes": str(max(largest, ROOMY_RECORD))}
    events = cluster.require(kafka.topic)
    check_partitions(job, events)

    def ensure(kind: TopicKind, name: str, partitions: int, ours: dict[str, str]) -> TopicInfo:
        """Find or create a topic. Hosted clusters refuse some settings, so those go in turn."""
        given = kafka.topic_settings.get(kind, {}).items()
        theirs = {
            key: str(value).lower() if type(value) is bool else str(value) for key, value in given
        }
        fewer = [{key: ours[key] for key in keys if key in ours} for keys in (ours, *FALLBACKS)]
        return cluster.ensure(name, partitions, *(own | theirs for own in fewer))

    state = ensure("state", str(kafka.state_topic), 1, COMPACTED | roomy)
    _check_state_topic(state.name, configs := cluster.configs(state.name), largest)

    def output(kind: TopicKind, partitions: int, configs: dict[str, str]) -> Output | None:
        if (name := getattr(kafka, f"{kind}_topic")) is None:
            return None
        found = ensure(kind, name, partitions, configs)
        return Output(name, found.partitions, cluster.configs(name) or KAFKAS_DEFAULTS)

    results = output("results", 1, COMPACTED | roomy)
    windows = output("windows", 1, COMPACTED | roomy)
    reports = output("reports", events.partitions, KEPT_FOR_GOOD | roomy)
    rejects = output("rejects", 1, {})
    predictions = output("predictions", events.partitions, {"cleanup.policy": "delete"})
    for kind, topic in ("reports", reports), ("predictions", predictions):
        if topic and "compact" in topic.configs["cleanup.policy"]:
            raise HushstreamError(
                f"the {kind} topic {topic.name!r} needs cleanup.policy=delete, as they have no key"
            )
    outputs = results, windows, reports, rejects, predictions
    written = filter(None, (Output(state.name, 1, configs), *outputs))
    batch_bytes = min(BATCH_BYTES, *(topic.most_bytes for topic in written))
    return Topics(events, state, *outputs, max(batch_bytes, 1))


def check_room(cluster: Cluster, job: Job, state: RunState) -> None:
    """Before a state that edits have made larger is saved."""
    bounds = dict(zip(job.pipeline.estimators, most_record_bytes(job.pipeline), strict=True))
    sizes = [
        bounds[name] + extra + FRAMING_BYTES
        for partition in state.partitions.values()
        for cell in partition.cells()
        for name, own in cell.learners.items()
        if isinstance(own.estimator, Migrates) and (extra := own.estimator.extra_bytes(own.state))
    ]
    if sizes:
        name = str(job.kafka.state_topic)
        _check_state_topic(name, cluster.configs(name), max(sizes))


def _check_state_topic(name: str, configs: dict[str, str], largest: int) -> None:
    if not configs:
        raise HushstreamError(f"the right to DescribeConfigs on {name!r} is missing")
    if configs["cleanup.policy"] != "compact":
        raise HushstreamError(
            f"the state topic {name!r} needs cleanup.policy=compact, or it would lose state"
        )
    if int(configs["max.message.bytes"]) < largest:
        raise HushstreamError(
            f"the state topic {name!r} needs max.message.bytes={largest} or more for this pipeline"
        )

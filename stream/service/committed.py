"""Follows the state topic. What is committed there is all that a worker shows or restores."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import SnapshotError
from ..kafka.clients import client
from ..kafka.cluster import Cluster, TopicInfo
from ..kafka.interface import Outage
from ..state.records import Records, read_key
from ..state.report_log import LogHistory
from .job import Job

POLL_SECONDS = 0.01
STUCK_SECONDS = 60  # Beyond the longest that an open transaction can hold up the state topic.


class Committed:
    """Reads the state topic, and keeps each partition's newest snapshot and log of reports."""

    def __init__(self, job: Job, cluster: Cluster, topic: TopicInfo) -> None:
        self.job, self._cluster, self._topic = job, cluster, topic
        self._position, self._end, self._progressed = 0, 0, time.monotonic()
        self._is_expecting = False
        self.logs = defaultdict[int, LogHistory](LogHistory)
        self._snapshots = defaultdict[int, dict[bytes, bytes]](dict)
        self._arriving = defaultdict[int, dict[bytes, bytes | None]](dict)
        """What has come since each partition's last header."""
        self._changed: set[int] = set()
        self._reader = client(job.kafka).consumer(job.kafka, topic.name, compacted=True)
        self._reader.start_at({0: 0})

    @property
    def is_caught_up(self) -> bool:
        return self._position >= self._end

    @property
    def numbers(self) -> list[int]:
        """Of the partitions that have a snapshot."""
        return sorted(number for number, records in self._snapshots.items() if records)

    def aim_at_end(self, *, committed: bool) -> None:
        """Aim to read up to the first open transaction or, if not `committed`, past them all."""
        if self.is_caught_up and not self._is_expecting:
            self._progressed = time.monotonic()
        self._end = max(self._end, self._cluster.ends(self._topic, committed=committed)[0])

    def expect_more(self) -> None:
        """Note that a commit has succeeded, so that it is an outage if none ever shows."""
        if not self._is_expecting and self.is_caught_up:
            self._progressed = time.monotonic()
        self._is_expecting = True

    def catch_up(self) -> None:
        self.aim_at_end(committed=True)
        self.read()
        while not self.is_caught_up:
            self.read(POLL_SECONDS)

    def read(self, seconds: float = 0.0) -> None:
        while messages := self._reader.poll(seconds).get(0):
            with naming_the_state_topic(self.job):
                for name, value in messages.parts("key", "value"):
                    self._take(name, value)
            seconds = 0
        before, self._position = self._position, max(self._position, self._reader.position(0))
        patience = self.job.kafka.session_timeout_seconds + STUCK_SECONDS
        if self._position > before or (self.is_caught_up and not self._is_expecting):
            self._progressed, self._is_expecting = time.monotonic(), False
        elif time.monotonic() - self._progressed > patience:
            raise Outage(
                f"an open transaction blocks the state topic {self._topic.name!r}; if this lasts, "
                "Kafka has left it hanging, and `kafka-transactions.sh abort` ends it"
            )

    def snapshot(self, number: int) -> Records:
        """A partition's newest snapshot, or an empty one.

        Compaction may have taken parts of an old snapshot, so call this only after reading to the
        topic's end.
        """
        headless = {key: value for key, value in self._arriving[number].items() if value}
        return dict(self._snapshots[number]) or headless

    def take_changed(self) -> dict[int, Records]:
        changed, self._changed = self._changed, set()
        return {number: records for number in changed if (records := self.snapshot(number))}

    def close(self) -> None:
        self._reader.close()

    def _take(self, name: bytes, value: bytes | None) -> None:
        key = read_key(name)
        if key.kind == "reports":
            self.logs[key.partition].take(name, str(key.operator), value)
            return
        self._arriving[key.partition][name] = value
        if key.operator is None:
            records = self._snapshots[key.partition]
            for own, part in self._arriving.pop(key.partition).items():
                if part is None:
                    records.pop(own, None)
                else:
                    records[own] = part
            self._changed.add(key.partition)


@contextmanager
def naming_the_state_topic(job: Job) -> Iterator[None]:
    try:
        yield
    except SnapshotError as error:
        raise SnapshotError(f"{job.kafka.state_topic}: {error}") from None

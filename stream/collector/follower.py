"""Follows what `serve` makes of the collector's reports."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from threading import Event

from ..errors import HushstreamError
from ..kafka.cluster import Cluster
from ..kafka.interface import Outage
from ..monitoring.status import LiveStatus
from ..service.committed import Committed
from ..service.job import Job
from ..service.refresher import Refresher
from ..state.records import Records
from ..state.snapshots import read_header

RETRY_SECONDS = 1


class Follower:
    """Shows the plan and the results that the workers have committed, and how old those are."""

    def __init__(self, job: Job, status: LiveStatus) -> None:
        self._job, self._status = job, status
        status.is_loaded = status.is_worker = False

    def run(self, stop: Event) -> None:
        try:
            while not stop.is_set():
                with suppress(Outage), closing(Cluster(self._job.kafka)) as cluster:
                    self._follow(cluster, stop)
                stop.wait(RETRY_SECONDS)
        except HushstreamError as error:
            self._status.trouble = f"the results are no longer followed: {error}"
            raise

    def _follow(self, cluster: Cluster, stop: Event) -> None:
        """Until the state topic is made, deleted or replaced. With none, the first plan stands."""
        job, name = self._job, str(self._job.kafka.state_topic)
        topic, status = cluster.describe(name), self._status
        with ExitStack() as stack:
            refresher = stack.enter_context(closing(Refresher(job, status)))
            committed = topic and stack.enter_context(closing(Committed(job, cluster, topic)))
            times: dict[int, float] | None = None
            while not stop.is_set() and cluster.describe(name) == topic:
                if committed:
                    committed.catch_up()
                changed = committed.take_changed() if committed else {}
                if changed or times is None:
                    refresher.offer(changed)
                    status.commit_times = times = (times or {}) | _commit_times(changed)
                refresher.check()
                self._measure_lag(cluster)
                stop.wait(job.kafka.commit_seconds / 2)

    def _measure_lag(self, cluster: Cluster) -> None:
        if self._status.is_loaded and (events := cluster.describe(self._job.kafka.topic)):
            self._status.measure_lag(cluster.ends(events, committed=True))
            self._status.sample_pace()


def _commit_times(snapshots: Mapping[int, Records]) -> dict[int, float]:
    positions = ((n, read_header(records, n).position) for n, records in snapshots.items())
    return {number: at.committed_at for number, at in positions if at}

"""Changes the committed state of a service whose workers are stopped."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from ..errors import HushstreamError
from ..kafka.cluster import Cluster
from ..state.run_state import RunState
from .job import Job
from .process import Process
from .worker import Worker

T = TypeVar("T")

JOINING_SECONDS = 60


def still_running(job: Job) -> HushstreamError:
    return HushstreamError(f"stop every worker of {job.pipeline.name!r} first")


def amend_committed(job: Job, change: Callable[[RunState], T]) -> T:
    """Change the state as the only worker, so that Kafka refuses the commit if another starts."""
    with closing(Cluster(job.kafka)) as cluster:
        cluster.require(str(job.kafka.state_topic))
        count = cluster.require(job.kafka.topic).partitions
        if cluster.has_members(str(job.kafka.group)):
            raise still_running(job)
    with closing(Worker(Process(job))) as worker:
        deadline = time.monotonic() + JOINING_SECONDS
        # A join that comes before the topic's metadata gets no partition, and is soon repeated.
        while worker.owned is None or len(worker.owned.offsets) < count:
            if time.monotonic() > deadline:
                raise still_running(job)
            worker.consume()
            worker.follow()
        outcome = change(worker.owned.run)
        worker.commit()
        if worker.owned is None:
            raise HushstreamError("the change may not have been committed; try again")
    return outcome

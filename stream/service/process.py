"""What a worker keeps when its connection to Kafka fails."""

import uuid

from ..kafka.registry import schemas_of
from ..monitoring.status import LiveStatus
from ..state.run import Run
from .job import Job
from .refresher import Refresher
from .takeover import Takeover
from .transaction_limit import TransactionLimit


class Process:
    """The parts of a serving process that outlast each connection to Kafka.

    With no `status` to show them, it computes no results.
    """

    def __init__(self, job: Job, status: LiveStatus | None = None) -> None:
        self.job, self.status = job, status or LiveStatus(Run(job.pipeline), is_loaded=False)
        self.transactional_id = f"{job.kafka.group}.{uuid.uuid4().hex}"
        self.refresher = Refresher(job, status) if status else None
        self.schemas = schemas_of(job.kafka)
        self.takeover = Takeover(job)
        self.limit = TransactionLimit(job.kafka.session_timeout_seconds)

    def close(self) -> None:
        if self.refresher:
            self.refresher.close()

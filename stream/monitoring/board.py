"""The latest results, for other threads to read."""

import time

from prometheus_client import Histogram

from ..decoding.batch import Batch
from ..run import Run

REFRESH_SECONDS = 0.25
WORK_PER_REFRESH = 5  # Where results are slow to compute, the stream gets this many times as long.


class Board:
    """`results` is immutable and replaced whole, so a reader neither blocks nor tears an update."""

    def __init__(self, run: Run) -> None:
        self.pipeline = run.pipeline
        self.results, self.plan = run.results(), run.plan()
        self.batch_durations = Histogram(
            "hushstream_batch_duration_seconds",
            "Time that the chain took over one batch.",
            ["pipeline"],
            buckets=(0.001, 0.004, 0.016, 0.064, 0.25, 1, 4, 16),
            registry=None,
        )
        self._run, self._stale, self._due = run, False, 0.0

    def observe(self, batch: Batch, seconds: float) -> None:
        if batch.size or batch.rejections:
            self.batch_durations.labels(self.pipeline.name).observe(seconds)
            self._stale = True
        if self._stale and (started := time.monotonic()) >= self._due:
            self.results, self.plan, self._stale = self._run.results(), self._run.plan(), False
            finished = time.monotonic()
            self._due = finished + max(REFRESH_SECONDS, WORK_PER_REFRESH * (finished - started))

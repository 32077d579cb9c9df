"""What a running pipeline shows, for other threads to read."""

import math
import time
from collections.abc import Mapping, Sequence

from prometheus_client import Histogram
from prometheus_client.registry import Collector

from hushstream.operators.advice import Situation

from ..decoding.batch import Batch
from ..engine.history import Series, Subject
from ..engine.results import Results
from ..engine.served_models import LazyResults
from ..state.run import Run
from ..stopwatch import Stopwatch
from .dropped_run import DroppedRun
from .pace import Pace

REFRESH_SECONDS = 0.25
WORK_PER_REFRESH = 5  # Where results are slow to compute, the stream gets this many times as long.


class LiveStatus:
    """The latest results, plan and health of a running pipeline, for other threads to read.

    Each attribute is replaced whole, so a reader neither blocks nor tears an update.
    """

    def __init__(
        self, run: Run, is_loaded: bool = True, command: Situation = Situation.UNKNOWN
    ) -> None:
        self.pipeline, self.command = run.pipeline, command
        self.pace, self.is_finished = Pace(), False
        self.dropped_run = DroppedRun()
        self.is_worker = True
        """False in a process that only shows what others have counted."""
        self.history: Mapping[Subject, Series] = {}
        self.lag: Mapping[int, int] = {}
        """For each partition that the topic has."""
        self.commit_times: Mapping[int, float] = {}
        """For each that has a state, which may be of a topic that had more."""
        self._first_seen: dict[int, float] = {}
        self.trouble: str | None = None
        """What last failed, until a commit succeeds."""
        self._committed_at, self._commit_within = 0.0, math.inf
        self.batch_durations = Histogram(
            "hushstream_batch_duration_seconds",
            "Time that the chain took over one batch.",
            ["pipeline"],
            buckets=(0.001, 0.004, 0.016, 0.064, 0.25, 1, 4, 16),
            registry=None,
        )
        self.collectors: list[Collector] = [self.batch_durations]
        self._publishing = Stopwatch()
        self.is_predicting = False
        """Whether it has been asked to predict, so that served models are best made in advance."""
        self.publish(run)
        self.is_loaded = is_loaded
        """False while its results are still those of no events, and not the stream's."""

    @property
    def will_finish(self) -> bool:
        """Files end, and other streams do not."""
        return Situation.FILES in self.command

    @property
    def unreadiness(self) -> str | None:
        """Why it is not ready, if it is not."""
        if self.trouble or not self.is_loaded:
            return self.trouble or "loading the saved state"
        if (waited := time.monotonic() - self._committed_at) > self._commit_within:
            return f"nothing could be committed for {waited:.0f} s"
        return None

    def measure_lag(self, ends: Sequence[int]) -> None:
        counted = {part.partition: part.offset for part in self.results.partitions}
        self.lag = {n: max(0, end - counted.get(n, 0)) for n, end in enumerate(ends)}

    def seconds_uncommitted(self) -> dict[int, float]:
        """For each of the topic's partitions: since its last commit, or since it was first seen."""
        now, times, seen = time.time(), self.commit_times, self._first_seen
        return {n: now - times.get(n, seen.get(n, now)) for n in self.lag}

    @property
    def results(self) -> Results:
        return self.lazy.results

    def expect_commit(self, seconds: float) -> None:
        self._committed_at, self._commit_within = time.monotonic(), seconds

    def publish(self, run: Run, record: bool = False, learns: bool = True) -> None:
        """Compute and show the run's results. With `record`, they also join its history.

        Unless the run `learns`, its cells stay as they are, and so the served models can wait.
        """
        started = time.monotonic()
        with self._publishing.timing():
            lazy, self.plan = run.read(), run.plan()
            results = lazy.results
            if learns or self.is_predicting:
                lazy = LazyResults(lazy.whole())
            if record:
                run.history.add(results)
            self.dropped_run.follow(results)
            self.history = run.history.series
            self.lazy, self.unused, self.is_loaded = lazy, results.unused, True
        period = (1 + WORK_PER_REFRESH) * self._publishing.usual_seconds
        self._due = started + max(REFRESH_SECONDS, period)

    def finish(self, run: Run) -> None:
        """Show the last results of a stream that has ended."""
        self.publish(run)
        self.sample_pace(force=True)
        self.is_finished = True

    def due(self) -> bool:
        return time.monotonic() >= self._due

    def sample_pace(self, force: bool = False) -> None:
        if self.lag.keys() - self._first_seen.keys():
            self._first_seen = dict.fromkeys(self.lag, time.time()) | self._first_seen
        if self.unreadiness:
            self.pace.interrupt()
        elif force or self.pace.is_due():
            lag = sum(self.lag.values()) if self.lag else None
            self.pace.add(self.results.events, self.unused, lag)

    def observe(self, batch: Batch, seconds: float) -> None:
        if batch.size or batch.rejections:
            self.batch_durations.labels(self.pipeline.name).observe(seconds)
        self.sample_pace()


class Publisher:
    """Keeps a status up to date with a run, where nothing has to be committed first."""

    def __init__(self, status: LiveStatus, run: Run) -> None:
        self._status, self._run, self._stale = status, run, False
        status.sample_pace()

    def observe(self, batch: Batch, seconds: float) -> None:
        self._stale |= bool(batch.size or batch.rejections)
        if self._stale and self._status.due():
            self._status.publish(self._run, record=True)
            self._stale = False

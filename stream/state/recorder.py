"""Reads a run's results at marks along its stream, so that a backlog leaves a history too."""

import math
import time
from collections.abc import Iterable, Iterator

from ..decoding.batch import Batch
from ..engine.history import has_history
from .run import Run

FIRST_MARK = 30
GROWTH_BY_SECONDS = ((0.03, 1.1), (0.3, 1.3), (2.0, 2.0))  # Slower results are read at no mark.
LIVE_GROWTH = 2.0  # New events would wait for finer marks, and each commit adds a point anyway.


class Recorder:
    """Adds a run's results to its history at growing counts of events, called marks."""

    def __init__(self, run: Run, backlog: float = math.inf) -> None:
        """The events that follow the `backlog` are live."""
        self._run, self._seconds = run, 0.0
        self._events = sum(partition.counts.read for partition in run.partitions.values())
        self._live_from = self._events + backlog
        self._mark = max(FIRST_MARK, self._next_mark(0.0))
        if not has_history(run.pipeline):
            self.stop()

    @property
    def room(self) -> float:
        """Events until the next mark."""
        return self._mark - self._events

    @property
    def is_recording(self) -> bool:
        return self._mark < math.inf

    def step(self, partitions: int) -> float:
        """The most events to take from one of these, for each to have a turn before the mark."""
        share = 1 / 10 if self._events < self._live_from else 1 - 1 / LIVE_GROWTH
        return min(self.room, max(FIRST_MARK, share * self._mark) / partitions + 1)

    def stop(self) -> None:
        self._mark = math.inf

    def marked(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The same events, cut at the marks."""
        for batch in batches:
            while batch.size > self.room:
                first, batch = batch.split(int(self.room))
                yield first
            yield batch

    def observe(self, batch: Batch, seconds: float) -> None:
        self._events += batch.size + len(batch.rejections)
        if self.room <= 0:
            started, earlier = time.thread_time(), self._seconds
            self._run.history.add(self._run.results())
            self._seconds = time.thread_time() - started
            self._mark = self._next_mark(min(earlier, self._seconds))  # One may be only an import.

    def _next_mark(self, seconds: float) -> float:
        least = 1.0 if self._events < self._live_from else LIVE_GROWTH
        growths = (max(growth, least) for most, growth in GROWTH_BY_SECONDS if seconds < most)
        return next((math.floor(self._events * growth) + 1 for growth in growths), math.inf)

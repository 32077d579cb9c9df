"""Reads a run's results at marks along its stream, so that a backlog leaves a history too."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from ..decoding.batch import Batch
from ..engine.history import has_history
from ..engine.results import Results
from ..stopwatch import Stopwatch
from .records import Allowance, Records
from .run import Run
from .snapshots import load_partitions, save_partition

FIRST_MARK = 30
GROWTH_BY_SECONDS = ((0.03, 1.1), (0.3, 1.3), (2.0, 2.0))  # Slower results are read at no mark.
LIVE_GROWTH = 2.0  # New events would wait for finer marks, and each commit adds a point anyway.

PutOff = Callable[[Callable[[], None]], None]


class Recorder:
    """Adds a run's results to its history at growing counts of events, called marks."""

    def __init__(self, run: Run, backlog: float = math.inf, put_off: PutOff | None = None) -> None:
        """The events that follow the `backlog` are live, and wait only for a snapshot to be taken.
        `put_off` has another thread read that."""
        self._run, self._put_off, self._reading = run, put_off, Stopwatch(time.thread_time)
        self._late_readings = deque[Results]()
        self._events = sum(partition.counts.read for partition in run.partitions.values())
        self._live_from = self._events + backlog
        self._mark = max(FIRST_MARK, self._next_mark())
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
        if self.room > 0:
            return
        if self._put_off and self._events > self._live_from:
            run, allowance = self._run, Allowance()
            snapshots = {n: save_partition(run, n, allowance) for n in run.partitions}
            self._put_off(partial(self._read_late, snapshots))
        else:
            self._run.history.add(self._read(self._run))
        self._mark = self._next_mark()

    def add_late_readings(self) -> int:
        """Add to the history what the other thread has read. Returns at how many marks."""
        for _ in range(count := len(self._late_readings)):
            self._run.history.add(self._late_readings.popleft())
        return count

    def _read_late(self, snapshots: Mapping[int, Records]) -> None:
        if self._next_mark() < math.inf:  # The marks before it may have proved too slow.
            (run := Run(self._run.pipeline)).people = None
            load_partitions(run, snapshots)
            self._late_readings.append(self._read(run))

    def _read(self, run: Run) -> Results:
        with self._reading.timing():
            return run.read().results

    def _next_mark(self) -> float:
        seconds = self._reading.usual_seconds
        least = 1.0 if self._events < self._live_from else LIVE_GROWTH
        growths = (max(growth, least) for most, growth in GROWTH_BY_SECONDS if seconds < most)
        return next((math.floor(self._events * growth) + 1 for growth in growths), math.inf)

"""Turns committed snapshots into results on a thread of its own, so that consuming never waits."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from threading import Condition
from typing import NamedTuple

from ..background import in_background
from ..engine.results import Results
from ..monitoring.status import REFRESH_SECONDS, WORK_PER_REFRESH, LiveStatus
from ..state.records import Records
from ..state.run import Run
from ..state.snapshots import load_partitions
from ..stopwatch import Stopwatch
from .committed import naming_the_state_topic
from .job import Job
from .windows_topic import HeldWindow, held_windows

LONGEST_REST_SECONDS = 5


class Refreshed(NamedTuple):
    """What the output topics are written from."""

    offers: int
    """How many offers of snapshots it counts."""
    results: Results
    windows: list[HeldWindow]


class Refresher:
    """Computes results from committed snapshots, on its own thread, the same in every worker."""

    def __init__(self, job: Job, status: LiveStatus) -> None:
        self._job, self._status, self._run = job, status, Run(job.pipeline, insecure_seed=job.seed)
        self._run.people = None
        self.offers = 0
        self.latest: Refreshed | None = None
        self._offered: dict[int, Records] | None = None
        self._taken_offers = 0
        self._chores = deque[Callable[[], None]]()
        self._busy = self._hurried = self._closed = False
        self._condition = Condition()
        self._ended = in_background(self._loop)

    def offer(self, snapshots: Mapping[int, Records]) -> None:
        with self._condition:
            self._offered = {**(self._offered or {}), **snapshots}
            self.offers += 1
            self._condition.notify_all()

    def put_off(self, chore: Callable[[], None]) -> None:
        """Have this done once the next results are shown, and before they become the `latest`."""
        self._chores.append(chore)

    def check(self) -> None:
        """Raises what has stopped its thread, if anything has."""
        if self._ended.done():
            self._ended.result()

    def wait(self, seconds: float) -> bool:
        """Wait for the results to count all that was offered, and return whether they do."""
        with self._condition:
            self._hurried = True
            self._condition.notify_all()
            return self._condition.wait_for(
                lambda: self._offered is None and not self._busy, seconds
            )

    def close(self) -> None:
        with self._condition:
            self._closed = True
            self._condition.notify_all()

    def _loop(self) -> None:
        rest, refreshing = 0.0, Stopwatch()
        while (snapshots := self._next(rest)) is not None:
            with refreshing.timing():
                self._refresh(snapshots)
            # It shares the interpreter with the stream, so it gives way while that is behind.
            rest = WORK_PER_REFRESH * refreshing.usual_seconds * self._status.results.catching_up
            rest = min(max(rest, REFRESH_SECONDS), LONGEST_REST_SECONDS)

    def _next(self, rest: float) -> dict[int, Records] | None:
        with self._condition:
            self._busy = False
            self._condition.notify_all()
            self._condition.wait_for(lambda: self._hurried or self._closed, rest)
            self._condition.wait_for(lambda: self._offered is not None or self._closed)
            snapshots, self._offered, self._busy, self._hurried = self._offered, None, True, False
            self._taken_offers = self.offers
            return None if self._closed else snapshots

    def _refresh(self, snapshots: Mapping[int, Records]) -> None:
        with naming_the_state_topic(self._job):
            load_partitions(self._run, snapshots, self._job.reset)
        self._status.publish(self._run, learns=False)
        results, held = self._status.results, []
        if self._job.kafka.windows_topic and (windows := self._job.pipeline.slicing.windows):
            held = held_windows(self._run, results.results, windows)
        for _ in range(len(self._chores)):
            self._chores.popleft()()
        self.latest = Refreshed(self._taken_offers, results, held)

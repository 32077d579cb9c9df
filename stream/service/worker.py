"""One worker, for as long as its connection to Kafka lasts."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial

from msgspec.structs import astuple

from hushstream.operators.protocols import Compiles

from ..decoding.formats import field_paths
from ..decoding.json_format import JsonFormat
from ..engine.shared_view import Progress
from ..errors import HushstreamError
from ..kafka.clients import client
from ..kafka.cluster import Cluster
from ..kafka.connection import within
from ..kafka.interface import Assignment, Messages, Outage, PositionLost, is_same_topic
from ..kafka.transactions import Transactions
from ..monitoring.rejects import RejectLog
from ..state.snapshots import Header, read_header, share_committed
from ..stopwatch import Stopwatch
from .committed import Committed, naming_the_state_topic
from .moving import Move
from .owned_partitions import IDLE_COMMIT_SECONDS, OwnedPartitions
from .process import Process
from .resuming import traces_of
from .topics import check_partitions, prepare_topics
from .unfed import Unfed

log = logging.getLogger("hushstream")

POLL_SECONDS, SHORTEST_POLL_SECONDS, GATHERING_SECONDS = 0.1, 0.01, 0.5
WORK_PER_COMMIT = 4  # Where commits are slow, the stream gets this many times as long.
READ_BACK_SECONDS, FINAL_RESULTS_SECONDS = 1, 2
FEWEST_FED = 100


class Worker:
    """Consumes its share of a topic and commits the state, for as long as its connection lasts."""

    def __init__(self, process: Process) -> None:
        self.process, self.job, self.status = process, process.job, process.status
        self.owned: OwnedPartitions | None = None
        self.is_sound = False
        """Whether it has committed since it connected, and since its last failure."""
        self._assignment: Assignment | None = None
        self._unfed = Unfed()
        self._rejects, self._due, self._has_failed = RejectLog(), 0.0, False
        self._committing = Stopwatch()
        self._ends: dict[int, int] = {}
        self._headers: dict[int, Header] = {}
        """Of each partition, as last committed."""
        self._reading: set[int] = set()
        """The owned partitions that are not waiting for the others."""
        self._bytes_per_event: float | None = None
        kafka = self.job.kafka
        with ExitStack() as stack:
            self._cluster = stack.enter_context(closing(Cluster(kafka)))
            self._topics = prepare_topics(self._cluster, self.job)
            self._compile()
            self._committed = stack.enter_context(
                closing(Committed(self.job, self._cluster, self._topics.state))
            )
            self._committed.catch_up()
            self._take_snapshots(even_none=True)
            self._await_other_files()
            self._transactions = self._new_transactions()
            stack.callback(lambda: self._transactions.close())
            if self.job.pipeline.privatizers and not self.job.privatized:
                self._transactions.plain_producer()  # It can take half a second to be ready.
            self._member = stack.enter_context(closing(client(kafka).member(kafka)))
            self._clients = stack.pop_all()
        self._expect_commit()

    def step(self) -> None:
        try:
            self.consume()
            if time.monotonic() >= self._due or self._must_commit():
                started = time.monotonic()
                with self._committing.timing():
                    self._survey()
                    self.commit()
                period = (1 + WORK_PER_COMMIT) * self._committing.usual_seconds
                self._due = started + max(self.job.kafka.commit_seconds, period)
        except PositionLost:
            self._drop_owned()
        self.follow()
        self.status.sample_pace()

    def consume(self) -> None:
        """Take up a new assignment, or else the next messages."""
        if self._next_partition() is None:
            self._unfed.add(self._polls())
        if (assignment := self._member.assignment) is not self._assignment:
            self._assignment = assignment
            self._drop_owned()
        elif self.owned and self.owned.is_waiting:
            self._agree_on_homes(self.owned)
        elif self.owned:
            self._feed(self.owned)
        elif assignment and self._committed.is_caught_up:
            self._take_snapshots()
            owned = OwnedPartitions(
                self.process, assignment, self._topics, self._cluster, self._committed
            )
            self._unfed = Unfed()
            if not owned.is_waiting:
                self._start_reading(owned)
            self.owned = owned
        else:
            self._unfed = Unfed()

    def follow(self) -> None:
        """Read what the workers have committed."""
        self._committed.read()
        if self._committed.is_caught_up:
            self._take_snapshots()
        if self.process.refresher:
            self.process.refresher.check()

    def commit(self, is_last: bool = False) -> None:
        if (owned := self.owned) is None:
            return
        was_full, has_moved = self._is_full(), owned.has_moved
        if (refresher := self.process.refresher) and refresher.latest:
            owned.publish(refresher.latest, is_last)
            was_full |= bool(owned.outputs.unfinished)
        try:
            if not self._log_reports(owned):
                return
            records, started = owned.take_records(), time.monotonic()
            if records:
                self._transactions.commit(
                    records, owned.offsets, owned.assignment, traces_of(owned.run)
                )
                self.process.limit.succeeded(time.monotonic() - started, was_full)
                self._committed.expect_more()
        except Outage as error:
            self._go_back(error)
            return
        # A commit without the waiting events does not show that those can be committed.
        is_idle = all(owned.offsets[n] >= self._ends.get(n, 0) for n in self._reading)
        if is_idle or has_moved:
            self.is_sound, self._has_failed, self.status.trouble = True, False, None
            self._expect_commit()

    def finish(self) -> bool:
        """Commit the last events, and then the results that count them, if those come in time."""
        self._survey()
        self.commit()
        self._read_back()
        refresher = self.process.refresher
        if is_current := bool(refresher and refresher.wait(FINAL_RESULTS_SECONDS)):
            self.commit(is_last=True)
        return is_current

    def close(self) -> None:
        with suppress(Exception):  # The clients may be in any state, and are of no more use.
            within(3, self._clients.close)

    def _compile(self) -> None:
        """Before joining, as the group and the first events would have to wait for it."""
        pipeline = self.job.pipeline
        for estimator in pipeline.estimators.values():
            if isinstance(estimator, Compiles):
                estimator.compile()
        if not self.job.privatized:
            JsonFormat(field_paths(pipeline.fields, None)).compile()

    def _read_back(self) -> None:
        """Kafka acknowledges a commit a little before it shows, so wait for that, briefly."""
        offsets = self.owned.offsets if self.owned else {}
        deadline = time.monotonic() + READ_BACK_SECONDS
        while True:
            self._committed.catch_up()
            self._take_snapshots()
            shown = {n: own.position.offset for n, own in self._headers.items() if own.position}
            if offsets.items() <= shown.items() or time.monotonic() > deadline:
                return
            time.sleep(SHORTEST_POLL_SECONDS)

    def _polls(self) -> Iterator[dict[int, Messages]]:
        """Poll on while messages come, as each batch has a cost for every group, however small."""
        has_groups = bool(self.job.pipeline.slicing.groups.fields)
        end = time.monotonic() + GATHERING_SECONDS
        if not self.status.results.catching_up:  # So that the next commit has the newest events.
            end = min(end, self._due - GATHERING_SECONDS / 2)
        while polled := self._member.poll(self._poll_seconds()):
            yield polled
            is_assigned = self.owned and self._member.assignment is self._assignment
            if not is_assigned or time.monotonic() >= end or self._unfed.is_enough(has_groups):
                break
            self.follow()

    def _poll_seconds(self) -> float:
        return min(max(self._due - time.monotonic(), SHORTEST_POLL_SECONDS), POLL_SECONDS)

    def _start_reading(self, owned: OwnedPartitions) -> None:
        self._read_on(owned)
        owned.is_waiting = False
        log.info("reading partitions %s", ", ".join(map(str, owned.offsets)) or "none: a spare")

    def _read_on(self, owned: OwnedPartitions) -> None:
        """Read the partitions that need not wait, from the first message that is not yet fed."""
        offsets, waiting = owned.offsets, owned.alignment.waiting
        self._unfed, self._reading = Unfed(), offsets.keys() - waiting
        self._member.pause(waiting)
        self._member.start_at({number: offsets[number] for number in self._reading})

    def _agree_on_homes(self, owned: OwnedPartitions) -> None:
        """It looks only once it has read its own last commit, so that no two go on unagreed."""
        self._unfed = Unfed()
        if not (owned.homes and self._committed.is_caught_up):
            return
        move = Move(owned.run, owned.homes, self._committed)
        if changed := move.propose():
            log.info(
                "waiting for all workers to deal people by %s to %d partitions",
                *astuple(owned.homes),
            )
            owned.mark_changed(changed)
            self.commit()
            self._committed.aim_at_end(committed=False)
        elif move.complete():
            self._start_reading(owned)

    def _feed(self, owned: OwnedPartitions) -> None:
        """Feed as many of the polled messages as the transaction has room for."""
        due = min(self._due, time.monotonic() + self.job.kafka.commit_seconds)
        while (number := self._next_partition()) is not None and not self._must_commit():
            before, cost = owned.unsaved_bytes, self._bytes_per_event
            # Events that were filtered out cost nothing, and say nothing of the next ones.
            each = math.inf if cost is None else max(cost, owned.report_bytes, 1)
            room = int((self.process.limit.bytes - before) / each)
            most = min(max(room, FEWEST_FED), owned.step)
            messages = self._unfed.take(number, int(most))
            started, worked = time.perf_counter(), time.thread_time()
            owned.run.shared.progress = self._progress(owned) if owned.has_rounds else {}
            batch = owned.feed(number, messages)
            latest = (owned.unsaved_bytes - before) / len(messages)
            self._bytes_per_event = max(latest, 0.99 * (cost or 0))
            self._unfed.pace = len(messages) / max(time.thread_time() - worked, 1e-3)
            for observer in (self.status, self._rejects, owned.recorder):
                observer.observe(batch, time.perf_counter() - started)
            if time.monotonic() > due:
                break
            self.follow()
        for number in () if self._unfed else self._reading:
            owned.advance(number, self._member.position(number))

    def _next_partition(self) -> int | None:
        owned, progress = self.owned, {}
        if owned and (owned.recorder.is_recording or owned.has_rounds):
            for number in self._reading:
                left = max(0, self._ends.get(number, 0) - owned.run.positions[number].offset)
                progress[number] = owned.run.partitions[number].counts.parsed, left
        return self._unfed.next_partition(progress)

    def _progress(self, owned: OwnedPartitions) -> dict[int, Progress]:
        own = {n: (owned.run.partitions[n].counts.read, at) for n, at in owned.offsets.items()}
        saved = {
            n: (h.counts.read, h.position.offset) for n, h in self._headers.items() if h.position
        }
        counted = dict.fromkeys(self._ends, (0, 0)) | saved | own
        return {
            number: Progress(read, max(0, self._ends.get(number, 0) - offset))
            for number, (read, offset) in counted.items()
        }

    def _must_commit(self) -> bool:
        return self._is_full() or bool(self.owned and self.owned.has_ended_round)

    def _is_full(self) -> bool:
        return bool(self.owned and self.owned.unsaved_bytes >= self.process.limit.bytes)

    def _log_reports(self, owned: OwnedPartitions) -> bool:
        """Log new reports ahead of the commit. False if another worker has taken over instead."""
        if not owned.has_new_reports:
            return True
        self._committed.catch_up()
        if owned.is_overtaken():
            self._drop_owned()
            return False
        self._transactions.write_ahead(owned.take_new_reports())
        return True

    def _go_back(self, error: Outage) -> None:
        """Go back to the last commit. A second failure in a row is raised, for a fresh start."""
        self.owned, self.is_sound, self.status.trouble = None, False, str(error)
        self.process.limit.failed()
        if self._has_failed:
            raise error
        log.warning("%s; going back to the last commit", error)
        self._has_failed = True
        self._transactions.close()
        self._transactions = self._new_transactions()
        self._drop_owned()

    def _new_transactions(self) -> Transactions:
        return Transactions(self.job.kafka, self.process.transactional_id, self._topics.batch_bytes)

    def _expect_commit(self) -> None:
        kafka = self.job.kafka
        slowest = (WORK_PER_COMMIT + 2) * kafka.session_timeout_seconds
        self.status.expect_commit(IDLE_COMMIT_SECONDS + kafka.commit_seconds + slowest)

    def _drop_owned(self) -> None:
        self.owned, self._unfed, self._reading = None, Unfed(), set()
        if self._assignment:
            self._member.pause(self._assignment.partitions)
            # An earlier owner's open transaction may yet commit, and hides all that follows it.
            self._committed.aim_at_end(committed=False)

    def _survey(self) -> None:
        """Check that Kafka answers and that the topics are the same, and measure the lag."""
        for known in (self._topics.events, self._topics.state):
            if not is_same_topic(self._cluster.require(known.name).id, known.id):
                raise HushstreamError(f"the topic {known.name!r} was deleted and made again")
        check_partitions(self.job, events := self._cluster.require(self.job.kafka.topic))
        ends = self._cluster.ends(events, committed=True)
        self._ends = dict(enumerate(ends))
        if self.owned and self.owned.homes and self.owned.homes.partitions != len(ends):
            self._drop_owned()
        if owned := self.owned:
            written = partial(self._cluster.ends, events, committed=False)
            owned.mark_changed(owned.alignment.survey(self._headers, ends, written))
            if (
                not owned.is_waiting
                and self._reading != owned.offsets.keys() - owned.alignment.waiting
            ):
                self._read_on(owned)
        if self.status.is_loaded:
            self.status.measure_lag(ends)
        if self._committed.is_caught_up:
            self._committed.aim_at_end(committed=True)

    def _take_snapshots(self, even_none: bool = False) -> None:
        if not ((snapshots := self._committed.take_changed()) or even_none):
            return
        with naming_the_state_topic(self.job):
            self.process.takeover.review(snapshots)
            headers = {n: read_header(records, n) for n, records in snapshots.items()}
        positions = {n: own.position for n, own in headers.items() if own.position}
        times = {number: at.committed_at for number, at in positions.items()}
        self._headers |= headers
        self.status.commit_times = {**self.status.commit_times, **times}
        if self.owned:
            share_committed(self.owned.run, snapshots)
        if self.process.refresher:
            self.process.refresher.offer(snapshots)

    def _await_other_files(self) -> None:
        """Wait to take over another file's state. If its worker still commits, that is an error."""
        takeover, group = self.process.takeover, str(self.job.kafka.group)
        if takeover.pending and self._cluster.has_members(group):
            log.info("waiting to take over the state, as %r still has other workers", group)
            while takeover.pending and self._cluster.has_members(group):
                time.sleep(5 * POLL_SECONDS)
                self._committed.catch_up()
                self._take_snapshots()

"""The partitions that a worker owns under one assignment, and its work since the last commit.

A rebalance or a failed commit discards all of it. The uncommitted work is dropped unseen, and
whoever owns the partitions next does it again.
"""

from __future__ import annotations

import dataclasses
import logging
import math
import time
from collections.abc import Iterable

from hushstream.operators.codes import SkipCause

from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch
from ..decoding.envelopes import EnvelopeDecoder
from ..decoding.messages import MessageDecoder, schema_id
from ..errors import HushstreamError
from ..kafka.cluster import Cluster
from ..kafka.homes import Homes
from ..kafka.interface import Assignment, Messages, Record
from ..kafka.registry import Withheld
from ..pipeline.sizes import event_bytes, most_record_bytes
from ..state.recorder import Recorder
from ..state.records import Allowance
from ..state.report_log import ReportLog
from ..state.run import Run
from ..state.snapshots import (
    load_partitions,
    log_resets,
    read_header,
    save_partition,
    share_committed,
)
from .alignment import Alignment
from .committed import Committed, naming_the_state_topic
from .disclosure import note_final_windows
from .outputs import WARNING_SECONDS, Outputs
from .process import Process
from .refresher import Refreshed
from .resuming import Resumption
from .strays import Strays
from .topics import Topics, check_room
from .transaction_limit import RECORD_OVERHEAD

log = logging.getLogger("hushstream")

IDLE_COMMIT_SECONDS = 15  # So that a quiet partition can be told from an abandoned one.
SHORTEST_ROUND, ROUND_SHARE = 64, 1 / 4  # In events, and as a share of those before.


class OwnedPartitions:
    """The state of a worker's partitions, and what it has to write at its next commit."""

    def __init__(
        self,
        process: Process,
        assignment: Assignment,
        topics: Topics,
        cluster: Cluster,
        committed: Committed,
    ) -> None:
        job = process.job
        self.assignment, self._process = assignment, process
        self._state_topic, pipeline = topics.state.name, job.pipeline
        self._decoder = (
            EnvelopeDecoder(pipeline)
            if job.privatized
            else MessageDecoder(pipeline.fields, pipeline.input, process.schemas)
        )
        self._strays = Strays(job, cluster, self._decoder)
        self.run = Run(pipeline, insecure_seed=job.seed)
        self.run.people = None
        self._written = {number: committed.snapshot(number) for number in assignment.partitions}
        self._logs: dict[int, ReportLog] = {}
        self._stamps = bool(topics.reports or pipeline.calendar or pipeline.time_steps)
        self._moved, self._unsaved_events = set(assignment.partitions), 0
        self._event_bytes = event_bytes(pipeline)
        self._state_bytes = sum(most_record_bytes(pipeline)) * pipeline.slicing.most_cells

        resumption = Resumption(job, cluster)
        topic, ends = resumption.topic, resumption.ends
        with naming_the_state_topic(job):
            load_partitions(
                self.run, {n: own for n, own in self._written.items() if own}, job.reset
            )
        check_room(cluster, job, self.run)
        self.run.positions = resumption.positions(
            assignment.partitions, self.run.positions, committed.numbers
        )
        for number in assignment.partitions:
            self.run.partition(number)  # A new one is saved too, before any event.
            note_final_windows(self.run.partitions[number], self.run.positions[number])
            if pipeline.privatizers and not job.privatized:
                self._logs[number] = ReportLog(pipeline, number, topic.id, committed.logs[number])
        logged = sum(len(own.mechanism.alphabet) for own in pipeline.privatizers.values())
        written = (RECORD_OVERHEAD + self._event_bytes) * bool(topics.reports)
        self.report_bytes = logged * bool(self._logs) + written
        """About what the reports of one event add to a transaction, unless it is left out."""
        snapshots = {number: committed.snapshot(number) for number in committed.numbers}
        share_committed(self.run, snapshots)
        headers = {n: read_header(own, n) for n, own in snapshots.items() if n < len(ends)}
        self.alignment = Alignment(self.run, headers, ends, bool(topics.windows))
        self.outputs = Outputs(job, topics, self.run)
        # Older results than this state could undo what an earlier owner has published.
        self._first_offer = process.refresher.offers if process.refresher else 0
        self.has_rounds = pipeline.takes_steps and len(ends) > 1
        """Whether a model needs the partitions' events in turn, and others' commits in time."""
        self._is_alone = len(assignment.partitions) == len(ends)
        self._committed_offsets = self.offsets
        has_homes = pipeline.limit.person and assignment.partitions and not job.privatized
        self.homes = Homes(job.kafka.partitioner, topic.partitions) if has_homes else None
        self.is_waiting = bool(self.homes)
        """For all partitions to agree on people's homes."""
        self._quiet_until = 0.0
        log_resets(self.run)
        backlog = sum(ends[n] - at for n, at in self.offsets.items())
        put_off = process.refresher.put_off if process.refresher else None
        self.recorder = Recorder(self.run, backlog, put_off)
        others = (header for n, header in headers.items() if n not in self.run.partitions)
        if 0 not in self.run.partitions or any(header.counts.parsed for header in others):
            self.recorder.stop()

    @property
    def offsets(self) -> dict[int, int]:
        return {number: position.offset for number, position in self.run.positions.items()}

    @property
    def has_moved(self) -> bool:
        return self.offsets != self._committed_offsets

    @property
    def unsaved_bytes(self) -> int:
        """About what the next commit has to write. A state costs no more than its new inputs."""
        states = min(self._unsaved_events * self._event_bytes, self._state_bytes)
        return states + self.outputs.bytes + sum(own.new_bytes for own in self._logs.values())

    @property
    def step(self) -> float:
        """The most events to take from one partition before the others have had a turn."""
        count = len(self.run.partitions)
        turn = min(self._round() / count + 1, DEFAULT_BATCH_SIZE) if self.has_rounds else math.inf
        return min(self.recorder.step(count), turn)

    @property
    def has_ended_round(self) -> bool:
        """Whether other workers should now be told what it has learned."""
        return not self._is_alone and self._unsaved_events >= self._round()

    def _round(self) -> float:
        if not self.has_rounds:
            return math.inf
        parsed = sum(partition.counts.parsed for partition in self.run.partitions.values())
        shared = parsed if self._is_alone else parsed - self._unsaved_events
        return max(SHORTEST_ROUND, ROUND_SHARE * shared)

    def feed(self, number: int, messages: Messages) -> Batch:
        position = self.run.positions[number]
        source, offsets = f"{position.topic}/{number}", messages.offsets()
        values = messages.values(self._process.job.reads_schemas)
        try:
            batch = self._decoder.decode(values, offsets, source, "offset", number)
        except Withheld as error:
            first = [value and schema_id(value) for value in values].index(error.key)
            raise HushstreamError(f"{source}, offset {offsets[first]}: {error}") from None
        self._strays.check(batch)
        numbers = position.numbered(offsets, self.run.partitions[number].counts.read)
        offsets, numbers = offsets[places := batch.places()], numbers[places]
        batch = dataclasses.replace(batch, offsets=offsets, numbers=numbers)
        if self._stamps:
            batch = batch.stamped(messages.column("timestamp"))
        if report_log := self._logs.get(number):
            batch = dataclasses.replace(batch, logged_reports=report_log.recall(offsets))
            versions = position.readings(offsets[0]) if batch.size else 1
            self.run.report_versions = max(self.run.report_versions, int(versions))
        skipped = self.run.partitions[number].counts.skipped
        away, learned = skipped.get(SkipCause.WRONG_PARTITION), self.run.learn(batch)
        if skipped.get(SkipCause.WRONG_PARTITION) != away:
            self._warn_of_keys(source)
        for part in learned if report_log else ():
            self._logs[number].add(part.events, part.reports)
        position.unpublished += self.outputs.add(batch, learned, messages, position.published)
        self._unsaved_events += batch.size
        self.advance(number, messages.next_offset)
        if self.recorder.room <= len(messages):
            self._moved.add(0)
        return batch

    def publish(self, latest: Refreshed, is_last: bool) -> None:
        """Write all workers' results to their topics and the history, if this owns partition 0."""
        if 0 not in self.run.partitions or latest.offers < self._first_offer:
            return
        watermark, results = self.run.partitions[0].watermark, latest.results
        before = watermark.released, dict(self.run.written)
        left_out = self.outputs.publish(latest, self._process.limit.bytes // 2, is_last)
        self.run.positions[0].unpublished += left_out
        if left_out or before != (watermark.released, self.run.written):
            self._moved.add(0)
        if any(p.offset and p.partition not in self.run.partitions for p in results.partitions):
            self.recorder.stop()  # Its own partitions are not the whole stream.
        if self.recorder.add_late_readings():
            self._moved.add(0)
        self.run.history.add(results)

    def mark_changed(self, numbers: Iterable[int]) -> None:
        self._moved.update(numbers)

    def advance(self, number: int, offset: int) -> None:
        if offset > self.run.positions[number].offset:
            self.run.positions[number].offset = offset
            self._moved.add(number)

    @property
    def has_new_reports(self) -> bool:
        return any(own.new_bytes for own in self._logs.values())

    def is_overtaken(self) -> bool:
        """Whether another worker has privatized events of these partitions."""
        return any(own.is_overtaken() for own in self._logs.values())

    def take_new_reports(self) -> list[Record]:
        logged = (record for own in self._logs.values() for record in own.take_new().items())
        return [Record(self._state_topic, 0, *record) for record in logged]

    def take_records(self) -> list[Record]:
        """The outputs, then for each partition its changed states and last its header."""
        records, now, allowance = self.outputs.take(), time.time(), Allowance()
        for number, position in self.run.positions.items():
            if number in self._moved or abs(now - position.committed_at) > IDLE_COMMIT_SECONDS:
                position.committed_at, spent = round(now, 3), []
                if own := self._logs.get(number):
                    self.run.report_versions = max(self.run.report_versions, own.versions)
                    spent = own.take_spent(position.offset)
                note_final_windows(self.run.partitions[number], position)
                old, new = self._written[number], save_partition(self.run, number, allowance)
                changes: dict[bytes, bytes | None] = dict.fromkeys(
                    [*spent, *old.keys() - new.keys()]
                )
                changes |= {key: value for key, value in new.items() if old.get(key) != value}
                records += [Record(self._state_topic, 0, *change) for change in changes.items()]
                self._written[number] = new
        self._moved, self._unsaved_events, self._committed_offsets = set(), 0, self.offsets
        self.run.shared.notes.clear()
        return records

    def _warn_of_keys(self, source: str) -> None:
        person = self.run.pipeline.limit.person
        if self.homes and person and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + WARNING_SECONDS
            log.warning(
                "%s: skipping events that are outside their person's partition; give each message "
                "the text of %r as its key, and set [kafka] partitioner, now %r, to the producers' "
                "own: 'murmur2' for Java and kafka-python, 'crc32' for librdkafka",
                source,
                person.name,
                self.homes.partitioner,
            )

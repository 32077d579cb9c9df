"""Gathers the records of the optional output topics, until they are committed with the state."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from hushstream.operators.arrays import Ints

from ..client.envelopes import EnvelopeWriter
from ..decoding.batch import Batch
from ..engine.cell import Learned
from ..engine.nulls import unscored
from ..engine.randomizer import gathered
from ..kafka.interface import Messages, Record
from ..pipeline.slicing.windows import TIMESTAMP
from ..state.run_state import RunState
from .entry_records import Change
from .job import Job
from .refresher import Refreshed
from .results_topic import ResultsWriter
from .topics import Output, Topics
from .transaction_limit import RECORD_OVERHEAD
from .windows_topic import WindowsWriter

log = logging.getLogger("hushstream")

WARNING_SECONDS = 60


class Outputs:
    """The records for the optional output topics that wait for the next commit."""

    def __init__(self, job: Job, topics: Topics, state: RunState) -> None:
        self._pipeline, self._topics, self._seeded = job.pipeline, topics, job.seed is not None
        self._records: list[Record] = []
        self._quiet_until: dict[str, float] = {}
        self.bytes = 0
        is_writer, windows = 0 in state.partitions, job.pipeline.slicing.windows
        self._results = (
            ResultsWriter(state, topics.results) if is_writer and topics.results else None
        )
        self._windows = (
            WindowsWriter(state, topics.windows, windows)
            if is_writer and topics.windows and windows
            else None
        )
        self.unfinished: dict[str, Iterator[Change]] = {}
        """By topic, the records for which the last commit had no room."""

    def add(self, batch: Batch, learned: Sequence[Learned], messages: Messages, since: int) -> int:
        """Add a batch's records, from the offset `since` on. Returns how many reports were too
        large for their topic."""
        if topic := self._topics.rejects:
            for rejection in (own for own in batch.rejections if own.position >= since):
                # A compacted topic needs a key.
                key = f"{rejection.source}/{rejection.position}".encode()
                self._add(topic, 0, key, rejection.to_json())
        if topic := self._topics.predictions:
            self._add_predictions(topic, batch, learned, messages, since)
        topic = self._topics.reports
        return self._add_reports(topic, batch, learned, since) if topic and learned else 0

    def publish(self, latest: Refreshed, room: int, is_last: bool) -> int:
        """Add about `room` bytes of results and of windows. Returns how many were too large."""
        left_out = 0
        if own := self._results:
            left_out += self._add_some(own.topic, own.changes(latest.results, is_last), room)
        if writer := self._windows:
            left_out += self._add_some(writer.topic, writer.changes(latest.windows, is_last), room)
        return left_out

    def take(self) -> list[Record]:
        records, self._records, self.bytes = self._records, [], 0
        return records

    def _add_some(self, topic: Output, changes: Iterator[Change], room: int) -> int:
        changes = self.unfinished.pop(topic.name, changes)
        left_out, most = 0, self.bytes + room
        for key, value in changes:
            left_out += not self._add(topic, 0, key, value)
            if self.bytes > most:
                self.unfinished[topic.name] = changes
                break
        return left_out

    def _add_reports(
        self, topic: Output, batch: Batch, learned: Sequence[Learned], since: int
    ) -> int:
        """Add the reports, without the input's key and headers, which often name a person."""
        pipeline, partition = self._pipeline, batch.partition % topic.partitions
        parts = [(_rows_in(batch, part), part.reports) for part in learned]
        order = np.argsort(np.concatenate([rows for rows, _ in parts]))
        events = Batch.join([part.events for part in learned]).take(order)
        times = (
            np.nan_to_num(1000 * events.columns[TIMESTAMP], nan=-1)
            .round()
            .astype(np.int64)
            .tolist()
        )
        safe = topic.safe_timestamps(now := round(1000 * time.time()))
        unsafe = {row: stamp for row, stamp in enumerate(times) if stamp not in safe}
        writer = EnvelopeWriter(pipeline, pipeline.boundary.exposed, self._seeded or batch.seeded)
        assert events.offsets is not None
        written = int(np.searchsorted(events.offsets, since))
        return sum(
            not self._add(topic, partition, None, envelope, now if row in unsafe else times[row])
            for row, envelope in enumerate(writer.write(gathered(parts), events, unsafe))
            if row >= written
        )

    def _add_predictions(
        self,
        topic: Output,
        batch: Batch,
        learned: Sequence[Learned],
        messages: Messages,
        since: int,
    ) -> None:
        names, sources = self._pipeline.scoring, [*messages.parts("offset", "key")]
        table, was_learned = np.full((batch.size, len(names)), np.nan), np.zeros(batch.size, bool)
        for part in learned:
            was_learned[rows := _rows_in(batch, part)] = True
            table[rows] = np.column_stack([part.predictions[n] for n in names])
        why = unscored(self._pipeline, batch, table, was_learned)
        # A key may be, or name the owner of, a sensitive value.
        keeps_keys = not (self._pipeline.privatizers or self._pipeline.limit.person)
        partition = batch.partition % topic.partitions
        for at, (place, row) in enumerate(
            zip(batch.places().tolist(), table.tolist(), strict=True)
        ):
            (offset, key), predictions = sources[place], dict(zip(names, row, strict=True))
            record = {"partition": batch.partition, "offset": offset, "predictions": predictions}
            if at in why:
                record["why"] = why[at]
            value, key = msgspec.json.encode(record), key if keeps_keys else None
            if offset >= since and not self._add(topic, partition, key, value):
                self._add(topic, partition, None, value)

    def _add(
        self,
        topic: Output,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        timestamp: int | None = None,
    ) -> bool:
        """Add a record, unless its topic would refuse it and so fail every commit."""
        if (size := len(key or b"") + len(value or b"")) <= topic.most_bytes:
            self._records.append(Record(topic.name, partition, key, value, timestamp))
            self.bytes += size + RECORD_OVERHEAD
            return True
        if time.monotonic() >= self._quiet_until.get(topic.name, 0):
            self._quiet_until[topic.name] = time.monotonic() + WARNING_SECONDS
            log.warning(
                "left out a record too large for %r; raise its max.message.bytes, and restart",
                topic.name,
            )
        return False


def _rows_in(batch: Batch, part: Learned) -> Ints:
    assert batch.offsets is not None
    assert part.events.offsets is not None
    return np.searchsorted(batch.offsets, part.events.offsets)

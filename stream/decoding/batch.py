"""The unit in which events travel."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import msgspec
import numpy as np

from hushstream.operators.arrays import Bools, Floats, Ints
from hushstream.operators.codes import Code, SkipCause
from hushstream.operators.contract import Column, Field

from ..pipeline.slicing.windows import TIMESTAMP
from .times import LATEST

LONGEST_MESSAGE = 1_000_000  # Bytes in a message or a line.
DEFAULT_BATCH_SIZE = 10_000
EVENT_NUMBER = Field("", "number")  # No operator can read a field with no name.
OFFSET = Field("", "number", default=-1.0)
REPORT_ID = Field("", "number", default=-2.0)  # A 64-bit hash, or 0 for none.
UNKNOWN_REPORTS = Field("", "number", default=-3.0)
ROW = Field("", "number", default=-4.0)  # An event's place in `predictions`.

Recall = Callable[[str, Floats, Column], Column]
"""Takes a privatizer's name, and some events' offsets and new reports. It returns the reports to
use, which for an event that was privatized before are the earlier ones."""


class Reason(Code):
    """Why a message or row was rejected. Parsers' own messages quote data, so only these show."""

    TOMBSTONE = "tombstone", "the message had no value"
    TOO_LONG = "too_long", "it was over 1 MB"
    BAD_UTF8 = "bad_utf8", "it was not valid text"
    BAD_JSON = "bad_json", "it was not valid JSON"
    TOO_DEEP = "too_deep", "it was nested too deeply"
    NOT_AN_OBJECT = "not_an_object", "it was not a JSON object"
    SCHEMA_REGISTRY = (
        "schema_registry",
        "it has a schema's id, and [kafka.schema_registry] is not set",
    )
    UNKNOWN_SCHEMA = "unknown_schema", "its schema was not found or could not be used"
    BAD_AVRO = "bad_avro", "it did not fit its Avro schema"
    BAD_PROTOBUF = "bad_protobuf", "it did not fit its Protobuf schema"
    RAGGED_ROW = "ragged_row", "it had more or fewer cells than the header"
    BAD_QUOTING = "bad_quoting", "a quote was left open or misplaced"
    NOT_A_REPORT = "not_a_report", "it was not a client's report"
    REPORT_VERSION = "report_version", "the report has a newer format"


class Fault(IntEnum):
    """Why one report of an envelope cannot be used."""

    MISSING = 1
    OTHER_SETTINGS = 2
    INVALID = 3

    @property
    def cause(self) -> SkipCause:
        return SkipCause[self.name]


class Reports(NamedTuple):
    """What clients sent for one privatizer. An event with a fault has a row of NaN."""

    values: Floats
    centres: Ints
    faults: Ints


class Rejection(NamedTuple):
    source: str
    """A file, or a topic and partition."""
    unit: str
    """What `position` counts: `line` or `offset`."""
    position: int
    reason: Reason

    def to_json(self) -> bytes:
        source = self.source.encode(errors="surrogateescape").decode(errors="replace")
        entry = {"source": source, self.unit: self.position, "reason": self.reason}
        return msgspec.json.encode(entry)


@dataclass(frozen=True)
class Batch:
    """`size` parsed events of one partition, as a column for each field, and the unparsed."""

    size: int
    columns: dict[Field, Floats]
    rejections: Sequence[Rejection] = ()
    partition: int = 0
    gaps: Sequence[int] = ()
    """For each rejection, how many of the parsed events came before it."""
    reports: dict[str, Reports] | None = None
    """By privatizer, where the events were privatized at the source."""
    seeded: bool = False
    """Whether a client says that its noise was repeatable."""
    event_timestamps: Mapping[int, int] | None = None
    """By row, Kafka's timestamp of the event, where its report had to be given another."""
    recall: Recall | None = None
    predictions: dict[str, Floats] | None = None
    """By optimizer, to be filled as the events are learned."""

    @classmethod
    def join(cls, batches: Sequence[Batch]) -> Batch:
        """The events of them all."""
        first = batches[0] if batches else IDLE
        columns = {f: np.concatenate([b.columns[f] for b in batches]) for f in first.columns}
        sent = [batch.reports for batch in batches if batch.reports]
        reports = first.reports and {
            name: Reports(*map(np.concatenate, zip(*(part[name] for part in sent), strict=True)))
            for name in first.reports
        }
        size, seeded = sum(b.size for b in batches), any(b.seeded for b in batches)
        return cls(size, columns, reports=reports, seeded=seeded)

    def take(self, rows: Ints | slice) -> Batch:
        """Some of its events."""
        columns = {field: column[rows] for field, column in self.columns.items()}
        reports = self.reports and {
            name: Reports(values[rows], centres[rows], faults[rows])
            for name, (values, centres, faults) in self.reports.items()
        }
        size = len(range(self.size)[rows] if isinstance(rows, slice) else rows)
        return replace(self, size=size, columns=columns, rejections=(), gaps=(), reports=reports)

    def split(self, size: int) -> tuple[Batch, Batch]:
        """Its first events and the rest, each with the rejections that came among them."""
        first, rest, cut = (
            self.take(slice(size)),
            self.take(slice(size, None)),
            bisect_left(self.gaps, size),
        )
        return (
            replace(first, rejections=self.rejections[:cut], gaps=self.gaps[:cut]),
            replace(
                rest, rejections=self.rejections[cut:], gaps=[g - size for g in self.gaps[cut:]]
            ),
        )

    def only(self, wanted: Bools) -> Batch:
        return self if wanted.all() else self.take(np.flatnonzero(wanted))

    def stamped(self, timestamps: Mapping[int, int]) -> Batch:
        """With the column TIMESTAMP, from the milliseconds of every message, by offset."""
        rejected = {rejection.position for rejection in self.rejections}
        parsed = np.array([t for at, t in timestamps.items() if at not in rejected], np.float64)
        if self.event_timestamps:
            parsed[list(self.event_timestamps)] = list(self.event_timestamps.values())
        seconds = np.where((parsed >= 0) & (parsed < 1000 * LATEST), parsed / 1000, np.nan)
        return replace(self, columns=self.columns | {TIMESTAMP: seconds})

    def recalling(self, recall: Recall, offsets: Ints) -> Batch:
        """With the column OFFSET, from the offsets of every message."""
        rejected = np.searchsorted(offsets, [rejection.position for rejection in self.rejections])
        parsed = np.delete(offsets, rejected).astype(np.float64)
        return replace(self, columns=self.columns | {OFFSET: parsed}, recall=recall)

    def predicting(self, names: Iterable[str]) -> Batch:
        predictions = {name: np.full(self.size, np.nan) for name in names}
        rows = np.arange(float(self.size))
        return replace(self, columns=self.columns | {ROW: rows}, predictions=predictions)

    def numbered(self, earlier: int) -> Batch:
        """With the column EVENT_NUMBER, which counts from 1 and includes the rejected."""
        numbers = np.arange(earlier + 1.0, earlier + 1 + self.size)
        if len(self.gaps):
            numbers += np.searchsorted(self.gaps, np.arange(self.size), "right")
        return replace(self, columns=self.columns | {EVENT_NUMBER: numbers})

    def pieces(self, size: int) -> Iterator[Batch]:
        for start in range(0, self.size, size):
            yield self if self.size <= size else self.take(slice(start, start + size))


IDLE = Batch(0, {})

"""The unit in which events travel."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, NamedTuple

import msgspec
import numpy as np

from hushstream.operators.arrays import Bools, Floats, Ints, Words
from hushstream.operators.codes import Code, SkipCause
from hushstream.operators.contract import Field

from ..pipeline.slicing.filtering import Mark
from ..pipeline.slicing.windows import TIMESTAMP
from .times import LATEST

LONGEST_MESSAGE = 1_000_000  # Bytes in a message or a line.
DEFAULT_BATCH_SIZE = 10_000
NOT_ASKED = -1  # In place of a `Fault`, for a question that the event was not asked.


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
    NOT_AN_EVENT = "not_an_event", "it was a client's report, which needs --privatized"
    REPORT_VERSION = "report_version", "the report has a newer format"
    OVER_EPSILON = "over_epsilon", "it answered more than fits in [privacy] epsilon"


class Fault(IntEnum):
    """Why one report of an envelope cannot be used."""

    MISSING = 1
    OTHER_SETTINGS = 2
    INVALID = 3

    @property
    def cause(self) -> SkipCause:
        return SkipCause[self.name]


class Reports(NamedTuple):
    """One privatizer's reports, as they were sent or logged. One with a fault is a row of NaN."""

    values: Floats
    centres: Ints
    faults: Ints

    @classmethod
    def missing(cls, events: int, width: int) -> Reports:
        centres, faults = np.zeros(events, np.int64), np.full(events, Fault.MISSING)
        return cls(np.full((events, width), np.nan), centres, faults)


class Rejection(NamedTuple):
    """Where a message or row that could not be parsed was, and why. It has no content."""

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
    """Some events of one partition, as a column for each field, and the rejections among them."""

    size: int
    columns: dict[Field, Floats]
    rejections: Sequence[Rejection] = ()
    partition: int = 0
    gaps: Sequence[int] = ()
    """For each rejection, how many of the parsed events came before it."""
    seeded: bool = False
    """Whether a client says that its noise was repeatable."""

    # The rest have an entry for each event, where the source or a stage has given them.
    numbers: Floats | None = None
    """Within the partition: from 1, with the rejected, and with any gaps in Kafka's offsets."""
    offsets: Ints | None = None
    reports: dict[str, Reports] | None = None
    """By privatizer, where the events were privatized at the source."""
    logged_reports: dict[str, Reports] | None = None
    """By privatizer, those that an earlier reading of these events made. They are used again."""
    asked: dict[str, Bools] | None = None
    """By privatizer, whether the event was asked its question. None if all were asked all."""
    report_ids: Words | None = None
    """A hash of the envelope's id, or 0 for none."""
    unknown_reports: Ints | None = None
    """How many of the envelope's reports are from privatizers that the pipeline lacks."""
    cohorts: Floats | None = None
    """The sender's own random bucket, or NaN."""
    pseudonyms: Words | None = None
    """Under [privacy] person, a keyed hash of that person which is the same in all periods."""
    limited: Bools | None = None
    """Whether the pipeline's limit for each person was applied to it."""
    matched: Bools | None = None
    """Whether its client has applied the pipeline's `where`."""
    stated_timestamps: Floats | None = None
    """The event's time in milliseconds, where its envelope states one, or NaN."""

    @classmethod
    def of(cls, columns: Mapping[Field, Floats], partition: int = 0) -> Batch:
        """Events that are columns already."""
        return cls(len(next(iter(columns.values()))), dict(columns), partition=partition)

    @classmethod
    def join(cls, batches: Sequence[Batch]) -> Batch:
        """The events of them all."""
        if not batches:
            return IDLE
        for mark in {field for b in batches for field in b.columns if type(field) is Mark}:
            batches = [
                replace(b, columns={mark: np.full(b.size, np.nan)} | b.columns) for b in batches
            ]
        parts = {name: _joined([getattr(b, name) for b in batches]) for name in PER_EVENT}
        return cls(sum(b.size for b in batches), seeded=any(b.seeded for b in batches), **parts)

    @property
    def strays(self) -> list[int]:
        """The positions of the reports that came among raw events, or the other way round."""
        is_raw = self.reports is None
        reasons = [Reason.NOT_AN_EVENT] if is_raw else [Reason.NOT_A_REPORT, Reason.SCHEMA_REGISTRY]
        return [own.position for own in self.rejections if own.reason in reasons]

    def take(self, rows: Ints | slice) -> Batch:
        """Some of its events."""
        parts = {n: _taken(own, rows) for n in PER_EVENT if (own := getattr(self, n)) is not None}
        size = len(range(self.size)[rows] if isinstance(rows, slice) else rows)
        return Batch(size, partition=self.partition, seeded=self.seeded, **parts)

    def split(self, size: int) -> tuple[Batch, Batch]:
        """Its first events and the rest, each with the rejections that came among them."""
        first, rest = self.take(slice(size)), self.take(slice(size, None))
        cut = bisect_left(self.gaps, size)
        first = replace(first, rejections=self.rejections[:cut], gaps=self.gaps[:cut])
        later_gaps = [gap - size for gap in self.gaps[cut:]]
        return first, replace(rest, rejections=self.rejections[cut:], gaps=later_gaps)

    def only(self, wanted: Bools) -> Batch:
        return self if wanted.all() else self.take(np.flatnonzero(wanted))

    def places(self) -> Ints:
        """Of each event among the messages or rows, which include the rejected."""
        places = np.arange(self.size)
        return places + np.searchsorted(self.gaps, places, "right") if len(self.gaps) else places

    def stamped(self, milliseconds: Sequence[int]) -> Batch:
        """With the column TIMESTAMP, from Kafka's timestamp of every message."""
        own = np.array(milliseconds, np.float64)[self.places()]
        if self.stated_timestamps is not None:
            own = np.where(np.isnan(self.stated_timestamps), own, self.stated_timestamps)
        seconds = np.where((own >= 0) & (own < 1000 * LATEST), own / 1000, np.nan)
        return replace(self, columns=self.columns | {TIMESTAMP: seconds})

    def pieces(self, size: int) -> Iterator[Batch]:
        for start in range(0, self.size, size):
            yield self if self.size <= size else self.take(slice(start, start + size))


IDLE = Batch(0, {})
PER_EVENT = ("columns", *(field.name for field in fields(Batch) if field.default is None))


def _taken(part: Any, rows: Ints | slice) -> Any:
    if isinstance(part, dict):
        return {key: _taken(own, rows) for key, own in part.items()}
    if isinstance(part, Reports):
        return Reports(part.values[rows], part.centres[rows], part.faults[rows])
    return part[rows]


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(first := parts[0], dict):
        return {key: _joined([part[key] for part in parts]) for key in first}
    if isinstance(first, Reports):
        return Reports(*map(np.concatenate, zip(*parts, strict=True)))
    return None if first is None else np.concatenate(parts)

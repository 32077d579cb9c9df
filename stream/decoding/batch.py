"""The unit in which events travel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from hushstream.operators.arrays import Floats, Ints
from hushstream.operators.contract import Field

LONGEST_MESSAGE = 1_000_000  # Bytes in a message or a line.
DEFAULT_BATCH_SIZE = 10_000


class Reason(StrEnum):
    """Why a message or row was rejected. Parsers' own messages quote data, so only these show."""

    TOMBSTONE = "tombstone"
    TOO_LONG = "too_long"
    BAD_UTF8 = "bad_utf8"
    BAD_JSON = "bad_json"
    TOO_DEEP = "too_deep"
    NOT_AN_OBJECT = "not_an_object"
    SCHEMA_REGISTRY = "schema_registry"
    RAGGED_ROW = "ragged_row"
    BAD_QUOTING = "bad_quoting"


class Rejection(NamedTuple):
    source: str
    """A file, or a topic and partition."""
    unit: str
    """What `position` counts: `line` or `offset`."""
    position: int
    reason: Reason


@dataclass(frozen=True)
class Batch:
    """`size` parsed events of one partition, as a column for each field, and the unparsed."""

    size: int
    columns: dict[Field, Floats]
    rejections: Sequence[Rejection] = ()
    partition: int = 0
    gaps: Sequence[int] = ()
    """For each rejection, how many of the parsed events came before it."""

    def take(self, rows: Ints) -> Batch:
        columns = {field: column[rows] for field, column in self.columns.items()}
        return Batch(len(rows), columns, (), self.partition)


IDLE = Batch(0, {})

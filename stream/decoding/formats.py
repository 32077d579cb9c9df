"""What the decoder of each format provides, and how it finds a field in a message."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from msgspec import Struct

from hushstream.operators.arrays import Floats, Ints
from hushstream.operators.contract import Field

from ..pipeline.slicing.filtering import CHANGE
from .batch import Reason

HEADER_BYTES = 5  # Schema Registry's framing: a zero, and the schema's id.
GUID_HEADER_BYTES = 17  # Or a one, and its GUID.

Path = tuple[str, ...]
"""Keys, from a message inwards."""
Paths = Mapping[Field, Sequence[Path]]
"""Where each field may be. The first that a message has is used."""
ReadValues = Callable[[Field, Sequence[Any]], Floats]


class Schema(Struct, frozen=True, omit_defaults=True):
    """A schema from a registry. For Protobuf, each text is a FileDescriptorProto in base64."""

    type: Literal["AVRO", "PROTOBUF", "JSON"]
    text: str
    references: tuple[tuple[str, str], ...] = ()
    """The name and text of each schema that it needs, after those that that one needs."""


SchemaId = int | str  # A number, or a GUID.
Schemas = Callable[[SchemaId], Schema | None]
"""Finds a schema by its id."""


class Decoded(NamedTuple):
    """The columns that a format read from some messages, and why it rejected any others."""

    columns: dict[Field, Floats]
    """Each has a row for each message that was not rejected."""
    rejected: dict[int, Reason]
    """The reasons, by the message's place among those given."""


class Format(Protocol):
    """A decoder of the messages of one schema. A bad message costs only itself."""

    found: set[str]
    """The fields that some message has had."""

    def decode(self, messages: Sequence[bytes]) -> Decoded: ...


def field_paths(fields: Iterable[Field], envelope: str | None = None) -> Paths:
    """Where to look for each field. A dotted name is tried literally, and then as nested keys."""

    def paths(name: str) -> list[Path]:
        own = list(dict.fromkeys([(name,), tuple(name.split("."))]))
        if not envelope:
            return own
        is_outside = name.startswith(("source.", "ts_"))
        return [("after", *path) for path in own] + own * is_outside

    return {field: [("op",)] if field == CHANGE else paths(field.name) for field in fields}


def scattered(field: Field, size: int, parts: Iterable[tuple[Ints, Floats]]) -> Floats:
    """One column from those of some rows. The other rows are missing."""
    if field.kind == "label":
        column = np.full(size, "", object)
    else:
        column = np.full((size, field.row_length) if field.row_length else size, np.nan)
    for rows, values in parts:
        column = column.astype(np.result_type(column, values), copy=False)  # It may hold lists.
        column[rows] = values
    return column

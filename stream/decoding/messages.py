"""Hands each message to the decoder of its format, and puts the events back in order."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from uuid import UUID

import numpy as np

from hushstream.operators.arrays import Ints
from hushstream.operators.contract import Field

from ..errors import InputError
from ..pipeline.sections import InputSection
from ..pipeline.slicing.filtering import CHANGE, Mark, marks_beside
from .batch import LONGEST_MESSAGE, Batch, Reason, Rejection
from .debezium import AFTER, BareTimes, check_envelope, envelope_fields
from .formats import (
    GUID_HEADER_BYTES,
    HEADER_BYTES,
    Decoded,
    Format,
    ReadValues,
    Schema,
    SchemaId,
    Schemas,
    field_paths,
    scattered,
)
from .joined import Joined
from .json_format import JsonFormat
from .values import read_values

Messages = Sequence[bytes | Reason | None]
"""Each is a message, or the reason for which it was rejected earlier."""
Positions = Sequence[int] | Ints
"""The line or offset of each message."""

BLOCK = 10_000  # Messages whose values may be Python objects at once.
MOST_SCHEMAS = 1000  # That are kept ready.
DEBEZIUM_TOMBSTONE = b'{"op":"tombstone"}'  # One follows each delete, and is no fault.


class MessageDecoder:
    """Decodes raw events into a batch, each by the format of its message.

    Messages are JSON, unless there are `schemas` and they have Schema Registry's framing.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        settings: InputSection | None = None,
        schemas: Schemas | None = None,
        read: ReadValues = read_values,
    ) -> None:
        self._arguments = fields, (settings := settings or InputSection()), schemas, read
        self.schemas, self.envelope, self._not_null = schemas, settings.envelope, settings.not_null
        self.fields = with_change(fields, self.envelope)
        self.bare_times = BareTimes(read, explained=float)
        self._read = self.bare_times.read if self.envelope else read
        self.width = sum(field.length or 1 for field in fields)
        self.absent = {field.name for field in fields}
        """The fields that no message so far has had."""
        self._paths = field_paths(self.fields, self.envelope)
        self._json = JsonFormat(self._paths, self._read)
        self._format_of = lru_cache(MOST_SCHEMAS)(self._new_format)

    def __reduce__(self) -> tuple[Any, ...]:
        return MessageDecoder, self._arguments

    def decode(
        self, messages: Messages, positions: Positions, source: str, unit: str, partition: int = 0
    ) -> Batch:
        blocks, rejections, gaps = [], list[Rejection](), []
        for start in range(0, len(messages), BLOCK):
            columns, rejected = self._decode_block(messages[start : start + BLOCK])
            for place, reason in sorted(rejected.items()):
                gaps.append(start + place - len(rejections))
                rejections.append(Rejection(source, unit, int(positions[start + place]), reason))
            unmarked = {f for f, own in columns.items() if type(f) is Mark and np.isnan(own).all()}
            size = min(BLOCK, len(messages) - start) - len(rejected)
            blocks.append(Batch(size, {f: own for f, own in columns.items() if f not in unmarked}))
        whole = blocks[0] if len(blocks) == 1 else Batch.join(blocks)
        joined = whole.columns if blocks else self._json.decode([]).columns
        return Batch(len(messages) - len(rejections), joined, rejections, partition, gaps)

    def check_envelope(self, name: str, examples: Messages) -> None:
        """Raise if these messages show that [input] envelope is why some fields are absent."""
        probe = MessageDecoder(fields := envelope_fields(self.absent), None, self.schemas)
        if (batch := probe.decode(examples, range(len(examples)), "", "")).size:
            found = {field.name for field in fields} - probe.absent
            is_text = any(text.startswith("{") for text in batch.columns[AFTER].tolist())
            check_envelope(name, self.envelope, found, is_text)

    def _decode_block(self, messages: Sequence[Any]) -> Decoded:
        if (alike := self._alike(messages)) and not isinstance(
            own := self._format(alike[0]), Reason
        ):
            return self._decode_as(own, alike)
        messages = list(messages)
        rejected, places = dict[int, Reason](), defaultdict[Format, list[int]](list)
        for place, message in enumerate(messages):
            if self.envelope and (message is None or message is Reason.TOMBSTONE):
                messages[place] = DEBEZIUM_TOMBSTONE
            if isinstance(own := self._format(messages[place]), Reason):
                rejected[place] = own
            else:
                places[own].append(place)
        parts = []
        for own, chosen in places.items():
            decoded = self._decode_as(own, [messages[place] for place in chosen])
            rejected |= {chosen[index]: reason for index, reason in decoded.rejected.items()}
            parts.append((np.delete(chosen, [*decoded.rejected]), decoded.columns))
        size, gone = len(messages) - len(rejected), sorted(rejected)
        parts = [(rows - np.searchsorted(gone, rows), columns) for rows, columns in parts]
        return Decoded(
            {f: scattered(f, size, ((r, c[f]) for r, c in parts if f in c)) for f in self.fields},
            rejected,
        )

    def _alike(self, messages: Sequence[Any]) -> Joined | None:
        """The messages if all have one format and a usable size, which spares a step for each."""
        try:
            joined = Joined.of(messages)
        except TypeError:
            return None
        has_one_format = not self.schemas or _framing(min(messages)) == _framing(max(messages))
        return joined if has_one_format and joined.lengths.max() <= LONGEST_MESSAGE else None

    def _decode_as(self, own: Format, messages: Sequence[bytes]) -> Decoded:
        if own is not self._json and messages[0][0]:  # Formats pass over HEADER_BYTES themselves.
            messages = [message[GUID_HEADER_BYTES - HEADER_BYTES :] for message in messages]
        decoded = own.decode(messages)
        self.absent -= own.found
        return decoded

    def _format(self, message: bytes | Reason | None) -> Format | Reason:
        if not isinstance(message, bytes):
            return message or Reason.TOMBSTONE
        if len(message) > LONGEST_MESSAGE:
            return Reason.TOO_LONG
        if not self.schemas or (number := schema_id(message)) is None:
            return self._json
        schema = self.schemas(number)
        return self._format_of(number, schema) if schema else Reason.UNKNOWN_SCHEMA

    def _new_format(self, number: SchemaId, schema: Schema) -> Format:
        try:
            if schema.type == "AVRO":
                from .avro.format import AvroFormat  # Imports numba.

                return AvroFormat(self._paths, schema)
            if schema.type == "PROTOBUF":
                from .protobuf import ProtobufFormat

                return ProtobufFormat(self._paths, schema, self._read, self._not_null)
            return JsonFormat(self._paths, self._read, schema.text or "{}")
        except InputError as error:
            raise InputError(f"the schema with the id {number}: {error}") from None


def with_change(fields: Sequence[Field], envelope: str | None) -> Sequence[Field]:
    return [*fields, CHANGE] if envelope else [*fields, *marks_beside(fields)]


def _framing(message: bytes) -> bytes:
    return message[: GUID_HEADER_BYTES if message[:1] == b"\1" else HEADER_BYTES]


def schema_id(message: bytes) -> SchemaId | None:
    if len(message) >= GUID_HEADER_BYTES and message[0] == 1:
        return str(UUID(bytes=message[1:GUID_HEADER_BYTES]))
    is_framed = len(message) >= HEADER_BYTES and message[0] == 0
    return int.from_bytes(message[:HEADER_BYTES]) if is_framed else None

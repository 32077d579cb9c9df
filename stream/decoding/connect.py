"""Kafka Connect's JSON envelope: a `schema`, which gives some values' meaning, and a `payload`."""

from base64 import b64decode
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache, partial
from typing import Any

import msgspec
from msgspec import Struct

from .formats import Path, Paths
from .logical_types import CONNECT_DECIMAL, EPOCHS, PER_SECOND, VARIABLE_SCALE_DECIMAL, read_decimal

LONGEST_CACHED = 2**16  # Bytes of a schema.


class Envelope(Struct, forbid_unknown_fields=True):
    """A JSON message of Kafka Connect, with its schema still unparsed."""

    schema: msgspec.Raw
    payload: dict[str, Any]


class Type(Struct):
    """The parts of a Kafka Connect schema that give a value its meaning."""

    field: str = ""
    name: str | None = None
    parameters: dict[str, Any] | None = None
    fields: list["Type"] = []


Conversion = tuple[Path, Callable[[Any], Any], bool]
"""A value's place, a function that gives its meaning, and whether that is a time."""

_decode = msgspec.json.Decoder(Envelope).decode


def with_payload(message: bytes, wanted: Paths) -> dict[str, Any] | None:
    """A Connect message's fields, as they are and under `payload`. None for any other message."""
    try:
        envelope = _decode(message)
        schema, payload = bytes(envelope.schema), envelope.payload
        conversions = (_cached if len(schema) < LONGEST_CACHED else _conversions)(schema)
    except (ValueError, RecursionError):
        return None
    for path, convert, is_time in conversions:
        holder: Any = payload
        for key in path[:-1]:
            holder = holder.get(key) if isinstance(holder, dict) else None
        if isinstance(holder, dict) and holder.get(path[-1]) is not None:
            if is_time and _is_read_as_a_number(path, wanted):
                continue
            try:
                holder[path[-1]] = convert(holder[path[-1]])
            except (ValueError, TypeError, KeyError, OverflowError):
                holder[path[-1]] = None
    return payload | {"payload": payload}


def _is_read_as_a_number(path: Path, wanted: Paths) -> bool:
    numbers = (paths for field, paths in wanted.items() if field.kind == "number")
    return any(path in paths or ("payload", *path) in paths for paths in numbers)


def _conversions(schema: bytes) -> list[Conversion]:
    def within(own: Type, path: Path) -> Iterator[Conversion]:
        if own.name == CONNECT_DECIMAL:
            yield path, partial(_decimal, (own.parameters or {}).get("scale", 0)), False
        elif own.name == VARIABLE_SCALE_DECIMAL:
            yield path, lambda value: _decimal(value["scale"], value["value"]), False
        elif own.name in EPOCHS:
            yield path, partial(_moment, EPOCHS[own.name].unit), True
        for inner in own.fields:
            yield from within(inner, (*path, inner.field))

    root: Type | None = msgspec.json.decode(schema, type=Type | None)
    return [found for own in (root.fields if root else ()) for found in within(own, (own.field,))]


_cached = lru_cache(256)(_conversions)


def _decimal(scale: Any, value: Any) -> Any:
    """Decode a decimal from base64. Under `decimal.format=NUMERIC` it is a number already."""
    is_encoded = isinstance(value, str)
    return read_decimal(b64decode(value, validate=True), int(scale)) if is_encoded else value


def _moment(unit: str, count: int) -> date:
    if unit == "D":
        return date(1970, 1, 1) + timedelta(count)
    microseconds = count * 10**6 // PER_SECOND[unit] if isinstance(count, int) else count
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)

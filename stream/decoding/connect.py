"""The decimals and times in Kafka Connect's JSON, which only a schema explains.

JsonConverter puts a `schema` beside the `payload` of each message. JsonSchemaConverter puts the
same facts in a registry, as a JSON Schema.
"""

from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

import msgspec

from hushstream.operators.contract import Field

from .formats import Path, Paths
from .logical_types import EPOCHS, PER_SECOND, VARIABLE_SCALE_DECIMAL, Epoch, read_decimal

Meanings = dict[Field, Callable[[Any], Any]]
"""For each field that a schema explains, the function that gives a value's meaning."""


class Envelope(msgspec.Struct, forbid_unknown_fields=True):
    """A JSON message of Kafka Connect, with its schema still unparsed."""

    schema: msgspec.Raw
    payload: dict[str, Any]


decode_envelope = msgspec.json.Decoder(Envelope).decode


def meanings_in(paths: Paths, schema: bytes | str) -> Meanings:
    root, found = msgspec.json.decode(schema, type=dict | bool | None), Meanings()
    for field, own in paths.items():
        for path in reversed([*own, *(path[1:] for path in own if path[0] == "payload")]):
            with suppress(LookupError, TypeError, AttributeError):
                found[field] = _meaning(field, _type_at(path, root))
    return found


def _type_at(path: Path, own: Any) -> Any:
    own = next((branch for branch in own.get("oneOf", ()) if branch["type"] != "null"), own)
    if not path:
        return own
    fields = own.get("properties") or {inner["field"]: inner for inner in own["fields"]}
    return _type_at(path[1:], fields[path[0]])


def _meaning(field: Field, own: dict[str, Any]) -> Callable[[Any], Any]:
    name = own.get("name") or own.get("title")
    if name == "org.apache.kafka.connect.data.Decimal":
        parameters = own.get("parameters") or own.get("connect.parameters") or {}
        return partial(_decimal, parameters.get("scale", 0))
    if name == VARIABLE_SCALE_DECIMAL:
        return lambda value: _decimal(value["scale"], value["value"])
    if name in EPOCHS and field.kind != "number":
        return partial(_moment, EPOCHS[name])
    if field.kind == "time" and "int64" in (own.get("type"), own.get("connect.type")):
        return float  # A BIGINT, which is not to be taken for a timestamp without a zone.
    raise LookupError


def _decimal(scale: Any, value: Any) -> Any:
    """Decode a decimal from base64. Under `decimal.format=NUMERIC` it is a number already."""
    is_encoded = isinstance(value, str)
    return read_decimal(b64decode(value, validate=True), int(scale)) if is_encoded else value


def _moment(epoch: Epoch, count: int) -> date:
    if epoch.unit == "D":
        return date(1970, 1, 1) + timedelta(count)
    since = timedelta(microseconds=int(count) * 10**6 // PER_SECOND[epoch.unit])
    return datetime(1970, 1, 1, tzinfo=None if epoch.is_local else UTC) + since

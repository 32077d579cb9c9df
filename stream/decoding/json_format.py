"""JSON objects, decoded one at a time so that a bad one cannot shift the others.

In a long stream, a compiled scan (json_scan.py) reads the plain ones, with the same result.
"""

import json
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial, reduce
from operator import iadd
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET
from msgspec.structs import astuple

from hushstream.operators.arrays import Floats
from hushstream.operators.contract import Field

from ..pipeline.slicing.filtering import Mark
from .batch import Reason
from .connect import Meanings, decode_envelope, meanings_in
from .formats import HEADER_BYTES, Decoded, Path, Paths, ReadValues, field_paths
from .joined import Joined
from .logical_types import meaning_or_none
from .texts import Texts
from .values import read_array, read_values

ENVELOPE_LABELS = {"seeded", "timestamp", "id", "cohort", "limit", "where", "sampled"}
"""Keys of a client's envelope that a raw event's fields may well share."""
MOST_CONNECT_SCHEMAS = 64  # That are kept ready. Each may fill a message.
WRAPPERS = ("schema", "hushstream")  # The keys of Kafka Connect's envelope, and of a client's.
FEWEST_SCANNED = 250  # Messages at a time. Fewer are parsed as quickly.
PARSED_FIRST = 100_000  # Messages, so that a short run need not load numba and the scan.
LONGEST_SCANNED = 2**31 - 1  # Bytes, since positions have 32 bits.


class JsonFormat:
    """Decodes JSON objects into columns. Those with a `schema` have a registry's framing."""

    _until_scanning = PARSED_FIRST
    """It counts down for the whole process, which loads the scan once."""

    def __init__(self, paths: Paths, read: ReadValues = read_values, schema: str = "") -> None:
        self._paths, self._read = paths, read
        self._meanings_in = lru_cache(MOST_CONNECT_SCHEMAS)(partial(meanings_in, paths))
        self._meanings, self._skip = Meanings(), HEADER_BYTES if schema else 0
        with suppress(ValueError, RecursionError):
            self._meanings = meanings_in(paths, schema)
        self._can_scan = not self._meanings and not any(field.length for field in paths)
        self._scanner: Any = None
        self.found = set[str]()
        self._keys = list(dict.fromkeys(path[0] for own in paths.values() for path in own))
        layout: list[Any] = [(f"slot{index}", Any, UNSET) for index in range(len(self._keys))]
        self._own_keys = {*self._keys} - ENVELOPE_LABELS
        for mark in WRAPPERS:
            if mark not in self._keys:
                self._keys.append(mark)
                layout.append((mark, msgspec.Raw, UNSET))
        names = {slot: key for (slot, *_), key in zip(layout, self._keys, strict=True)}
        self._decode: Callable[[Any], Any]
        try:  # This builds the values of no other keys.
            self._event = msgspec.defstruct("Event", layout, rename=names, gc=False)
            self._decode = msgspec.json.Decoder(self._event).decode
        except ValueError:  # msgspec takes no key with a quote, a backslash or a control character.
            self._event, table = msgspec.defstruct("Event", layout), msgspec.json.Decoder(dict)
            self._decode = lambda text: self._from_table(table.decode(text))

    def decode(self, messages: Sequence[bytes]) -> Decoded:
        messages = Joined.of([own[self._skip :] for own in messages] if self._skip else messages)
        is_short = len(messages.text) <= LONGEST_SCANNED
        if self._can_scan and len(messages) >= FEWEST_SCANNED and is_short:
            JsonFormat._until_scanning -= len(messages)
            if JsonFormat._until_scanning < 0 and (decoded := self._scanned(messages)):
                return decoded
        values, rejected = self._parsed(messages, messages.text.isascii())
        return Decoded({f: self._column(f, values[f]) for f in self._fields()}, rejected)

    def compile(self) -> None:
        """Load the scan now, and what reads these fields, so that no message waits for it."""
        JsonFormat._until_scanning = 0
        example = {f.name: 0 if f.kind in ("number", "yes_no") else "a" for f in self._paths}
        self.decode([msgspec.json.encode(example)] * FEWEST_SCANNED)

    def _fields(self) -> list[Field]:
        """Those that get a column. Few streams have Debezium's marks."""
        return [f for f in self._paths if type(f) is not Mark or f.name in self.found]

    def _scanned(self, messages: Joined) -> Decoded | None:
        """Scan the plain messages, and parse only the others. None if no message is plain."""
        from .json_columns import Scanned, Scanner  # Imports numba.

        self._scanner = self._scanner or Scanner(self._paths, WRAPPERS)
        scanned = Scanned(self._scanner, messages)
        if len(others := scanned.others.tolist()) == len(messages):
            return None
        values, rejected = self._parsed([messages[place] for place in others], is_ascii=False)
        scanned.drop(rejected)
        self.found |= {field.name for field, paths in self._paths.items() if scanned.has(paths)}
        columns = {
            field: scanned.column(field, self._paths[field], values[field], self._column)
            for field in self._fields()
        }
        return Decoded(columns, {others[index]: reason for index, reason in rejected.items()})

    def _parsed(
        self, messages: Sequence[bytes], is_ascii: bool
    ) -> tuple[dict[Field, Sequence[Any]], dict[int, Reason]]:
        """Each field's values in the messages that are not rejected, and the rejections."""
        rows, rejected = self._rows(messages, is_ascii)
        by_key = self._by_key(rows)
        if by_key["hushstream"].count(UNSET) < len(rows):
            places = [place for place in range(len(messages)) if place not in rejected]
            for place, mark in zip(places, by_key["hushstream"], strict=True):
                if mark is not UNSET and self._is_report(messages[place]):
                    rejected[place] = Reason.NOT_AN_EVENT
            rows = [row for place, row in zip(places, rows, strict=True) if place not in rejected]
            by_key = self._by_key(rows)
        meanings = [self._meanings] * len(rows) if self._meanings else []
        if by_key["schema"].count(UNSET) < len(rows):
            parsed = (message for place, message in enumerate(messages) if place not in rejected)
            pairs = list(map(self._unwrapped, parsed, by_key["schema"], rows))
            by_key, meanings = self._by_key([row for row, _ in pairs]), [own for _, own in pairs]
        columns = {}
        for field, paths in self._paths.items():
            values = _values_at(paths, by_key)
            if field.name not in self.found and values.count(UNSET) < len(values):
                self.found.add(field.name)
            if any(field in own for own in meanings):
                values = [
                    meaning_or_none(own[field], value) if field in own else value
                    for value, own in zip(values, meanings, strict=True)
                ]
            columns[field] = values
        return columns, rejected

    def _is_report(self, message: bytes) -> bool:
        """Whether it is a client's envelope, and has none of the pipeline's own fields."""
        table = parse_leniently(message)
        return isinstance(table, dict) and "reports" in table and self._own_keys.isdisjoint(table)

    def _column(self, field: Field, values: Sequence[Any]) -> Floats:
        if field.kind in ("number", "yes_no") and not (field.row_length or type(values) is Texts):
            with suppress(struct.error):
                return read_array(field, _packed(values))
            with suppress(struct.error):
                filled = [
                    math.nan if value is None or value is UNSET else value for value in values
                ]
                return read_array(field, _packed(filled))
        return self._read(field, values)

    def _rows(
        self, messages: Sequence[bytes], is_ascii: bool
    ) -> tuple[list[Any], dict[int, Reason]]:
        """Parse the messages into rows and rejections. Only a faulty one takes a step of Python."""
        rows, rejected = list[Any](), dict[int, Reason]()
        parsed = map(self._decode, messages if is_ascii else map(bytes.decode, messages))
        while True:
            with suppress(ValueError, RecursionError):
                rows.extend(parsed)  # It keeps those that came before the fault.
                return rows, rejected
            place = len(rows) + len(rejected)
            if isinstance(table := parse_leniently(messages[place]), Reason):
                rejected[place] = table
            else:
                rows.append(self._from_table(table))

    def _by_key(self, rows: list[Any]) -> dict[str, list[Any]]:
        flat = reduce(iadd, map(astuple, rows), list[Any]())
        return {key: flat[index :: len(self._keys)] for index, key in enumerate(self._keys)}

    def _unwrapped(self, message: bytes, schema: object, row: Any) -> tuple[Any, Meanings]:
        """A Connect message's fields, as they are and under `payload`. Any other row is kept."""
        if schema is not UNSET:
            with suppress(ValueError, RecursionError):
                envelope = decode_envelope(message)
                table = envelope.payload | {"payload": envelope.payload, "schema": schema}
                return self._from_table(table), self._meanings_in(bytes(envelope.schema))
        return row, self._meanings

    def _from_table(self, table: dict[str, Any]) -> Any:
        return self._event(*(table.get(key, UNSET) for key in self._keys))


def values_in(event: Mapping[str, Any], fields: Sequence[Field]) -> dict[str, Any]:
    """By name, the fields' values in an event that is parsed already. UNSET where it has none."""
    paths = field_paths(fields)
    by_key = {path[0]: (event.get(path[0], UNSET),) for own in paths.values() for path in own}
    return {field.name: _values_at(own, by_key)[0] for field, own in paths.items()}


def parse_leniently(message: bytes) -> dict[str, Any] | Reason:
    """Parse an object, allowing NaN as Python writes it, which then costs only one value."""
    if message.startswith((b"\0", b"\1")):
        return Reason.SCHEMA_REGISTRY
    try:
        event = json.loads(message.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return Reason.BAD_UTF8
    except RecursionError:
        return Reason.TOO_DEEP
    except ValueError:
        return Reason.BAD_JSON
    return event if isinstance(event, dict) else Reason.NOT_AN_OBJECT


def _packed(values: Sequence[Any]) -> Floats:
    """Copy numbers to an array in one call, which refuses whatever else JSON can hold."""
    return np.frombuffer(struct.pack(f"{len(values)}d", *values))


def _values_at(paths: Sequence[Path], by_key: Mapping[str, Sequence[Any]]) -> Sequence[Any]:
    (head, *inner), *others = paths
    values = by_key[head]
    for key in inner:
        values = [value.get(key, UNSET) if isinstance(value, dict) else UNSET for value in values]
    if not others:
        return values
    pairs = zip(values, _values_at(others, by_key), strict=True)
    return [other if first is UNSET else first for first, other in pairs]

"""Protobuf messages with Schema Registry's framing, which names a message type of the schema."""

import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import UTC, date
from functools import cache, lru_cache, reduce
from importlib import import_module
from itertools import chain, islice
from operator import attrgetter
from typing import Any

import numpy as np

from hushstream.operators.arrays import Floats
from hushstream.operators.contract import Field

from ..errors import HushstreamError, InputError
from .batch import Reason
from .formats import HEADER_BYTES, Decoded, Path, Paths, ReadValues, Schema, scattered
from .logical_types import meaning_or_none, read_decimal
from .values import read_array

try:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
    from google.protobuf.descriptor import FieldDescriptor as Types
    from google.protobuf.message import DecodeError
except ImportError:
    raise HushstreamError("Protobuf needs the extra: pip install 'hushstream[protobuf]'") from None

BYTES_AT_ONCE = 2**20  # A parsed message can take a hundred times its own size.
DEEPEST = 32  # Of message types declared inside others.
MEANINGS: dict[str, Callable[[Any], Any]] = {
    "google.protobuf.Timestamp": lambda time: time.ToDatetime(UTC),
    "google.protobuf.Duration": lambda span: span.seconds + span.nanos / 1e9,
    "google.type.Date": lambda day: date(day.year, day.month, day.day),
    "google.type.Money": lambda money: f"{money.units * 10**9 + money.nanos}e-9",
    "google.type.Decimal": attrgetter("value"),
    "confluent.type.Decimal": lambda number: read_decimal(number.value, number.scale),
}
# Serializers leave the standard files out of the registry. A variant's content is not read.
CONFLUENT_TYPES = {
    "decimal": """name: "Decimal"
        field { name: "value" number: 1 type: TYPE_BYTES }
        field { name: "scale" number: 3 type: TYPE_INT32 }""",
    "variant": 'name: "Variant"',
}


class ProtobufFormat:
    """Decodes the Protobuf messages of one schema into columns."""

    def __init__(
        self, paths: Paths, schema: Schema, read: ReadValues, not_null: Collection[str]
    ) -> None:
        self._read, self._not_null = read, not_null
        self.found, self._paths, self._pool = set[str](), paths, descriptor_pool.DescriptorPool()
        self._class_at = lru_cache(256)(self._new_class)
        self._refuse_hidden_null = cache(_refuse_hidden_null)
        try:
            for name, text in (*schema.references, ("the schema", schema.text)):
                self._file = descriptor_pb2.FileDescriptorProto.FromString(
                    b64decode(text, validate=True)
                )
                self._add(name, self._file)
        except (ValueError, DecodeError):
            problem = "the registry must give Protobuf schemas in the form `serialized`"
            raise InputError(problem) from None
        except TypeError as error:
            raise InputError(f"this is no valid Protobuf schema ({error})") from None

    def decode(self, messages: Sequence[bytes]) -> Decoded:
        rejected, parts = dict[int, Reason](), defaultdict[Field, list[Any]](list)
        size, held, parsed = 0, 0, defaultdict[Any, tuple[list[int], list[Any]]](lambda: ([], []))
        for place, message in enumerate(messages):
            try:
                kind, start = self._class_of(message)
                event = kind.FromString(message[start:])
            except (DecodeError, IndexError, ValueError):
                rejected[place] = Reason.BAD_PROTOBUF
            else:
                rows, events = parsed[kind]
                rows.append(size)
                events.append(event)
                size, held = size + 1, held + len(message)
            if held > BYTES_AT_ONCE or place + 1 == len(messages):
                for kind, (rows, events) in parsed.items():
                    for field in self._paths:
                        parts[field] += self._column(field, kind, rows, events)
                held = 0
                parsed.clear()
        return Decoded({f: scattered(f, size, parts[f]) for f in self._paths}, rejected)

    def _add(self, name: str, file: Any) -> None:
        """Add a file after the standard ones that it imports. Any we lack hold only options."""
        imports, file.name = [own for own in file.dependency if self._has(own)], name
        if imports != list(file.dependency):
            del file.public_dependency[:]
        file.dependency[:] = imports
        self._pool.Add(file)

    def _has(self, name: str) -> bool:
        with suppress(KeyError):
            return bool(self._pool.FindFileByName(name))
        if own := re.fullmatch(r"confluent/types?/(decimal|variant)\.proto", name):
            file = descriptor_pb2.FileDescriptorProto(package="confluent.type", syntax="proto3")
            text_format.Parse(CONFLUENT_TYPES[own[1]], file.message_type.add())
        elif re.fullmatch(r"google/(protobuf|type)/\w+\.proto", name):
            try:
                module = import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
            except ImportError:
                return False
            file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        else:
            return False
        self._add(name, file)
        return True

    def _class_of(self, message: bytes) -> tuple[Any, int]:
        """A message's class and its body's start, from the zigzag varints that name its type."""
        if message[HEADER_BYTES] == 0:
            return self._class_at((0,)), HEADER_BYTES + 1
        numbers, at = list[int](), HEADER_BYTES
        while len(numbers) <= min(numbers[0] if numbers else 0, DEEPEST):
            low, at = message[at], at + 1
            if low > 127:
                low, at = low - 128 + 128 * message[at], at + 1
            if low % 2:
                raise ValueError
            numbers.append(low // 2)
        return self._class_at(tuple(numbers[1:])), at

    def _new_class(self, indexes: tuple[int, ...]) -> Any:
        name, types = self._file.package, self._file.message_type
        for index in indexes:
            name, types = f"{name}.{types[index].name}", types[index].nested_type
        if not indexes:
            raise ValueError
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(name.lstrip(".")))

    def _column(
        self, field: Field, kind: Any, rows: list[int], events: list[Any]
    ) -> list[tuple[list[int], Floats]]:
        for path in self._paths[field]:
            if found := _follow(path, kind.DESCRIPTOR, rows, events):
                if ".".join(path) == f"after.{field.name}" and field.name not in self._not_null:
                    self._refuse_hidden_null(kind, path, field.name)
                self.found.add(field.name)
                leaf, rows, values = found
                return [(rows, _read(field, leaf, values, self._read))]
        return []


def _refuse_hidden_null(envelope: Any, path: Path, name: str) -> None:
    """Confluent's converter leaves a NULL out, and by default that looks like 0 or false."""
    # Debezium's own `ts_ms` may be null, so it tells whether the converter marks such columns.
    if (sign := envelope.DESCRIPTOR.fields_by_name.get("ts_ms")) and sign.has_presence:
        return
    empty = reduce(lambda inner, key: {key: inner}, reversed(path[:-1]), dict[str, Any]())
    found = _follow(path, envelope.DESCRIPTOR, [0], [envelope(**empty)])
    if found and found[2] == [0]:
        raise InputError(
            f"in this Protobuf schema, a NULL in {name!r} looks like 0 or false; set the "
            "converter's optional.for.nullables or wrapper.for.nullables to true, or, if the "
            f'column is never null, set [input] not_null = ["{name}"]'
        )


def _follow(
    path: Path, descriptor: Any, rows: list[int], values: list[Any]
) -> tuple[Any, list[int], list[Any]] | None:
    """The field at the end of the path, the rows that have it, and its values.

    Proto3 leaves out false, 0 and "". Only a field that tracks its presence can be missing.
    """
    keys, leaf = list(path), None
    while keys:
        if not descriptor or not (leaf := descriptor.fields_by_name.get(name := keys.pop(0))):
            return None
        if leaf.has_presence and not leaf.has_default_value:
            kept = [index for index, value in enumerate(values) if value.HasField(name)]
            rows, values = [rows[index] for index in kept], [values[index] for index in kept]
        values, descriptor = list(map(attrgetter(name), values)), leaf.message_type
        if descriptor and descriptor.GetOptions().map_entry and keys:
            key, leaf = keys.pop(0), descriptor.fields_by_name["value"]
            if descriptor.fields_by_name["key"].type != Types.TYPE_STRING:
                return None
            rows = [row for row, table in zip(rows, values, strict=True) if key in table]
            values, descriptor = [table[key] for table in values if key in table], leaf.message_type
        elif leaf.is_repeated and keys:
            return None
        if descriptor and descriptor.file.name.endswith("/wrappers.proto") and not keys:
            keys = [] if leaf.is_repeated else ["value"]
    return leaf, rows, values


def _read(field: Field, leaf: Any, values: list[Any], read: ReadValues) -> Floats:
    if leaf.is_repeated:  # A list is copied only where it can be used, as it may be vast.
        is_hashed = field.kind == "token"
        values = [list(own) if is_hashed or len(own) == field.length else [] for own in values]
    is_array = not leaf.is_repeated or set(map(len, values)) == {field.length}
    if leaf.type == Types.TYPE_FLOAT and is_array:
        return read_array(field, np.array(values, np.float32))
    if not leaf.is_repeated:
        return read(field, _meanings(field, leaf, values))
    if field.kind == "token":
        items = iter(_meanings(field, leaf, [*chain.from_iterable(values)]))
        values = [[*islice(items, len(own))] for own in values]
    return read(field, values)


def _meanings(field: Field, leaf: Any, values: list[Any]) -> list[Any]:
    if leaf.type == Types.TYPE_FLOAT:
        return list(read_array(Field("", "number"), np.array(values, np.float32)))
    if leaf.enum_type and field.kind != "number":
        names = {own.number: own.name for own in leaf.enum_type.values}
        return list(map(names.get, values, values))
    if leaf.message_type and (meaning := MEANINGS.get(leaf.message_type.full_name)):
        return [meaning_or_none(meaning, value) for value in values]
    return values

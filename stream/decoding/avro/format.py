"""Reads the values that the scan has found, as columns."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from msgspec.structs import replace

from hushstream.operators.arrays import Floats, Ints
from hushstream.operators.contract import Field

from ...errors import InputError
from ..batch import LONGEST_MESSAGE, Reason
from ..formats import HEADER_BYTES, Decoded, Paths, Schema, scattered
from ..joined import Joined
from ..logical_types import EPOCHS, read_decimal
from ..values import read_array, read_values
from .layout import OBJECTS, Layout, Leaf
from .scan import DEEPEST, scan

BYTES_AT_ONCE = LONGEST_MESSAGE  # A wanted value takes 32 bytes to note, and may fill only one.
DTYPES = {"boolean": "u1", "float": "<f4", "double": "<f8"}


class Hits(NamedTuple):
    """The values that the scan found at one node of an Avro schema, and where each lies."""

    order: Ints
    records: Ints
    positions: Ints
    numbers: Ints


class AvroFormat:
    """Decodes the Avro records of one schema into columns."""

    def __init__(self, paths: Paths, schema: Schema) -> None:
        self._layout = Layout(paths, schema)
        self.names = self._layout.names
        self.found = {field.name for field, leaves in self._layout.leaves.items() if leaves}

    def decode(self, messages: Sequence[bytes]) -> Decoded:
        messages = Joined.of(messages)
        starts, ends = messages.bounds[:-1], messages.bounds[1:]
        if ends[-1] > 2 * BYTES_AT_ONCE and (half := len(messages) // 2):
            one, other = self.decode(messages[:half]), self.decode(messages[half:])
            columns = {f: np.concatenate([c, other.columns[f]]) for f, c in one.columns.items()}
            return Decoded(columns, one.rejected | {half + n: r for n, r in other.rejected.items()})
        scanned = _Scanned(self._layout, messages.text, starts + HEADER_BYTES, ends)
        columns, bad = scanned.columns(), np.flatnonzero(scanned.stops < 0).tolist()
        columns = {f: np.delete(c, bad, axis=0) for f, c in columns.items()} if bad else columns
        return Decoded(columns, dict.fromkeys(bad, Reason.BAD_AVRO))

    def read_records(self, data: bytes, count: int, size: int) -> Iterator[dict[Field, Floats]]:
        """Decode `count` records that follow one another, as in a file, up to `size` at a time."""
        at = 0
        while count:
            piece, starts = data[at : at + 2 * BYTES_AT_ONCE], np.full(min(count, size), -1)
            starts[0], ends = 0, np.full(len(starts), len(piece))
            scanned = _Scanned(self._layout, piece, starts, ends, must_end=False)
            if not (whole := int((scanned.stops >= 0).sum())):
                raise InputError("a record is damaged, or over 1 MB")
            yield {field: column[:whole] for field, column in scanned.columns().items()}
            at, count = at + int(scanned.stops[whole - 1]), count - whole
        if at != len(data):
            raise InputError("a record is damaged")


class _Scanned:
    def __init__(
        self, layout: Layout, data: bytes, starts: Ints, ends: Ints, must_end: bool = True
    ) -> None:
        self._layout, self._data, self.stops = layout, data, np.empty_like(starts)
        hits, stack = np.empty((4, len(data) + 1), np.int64), np.empty((DEEPEST, 2), np.int64)
        nodes, raw = (layout.nodes, layout.children), np.frombuffer(data, np.uint8)
        count = scan(raw, starts, ends, *nodes, stack, hits, self.stops, must_end)
        self._hits = hits[:, :count]
        small = self._hits[0].astype(np.min_scalar_type(len(layout.nodes)))  # Sorts in linear time.
        self._order = np.argsort(small, kind="stable")
        self._bounds = np.searchsorted(small[self._order], np.arange(len(layout.nodes) + 1))

    def columns(self) -> dict[Field, Floats]:
        return {field: self._column(field, leaves) for field, leaves in self._layout.leaves.items()}

    def _column(self, field: Field, leaves: list[Leaf]) -> Floats:
        item, size = replace(field, length=None), len(self.stops)
        if has_lists := field.kind == "token" and any(leaf.array for leaf in leaves):
            item = Field(field.name, "label", is_id=True)
        found = [(own, hits) for own in leaves if len((hits := self._at(own.node, own.keys)).order)]
        parts = [(hits.records, self._values(item, leaf, hits)) for leaf, hits in found]
        if not (field.length or has_lists) or not found:
            return scattered(field, size, parts)
        order = np.argsort(np.concatenate([hits.order for _, hits in found]), kind="stable")
        records, values = (np.concatenate(own)[order] for own in zip(*parts, strict=True))
        if has_lists:
            return read_values(field, np.split(values, np.searchsorted(records, range(1, size))))
        blocks = self._at(found[0][0].array or 0, found[0][0].keys)
        whole = np.bincount(records, minlength=size) == field.length
        whole &= np.bincount(blocks.records, abs(blocks.numbers), size) == field.length
        rows = values[whole[records]].reshape(-1, field.length)
        return scattered(field, size, [(np.flatnonzero(whole), rows)])

    def _at(self, node: int, map_keys: Sequence[tuple[int, str]] = ()) -> Hits:
        """The hits at a node that, in each map on the way, follow the wanted key."""
        order = self._order[self._bounds[node] : self._bounds[node + 1]]
        hits = Hits(order, *(row[order] for row in self._hits[1:]))
        for key_node, key in map_keys:
            keys, wanted = self._at(key_node), key.encode()
            matches = np.array([own == wanted for own in self._bytes(keys)], np.bool_)
            chosen = matches[np.searchsorted(keys.order, hits.order) - 1]
            hits = Hits(*(part[chosen] for part in hits))
        return hits

    def _values(self, field: Field, leaf: Leaf, hits: Hits) -> Floats:
        kind, logical = leaf.type["type"], leaf.type.get("logicalType")
        is_uuid = logical == "uuid" and leaf.type.get("size") == 16
        if kind in DTYPES:
            dtype = np.dtype(DTYPES[kind])
            at_each_byte = np.ndarray(len(self._data) - dtype.itemsize + 1, dtype, self._data, 0, 1)
            values = at_each_byte[hits.positions]
            return read_array(field, values != 0 if kind == "boolean" else values)
        if kind in OBJECTS:
            objects: Any = np.full(len(hits.order), {})
            return objects if field.kind == "label" else read_values(field, objects)
        if kind == "enum":
            return read_values(field, leaf.type["symbols"])[hits.numbers]
        if kind in ("int", "long"):
            epoch = EPOCHS.get(str(logical or leaf.type.get("connect.name")))
            return epoch.read(field, hits.numbers) if epoch else read_array(field, hits.numbers)
        if leaf.scale is not None:
            scales = self._at(leaf.scale, leaf.keys).numbers.tolist()
        elif logical == "decimal" and isinstance(scale := leaf.type.get("scale", 0), int):
            scales = [scale] * len(hits.order)
        elif is_uuid and field.kind in ("label", "category") and not field.is_id:
            return read_values(field, [UUID(bytes=own) for own in self._bytes(hits)])
        else:
            return read_values(field, self._bytes(hits))
        return read_values(field, list(map(read_decimal, self._bytes(hits), scales)))

    def _bytes(self, hits: Hits) -> list[bytes]:
        spans = map(slice, hits.positions.tolist(), (hits.positions + hits.numbers).tolist())
        return list(map(self._data.__getitem__, spans))

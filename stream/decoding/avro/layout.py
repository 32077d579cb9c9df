"""Turns a schema into the nodes that the scan follows, and finds the fields among them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hushstream.operators.contract import Field

from ...errors import InputError
from ..formats import Path, Paths, Schema
from ..logical_types import VARIABLE_SCALE_DECIMAL
from .scan import BLOCKS, BYTES, FIXED, RECORD, UNION, VARINT

PRIMITIVES = {
    "null": (FIXED, 0),
    "boolean": (FIXED, 1),
    "float": (FIXED, 4),
    "double": (FIXED, 8),
    "int": (VARINT, 0),
    "long": (VARINT, 0),
    "bytes": (BYTES, 0),
    "string": (BYTES, 0),
}
NAMED = ("record", "error", "enum", "fixed")
OBJECTS = ("record", "error", "map", "array")  # No token, nor an item of one. They are counted.


class Leaf(NamedTuple):
    """One place in an Avro schema at which a field's value may be, and its type there."""

    node: int
    type: dict[str, Any]
    keys: tuple[tuple[int, str], ...]
    """For each map on the way, the node of its keys and the key that is wanted."""
    array: int | None
    """The node of the array that it is an item of."""
    scale: int | None = None
    """The node of a decimal's scale, where each value has its own."""


class Search(NamedTuple):
    """A field that is being looked for in an Avro schema, and the rest of the path to it."""

    field: Field
    rank: int
    """The position of this path among the field's paths."""
    rest: Path
    keys: tuple[tuple[int, str], ...] = ()
    array: int | None = None


class Layout:
    """An Avro schema as the table of nodes that the scan follows, with each field's leaves."""

    def __init__(self, paths: Paths, schema: Schema) -> None:
        self._nodes, self._children = [[UNION, 0, 0, 0], [VARINT, 0, 0, 0]], list[int]()
        self._named, self._unwanted = dict[str, dict[str, Any]](), dict[str, int]()
        self._by_rank = {field: defaultdict[int, list[Leaf]](list) for field in paths}
        searches = [Search(f, *ranked) for f, own in paths.items() for ranked in enumerate(own)]
        try:
            texts = [*(text for _, text in schema.references), schema.text]
            *_, root = [self._resolved(json.loads(text), "") for text in texts]
            self._nodes[0] = self._nodes[self._add(root, searches)]
            self.names = [f["name"] for f in root["fields"]] if "fields" in root else []
            self.nodes, self.children = np.array(self._nodes), np.array([*self._children, 0])
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
            raise InputError("this is no valid Avro schema") from None
        self.leaves = {field: own[min(own, default=0)] for field, own in self._by_rank.items()}

    def _resolved(self, schema: Any, namespace: str) -> Any:
        """The schema, with each name replaced by its definition, in place."""
        if isinstance(schema, list):
            return [self._resolved(branch, namespace) for branch in schema]
        if isinstance(schema, str):
            if schema in PRIMITIVES:
                return {"type": schema}
            return self._named.get(f"{namespace}.{schema}") or self._named[schema]
        if schema["type"] in NAMED:
            name = schema["name"]
            name = name if "." in name else f"{schema.get('namespace', namespace) or ''}.{name}"
            namespace, schema["name"] = name.rpartition(".")[0], name.lstrip(".")
            self._named[schema["name"]] = schema
            for field in schema.get("fields", ()):
                field["type"] = self._resolved(field["type"], namespace)
        elif schema["type"] in ("array", "map"):
            key = "items" if schema["type"] == "array" else "values"
            schema[key] = self._resolved(schema[key], namespace)
        elif not isinstance(schema["type"], str) or schema["type"] not in PRIMITIVES:
            return self._resolved(schema["type"], namespace)
        return schema

    def _add(self, schema: Any, searches: Sequence[Search]) -> int:
        """Add a type's nodes. A named one with nothing wanted is shared, so it may hold itself."""
        kind = "union" if isinstance(schema, list) else schema["type"]
        if kind in NAMED and not searches and schema["name"] in self._unwanted:
            return self._unwanted[schema["name"]]
        node = self._new(FIXED, 0)
        if kind in NAMED and not searches:
            self._unwanted[schema["name"]] = node
        if kind == "union":
            self._link(node, UNION, [self._add(branch, searches) for branch in schema])
        elif kind in ("record", "error"):
            self._add_record(node, schema, searches)
        elif kind == "array":
            own = (s for s in searches if s.field.takes_list and not s.rest and s.array is None)
            inner = [search._replace(array=node) for search in own]
            self._link(node, BLOCKS, [self._add(schema["items"], inner)], bool(inner))
        elif kind == "map":
            entry, key = self._new(RECORD, 0), self._new(BYTES, 0)
            inner = [
                s._replace(rest=s.rest[1:], keys=(*s.keys, (key, s.rest[0])))
                for s in searches
                if s.rest
            ]
            self._nodes[key][3] = bool(inner)
            self._link(entry, RECORD, [key, self._add(schema["values"], inner)])
            self._link(node, BLOCKS, [entry])
        else:
            self._nodes[node][:2] = PRIMITIVES.get(kind) or (
                (FIXED, int(schema["size"]))
                if kind == "fixed"
                else (VARINT, len(schema["symbols"]))
            )
            self._note(node, schema, searches)
        if kind in OBJECTS and schema.get("name") != VARIABLE_SCALE_DECIMAL:
            own = (s for s in searches if kind != "array" or s.array is not None)
            self._note(node, schema, [search for search in own if search.field.kind == "token"])
        return node

    def _add_record(self, node: int, schema: dict[str, Any], searches: Sequence[Search]) -> None:
        inner = defaultdict(list)
        for search in (search for search in searches if search.rest):
            inner[search.rest[0]].append(search._replace(rest=search.rest[1:]))
        fields = {f["name"]: self._add(f["type"], inner[f["name"]]) for f in schema["fields"]}
        self._link(node, RECORD, [*fields.values()])
        if schema["name"] == VARIABLE_SCALE_DECIMAL and searches:
            self._nodes[fields["scale"]][3] = True
            self._note(fields["value"], {"type": "bytes"}, searches, fields["scale"])

    def _note(
        self,
        node: int,
        schema: dict[str, Any],
        searches: Sequence[Search],
        scale: int | None = None,
    ) -> None:
        for search in searches:
            if not search.rest and (search.array is not None or not search.field.length):
                self._nodes[node][3] = self._nodes[node][:2] != [FIXED, 0]
                leaf = Leaf(node, schema, search.keys, search.array, scale)
                self._by_rank[search.field][search.rank].append(leaf)

    def _new(self, kind: int, size: int) -> int:
        self._nodes.append([kind, size, 0, False])
        return len(self._nodes) - 1

    def _link(self, node: int, kind: int, children: list[int], is_wanted: bool = False) -> None:
        self._nodes[node] = [kind, len(children), len(self._children), is_wanted]
        self._children += children

"""Reads the values that the scan of JSON has found as columns, with no Python object for each."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec import UNSET

from hushstream.operators.arrays import Bools, Floats, Ints
from hushstream.operators.contract import Field

from .formats import Path, Paths, ReadValues
from .joined import Joined
from .json_scan import (
    ABSENT,
    BAD,
    CONVERTED,
    DEEPEST,
    LONG_NUMBER,
    NESTED,
    ROOT,
    TEXT,
    Found,
    Keys,
    scan,
)
from .texts import Texts
from .values import read_array


class Scanner:
    """The keys that a scan looks for. A message with one of the `wrappers` is not plain."""

    def __init__(self, paths: Paths, wrappers: Iterable[str]) -> None:
        leaves = [path for own in paths.values() for path in own]
        refused = {path[:depth]: BAD for path in leaves for depth in range(1, len(path))}
        refused |= dict.fromkeys(leaves, NESTED) | {(key,): ABSENT for key in wrappers}
        steps, last_states = dict[tuple[int, int], int](), []
        for path in refused:
            state = ROOT
            for byte in "".join(json.dumps(key, ensure_ascii=False)[1:] for key in path).encode():
                state = steps.setdefault((state, byte), ROOT + 1 + len(steps))
            last_states.append(state)
        following = np.zeros((ROOT + 1 + len(steps), 256), np.int32)
        following[*zip(*steps, strict=True)] = [*steps.values()]
        slots = np.full(len(following), -1)
        slots[last_states] = range(len(last_states))
        self.keys = Keys(following, slots, np.array([*refused.values()]))
        self.slots: dict[Path, int] = {path: slot for slot, path in enumerate(refused)}


class Scanned:
    """The wanted values of some messages."""

    def __init__(self, scanner: Scanner, messages: Joined) -> None:
        self._slots, self._text, size = scanner.slots, messages.text, len(messages)
        shape, is_plain = (len(self._slots), size), np.zeros(size, np.bool_)
        starts, ends = np.empty((2, *shape), np.int32)
        self._found = Found(np.zeros(shape, np.uint8), starts, ends, np.full(shape, np.nan))
        highest, stack = _highest_byte(messages.text), np.empty(DEEPEST, np.int64)
        scan(messages.data, messages.bounds, highest, scanner.keys, stack, self._found, is_plain)
        self.others = np.flatnonzero(~is_plain)
        """The places of the messages that are not plain, which must be parsed."""
        self._found.kinds[:, self.others] = ABSENT

    def drop(self, others: Iterable[int]) -> None:
        """Leave out some of the `others`, by their index there."""
        if len(gone := self.others[sorted(others)]):
            self._found = Found(*(np.delete(part, gone, axis=1) for part in self._found))
            kept = np.setdiff1d(self.others, gone)
            self.others = kept - np.searchsorted(gone, kept)

    def has(self, paths: Sequence[Path]) -> bool:
        return any(self._found.kinds[self._slots[path]].any() for path in paths)

    def column(
        self, field: Field, paths: Sequence[Path], parsed: Sequence[Any], read: ReadValues
    ) -> Floats:
        """The column of a field, given its `parsed` values in the other messages."""
        found = self._first(paths)
        kinds, is_numeric = found.kinds, field.kind in ("number", "yes_no")
        if is_numeric and not parsed and kinds.max() <= CONVERTED:
            return read_array(field, found.numbers)
        if (kinds == TEXT).all():
            return read(field, Texts(self._spans(found.starts + 1, found.ends - 1)))
        if not is_numeric:
            values, places = self._distinct(found, kinds != ABSENT, parsed)
            if field.kind == "time":  # A file's reader looks at the first time, and counts some.
                return read(field, list(map(values.__getitem__, places.tolist())))
            return read(field, values)[places]
        if (long := kinds == LONG_NUMBER).any():
            spans = self._spans(found.starts[long], found.ends[long])
            found.numbers[long] = spans.cast("float64").to_numpy()
        values, places = self._distinct(found, kinds >= TEXT, parsed)
        is_number = (kinds == CONVERTED) | long
        return np.where(is_number, read_array(field, found.numbers), read(field, values)[places])

    def _distinct(self, found: Found, rows: Bools, parsed: Sequence[Any]) -> tuple[list[Any], Ints]:
        """The `parsed` values and the distinct ones of `rows`, and each message's place in them."""
        values, places = list(parsed), np.full(len(rows), -1)
        places[self.others] = np.arange(len(values))
        if rows.any():
            distinct = self._spans(found.starts[rows], found.ends[rows]).dictionary_encode()
            places[rows] = len(values) + distinct.indices.to_numpy()
            values += json.loads(f"[{','.join(distinct.dictionary.to_pylist())}]")
        return [*values, UNSET] if places.min() < 0 else values, places

    def _first(self, paths: Sequence[Path]) -> Found:
        """The value in each message at the first path that it has."""
        found = Found(*(part[self._slots[paths[0]]] for part in self._found))
        if not paths[1:]:
            return found
        pairs = zip(found, self._first(paths[1:]), strict=True)
        return Found(*(np.where(found.kinds, first, other) for first, other in pairs))

    def _spans(self, starts: Any, ends: Any) -> Any:
        """These parts of the text, as every other string of an Arrow array."""
        import pyarrow as pa

        offsets = np.column_stack([starts, ends]).ravel()
        buffers = pa.py_buffer(offsets), pa.py_buffer(self._text)
        with_gaps = pa.StringArray.from_buffers(len(offsets) - 1, *buffers)
        return with_gaps.take(np.arange(0, len(offsets), 2))


def _highest_byte(text: bytes) -> int:
    """If some message is not UTF-8, only those in ASCII are known to be."""
    try:
        return 0xFF if text.isascii() or text.decode() else 0x7F
    except UnicodeDecodeError:
        return 0x7F

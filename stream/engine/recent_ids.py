"""The ids of a partition's latest reports, so that one that is sent again counts once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from hushstream.operators.arrays import Bools, Ints, Words
from hushstream.operators.sealing import seal, unseal

CHUNK = 2048  # Ids in one record of a snapshot. A full one is never written again.
MOST_INCREMENTS = 128  # Records of new ids, after which their chunk is written in their place.

Place = tuple[Literal["ids", "new_ids"], int]
"""The kind and the index in a record's key."""


class Chunk(Struct):
    """The record of a run of consecutive ids, as hashes."""

    hashes: Words


class RecentIds:
    """Remembers the ids of a partition's latest envelopes, to find those that come again.

    An id is a repeat if it was among the `horizon` before it, those of repeats included.
    """

    def __init__(self, horizon: int) -> None:
        self._horizon = horizon
        self.chunks: dict[int, Words] = {}
        """Chunk n has the ids from number n * CHUNK on."""
        self._saved: dict[int, bytes] = {}
        """The chunks' records. The last may lack ids, which are then in the increments."""
        self._increments: list[bytes] = []
        self._saved_count = 0
        self._sorted: tuple[Words, Ints] | None = None
        self._since_sorted: dict[int, int] = {}

    def repeats(self, hashes: NDArray[Any]) -> Bools:
        """Notes them too. A hash of 0 stands for no id."""
        found, rows = np.zeros(len(hashes), np.bool_), np.flatnonzero(hashes)
        if not len(rows):
            return found
        if self._sorted is None or len(self._since_sorted) > max(self._horizon // 16, CHUNK):
            self._sorted, self._since_sorted = self._sort(), {}
        (known, numbers), own, first = self._sorted, hashes[rows], self._count()
        places = np.searchsorted(known, own, "right") - 1
        lasts = np.where(known[places] == own, numbers[places], -1).tolist()
        for index, key in enumerate(own.tolist()):
            lasts[index] = self._since_sorted.get(key, lasts[index])
            self._since_sorted[key] = first + index
        found[rows] = lasts >= np.maximum(first + np.arange(len(rows)) - self._horizon, 0)
        self._append(own)
        return found

    def save(self, by_increments: bool) -> dict[Place, bytes]:
        """Its records. With `by_increments`, the ids that are new to the last chunk get a record
        of their own, so that a commit need not write the older ones again."""
        last, start = divmod(self._saved_count, CHUNK)
        count, most = self._count(), MOST_INCREMENTS if by_increments else 0
        if count > self._saved_count:
            if start and count // CHUNK == last and len(self._increments) < most:
                self._increments.append(seal(Chunk(self.chunks[last][start:])))
            else:
                self._increments = []
                self._saved.pop(last, None)
            self._saved_count = count
        records = dict[Place, bytes]()
        for number, hashes in self.chunks.items():
            self._saved[number] = self._saved.get(number) or seal(Chunk(hashes))
            records["ids", number] = self._saved[number]
        return records | {("new_ids", n): own for n, own in enumerate(self._increments)}

    def load(self, records: Mapping[Place, bytes], earlier: RecentIds | None) -> None:
        """A full chunk that the `earlier` self had is not decoded again."""
        for (kind, number), sealed in sorted(records.items()):
            if kind == "new_ids":
                self._increments.append(sealed)
                continue
            self._saved[number] = sealed
            is_known = earlier and earlier._saved.get(number) is sealed
            if earlier and is_known and number < earlier._saved_count // CHUNK:
                self.chunks[number] = earlier.chunks[number]
            else:
                self.chunks[number] = unseal(sealed, Chunk).hashes
        if self._increments:
            self._append(np.concatenate([unseal(own, Chunk).hashes for own in self._increments]))
        self._saved_count = self._count()

    def _count(self) -> int:
        last = max(self.chunks, default=0)
        return last * CHUNK + len(self.chunks.get(last, ()))

    def _sort(self) -> tuple[Words, Ints]:
        """With a 0 in front, so that every search finds a place."""
        order = sorted(self.chunks)
        hashes = np.concatenate([np.zeros(1, np.uint64), *(self.chunks[n] for n in order)])
        places = np.argsort(hashes, kind="stable")
        return hashes[places], places - 1 + CHUNK * min(order, default=0)

    def _append(self, hashes: Words) -> None:
        while len(hashes):
            number, filled = divmod(self._count(), CHUNK)
            head, hashes = hashes[: CHUNK - filled], hashes[CHUNK - filled :]
            self.chunks[number] = np.concatenate([self.chunks.get(number, head[:0]), head])
        oldest = (self._count() - self._horizon) // CHUNK
        for number in range(min(self.chunks), oldest):
            del self.chunks[number]
            self._saved.pop(number, None)

"""The ids of a partition's latest reports, so that one that is sent again counts once."""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from hushstream.operators.arrays import Bools, Ints, Words

CHUNK = 2048  # Ids in one record of a snapshot. A full one is never written again.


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
        self.saved: dict[int, bytes] = {}
        """Of the chunks that have not changed since."""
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
            self.saved.pop(number, None)
        oldest = (self._count() - self._horizon) // CHUNK
        for number in range(min(self.chunks), oldest):
            del self.chunks[number]
            self.saved.pop(number, None)

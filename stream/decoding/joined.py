"""Messages or lines that stay in one piece, to be read with no Python object for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushstream.operators.arrays import Ints


class Joined(Sequence[bytes]):
    """The parts of `text` between its `bounds`, from 0 to its length. A slice has no step."""

    def __init__(self, text: bytes, bounds: Ints) -> None:
        self.text, self.bounds, self.lengths = text, bounds, np.diff(bounds)
        self.data: NDArray[np.uint8] = np.frombuffer(text, np.uint8)

    @classmethod
    def of(cls, parts: Sequence[bytes]) -> Joined:
        if isinstance(parts, Joined):
            return parts
        text, bounds = b"".join(parts), np.zeros(len(parts) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, parts), np.int64, len(parts)), out=bounds[1:])
        (joined := cls(text, bounds))._parts = parts
        return joined

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(rows := range(len(self))[index], range):
            return self.text[self.bounds[rows] : self.bounds[rows + 1]]
        bounds = self.bounds[rows.start : rows.stop + 1]
        return Joined(self.text[bounds[0] : bounds[-1]], bounds - bounds[0])

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._parts)

    @cached_property
    def _parts(self) -> Sequence[bytes]:
        bounds = self.bounds.tolist()
        return list(map(self.text.__getitem__, map(slice, bounds, bounds[1:])))

"""Splits a file or a pipe into lines, for the formats that are text."""

import io
import itertools
import os
import select
import time
from array import array
from collections.abc import Callable, Iterator
from typing import IO, cast

import numpy as np

from ..decoding.batch import LONGEST_MESSAGE
from ..decoding.joined import Joined
from ..errors import InputError

BUFFER_BYTES, MOST_BLOCK_BYTES = 2**16, 2**24
PIPE_SECONDS = 0.1  # The longest that a block waits for a slow pipe.
# Bytes with no event in them. A blank line counts for 100 more.
LONGEST_GAP = 101 * LONGEST_MESSAGE


class LineReader:
    """Reads the lines of a stream in bounded memory. Each ends in a line feed, even the last.

    A line of over `longest` bytes may lose its middle, but stays too long. `recode` is applied
    to each piece of the stream, and to an empty one at the end.
    """

    def __init__(
        self,
        stream: IO[bytes],
        name: str,
        longest: int = LONGEST_MESSAGE,
        recode: Callable[[bytes], bytes] = bytes,
    ) -> None:
        self._stream, self._name = cast(io.BufferedReader, stream), name
        self._longest, self._recode = longest, recode
        self._can_wait = not stream.seekable() and os.name == "posix"
        self._unended, self._has_ended = b"", False
        self._waiting, self._bounds = bytearray(), array("q", [0])
        """The lines that have been read. The buffer never shrinks, as fresh memory is slow."""
        self.lines_taken = self.bytes_read = self._unended_bytes = self._blank_bytes = 0

    def blocks(self, size: int) -> Iterator[Joined]:
        """Take `size` lines at a time: fewer if they are long, and from a quiet pipe none."""
        while True:
            due, full_at = time.monotonic() + PIPE_SECONDS, self.bytes_read + MOST_BLOCK_BYTES
            while self._count < size and self.bytes_read < full_at and self._is_ready(due):
                self._read()
            if self._has_ended and not self._count:
                return
            yield self.take(size)

    def upcoming(self) -> Iterator[bytes]:
        """Look at the next lines without taking them, however long they take to come."""
        for index in itertools.count():
            while index == self._count:
                if self._has_ended:
                    return
                self._read()
            yield bytes(self._waiting[self._bounds[index] : self._bounds[index + 1]])

    def take(self, most: int) -> Joined:
        """Take some of the lines that have been read."""
        bounds, most = np.array(self._bounds, np.int64), min(most, self._count)
        cut, end = bounds[most], bounds[-1]
        lines = Joined(bytes(memoryview(self._waiting)[:cut]), bounds[: most + 1])
        self._waiting[: end - cut] = self._waiting[cut:end]
        self._bounds = array("q", (bounds[most:] - cut).tobytes())
        self.lines_taken += len(lines)
        return lines

    def rewind(self) -> None:
        """Move a file back to just after the latest block, for others to read on from there."""
        self._stream.seek(-self._bounds[-1] - self._unended_bytes, os.SEEK_CUR)
        self._bounds, self._unended, self._unended_bytes = array("q", [0]), b"", 0

    @property
    def _count(self) -> int:
        return len(self._bounds) - 1

    def _is_ready(self, due: float) -> bool:
        """Wait until `due` for more of a pipe. Its first bytes are buffered already."""
        if self._has_ended or not (self._can_wait and self.bytes_read):
            return not self._has_ended
        return bool(select.select([self._stream], [], [], max(due - time.monotonic(), 0))[0])

    def _read(self) -> None:
        piece = self._stream.read1(BUFFER_BYTES)
        text, self._has_ended = self._recode(piece), not piece
        held = self._unended + text
        whole = held.rfind(b"\n") + 1
        rest = held[whole:]
        lines = held + b"\n" if rest and self._has_ended else memoryview(held)[:whole]
        (feeds,), start = (np.frombuffer(lines, np.uint8) == ord("\n")).nonzero(), self._bounds[-1]
        self._waiting[start : start + len(lines)] = lines
        self._bounds.frombytes(np.add(feeds, start + 1, dtype=np.int64).tobytes())
        self._unended = rest[: self._longest + 2]
        self._unended_bytes = len(rest) if whole else self._unended_bytes + len(text)
        self.bytes_read += len(text)
        self._refuse_long_gap(text)

    def _refuse_long_gap(self, text: bytes) -> None:
        number, blank = self.lines_taken + self._count, text[len(text.rstrip()) :]
        earlier = self._blank_bytes if blank == text else 0
        self._blank_bytes = earlier + len(blank) + 100 * blank.count(b"\n")
        if self._unended_bytes > LONGEST_GAP:
            problem = f"line {number + 1} does not end; the limit is 1 MB a line"
            raise InputError(f"{self._name}: {problem}")
        if self._blank_bytes > LONGEST_GAP:
            raise InputError(f"{self._name}: up to line {number}, over a million lines are blank")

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
        self._waiting, self._unended, self._has_ended = bytearray(), b"", False
        self._ends = array("q")
        """Where each of the waiting lines ends."""
        self.lines_taken = self.bytes_read = self._unended_bytes = self._blank_bytes = 0

    def blocks(self, size: int) -> Iterator[Joined]:
        """Take `size` lines at a time: fewer if they are long, and from a quiet pipe none."""
        while True:
            due, full_at = time.monotonic() + PIPE_SECONDS, self.bytes_read + MOST_BLOCK_BYTES
            while len(self._ends) < size and self.bytes_read < full_at and self._is_ready(due):
                self._read()
            if self._has_ended and not self._waiting:
                return
            yield self.take(size)

    def upcoming(self) -> Iterator[bytes]:
        """Look at the next lines without taking them, however long they take to come."""
        for index in itertools.count():
            while index == len(self._ends):
                if self._has_ended:
                    return
                self._read()
            yield bytes(self._waiting[self._ends[index - 1] if index else 0 : self._ends[index]])

    def take(self, most: int) -> Joined:
        """Take some of the lines that have been read."""
        bounds = np.append(0, ends := np.array(self._ends, np.int64))[: most + 1]
        lines = Joined(bytes(memoryview(self._waiting)[: bounds[-1]]), bounds)
        del self._waiting[: bounds[-1]]
        self._ends = array("q", (ends[most:] - bounds[-1]).tobytes())
        self.lines_taken += len(lines)
        return lines

    def rewind(self) -> None:
        """Move a file back to just after the latest block, for others to read on from there."""
        ahead = len(self._waiting) + self._unended_bytes
        self._stream.seek(-ahead, os.SEEK_CUR)
        self._waiting, self._ends = bytearray(), array("q")
        self._unended, self._unended_bytes = b"", 0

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
        feeds = np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n")).astype(np.int64)
        self._ends.frombytes((feeds + (len(self._waiting) + 1)).tobytes())
        self._waiting += lines
        self._unended = rest[: self._longest + 2]
        self._unended_bytes = len(rest) if whole else self._unended_bytes + len(text)
        self.bytes_read += len(text)
        self._refuse_long_gap(text)

    def _refuse_long_gap(self, text: bytes) -> None:
        number, blank = self.lines_taken + len(self._ends), text[len(text.rstrip()) :]
        earlier = self._blank_bytes if blank == text else 0
        self._blank_bytes = earlier + len(blank) + 100 * blank.count(b"\n")
        if self._unended_bytes > LONGEST_GAP:
            problem = f"line {number + 1} does not end; the limit is 1 MB a line"
            raise InputError(f"{self._name}: {problem}")
        if self._blank_bytes > LONGEST_GAP:
            raise InputError(f"{self._name}: up to line {number}, over a million lines are blank")

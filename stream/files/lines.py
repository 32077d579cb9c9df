"""Splits a file or a pipe into lines, for the formats that are text."""

import io
import itertools
import os
import select
import time
from collections.abc import Callable, Iterator
from typing import IO, cast

from ..decoding.batch import LONGEST_MESSAGE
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
        self._waiting, self._unended, self._has_ended = list[bytes](), b"", False
        self.lines_taken = self.bytes_read = self._unended_bytes = self._blank_bytes = 0

    def blocks(self, size: int) -> Iterator[list[bytes]]:
        """Take `size` lines at a time: fewer if they are long, and from a quiet pipe none."""
        while True:
            due, full_at = time.monotonic() + PIPE_SECONDS, self.bytes_read + MOST_BLOCK_BYTES
            while len(self._waiting) < size and self.bytes_read < full_at and self._is_ready(due):
                self._read()
            if self._has_ended and not self._waiting:
                return
            yield self.take(size)

    def upcoming(self) -> Iterator[bytes]:
        """Look at the next lines without taking them, however long they take to come."""
        for index in itertools.count():
            while index == len(self._waiting):
                if self._has_ended:
                    return
                self._read()
            yield self._waiting[index]

    def take(self, most: int) -> list[bytes]:
        """Take some of the lines that have been read."""
        lines, self._waiting[:most] = self._waiting[:most], []
        self.lines_taken += len(lines)
        return lines

    def rewind(self) -> None:
        """Move a file back to just after the latest block, for others to read on from there."""
        ahead = sum(map(len, self._waiting)) + self._unended_bytes
        self._stream.seek(-ahead, os.SEEK_CUR)
        self._waiting, self._unended, self._unended_bytes = [], b"", 0

    def _is_ready(self, due: float) -> bool:
        """Wait until `due` for more of a pipe. Its first bytes are buffered already."""
        if self._has_ended or not (self._can_wait and self.bytes_read):
            return not self._has_ended
        return bool(select.select([self._stream], [], [], max(due - time.monotonic(), 0))[0])

    def _read(self) -> None:
        piece = self._stream.read1(BUFFER_BYTES)
        text, self._has_ended = self._recode(piece), not piece
        lines = io.BytesIO(self._unended + text).readlines()
        rest = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        self._waiting += [*lines, rest + b"\n"] if rest and self._has_ended else lines
        self._unended = rest[: self._longest + 2]
        self._unended_bytes = len(rest) if lines else self._unended_bytes + len(text)
        self.bytes_read += len(text)
        self._refuse_long_gap(text)

    def _refuse_long_gap(self, text: bytes) -> None:
        number, blank = self.lines_taken + len(self._waiting), text[len(text.rstrip()) :]
        earlier = self._blank_bytes if blank == text else 0
        self._blank_bytes = earlier + len(blank) + 100 * blank.count(b"\n")
        if self._unended_bytes > LONGEST_GAP:
            problem = f"line {number + 1} does not end; the limit is 1 MB a line"
            raise InputError(f"{self._name}: {problem}")
        if self._blank_bytes > LONGEST_GAP:
            raise InputError(f"{self._name}: up to line {number}, over a million lines are blank")

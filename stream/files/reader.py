"""What the readers of all formats share."""

import io
import time
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import partial
from itertools import chain, islice, repeat, takewhile
from typing import IO, Any, AnyStr, Generic, Protocol, TypeVar, cast

from hushstream.operators.contract import Field
from hushstream.operators.errors import suggestion

from ..decoding.batch import LONGEST_MESSAGE, Batch, Reason, Rejection
from ..errors import InputError
from .pipe import Pipe

T = TypeVar("T")

BUFFER_BYTES = 2**16
PIPE_SECONDS = 0.1  # The longest that a batch waits for a slow pipe.
MOST_BATCH_VALUES, MOST_BATCH_BYTES = 2**22, 2**24
# Bytes with no event in them. A blank line counts for 100 more.
LONGEST_GAP = 101 * LONGEST_MESSAGE


class FileReader(Protocol):
    """Reads the events of one open file. Each file format has one."""

    def batches(self, size: int) -> Iterator[Batch]: ...

    def messages(self) -> Iterator[bytes | Rejection]:
        """Each event, with all of its fields, as a JSON object."""


class Lines(Generic[AnyStr]):
    """Numbered. One that is too long comes cut short, though still too long, and is never held."""

    def __init__(self, stream: IO[AnyStr], name: str, longest: int = LONGEST_MESSAGE) -> None:
        self.length_read = self.count = self._blanks = 0
        self._stream: IO[AnyStr] = stream
        self._name, self._limit = name, longest + 3
        raw = getattr(getattr(stream, "buffer", stream), "raw", None)
        self.pipe = raw if isinstance(raw, Pipe) else None
        self._pieces: Iterator[AnyStr] = takewhile(len, map(stream.readline, repeat(self._limit)))
        self._lines: Iterator[tuple[int, AnyStr]] = self._checked(self._pieces)

    def __iter__(self) -> Iterator[tuple[int, AnyStr]]:
        return self._lines

    def ready(self, most: int, seconds: float) -> int:
        """How many of these lines can be read without waiting for longer than this."""
        if self.pipe is None:
            return most
        if (buffered := self.pipe.line_ends - self.count) > 0:
            return min(buffered, most)
        return int(self.pipe.wait(seconds))

    def take(self: "Lines[bytes]", most: int) -> list[bytes]:
        """The lines that are buffered, or else the next one. Empty only at the end."""
        stream = cast(io.BufferedReader, self._stream)
        buffered = stream.peek(0)
        lines = list(islice(io.BytesIO(buffered[: buffered.rfind(b"\n") + 1]), most))
        if not lines or any(map(bytes.isspace, lines)):
            checked = self._checked(islice(self._pieces, len(lines) or 1))
            # The ending of a long line does not count towards the limit.
            return [line if line.isspace() else line.rstrip(b"\r\n") for _, line in checked]
        self.count, self._blanks = self.count + len(lines), 0
        self.length_read += len(stream.read(sum(map(len, lines))))
        return lines

    def _checked(self, pieces: Iterator[AnyStr]) -> Iterator[tuple[int, AnyStr]]:
        for line in pieces:
            number = self.count = self.count + 1
            self.length_read += len(line)
            self._blanks = self._blanks + 100 + len(line) if line.isspace() else 0
            if self._blanks > LONGEST_GAP:
                problem = f"up to line {number}, over a million lines are blank"
                raise InputError(f"{self._name}: {problem}")
            yield number, line
            skipped = 0
            while len(line) == self._limit and line[-1:] not in ("\n", b"\n"):
                line, skipped = next(chain(pieces, self._pieces), line[:0]), skipped + self._limit
                if skipped > LONGEST_GAP:
                    problem = f"line {number} does not end; the limit is 1 MB a line"
                    raise InputError(f"{self._name}: {problem}")


def in_chunks(
    items: Iterable[T] | Callable[[int], list[T]],
    size: int,
    width: int,
    lines: Lines[Any],
    read_ahead: Sequence[Sized] = (),
) -> Iterator[list[T]]:
    """From items, or a function that takes some. Wide events and long lines come in shorter
    chunks, to bound memory. So do those of a slow pipe, and a quiet one gives empty chunks.

    `read_ahead` has the queues of items that are no longer among the lines, but still to come.
    """
    take = items if callable(items) else partial(_taken, iter(items))
    size, has_ended = max(1, min(size, MOST_BATCH_VALUES // width)), False
    while not has_ended:
        chunk, full_at = list[T](), lines.length_read + MOST_BATCH_BYTES
        due = time.monotonic() + PIPE_SECONDS
        while lines.length_read < full_at and len(chunk) < size and not has_ended:
            count = lines.ready(size - len(chunk), max(due - time.monotonic(), 0))
            if not (count := count or int(any(read_ahead))):
                break
            chunk += (more := take(count))
            has_ended = not more
        if chunk or not has_ended:
            yield chunk


def _taken(items: Iterator[T], count: int) -> list[T]:
    return list(islice(items, min(count, 32)))  # Few, as each may be a megabyte.


def missing_columns(name: str, missing: Iterable[str], columns: Sequence[str]) -> InputError:
    """The columns that are there go unlisted: in a file with no header they would be data."""
    named = [f"{field!r}{suggestion(field, columns)}" for field in list(missing)[:10]]
    return InputError(f"{name}: no column named {', '.join(named)}")


def field_names(fields: Sequence[Field]) -> list[str]:
    return list(dict.fromkeys(field.name for field in fields if field.name))


def sendable(message: bytes, name: str, line: int) -> bytes | Rejection:
    too_long = len(message) > LONGEST_MESSAGE
    return Rejection(name, "line", line, Reason.TOO_LONG) if too_long else message

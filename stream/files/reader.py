"""What the readers of all formats share."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any, AnyStr, Generic, Protocol, TypeVar

from hushstream.operators.contract import Field
from hushstream.operators.errors import suggestion

from ..decoding.batch import LONGEST_MESSAGE, Batch, Reason, Rejection
from ..errors import InputError

T = TypeVar("T")

MOST_BATCH_VALUES, MOST_BATCH_BYTES = 2**22, 2**24
LONGEST_GAP = (
    101 * LONGEST_MESSAGE
)  # Bytes with no event in them. A blank line counts for 100 more.


class Reader(Protocol):
    def batches(self, size: int) -> Iterator[Batch]: ...

    def messages(self) -> Iterator[bytes | Rejection]:
        """Each event, with all of its fields, as a JSON object."""


class Lines(Generic[AnyStr]):
    """Numbered. One that is too long comes cut short, though still too long, and is never held."""

    def __init__(self, stream: IO[AnyStr], name: str, longest: int = LONGEST_MESSAGE) -> None:
        self.length_read = 0
        self._lines: Iterator[tuple[int, AnyStr]] = self._read(stream, name, longest + 3)

    def __iter__(self) -> Iterator[tuple[int, AnyStr]]:
        return self._lines

    def _read(self, stream: IO[AnyStr], name: str, limit: int) -> Iterator[tuple[int, AnyStr]]:
        number = blanks = 0
        while line := stream.readline(limit):
            number, self.length_read = number + 1, self.length_read + len(line)
            blanks = blanks + 100 + len(line) if line.isspace() else 0
            if blanks > LONGEST_GAP:
                raise InputError(f"{name}: up to line {number}, over a million lines are blank")
            yield number, line
            skipped = 0
            while len(line) == limit and line[-1:] not in ("\n", b"\n"):
                line, skipped = stream.readline(limit), skipped + limit
                if skipped > LONGEST_GAP:
                    raise InputError(
                        f"{name}: line {number} does not end; the limit is 1 MB a line"
                    )


def in_chunks(items: Iterable[T], size: int, width: int, lines: Lines[Any]) -> Iterator[list[T]]:
    """Wide events and long lines come in shorter chunks, to bound memory."""
    iterator, size = iter(items), max(1, min(size, MOST_BATCH_VALUES // width))
    while True:
        chunk, full_at = list[T](), lines.length_read + MOST_BATCH_BYTES
        while lines.length_read < full_at and (
            more := list(islice(iterator, min(16, size - len(chunk))))
        ):
            chunk += more
        if not chunk:
            return
        yield chunk


def missing_columns(name: str, missing: Iterable[str], columns: Sequence[str]) -> InputError:
    """The columns that are there go unlisted: in a file with no header they would be data."""
    named = [f"{field!r}{suggestion(field, columns)}" for field in list(missing)[:10]]
    return InputError(f"{name}: no column named {', '.join(named)}")


def field_names(fields: Sequence[Field]) -> list[str]:
    return list(dict.fromkeys(field.name for field in fields))


def sendable(message: bytes, name: str, line: int) -> bytes | Rejection:
    too_long = len(message) > LONGEST_MESSAGE
    return Rejection(name, "line", line, Reason.TOO_LONG) if too_long else message

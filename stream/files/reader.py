"""What the readers of all formats share."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, AnyStr, Protocol, TypeVar

from hushstream.operators.contract import Field
from hushstream.operators.errors import suggestion

from ..decoding.batch import LONGEST_MESSAGE, Batch, Reason, Rejection
from ..errors import InputError

T = TypeVar("T")

MOST_BATCH_VALUES = 2**22  # Wide events come in shorter batches, to bound memory.
LONGEST_SKIPPED_LINE = 100  # In units of the longest message. Past it, the file has no lines.


class Reader(Protocol):
    def batches(self, size: int) -> Iterator[Batch]: ...

    def messages(self) -> Iterator[bytes | Rejection]:
        """Each event, with all of its fields, as a JSON object."""


def numbered_lines(stream: IO[AnyStr], name: str) -> Iterator[tuple[int, AnyStr]]:
    """A line that is too long comes cut short, though still too long, so it is never held whole."""
    limit, number = LONGEST_MESSAGE + 3, 0
    while line := stream.readline(limit):
        number += 1
        yield number, line
        pieces = 0
        while len(line) == limit and line[-1:] not in ("\n", b"\n"):
            line, pieces = stream.readline(limit), pieces + 1
            if pieces == LONGEST_SKIPPED_LINE:
                raise InputError(f"{name}: line {number} does not end; the limit is 1 MB a line")


def in_chunks(items: Iterable[T], size: int, width: int) -> Iterator[list[T]]:
    iterator, size = iter(items), max(1, min(size, MOST_BATCH_VALUES // width))
    while chunk := list(islice(iterator, size)):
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

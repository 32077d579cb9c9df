"""What the readers of all formats share."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from hushstream.operators.contract import Field
from hushstream.operators.errors import suggestion

from ..decoding.batch import LONGEST_MESSAGE, Batch, Reason, Rejection
from ..errors import InputError
from ..pipeline.slicing.filtering import CHANGE, Mark

MOST_BATCH_VALUES = 2**22


class FileReader(Protocol):
    """Reads the events of one open file. Each file format has one."""

    name: str

    def batches(self, size: int) -> Iterator[Batch]:
        """The pipeline's fields, for up to `size` events at a time."""

    def messages(self) -> Iterator[bytes | Rejection]:
        """Each event, with all of its fields, as a JSON object."""


def bounded_size(size: int, width: int) -> int:
    """The batch size for events of `width` values: smaller for wide ones, to bound memory."""
    return max(1, min(size, MOST_BATCH_VALUES // width))


def missing_columns(name: str, missing: Iterable[str], columns: Sequence[str]) -> InputError:
    """The error for missing columns. It lists no others, as with no header they would be data."""
    named = [f"{field!r}{suggestion(field, columns)}" for field in list(missing)[:10]]
    return InputError(f"{name}: no column named {', '.join(named)}")


def field_names(fields: Sequence[Field]) -> list[str]:
    return list(
        dict.fromkeys(field.name for field in fields if field != CHANGE and type(field) is not Mark)
    )


def sendable(message: bytes, name: str, line: int) -> bytes | Rejection:
    too_long = len(message) > LONGEST_MESSAGE
    return Rejection(name, "line", line, Reason.TOO_LONG) if too_long else message

"""CSV and its kin, with a comma, a tab, a semicolon or a bar between cells."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import IO

import msgspec

from hushstream.operators.contract import Field

from ..decoding.batch import LONGEST_MESSAGE, Batch, Reason, Rejection
from ..decoding.values import read_values
from ..errors import InputError
from ..pipeline.sections import InputSection
from .header import find_header
from .reader import field_names, in_chunks, numbered_lines, sendable

SWAPPED_MARKS = str.maketrans(",.", ".,")
WITH_COMMA = re.compile(r"\s*[-+]?[0-9.]*,[0-9]+([eE][-+]?[0-9]+)?\s*")
PLAIN_NUMBER = re.compile(r"(-?[1-9][0-9]{0,14}|0)|-?(0|[1-9][0-9]*)\.[0-9]*[1-9]")


class Delimited:
    def __init__(
        self, stream: IO[bytes], name: str, fields: Sequence[Field], settings: InputSection
    ) -> None:
        self.name, self.fields, self.decimal = name, fields, settings.decimal
        # A byte that is not text spoils only the cell that it is in.
        self._text = io.TextIOWrapper(stream, settings.encoding, errors="replace")
        self._lines = numbered_lines(self._text, name)
        self._put_back: deque[tuple[int, str]] = deque()
        csv.field_size_limit(LONGEST_MESSAGE)
        self.separator, self.header = find_header(self._lines, field_names(fields), name)
        self.positions = {column: position for position, column in enumerate(self.header)}

    def batches(self, size: int) -> Iterator[Batch]:
        width = len(self.header) + sum(field.length or 0 for field in self.fields)
        for chunk in in_chunks(self._rows(), size, width):
            rows, rejections, gaps = list[list[str]](), [], []
            for number, row in chunk:
                if isinstance(row, Reason):
                    rejections.append(Rejection(self.name, "line", number, row))
                    gaps.append(len(rows))
                else:
                    rows.append(row)
            columns = {field: read_values(field, self._cells(rows, field)) for field in self.fields}
            yield Batch(len(rows), columns, rejections, gaps=gaps)

    def messages(self) -> Iterator[bytes | Rejection]:
        for number, row in self._rows():
            if isinstance(row, Reason):
                yield Rejection(self.name, "line", number, row)
                continue
            event = dict(zip(self.header, row, strict=True))
            event |= {field.name: self._cells([row], field)[0] for field in self.fields}
            message = msgspec.json.encode({name: _as_json(cell) for name, cell in event.items()})
            yield sendable(message, self.name, number)

    def _cells(self, rows: Sequence[list[str]], field: Field) -> list[str]:
        """A field's cells, with a point as the decimal mark."""
        position = self.positions[field.name]
        cells = [row[position] for row in rows]
        if field.kind == "category" or field.length or self.decimal == ".":
            return cells
        if self.decimal == ",":
            return [cell.translate(SWAPPED_MARKS) for cell in cells]
        if (
            self.separator != ","
            and "," in "".join(cells)
            and any(map(WITH_COMMA.fullmatch, cells))
        ):
            raise InputError(
                f"{self.name}: {field.name!r} has a number with a comma in it; "
                'set [input] decimal = "," if that is the decimal mark, or "." to skip such values'
            )
        return cells

    def _rows(self) -> Iterator[tuple[int, list[str] | Reason]]:
        """Each row with its line number. A bad row costs only its first line: what an unclosed
        quote swallowed is read again."""
        separator, width, taken = self.separator, len(self.header), list[tuple[int, str]]()

        def feed() -> Iterator[str]:
            while line := self._put_back.popleft() if self._put_back else next(self._lines, None):
                taken.append(line)
                yield line[1]

        def new_reader() -> Iterator[list[str]]:
            return csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True)

        reader = new_reader()
        while True:
            taken.clear()
            try:
                row: list[str] | Reason = next(reader)
            except StopIteration:
                return
            except csv.Error:
                row = Reason.BAD_QUOTING
            number, line = taken[0]
            # Lines that are each a whole row were joined by two stray quotes, not by one cell.
            if len(taken) > 1 and all(0 < text.count(separator) == width - 1 for _, text in taken):
                row = Reason.BAD_QUOTING
            if len(line) > LONGEST_MESSAGE + 1:
                row = Reason.TOO_LONG
            elif not line.strip(separator + " \t\n"):
                continue
            elif isinstance(row, list) and len(row) != width:
                row = Reason.RAGGED_ROW
            if isinstance(row, Reason):
                self._put_back.extendleft(reversed(taken[1:]))
                reader = new_reader()
            if row is Reason.BAD_QUOTING and separator == "\t" and line.count("\t") == width - 1:
                row = line.rstrip("\n").split("\t")  # Many writers of TSV quote nothing.
            yield number, row


def _as_json(cell: str) -> object:
    """A number only where that loses nothing of the text: `007` and `1.10` may be labels."""
    return msgspec.Raw(cell) if PLAIN_NUMBER.fullmatch(cell) else cell or None

"""CSV and its kin, with a comma, a tab, a semicolon or a bar between cells."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO

import msgspec

from hushstream.operators.contract import Field

from ..decoding.batch import LONGEST_MESSAGE, Batch, Reason, Rejection
from ..decoding.values import read_values
from ..errors import InputError
from .reader import field_names, in_chunks, missing_columns, numbered_lines

SEPARATORS = ",\t;|"
HEADER_SEARCH_LINES = 20
PLAIN_NUMBER = re.compile(r"(-?[1-9][0-9]{0,14}|0)|-?(0|[1-9][0-9]*)\.[0-9]*[1-9]")


class Delimited:
    def __init__(
        self, stream: IO[bytes], name: str, fields: Sequence[Field], encoding: str
    ) -> None:
        self.name, self.fields = name, fields
        # A byte that is not text spoils only the cell that it is in.
        self._text = io.TextIOWrapper(stream, encoding, errors="replace")
        self._lines = numbered_lines(self._text, name)
        self._put_back: deque[tuple[int, str]] = deque()
        csv.field_size_limit(LONGEST_MESSAGE)
        self.separator, self.header = self._find_header()

    def batches(self, size: int) -> Iterator[Batch]:
        positions = {name: self.header.index(name) for name in field_names(self.fields)}
        for chunk in in_chunks(self._rows(), size, len(self.header)):
            rows = [row for row in chunk if isinstance(row, list)]
            rejections = [row for row in chunk if isinstance(row, Rejection)]
            cells = {name: [row[position] for row in rows] for name, position in positions.items()}
            columns = {field: read_values(field, cells[field.name]) for field in self.fields}
            yield Batch(len(rows), columns, rejections)

    def messages(self) -> Iterator[bytes | Rejection]:
        for row in self._rows():
            if isinstance(row, Rejection):
                yield row
            else:
                yield msgspec.json.encode(dict(zip(self.header, map(_as_json, row), strict=True)))

    def _find_header(self) -> tuple[str, list[str]]:
        """The first early line that holds every field under one of the separators."""
        needed = field_names(self.fields)
        wanted, nearest_miss, best = set(needed), [""], (-1, 0)
        for _, line in islice(self._lines, HEADER_SEARCH_LINES):
            if "\0" in line:
                raise InputError(
                    f"{self.name}: not plain text; if it is UTF-16, set [input] encoding"
                )
            for separator in sorted(SEPARATORS, key=line.count, reverse=True):
                cells = _cells(line.lstrip("\ufeff")[:LONGEST_MESSAGE], separator)
                if wanted <= set(cells):
                    if repeated := [
                        cell for cell in cells if cell in wanted and cells.count(cell) > 1
                    ]:
                        raise InputError(f"{self.name}: two columns are named {repeated[0]!r}")
                    return separator, cells
                if (rank := (len(wanted.intersection(cells)), len(cells))) > best:
                    nearest_miss, best = cells, rank
        if best[0] < 0:
            raise InputError(f"{self.name}: the file is empty")
        unread = [cell for cell in nearest_miss if cell not in wanted]
        raise missing_columns(self.name, [n for n in needed if n not in nearest_miss], unread)

    def _rows(self) -> Iterator[list[str] | Rejection]:
        """A bad row costs only its first line: what an unclosed quote swallowed is read again."""
        taken: list[tuple[int, str]] = []

        def feed() -> Iterator[str]:
            while (
                numbered := self._put_back.popleft() if self._put_back else next(self._lines, None)
            ):
                taken.append(numbered)
                yield numbered[1]

        width, blank = len(self.header), self.separator + " \t\n"
        while True:
            reader = csv.reader(
                feed(), delimiter=self.separator, skipinitialspace=True, strict=True
            )
            try:
                for row in reader:
                    if len(taken[0][1]) > LONGEST_MESSAGE + 1:
                        break
                    if taken[0][1].strip(blank):
                        if len(row) != width:
                            break
                        yield row
                    taken.clear()
                else:
                    return
                reason = Reason.RAGGED_ROW
            except csv.Error:
                reason = Reason.BAD_QUOTING
            (number, line), *swallowed = taken
            too_long = len(line) > LONGEST_MESSAGE + 1
            yield Rejection(self.name, "line", number, Reason.TOO_LONG if too_long else reason)
            self._put_back.extendleft(reversed(swallowed))
            taken.clear()


def _cells(line: str, separator: str) -> list[str]:
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    ]


def _as_json(cell: str) -> object:
    """A number only where that loses nothing of the text: `007` and `1.10` may be labels."""
    return msgspec.Raw(cell) if PLAIN_NUMBER.fullmatch(cell) else cell or None

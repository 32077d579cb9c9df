"""CSV and its kin, with a comma, a tab, a semicolon or a bar between cells."""

import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import csv

from hushstream.operators.arrays import Floats
from hushstream.operators.contract import Field

from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch, Rejection
from ..decoding.formats import ReadValues
from ..decoding.joined import Joined
from ..decoding.texts import Texts
from ..decoding.values import SURROGATE, read_array, read_values
from ..errors import InputError
from ..pipeline.sections import InputSection
from ..pipeline.slicing.filtering import marks_beside
from .dates import Dates
from .header import find_header
from .lines import MOST_BLOCK_BYTES, LineReader
from .numbers import Numbers
from .reader import bounded_size, field_names, sendable
from .recoding import SPARE_SEPARATOR, USABLE_SEPARATORS, Recoder
from .records import Block, RecordReader

NOT_AVAILABLE = {"na", "n/a", "#n/a", "?", "null", "nan"}
NO_NUMBER = ["", *NOT_AVAILABLE, *map(str.upper, NOT_AVAILABLE)]
EARLY_ROWS = 1000  # In which to look for the decimal mark.
PLAIN_NUMBER = re.compile(r"(-?[1-9][0-9]{0,14}|0)|-?(0|[1-9][0-9]*)\.[0-9]*[1-9]")


class CsvFile:
    """Reads a CSV or TSV file. pyarrow splits its records and converts its plain numbers."""

    def __init__(
        self,
        stream: IO[bytes],
        name: str,
        fields: Sequence[Field],
        settings: InputSection,
        dates: Dates,
        read_times: ReadValues | None = None,
    ) -> None:
        """Any `read_times` is given every time, and not only the distinct ones."""
        self._read_times, self._empty_rows = read_times, settings.empty_rows
        self.name, self.fields, self._dates, self._encoding = name, fields, dates, settings.encoding
        self._recoder = Recoder(settings.encoding, settings.separator)
        self._lines = LineReader(stream, name, recode=self._recoder.recode)
        upcoming = map(self._recoder.text, self._lines.upcoming())
        separator, self._header, span = find_header(upcoming, field_names(fields), name, settings)
        self._lines.take(span)
        self._separator = separator if separator in USABLE_SEPARATORS else SPARE_SEPARATOR
        places = {column: place for place, column in enumerate(self._header)}
        marks = [mark for mark in marks_beside(fields) if mark.name in places]
        self._places = {field: places[field.name] for field in (*fields, *marks)}
        self._numbers = Numbers(name, settings.decimal, separator)
        # A pipe may be slow, so no more is awaited than its first row.
        self._early_rows = bounded_size(EARLY_ROWS, len(self._header)) if stream.seekable() else 1

    def batches(self, size: int) -> Iterator[Batch]:
        places = set(self._places.values())
        texts = {place for field, place in self._places.items() if not _is_number(field)}
        for records, line_numbers, rejections in self._blocks(size):
            is_doubtful = self._numbers.doubts_points and b"." in _joined(records)
            numbers = set() if is_doubtful else places - texts
            cells = self._split(records, places - numbers, numbers)
            columns = {field: self._column(field, cells[at]) for field, at in self._places.items()}
            rejected = np.searchsorted(line_numbers, [r.position for r in rejections])
            gaps = (rejected - np.arange(len(rejected))).tolist()
            yield Batch(len(records) - len(rejections), columns, rejections, gaps=gaps)

    def messages(self) -> Iterator[bytes | Rejection]:
        names = list(map(_valid_text, self._header))
        for records, line_numbers, rejections in self._blocks(DEFAULT_BATCH_SIZE):
            yield from rejections
            cells = self._split(records, range(len(names)))
            columns = {place: self._texts(own) for place, own in cells.items()}
            columns |= {at: self._plain(field, columns[at]) for field, at in self._places.items()}
            rows = zip(*columns.values(), strict=True)
            for number, row in zip(compress(line_numbers.tolist(), records), rows, strict=True):
                message = msgspec.json.encode(dict(zip(names, map(_as_json, row), strict=True)))
                yield sendable(message, self.name, number)

    def _blocks(self, size: int) -> Iterator[Block]:
        """Blocks of records. The first are held back, to look in them for the decimal mark."""
        width = len(self._header) + sum(field.length or 0 for field in self.fields)
        reader = RecordReader(
            self._lines, self.name, self._separator, self._header, self._places, self._empty_rows
        )
        early, records = deque[Block](), list[bytes]()
        for block in (blocks := reader.blocks(bounded_size(size, width))):
            early.append(block)
            records += block.records[: self._early_rows - len(records)]
            if len(records) == self._early_rows or self._lines.bytes_read >= MOST_BLOCK_BYTES:
                break
        numbers = [place for field, place in self._places.items() if _is_number(field)]
        others = range(len(self._header) * (self._separator != ","))
        for places in numbers, others:
            columns = self._split(records, set(places[:100])).values() if places else ()
            sample = [cell for own in columns for cell in self._texts(own)]
            self._numbers.find_decimal(sample, is_needed=places is numbers)
        while early:
            yield early.popleft()
        yield from blocks

    def _split(
        self, records: Sequence[bytes], texts: Collection[int], numbers: Collection[int] = ()
    ) -> dict[int, Any]:
        """Arrow columns, by place: of bytes, or of floats where `numbers` has only plain ones."""
        decimal, places = self._numbers.decimal or ".", [*texts, *numbers]
        # Under a first row of fractions, pyarrow can infer no type but floats or text.
        fractions = self._separator.join([f'"0{decimal}5"'] * len(self._header)) + "\n"
        # pyarrow's threads can abort Python as it exits, if they still hold a buffer of Python's.
        (text := pa.BufferOutputStream()).write(fractions.encode())
        text.write(_joined(records))
        reading = csv.ReadOptions(
            use_threads=False, block_size=2**30, autogenerate_column_names=True
        )
        parsing = csv.ParseOptions(
            delimiter=self._separator, newlines_in_values=True, ignore_empty_lines=False
        )
        converting = csv.ConvertOptions(
            include_columns=[f"f{place}" for place in places],
            column_types={f"f{place}": pa.binary() for place in texts},
            null_values=NO_NUMBER,
            decimal_point=decimal,
        )
        try:  # `read_csv` would catch the program's signals while it runs.
            table = csv.open_csv(text.getvalue(), reading, parsing, converting).read_next_batch()
        except pa.ArrowInvalid:  # Its message quotes the row.
            raise InputError(f"{self.name}: pyarrow cannot split its rows") from None
        return dict(zip(places, table.slice(1).columns, strict=True))

    def _column(self, field: Field, cells: Any) -> Floats:
        if pa.types.is_floating(cells.type):
            numbers = read_array(field, cells.to_numpy(zero_copy_only=False))
            self._numbers.note_symbols(field.name, has_plain=bool((abs(numbers) > 0).any()))
            return numbers
        if self._read_times and field.kind == "time":
            return self._read_times(field, self._texts(cells))
        if field.kind == "time":
            with suppress(pa.ArrowInvalid):  # Some are no text.
                if (
                    seconds := self._dates.from_iso(field, Texts(cells.cast(pa.string())))
                ) is not None:
                    return seconds
        distinct = cells.cast(pa.binary()).dictionary_encode()
        values = read_values(field, self._plain(field, self._texts(distinct.dictionary)))
        return np.asarray(values[distinct.indices.to_numpy()])

    def _texts(self, cells: Any) -> Sequence[str]:
        """Decoded all at once, which is quicker. Recoding has left no carriage return in any."""
        return self._recoder.text(b"\r".join([*cells.to_pylist(), b""])).split("\r")[:-1]

    def _plain(self, field: Field, cells: Sequence[str]) -> Sequence[str]:
        """The cells with plain numbers, ISO dates and blank nulls, as `read_values` takes them."""
        if field.kind == "time":
            return self._dates.settled(field, cells)
        if field.kind in ("number", "yes_no"):
            return cells if field.length else self._numbers.plain(field.name, cells)
        if field.kind not in ("unit", "id") and SURROGATE.search("".join(cells)):
            problem = f'is not {self._encoding} text; set [input] encoding, as in "cp1252"'
            raise InputError(f"{self.name}: {field.name!r} {problem}")
        if field.kind == "label":
            return cells
        # CSV has no null, so these words stand for one, unless the pipeline lists them.
        null = {c for c in set(cells) if c.strip().lower() in NOT_AVAILABLE}
        null = {cell for cell in null if cell.strip() not in field.categories}
        return ["" if cell in null else cell for cell in cells] if null else cells


def _joined(records: Sequence[bytes]) -> bytes:
    return records.text if isinstance(records, Joined) else b"".join(records)


def _is_number(field: Field) -> bool:
    return field.kind == "number" and not field.length


def _as_json(cell: str) -> object:
    """A number only where that loses nothing of the text: `007` and `1.10` may be labels."""
    cell = cell.lstrip(" ")
    return msgspec.Raw(cell) if PLAIN_NUMBER.fullmatch(cell) else _valid_text(cell) or None


def _valid_text(cell: str) -> str:
    return cell if cell.isascii() else SURROGATE.sub("\ufffd", cell)

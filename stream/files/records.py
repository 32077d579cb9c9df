"""Finds the whole records of a CSV file, for pyarrow to split.

pyarrow takes a stray quote as it comes, keeps a quote that follows padding, and counts no lines.
So it is given only records that are well quoted and have as many cells as the header.
"""

import io
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hushstream.operators.arrays import Bools, Ints
from hushstream.operators.contract import Field

from ..decoding.batch import LONGEST_MESSAGE, Reason, Rejection
from ..decoding.joined import Joined
from ..decoding.values import read_values
from ..errors import InputError
from .lines import LineReader

log = logging.getLogger("hushstream")

# In these patterns, a comma stands for the separator. The first two are for pyarrow's RE2.
BLANK = rb"^[ \t,]*\n$"
WELL_QUOTED = rb'^(("[^"]*")+|[^",]*)(,(("[^"]*")+|[^",]*))*\n$'
CELL = rb' *+((?:"[^"]*+")++|(?!")[^,\n]*+)'  # A quote within an unquoted one is text.
LINE = rb'(?:%b,)*+(?:%b\n|(?P<open> *(?:"[^"]*+")*+"[^"]*))' % (CELL, CELL)

LONGEST_LINE = LONGEST_MESSAGE + len(b"\n")


class Block(NamedTuple):
    """Consecutive records of a CSV file, with their line numbers. A rejected record is empty."""

    records: Sequence[bytes]
    line_numbers: Ints
    rejections: list[Rejection]


class RecordReader:
    """Reads a CSV file's lines as whole records, and rejects the malformed ones.

    A bad record costs only its first line: what an unclosed quote swallowed is read again.
    """

    def __init__(
        self,
        lines: LineReader,
        name: str,
        separator: str,
        header: Sequence[str],
        places: Mapping[Field, int],
        empty_rows: str | None,
    ) -> None:
        """A row of only empty cells is refused, unless `empty_rows` says what it is."""
        self._empty_rows = empty_rows
        self._lines, self._name, self._separator = lines, name, separator.encode()
        self._numeric = {
            f: at for f, at in places.items() if f.kind in ("number", "yes_no") and not f.length
        }
        self._width, self._first_width = len(header), 0
        self._has_regular, self._overhangs = False, set[bool]()
        """Whether the cell past the header was filled, until some row has lacked one."""
        self._named_width = max(place for place, name in enumerate(header, 1) if name)
        mark = rb"\x%02x" % ord(separator)
        self._blank, self._well_quoted = BLANK.replace(b",", mark), WELL_QUOTED.replace(b",", mark)
        self._line = re.compile(LINE.replace(b",", mark))
        self._cell = re.compile((CELL + rb"[,\n]").replace(b",", mark))

    def blocks(self, size: int) -> Iterator[Block]:
        for block in self._lines.blocks(size):
            numbers = np.arange(-len(block), 0) + self._lines.lines_taken + 1
            begins_record, is_regular = self._classify(block)
            if is_regular.all():
                yield Block(block, numbers, [])
                continue
            lines, rejections = io.BytesIO(block.text).readlines(), []
            for index in np.flatnonzero(begins_record & ~is_regular).tolist():
                if not begins_record[index]:
                    continue
                rest = map(lines.__getitem__, range(index + 1, len(lines)))
                number, later = int(numbers[index]), chain(rest, self._lines.upcoming())
                record, span = self._mend(lines[index], later, number)
                if isinstance(record, Reason):
                    rejections.append(Rejection(self._name, "line", number, record))
                    record = b""
                elif span > 1:
                    begins_record[index + 1 : index + span] = False
                    self._lines.take(max(index + span - len(lines), 0))
                lines[index] = record
            records = lines if begins_record.all() else list(compress(lines, begins_record))
            yield Block(records, numbers[begins_record], rejections)

    def _classify(self, lines: Joined) -> tuple[Bools, Bools]:
        """Which lines are not blank, and which are records that pyarrow can take as they are."""
        data, starts, lengths = lines.data, lines.bounds[:-1], lines.lengths
        buffers = [None, pa.py_buffer(lines.bounds), pa.py_buffer(lines.text)]
        array = pa.Array.from_buffers(pa.large_binary(), len(lines), buffers)
        is_short, is_separator = lengths <= LONGEST_LINE, data == ord(self._separator)
        is_filled = (data[starts] > ord(" ")) & ~is_separator[starts]
        is_empty = np.zeros(len(lines), np.bool_)
        if not is_filled.all():
            is_filled = ~(is_short & np.asarray(pc.match_substring_regex(array, self._blank)))
            is_filled |= (is_empty := ~is_filled & self._may_be_events(lines))
        is_regular = is_short & is_filled & (bool(self._empty_rows) | ~is_empty)
        if self._separator == b" ":  # A run of spaces is one separator and padding.
            is_regular &= ~np.asarray(pc.match_substring_regex(array, "^ |  "))
        if b'"' in lines.text:
            is_quote = data == ord('"')
            is_regular &= np.asarray(pc.match_substring_regex(array, self._well_quoted))
            is_separator &= ~np.logical_xor.accumulate(is_quote & is_regular.repeat(lengths))
        small = np.min_scalar_type(lengths.max(initial=0))  # Wider sums are several times slower.
        separators = np.add.reduceat(is_separator.view(np.uint8), starts, dtype=small)
        is_regular &= separators == self._width - 1
        self._has_regular |= bool(is_regular.any())
        if not self._first_width:  # The first record goes to `_mend`, which notes its width.
            is_regular[np.flatnonzero(is_regular)[:1]] = False
        return is_filled, is_regular

    def _may_be_events(self, lines: Joined) -> Bools:
        """Even if blank. A spreadsheet's unused rows look just like events with no values."""
        if self._empty_rows == "ignore" or self._separator == b" ":
            return np.zeros(len(lines), np.bool_)
        separators = np.add.reduceat(lines.data == ord(self._separator), lines.bounds[:-1])
        return np.asarray(separators >= self._named_width - 1)

    def _mend(self, line: bytes, later: Iterator[bytes], number: int) -> tuple[bytes | Reason, int]:
        """The record that begins with an irregular line, and how many lines it spans."""
        if len(line) > LONGEST_LINE:
            return Reason.TOO_LONG, 1
        if not self._empty_rows and re.fullmatch(self._blank, line):
            raise InputError(
                f"{self._name}, line {number}: every cell is empty; set [input] empty_rows = "
                '"keep" if such rows are events with no values, or "ignore" if they are no events'
            )
        separator, width, lines = self._separator, self._width, self._record_lines(line, later)
        # Lines that are each a whole row may have been joined by two stray quotes.
        if len(lines) > 1 and all(0 < own.count(separator) == width - 1 for own in lines):
            if separator == b"\t":
                lines = []
            else:
                self._warn_if_row(lines[1].split(separator), number)
        if not lines:
            if separator != b"\t" or line.count(separator) != width - 1:
                return Reason.BAD_QUOTING, 1
            # Many writers of TSV quote nothing, so its quotes are text.
            return b'"%b"\n' % line[:-1].replace(b'"', b'""').replace(b"\t", b'"\t"'), 1
        cells = self._cell.findall(b"".join(lines))
        self._first_width = self._first_width or len(cells)
        self._check_overhang(cells, number)
        # Either the header or the rows may end in separators that the other lacks.
        fits = self._named_width <= len(cells) <= max(width, self._first_width)
        if not fits or not set(cells[width:]) <= {b"", b'""'}:
            return Reason.RAGGED_ROW, 1
        return separator.join((cells + [b""] * width)[:width]) + b"\n", len(lines)

    def _check_overhang(self, cells: Sequence[bytes], number: int) -> None:
        """A last cell that is only sometimes empty is a column, and no trailing separator."""
        if len(cells) == self._first_width == self._width + 1 and not self._has_regular:
            self._overhangs.add(cells[-1] not in (b"", b'""'))
        if len(self._overhangs) > 1:
            raise InputError(
                f"{self._name}, line {number}: its rows have one more cell than its header, and "
                "only some leave it empty; name every column, R's row names too, or mend this line"
            )

    def _record_lines(self, line: bytes, later: Iterator[bytes]) -> list[bytes]:
        """A line and those that its open quotes reach, or none if it is badly quoted."""
        lines, held, found = [line], 0, self._line.fullmatch(line)
        while found and found["open"]:
            more = next(later, None)
            if more is None or (held := held + len(more)) > LONGEST_MESSAGE:
                return []
            lines.append(more)
            found = self._line.fullmatch(b'"' + more)
        return lines if found else []

    def _warn_if_row(self, swallowed: list[bytes], number: int) -> None:
        values = [read_values(field, [swallowed[at]]) for field, at in self._numeric.items()]
        if values and not np.isnan(values).any():
            problem = "a quoted cell holds lines that look like rows; is a quote stray?"
            log.warning("%s, line %d: %s", self._name, number, problem)
            self._numeric = {}  # Once is enough.

"""Finds a delimited file's header: the first early line that holds every needed field."""

import csv
from collections.abc import Iterable, Sequence
from itertools import islice, product
from typing import NamedTuple

from hushstream.operators.spelling import usual_spelling

from ..decoding.batch import LONGEST_MESSAGE
from ..decoding.values import SURROGATE
from ..errors import InputError
from ..pipeline.sections import InputSection
from .reader import missing_columns

SEPARATORS = ",\t;|"
SEARCHED_LINES = 20


class Header(NamedTuple):
    """A CSV file's separator and column names, and how many lines come before its rows."""

    separator: str
    columns: list[str]
    """The names. Those that the pipeline needs are spelled as it spells them."""
    span: int


def find_header(
    lines: Iterable[str], needed: Sequence[str], name: str, settings: InputSection
) -> Header:
    csv.field_size_limit(LONGEST_MESSAGE)
    separators = settings.separator or SEPARATORS
    early = enumerate(islice(lines, SEARCHED_LINES), 1)
    if settings.columns:
        return _given_header(early, needed, name, list(settings.columns), separators)
    wanted, nearest_miss, best = set(needed), [""], (-1, 0)
    joined = ""
    for number, line in early:
        # A quoted name may hold the end of a line, unless the quote is a stray one in a title.
        readings = [joined + line, line] if joined else [line]
        joined = readings[0] * (readings[0].count('"') % 2)
        if "\0" in line:
            raise InputError(f"{name}: not plain text; if it is UTF-16, set [input] encoding")
        for text, separator in product(readings, sorted(separators, key=line.count, reverse=True)):
            if (columns := _columns(text, separator, wanted)) is None:
                continue
            found = [column for column in columns if column in wanted]
            if wanted == set(found):
                if len(found) > len(wanted):
                    repeated = next(column for column in found if found.count(column) > 1)
                    raise InputError(
                        f"{name}: two columns are named {repeated!r}, but for letter case at most; "
                        "spell it as the file does, or name them all in [input] columns"
                    )
                return Header(separator, columns, number)
            if (rank := (len(found), len(columns))) > best:
                nearest_miss, best = columns, rank
    if best[0] < 0:
        raise InputError(f"{name}: the file is empty")
    if SURROGATE.search("".join(nearest_miss)) and not "".join(needed).isascii():
        raise InputError(
            f'{name}: not {settings.encoding} text; set [input] encoding, as in "cp1252"'
        )
    present = set(nearest_miss)
    unread = [column for column in nearest_miss if column not in wanted]
    if not best[0]:
        # With no needed name in it the line may be data, and its cells sensitive. So offer only
        # those that are a field's name but for case and punctuation.
        spellings = {_letters(field) for field in wanted}
        unread = [column for column in unread if _letters(column) in spellings]
    error = missing_columns(name, [field for field in needed if field not in present], unread)
    raise error if best[0] else InputError(f"{error}; if it has no header, set [input] columns")


def _given_header(
    lines: Iterable[tuple[int, str]],
    needed: Sequence[str],
    name: str,
    columns: list[str],
    separators: str,
) -> Header:
    if missing := [field for field in needed if columns.count(field) != 1]:
        raise InputError(f"{name}: [input] columns must name {missing[0]!r} once")
    for number, line in lines:
        for separator in separators:
            if len(cells := _columns(line, separator, set(columns)) or []) != len(columns):
                continue
            is_header = set(needed) <= set(cells)
            if is_header and any(cells.index(field) != columns.index(field) for field in needed):
                raise InputError(f"{name}: its header has another order than [input] columns")
            return Header(separator, columns, number if is_header else 0)
    raise InputError(
        f"{name}: no early line has the {len(columns)} cells that [input] columns names"
    )


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _columns(line: str, separator: str, wanted: set[str]) -> list[str] | None:
    """A line's cells, or None if a quote is open. A field's name may differ from one in case."""
    lines = [line.lstrip("\ufeff")[: LONGEST_MESSAGE - 1], "\n"]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        cells = [cell.strip() for cell in next(reader)]
    except csv.Error:
        return None
    unmatched = {usual_spelling(name, True): name for name in sorted(wanted.difference(cells))}
    named = [c if c in wanted else unmatched.get(usual_spelling(c, True), c) for c in cells]
    return named if reader.line_num == 1 else None

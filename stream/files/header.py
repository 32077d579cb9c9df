"""Finds a delimited file's header: the first early line that holds every needed field."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ..decoding.batch import LONGEST_MESSAGE
from ..errors import InputError
from .reader import missing_columns

SEPARATORS = ",\t;|"
SEARCHED_LINES = 20


class Header(NamedTuple):
    separator: str
    columns: list[str]
    """Those that the pipeline needs are spelled as it spells them."""


def find_header(lines: Iterator[tuple[int, str]], needed: Sequence[str], name: str) -> Header:
    wanted, nearest_miss, best = set(needed), [""], (-1, 0)
    for _, line in islice(lines, SEARCHED_LINES):
        if "\0" in line:
            raise InputError(f"{name}: not plain text; if it is UTF-16, set [input] encoding")
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            columns = _columns(line, separator, wanted)
            found = [column for column in columns if column in wanted]
            if wanted == set(found):
                if len(found) > len(wanted):
                    repeated = next(column for column in found if found.count(column) > 1)
                    raise InputError(f"{name}: two columns are named {repeated!r}; rename one")
                return Header(separator, columns)
            if (rank := (len(found), len(columns))) > best:
                nearest_miss, best = columns, rank
    if best[0] < 0:
        raise InputError(f"{name}: the file is empty")
    present = set(nearest_miss)
    unread = [column for column in nearest_miss if column not in wanted]
    if not best[0]:
        # With no needed name in it the line may be data, and its cells sensitive. So offer only
        # those that are a field's name but for case and punctuation.
        spellings = {_letters(field) for field in wanted}
        unread = [column for column in unread if _letters(column) in spellings]
    raise missing_columns(name, [field for field in needed if field not in present], unread)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _columns(line: str, separator: str, wanted: set[str]) -> list[str]:
    """A column in another letter case stands in for a field that has no exact one."""
    text = line.lstrip("\ufeff")[:LONGEST_MESSAGE]
    row = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip() for cell in row]
    unmatched = {field.casefold(): field for field in sorted(wanted.difference(cells))}
    return [cell if cell in wanted else unmatched.get(cell.casefold(), cell) for cell in cells]

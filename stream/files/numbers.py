"""Numbers as a spreadsheet shows them: with a decimal comma, thousands, a currency or a percent."""

import re
from collections.abc import Iterable, Sequence

from ..errors import InputError

SWAPPED_MARKS = str.maketrans(",.", ".,")
FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # To ASCII.
# With a point as the decimal mark.
THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}(\.[0-9]*)?")
FRACTION = re.compile(r"[-+]?[0-9,]*\.[0-9]+([eE][-+]?[0-9]+)?")
SPACED_THOUSANDS = re.compile(r"(?<=[0-9])[\s'\u2019](?=[0-9]{3}(?![0-9]))")
SYMBOL = re.compile(r"%|[A-Z]{0,2}[$¢-¥\u20a0-\u20c0]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł")
NEGATIVE = re.compile(r"\(\s*(.+?)\s*\)|[-\u2212\u2013]\s*(.+)|(.+)[-\u2212]")
NOT_ZERO = re.compile("[1-9]")
BEYOND_PLAIN = re.compile(r"[^-+.0-9eE]|-$")


class Numbers:
    """Rewrites the formatted numbers of one CSV file as plain ones."""

    def __init__(self, name: str, decimal: str | None, separator: str) -> None:
        self._separator = separator
        self._name, self._marks, self._symbols = name, decimal or "", dict[str, set[str]]()

    @property
    def decimal(self) -> str | None:
        return self._marks if len(self._marks) == 1 else None

    @property
    def doubts_points(self) -> bool:
        """Whether a point may still mark thousands, as it does not where commas separate cells."""
        return not self.decimal and self._separator != ","

    def find_decimal(self, sample: Sequence[str], is_needed: bool) -> None:
        """Note which decimal marks some cells show, unless earlier cells showed any."""
        marks = "".join(mark for mark in ".," if not self._marks and _shows(mark, sample))
        # Beside semicolons, a point in a column that is not needed may be a date's or a version's.
        if is_needed or (marks, self._separator) != (".", ";"):
            self._marks = self._marks or marks

    def plain(self, column: str, cells: Sequence[str]) -> list[str]:
        """The cells as Python writes numbers. An ambiguous cell is an error, which quotes none."""
        if self.doubts_points:
            self._check_points(column, cells)
        odd = set(cells if self.decimal == "," else filter(BEYOND_PLAIN.search, cells))
        read = {cell: self._number(column, _bare(cell)) for cell in odd}
        numbers = (cell for cell, n in read.items() if n[-1:].isdigit() and NOT_ZERO.search(n))
        symbols = {"".join(SYMBOL.findall(cell.translate(FULL_WIDTH))) for cell in numbers}
        self.note_symbols(column, symbols, any(map(NOT_ZERO.search, set(cells) - odd)))
        return list(map(read.get, cells, cells))

    def note_symbols(self, column: str, shown: Iterable[str] = (), has_plain: bool = False) -> None:
        """Refuse a column in two units. `has_plain` says that a number but 0 had no symbol."""
        (symbols := self._symbols.setdefault(column, set())).update(shown, [""] * has_plain)
        if len(symbols - {""}) > 1 or symbols >= {"", "%"}:
            problem = "mixes currencies, or percents with other numbers"
            raise InputError(f"{self._name}: {column!r} {problem}")

    def _number(self, column: str, cell: str) -> str:
        cell = cell.translate(SWAPPED_MARKS) if self.decimal == "," else cell
        is_grouped = THOUSANDS.fullmatch(cell)
        if not self.decimal and "," in cell and (is_grouped or _shows(",", [cell])):
            raise self._ambiguous(column, "comma", ",", ".")
        return cell.replace(",", "") if is_grouped else cell

    def _check_points(self, column: str, cells: Sequence[str]) -> None:
        swapped = (_bare(cell).translate(SWAPPED_MARKS) for cell in cells if "." in cell)
        if _shows(".", cells):
            self._marks = self._marks or "."
        elif any(map(THOUSANDS.fullmatch, swapped)):
            raise self._ambiguous(column, "point", ".", ",")

    def _ambiguous(self, column: str, word: str, mark: str, other: str) -> InputError:
        return InputError(
            f"{self._name}: {column!r} has a number with a {word} in it; set [input] "
            f'decimal = "{mark}" if it is the decimal mark, or "{other}" if it marks thousands'
        )


def _bare(cell: str) -> str:
    """A cell with no symbol or space, and any minus in front. An accountant writes 0 as `$ -`."""
    text = SPACED_THOUSANDS.sub("", SYMBOL.sub("", cell.translate(FULL_WIDTH), 1)).strip()
    if negative := NEGATIVE.fullmatch(text):
        return "-" + "".join(negative.groups("")).strip()
    return "0" if text == "-" != cell.strip() else text


def _shows(mark: str, cells: Iterable[str]) -> bool:
    """Whether some number has this decimal mark, where it cannot mark thousands."""
    marked = (_bare(cell) for cell in cells if mark in cell and len(cell) < 100)
    return any(
        FRACTION.fullmatch(cell) and not THOUSANDS.fullmatch(cell.translate(SWAPPED_MARKS))
        for cell in (marked if mark == "." else (own.translate(SWAPPED_MARKS) for own in marked))
    )

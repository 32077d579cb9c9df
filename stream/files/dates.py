"""Settles, for a file's whole column, what no one time can: is the day or the month first?"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

from hushstream.operators.arrays import Floats
from hushstream.operators.contract import Field

from ..decoding.times import COMPACT_DATE, DAY_AND_MONTH, from_iso_texts
from ..decoding.values import read_values
from ..errors import InputError

ORDERS = ("%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d")
COUNT_OF_DAYS = re.compile(r"[1-6][0-9]{4}([.,][0-9]+)?")


class Dates:
    """Reads a file's times, with the one order of day and month that fits all of its dates.

    `column` reads a field's texts anew from the start. It is None for a pipe.
    """

    def __init__(self, name: str, column: Callable[[str], Iterable[str]] | None) -> None:
        self._name, self._column = name, column
        self._orders: Sequence[str] = ()
        """The orders that fit every date so far. There are none before the first time."""

    def read(self, field: Field, values: Sequence[Any]) -> Floats:
        seconds = self.from_iso(field, values)
        return read_values(field, self.settled(field, values)) if seconds is None else seconds

    def from_iso(self, field: Field, values: Sequence[Any]) -> Floats | None:
        """The times if all are in ISO 8601, which leaves no order to settle."""
        return from_iso_texts(field, values) if self._is_open(field, values) else None

    def settled(self, field: Field, values: Sequence[Any]) -> Sequence[Any]:
        """The values, with each date of day and month rewritten in ISO 8601."""
        if not self._is_open(field, values):
            return values
        texts = [value for value in values if isinstance(value, str)]
        if not (dates := _dates_in(texts)):
            return values
        if self._orders is ORDERS and self._column:
            dates |= _dates_in(self._column(field.name))
        dates = {date for date in dates if any(_iso(order, date) for order in ORDERS)}
        self._orders = [order for order in self._orders if all(_iso(order, d) for d in dates)]
        if len({tuple(_iso(order, date) for date in dates) for order in self._orders}) != 1:
            raise self._ambiguous(field)
        rewrite = partial(DAY_AND_MONTH.sub, lambda d: _iso(self._orders[0], _parts(d)) or "?")
        return [rewrite(value) if isinstance(value, str) else value for value in values]

    def _is_open(self, field: Field, values: Sequence[Any]) -> bool:
        """Whether these are times of no stated format. The file's first must not need one."""
        if field.kind != "time" or field.clock[0] or not values:
            return False
        self._orders = self._orders or self._check_first(field, str(values[0]).strip())
        return True

    def _check_first(self, field: Field, time: str) -> Sequence[str]:
        if COUNT_OF_DAYS.fullmatch(time):
            raise InputError(
                f"{self._name}: {field.name!r} may be a count of days; set [input] time_format to "
                '"days" (since 1970), "spreadsheet" (a spreadsheet\'s count of days) or "seconds"'
            )
        if COMPACT_DATE.fullmatch(time):
            raise self._ambiguous(field)
        return ORDERS

    def _ambiguous(self, field: Field) -> InputError:
        return InputError(
            f"{self._name}: {field.name!r} has a time that can be read in two ways, "
            'as with day or month first; set [input] time_format, as in "%d/%m/%Y"'
        )


def _dates_in(texts: Iterable[str]) -> set[str]:
    return {_parts(found) for found in map(DAY_AND_MONTH.search, texts) if found}


def _parts(date: re.Match[str]) -> str:
    return " ".join(date.group(1, 3, 4))


@lru_cache(2**15)
def _iso(order: str, date: str) -> str | None:
    with suppress(ValueError):
        return datetime.strptime(date, order).date().isoformat()
    return None

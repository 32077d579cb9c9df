"""`window`: tumbling windows in event time, each known by its number."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np

from hushstream.operators.arrays import Floats, Ints, mapped_ints
from hushstream.operators.contract import Field
from hushstream.operators.errors import suggestion

from ...errors import problem_at
from ..sections import DAY_ZERO, TIME_UNITS, InputSection

TIMESTAMP = Field("Kafka's timestamp", "time")
SPARE_WINDOWS = 16  # On each side of those shown, it may hold as many again, and this many more.
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
LONGEST = 366 * SECONDS["d"]
USUALLY_KEPT = 24
OFFSET_STEP = 900  # Time zones differ, and change, by multiples of this many seconds.
MONDAY = date(1970, 1, 5).toordinal()


class Clock:
    """Where an event's time is read from, and the zone in which it is shown."""

    def __init__(self, section: InputSection) -> None:
        self.zone = _zone(section.timezone or "UTC")
        if section.time_format and (problem := _format_problem(section.time_format)):
            raise problem_at("input.time_format", problem)
        clock = section.time_format or "", self.zone.key
        self.field = Field(section.time, "time", clock=clock) if section.time else TIMESTAMP


class Windows(Clock):
    """[input] window: which window a time falls in, and when each window starts."""

    def __init__(self, section: InputSection) -> None:
        parsed = re.fullmatch(r" *([0-9]{1,9}) *([smhdw]) *", section.window or "")
        if not parsed or not 0 < int(parsed[1]) * SECONDS[parsed[2]] <= LONGEST:
            raise problem_at(
                "input.window", 'must be like "30s", "15m", "6h", "1d" or "1w", up to 366d'
            )
        self._seconds = int(parsed[1]) * SECONDS[parsed[2]]
        self._days = self._seconds // SECONDS["d"] if parsed[2] in "dw" else 0
        super().__init__(section)
        reference = datetime(2026, 1, 1, tzinfo=self.zone)
        standard = (reference.utcoffset() or timedelta()) - (reference.dst() or timedelta())
        self._offset = standard.total_seconds()
        self.kept = section.keep_windows or USUALLY_KEPT
        self.most_held = self.kept + 2 * (self.kept + SPARE_WINDOWS)

    def numbers(self, seconds: Floats) -> Ints:
        if not self._days:
            return np.floor((seconds + self._offset) / self._seconds).astype(np.int64)
        return mapped_ints(self._number_at, np.floor(seconds / OFFSET_STEP).astype(np.int64))

    def _number_at(self, step: int) -> int:
        day = datetime.fromtimestamp(step * OFFSET_STEP, self.zone).toordinal()
        return (day - MONDAY) // self._days

    def start(self, number: int) -> str:
        if self._days:
            day = date.fromordinal(MONDAY + number * self._days)
            seconds = datetime.combine(day, time(), self.zone).timestamp()
        else:
            seconds = number * self._seconds - self._offset
        return datetime.fromtimestamp(seconds, self.zone).isoformat()


def _format_problem(pattern: str) -> str | None:
    example = datetime(2031, 11, 23, tzinfo=UTC)
    with suppress(ValueError, re.error):
        if (
            pattern in (*TIME_UNITS, *DAY_ZERO)
            or datetime.strptime(example.strftime(pattern), pattern).date() == example.date()
        ):
            return None
    units = ", ".join(f'"{unit}"' for unit in (*TIME_UNITS, *DAY_ZERO))
    return f'must be {units}, or a pattern with the whole date, like "%d/%m/%Y"'


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError, RecursionError):
        hint = suggestion(name, sorted(available_timezones()))
        raise problem_at(
            "input.timezone", f"{name!r} is not a name like Europe/Paris{hint}"
        ) from None

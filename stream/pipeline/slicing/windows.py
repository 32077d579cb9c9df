"""`window`: tumbling windows in event time, each known by its number."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np

from hushstream.operators.arrays import Floats, Ints, mapped_ints
from hushstream.operators.contract import Field
from hushstream.operators.durations import EXAMPLES, SECONDS, parse_duration
from hushstream.operators.errors import suggestion

from ...errors import problem_at
from ..sections import DAY_ZERO, MOST_WINDOWS, TIME_UNITS, InputSection

TIMESTAMP = Field("Kafka's timestamp", "time")
DEBEZIUM_TIME = re.compile(r"(^|\.|__|__source_)ts_[mun]s$")  # Its own, which are true instants.
SPARE_WINDOWS = 16  # On each side of those shown, it may hold as many again, and this many more.
UNITS = {"s": "second", "m": "minute", "h": "hour", "d": "day", "w": "week"}
LONGEST = 366 * SECONDS["d"]
USUALLY_KEPT = 24
OFFSET_STEP = 900  # Time zones differ, and change, by multiples of this many seconds.
STEPS = ("1w", "1d", "6h", "3h", "1h", "15m", "5m", "1m", "10s", "1s")
STEPS_PER_HALF_LIFE = 7  # So rounding a time changes an event's weight by under a tenth.
MONDAY = date(1970, 1, 5).toordinal()


class Clock:
    """Where an event's time is read from, and the zone in which it is shown."""

    def __init__(self, section: InputSection) -> None:
        self.zone = _zone(section.timezone or "UTC", "input.timezone")
        if section.time_format and (problem := _format_problem(section.time_format)):
            raise problem_at("input.time_format", problem)
        if stored := section.database_timezone or "":
            _zone(stored, "input.database_timezone")
        name, clock = section.time or "", (section.time_format or "", self.zone.key)
        stored = "" if DEBEZIUM_TIME.search(name) else stored
        self.field = Field(name, "time", clock=clock, database_zone=stored) if name else TIMESTAMP


class Windows(Clock):
    """Which window a time falls in, and when each window starts. `length` is the setting `key`."""

    def __init__(self, section: InputSection, length: str, key: str) -> None:
        duration = parse_duration(length)
        if not duration or duration.seconds > LONGEST:
            raise problem_at(key, f"must be like {EXAMPLES}, up to 366d")
        count, unit = duration
        self.length, self.seconds = f"{count}{unit}", duration.seconds
        self.noun = UNITS[unit] if count == 1 else f"period of {count} {UNITS[unit]}s"
        self.days = self.seconds // SECONDS["d"] if unit in "dw" else 0
        super().__init__(section)
        reference = datetime(2026, 1, 1, tzinfo=self.zone)
        standard = (reference.utcoffset() or timedelta()) - (reference.dst() or timedelta())
        self.offset = standard.total_seconds()
        self.grace, self.kept = _grace(section), _kept(section)
        """`grace` is in seconds, and 0 if there is none."""
        self.most_held = self.kept + 2 * (self.kept + SPARE_WINDOWS)

    def numbers(self, seconds: Floats) -> Ints:
        if not self.days:
            return np.floor((seconds + self.offset) / self.seconds).astype(np.int64)
        return mapped_ints(self._number_at, np.floor(seconds / OFFSET_STEP).astype(np.int64))

    def _number_at(self, step: int) -> int:
        day = datetime.fromtimestamp(step * OFFSET_STEP, self.zone).toordinal()
        return (day - MONDAY) // self.days

    def number(self, seconds: float) -> int:
        if not self.days:
            return int((seconds + self.offset) // self.seconds)
        return self._number_at(int(seconds // OFFSET_STEP))

    def start_seconds(self, number: int) -> float:
        if not self.days:
            return number * self.seconds - self.offset
        day = date.fromordinal(MONDAY + number * self.days)
        return datetime.combine(day, time(), self.zone).timestamp()

    def start(self, number: int) -> str:
        return datetime.fromtimestamp(self.start_seconds(number), self.zone).isoformat()

    def rounded(self, seconds: Floats) -> Floats:
        """Each time as the start of its window. NaN stays."""
        numbers, places = np.unique(self.numbers(np.nan_to_num(seconds)), return_inverse=True)
        starts = np.array([*map(self.start_seconds, numbers.tolist())], np.float64)
        return np.where(np.isnan(seconds), np.nan, starts[places])

    def holds_whole(self, shorter: "Windows") -> bool:
        """Whether each of those lies within one of these. Summer time moves days against hours."""
        if bool(self.days) == bool(shorter.days):
            return self.seconds % shorter.seconds == 0
        step = SECONDS["d" if self.zone.key == "UTC" else "h"]
        return not shorter.days and step % shorter.seconds == 0

    def manifest(self) -> dict[str, object]:
        """What decides where each window starts (docs/reports.md)."""
        if self.days:
            return {"days": self.days, "timezone": self.zone.key}
        return {"seconds": self.seconds, "offset": int(self.offset)}


def time_steps(section: InputSection, windows: Windows | None, half_life: float) -> Windows | None:
    """The coarsest steps of time that serve any windows, and a half-life of so many seconds."""
    longest = half_life / STEPS_PER_HALF_LIFE
    if math.isinf(half_life) or (windows and windows.seconds <= longest):
        return windows
    *coarse, finest = (Windows(section, length, "half_life") for length in STEPS)
    fitting = (own for own in coarse if not windows or windows.holds_whole(own))
    return next((own for own in fitting if own.seconds <= longest), finest)


def _grace(section: InputSection) -> int:
    duration = parse_duration(section.grace or "")
    if section.grace and (not duration or duration.seconds > LONGEST):
        raise problem_at("input.grace", f"must be like {EXAMPLES}, up to 366d")
    return duration.seconds if duration else 0


def _kept(section: InputSection) -> int:
    """How many windows are kept. Each must stay until its grace is over, and by default it is
    still there once it is final."""
    window = parse_duration(section.window or "")
    windows = _grace(section) / window.seconds if window else 0
    needed = 1 + math.ceil(windows)
    if needed > MOST_WINDOWS:
        raise problem_at("input.grace", f"must be shorter than {MOST_WINDOWS:,} windows")
    if section.keep_windows and section.keep_windows < needed:
        raise problem_at("input.keep_windows", f"must be at least {needed}, to outlast `grace`")
    return section.keep_windows or max(2 + math.floor(windows), USUALLY_KEPT)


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


def _zone(name: str, key: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError, RecursionError):
        hint = suggestion(name, sorted(available_timezones()))
        raise problem_at(key, f"{name!r} is not a name like Europe/Paris{hint}") from None

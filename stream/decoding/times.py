"""What a value means as a time, in seconds since 1970."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache, partial
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from hushstream.operators.arrays import Floats, Ints, mapped_ints
from hushstream.operators.contract import Field

from ..pipeline.sections import DAY_ZERO, TIME_UNITS
from .texts import as_arrow

EARLIEST, LATEST = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (1000, 9000))
LONGEST_TEXT = 100
MANY_TIMES = 64  # Fewer are parsed one by one, which spares a client importing pyarrow.
DAY, MOST_DAYS = 86_400 * 10**6, 10**7  # In microseconds; and far past the last usable time.
COMPACT_DATE = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]([0-9]{4}|[0-9]{6})?")
DAY_AND_MONTH = re.compile(r"(?<![\w:./-])(\d\d?)([-/. ])(\d\d?)\2(\d{4}|\d\d)(?![\d:])")
"""A date whose order no one value can settle."""
WHOLE_DATE = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|^\d{4}\D(\d\d?)\D", re.I)
HOUR = re.compile(r":|T00|%[HI]")  # In a text or its pattern, this tells midnight from a date.
# What Java, Go and JavaScript add to an offset. dateutil would take GMT-0500 for +0500.
BESIDE_OFFSET = re.compile(
    r"(?<=[-+]\d\d:\d\d)\[.*]$|(?<=Z)\[.*]$|(?<=[ TC][-+]\d{4}) (?!\d).*|(?:GMT|UTC)(?=[-+])"
)
# Others, such as IST and CST, name several zones.
ZONE_HOURS = {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2}


def has_pattern(field: Field) -> bool:
    """Whether its times are all text in one form, even those that look like numbers."""
    return field.clock[0] not in ("", *TIME_UNITS, *DAY_ZERO)


def zone_of(field: Field, is_date: bool = False) -> str:
    """The zone of a value that names none. A date is the same day wherever it is stored."""
    return field.clock[1] if is_date else field.database_zone or field.clock[1]


def from_numbers(field: Field, numbers: Floats) -> Floats:
    form, zone = field.clock
    if form in DAY_ZERO:
        parts, days = np.modf(np.where(abs(numbers) < MOST_DAYS, numbers, MOST_DAYS))
        whole = (days.astype(np.int64) + (DAY_ZERO[form] - DAY_ZERO["days"]).days) * DAY
        return from_microseconds(whole + np.rint(parts * DAY).astype(np.int64), zone)
    seconds = _as_seconds(form, numbers)
    if field.database_zone in ("", "UTC"):
        return seconds
    counts = np.rint(np.nan_to_num(seconds, nan=2 * LATEST) * 10**6).astype(np.int64)
    return from_microseconds(counts, field.database_zone)


def _as_seconds(form: str, numbers: Floats) -> Floats:
    """Counts of the format's unit. Without one, a count's size tells its unit from 1973 to 5138."""
    if form:
        return _in_range(numbers / TIME_UNITS[form])
    sizes = abs(numbers)
    if ((sizes >= 21e6) & (sizes < 1e11)).all():  # Seconds, as is usual.
        return _in_range(numbers)
    units = np.array([*TIME_UNITS.values(), 1], np.float64)
    seconds = numbers / units[np.searchsorted(1e11 * units[:-1], sizes, "right")]
    digits = np.any([(19 * n <= numbers) & (numbers < 21 * n) for n in (1e6, 1e10, 1e12)], axis=0)
    for row in np.flatnonzero(digits).tolist():
        if COMPACT_DATE.fullmatch(f"{numbers[row]:.15g}"):
            seconds[row] = np.nan
    return _in_range(seconds)


def from_microseconds(counts: Ints, zone: str = "UTC") -> Floats:
    """Since 1970 began on the clocks of this zone."""
    if zone == "UTC" and counts.min(initial=0) >= -(2**53) and counts.max(initial=0) <= 2**53:
        return counts / 10**6  # From 1685 to 2255, where all are usable and exact as floats.
    usable = (counts > EARLIEST * 10**6) & (counts < LATEST * 10**6)
    if zone != "UTC":
        minutes = np.where(usable, counts, 0) // (60 * 10**6)
        counts = counts - mapped_ints(partial(_offset_at, ZoneInfo(zone)), minutes)
    seconds = np.where(usable, counts / 10**6, np.nan)
    if (far := usable & (abs(counts) > 2**53)).any():  # Rounded once, as `datetime` does it.
        seconds[far] = [count / 10**6 for count in counts[far].tolist()]
    return _in_range(seconds)


def from_iso_texts(field: Field, values: Sequence[Any]) -> Floats | None:
    """Read many times at once, if each is absent or in the usual form of ISO 8601.

    Returns None if any is not, or if only some name a zone.
    """
    if has_pattern(field) or len(values) < MANY_TIMES or (texts := as_arrow(values)) is None:
        return None
    import pyarrow as pa
    import pyarrow.compute as pc

    lengths = pc.binary_length(texts).to_numpy()
    if not lengths.all():
        texts = pc.if_else(pa.array(lengths > 0), texts, None)
    for named in "UTC", None:
        with suppress(pa.ArrowInvalid):
            kind = pa.timestamp("us", named)
            texts[:MANY_TIMES].cast(kind)  # A cast goes on after a failure, and each is slow.
            counts = texts.cast(kind).to_numpy(zero_copy_only=False).view(np.int64)
            seconds = from_microseconds(counts, named or zone_of(field))
            if not named and field.database_zone:
                dates = lengths == len("1970-01-01")
                seconds[dates] = from_microseconds(counts[dates], zone_of(field, is_date=True))
            return seconds
    return None


def read_time(field: Field, value: object, is_number: bool = False) -> float:
    """One that is a date, or text in any form."""
    try:
        if not isinstance(moment := value, datetime):
            text = f"{value:.15g}" if isinstance(value, float) else str(value).strip()
            moment = _parse(text, field.clock[0] if has_pattern(field) else "", not is_number)
        if not moment.tzinfo:
            is_date = moment.time() == time.min and not HOUR.search(f"{value}{field.clock[0]}")
            moment = moment.replace(tzinfo=ZoneInfo(zone_of(field, is_date)))
        seconds = moment.timestamp()
    except (ValueError, OverflowError):
        return math.nan
    return seconds if EARLIEST < seconds < LATEST else math.nan


def _in_range(seconds: Floats) -> Floats:
    usable = (seconds > EARLIEST) & (seconds < LATEST)
    return seconds if usable.all() else np.where(usable, seconds, np.nan)


def _offset_at(zone: tzinfo, minute: int) -> int:
    """In microseconds, at this minute of the zone's own clocks."""
    offset = zone.utcoffset(DAY_ZERO["days"] + timedelta(minutes=minute))
    return (offset or timedelta()) // timedelta(microseconds=1)


def _parse(text: str, pattern: str, may_be_iso: bool) -> datetime:
    with suppress(ValueError):
        if pattern:
            return datetime.strptime(text, pattern)
    with suppress(ValueError):
        if may_be_iso:
            return datetime.fromisoformat(text)
    if pattern or len(text) > LONGEST_TEXT:
        raise ValueError
    return _parse_words(text)


@lru_cache(4096)
def _parse_words(text: str) -> datetime:
    from dateutil import parser  # Imported only where a time is not ISO 8601.

    if not (whole := WHOLE_DATE.search(text)):
        raise ValueError
    parse = partial(parser.parse, BESIDE_OFFSET.sub("", text), tzinfos=_offset)
    # It fills in what a date lacks from a default, and swaps a month over 12 with the day.
    moment: datetime = parse(default=datetime(2000, 1, 1))
    if moment != parse(default=datetime(2004, 3, 2)) or int(whole[1] or 1) > 12:
        raise ValueError
    return moment


def _offset(name: str | None, seconds: int | None) -> tzinfo | None:
    if name and seconds is None:
        if name not in ZONE_HOURS:
            raise ValueError
        seconds = 3600 * ZONE_HOURS[name]
    return None if seconds is None else timezone(timedelta(seconds=seconds))

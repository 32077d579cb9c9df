"""Times that are read many at once equal what `datetime` makes of each."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from hushstream.operators.contract import Field
from hushstream.stream.decoding.values import read_array, read_values

ZONES = ["UTC", "Europe/Berlin", "Australia/Lord_Howe", "America/St_Johns"]
# Across the changes of those zones' clocks, and in years that a float cannot hold to a microsecond.
MOMENTS = [
    datetime(*day) + step * timedelta(minutes=7, microseconds=123_457)
    for day in [
        (2026, 3, 28),
        (2026, 4, 4),
        (2026, 10, 3),
        (2026, 10, 24),
        (2000, 10, 28),
        (7053, 1, 1),
    ]
    for step in range(400)
]


def seconds(moments, zone):
    return [(m if m.tzinfo else m.replace(tzinfo=ZoneInfo(zone))).timestamp() for m in moments]


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("offset", ["", "Z", "+05:30"])
@pytest.mark.parametrize("odd", [None, "", "soon", True, "2026-02-30T00:00:00"])
def test_iso_texts_with_one_that_is_no_time(zone, offset, odd):
    texts = [moment.isoformat() + offset for moment in MOMENTS]
    read = read_values(Field("t", "time", clock=("", zone)), [*texts, odd])
    np.testing.assert_array_equal(
        read, [*seconds(map(datetime.fromisoformat, texts), zone), np.nan]
    )


@pytest.mark.parametrize("zone", ZONES)
def test_numpys_times_and_a_spreadsheets_are_on_the_zones_clocks(zone):
    read = read_array(Field("t", "time", clock=("", zone)), np.array([*MOMENTS, None], "M8[us]"))
    np.testing.assert_array_equal(read, [*seconds(MOMENTS, zone), np.nan])
    days = 46_100 + np.arange(2000) / 7
    moments = [datetime(1899, 12, 30) + timedelta(day) for day in days.tolist()]
    read = read_array(Field("t", "time", clock=("spreadsheet", zone)), days)
    np.testing.assert_array_equal(read, seconds(moments, zone))


def test_each_numbers_size_tells_its_own_unit():
    numbers = np.array([1.8e9, 1.8e12, 1.8e15, 1.8e18, 5, 20310302, 203103021030, 1e30, np.inf])
    expected = [*[1.8e9] * 4, 5, *[np.nan] * 4]
    np.testing.assert_array_equal(read_array(Field("t", "time"), numbers), expected)
    np.testing.assert_array_equal(read_values(Field("t", "time"), numbers.tolist()), expected)

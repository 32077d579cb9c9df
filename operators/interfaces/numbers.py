"""Reads numbers and times as NumPy, pandas and plain Python give them."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from ..arrays import NULLS, SECOND, Floats

EPOCH = np.datetime64(0, "s")
NUMPY_TIMES = frozenset({np.datetime64, np.timedelta64})
"""`float` takes some of these, as a count of their own unit."""


def numbers_in(given: Any) -> Floats:
    """With NaN for what NumPy has masked, or pandas calls missing. Times are in seconds."""
    if isinstance(given, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(given), np.nan, numbers_in(given.data))
    if hasattr(given, "isna"):
        is_frame = given.ndim == 2
        if not any(own.kind in "mMO" for own in (given.dtypes if is_frame else [given.dtype])):
            return np.asarray(given.to_numpy(np.float64, na_value=np.nan))
        if is_frame:
            return np.column_stack([numbers_in(column) for _, column in given.items()])
    values = np.asarray(given)
    if isinstance(given, list | tuple) and values.dtype.kind in "mMU":
        values = np.array(given, object)  # Or one time or text would set the type of all.
    if values.dtype.kind in "mM":
        return np.asarray((values - EPOCH if values.dtype.kind == "M" else values) / SECOND)
    if values.dtype.kind == "O":
        return np.array([*map(_number, values.flat)], np.float64).reshape(values.shape)
    return np.asarray(values, np.float64)


def seconds_in(times: Any) -> Floats:
    """From numbers, or from anything that NumPy reads as dates."""
    if getattr(getattr(times, "dtype", None), "kind", "") != "M":
        if (given := np.asarray(times)).dtype.kind in "fiu":
            return numbers_in(times)
        if given.dtype.kind == "O":
            return np.array([*map(_moment, given.flat)], np.float64)
    return numbers_in(np.asarray(times, "M8[us]"))


def _number(value: Any) -> Any:
    if type(value).__name__ in NULLS:
        return np.nan
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    if isinstance(value, date | np.datetime64):
        value = np.datetime64(value) - EPOCH
    return value / SECOND if isinstance(value, timedelta | np.timedelta64) else value


def _moment(value: Any) -> Any:
    if type(value) is datetime:  # Python takes one with no zone for local time.
        return value.timestamp()
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
        value = np.datetime64(value)
    return _number(value)

"""Reads numbers and times as NumPy, pandas and plain Python give them."""

from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from ..arrays import SECOND, Floats

EPOCH = np.datetime64(0, "s")
NULLS = {"NoneType", "NAType", "NaTType"}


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
    if (values := np.asarray(given)).dtype.kind in "mM":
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
        return value.timestamp()
    return value / SECOND if isinstance(value, timedelta | np.timedelta64) else value


def _moment(value: Any) -> Any:
    is_for_numpy = isinstance(value, str) or type(value) is date
    return numbers_in(np.datetime64(value, "us")) if is_for_numpy else _number(value)

"""What a value means as a number, a yes/no or a category. Every format is read by these rules.

A value that cannot be used becomes NaN, never 0.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushstream.operators.arrays import Floats
from hushstream.operators.contract import Field

YES_NO = dict.fromkeys(("yes", "y", "true", "t"), 1.0) | dict.fromkeys(
    ("no", "n", "false", "f"), 0.0
)


def read_number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, str | Real | Decimal):
        return math.nan
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) else math.nan


def read_yes_no(value: object) -> float:
    if isinstance(value, bool):
        return float(value)
    if isinstance(value, str) and (word := value.strip().lower()) in YES_NO:
        return YES_NO[word]
    number = read_number(value)
    return number if number in (0, 1) else math.nan


def read_category(positions: dict[str, int], value: object) -> float:
    if isinstance(value, bool):
        value = str(value).lower()
    elif not isinstance(value, str) and not math.isnan(number := read_number(value)):
        value = str(
            value if isinstance(value, int) else int(number) if number.is_integer() else number
        )
    if not isinstance(value, str) or not value.strip():
        return math.nan
    return positions.get(value.strip(), len(positions))


def read_values(field: Field, values: Sequence[Any]) -> Floats:
    types = set(map(type, values))
    if field.kind == "number" and types <= {float, int, str}:
        try:
            return read_array(field, np.array(values, np.float64))
        except (ValueError, OverflowError):
            pass
    read = _reader(field)
    if types in ({str}, {int}, {bool}):  # Answers and labels repeat, so read each only once.
        read = {value: read(value) for value in set(values)}.__getitem__
    return np.fromiter(map(read, values), np.float64, len(values))


def read_array(field: Field, values: NDArray[Any]) -> Floats:
    if field.kind == "number" and values.dtype.kind in "iuf":
        usable = np.isfinite(values)
    elif field.kind == "yes_no" and values.dtype.kind in "biuf":
        usable = (values == 0) | (values == 1)
    else:
        return read_values(field, values.tolist())
    numbers = values.astype(np.float64, copy=False)
    return numbers if usable.all() else np.where(usable, numbers, np.nan)


def _reader(field: Field) -> Callable[[Any], float]:
    if field.kind == "category":
        return partial(read_category, {name: index for index, name in enumerate(field.categories)})
    return read_number if field.kind == "number" else read_yes_no

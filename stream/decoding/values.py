"""What a value means as a number, a yes/no or a category. Every format is read by these rules.

A value that cannot be used becomes NaN, never 0.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, lru_cache, partial
from itertools import filterfalse
from numbers import Real
from typing import Any
from uuid import UUID

import msgspec
import numpy as np
from numpy.typing import NDArray

from hushstream.operators.arrays import NULLS, SECOND, Floats, as_yes_no
from hushstream.operators.clusters import BUCKETS, bucket_of
from hushstream.operators.contract import Field
from hushstream.operators.errors import suggestion
from hushstream.operators.privacy.mechanisms.prefixes import text_bytes
from hushstream.operators.spelling import exact_spelling, usual_spelling
from hushstream.operators.tokens import LISTS

from ..errors import InputError
from . import times
from .texts import TEXT_OR_ABSENT, Texts

YES_NO = {"yes": 1.0, "y": 1.0, "true": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "false": 0.0, "f": 0.0}
TRUE_FALSE = {"true": 1.0, "false": 0.0}
BUCKET = "bucket:{}"
"""How a unit is written, so that its id never travels."""
WRITTEN_BUCKETS = {BUCKET.format(number): number for number in range(BUCKETS)}
SURROGATE = re.compile("[\ud800-\udfff]")
IDENTIFYING = ("category", "label", "unit", "token", "text", "id")
HASHED = ("token", "id")
AVRO_TYPES = {"boolean", "int", "long", "float", "double", "string", "array"}
BINARY = (bytes, bytearray, memoryview)
LONGEST_LABEL = 200
EXPECTED = {
    "number": "a number",
    "yes_no": "yes or no",
    "label": f"text of up to {LONGEST_LABEL} characters",
    "time": "a time that can be read in just one way (see [input] time_format)",
}
LARGEST_EXACT = 2**53  # A float past this may be any of several ids.
POWERS_OF_TEN = np.array([float(10**n) for n in range(53)])


def expected_of(field: Field) -> str:
    """What a usable value of it is, for a message."""
    if field.length:
        return f"an array of {field.length:,} numbers"
    return EXPECTED.get(field.kind, "text")


def is_blank(value: object) -> bool:
    """Whether it is one of the ways in which programs write that there is no value."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return not value.strip() if isinstance(value, str) else type(value).__name__ in NULLS


def plain_value(field: Field, value: Any) -> Any:
    """What a union in Avro's JSON, an enum or binary stands for. `...` if that is unusable."""
    if isinstance(value, dict) and len(value) == 1 and value.keys() <= AVRO_TYPES:
        (value,) = value.values()
    if not isinstance(value, BINARY):
        return ... if isinstance(value, dict) else value.value if isinstance(value, Enum) else value
    try:
        return str(value, "utf-8")
    except UnicodeDecodeError:  # It still names one thing, but is not known to be `other`.
        text = bytes(value).hex(":")
        return text if field.kind != "category" or text in field.categories else ...


def read_number(value: object) -> float:
    if isinstance(value, timedelta | np.timedelta64):
        return float(value / SECOND)
    if not isinstance(value, str | Real | Decimal | np.bool_):
        return math.nan
    if isinstance(value, str) and "_" in value:  # Python would read the label 2024_01 as a number.
        return math.nan
    try:
        number = float(str(value) if isinstance(value, np.float32) else value)
    except (ValueError, OverflowError):
        return (
            TRUE_FALSE.get(value.strip().lower(), math.nan) if isinstance(value, str) else math.nan
        )
    return number if math.isfinite(number) else math.nan


def read_yes_no(value: object) -> float:
    if isinstance(value, bool | np.bool_):
        return float(value)
    if isinstance(value, str) and (word := value.strip().lower()) in YES_NO:
        return YES_NO[word]
    number = read_number(value)
    return float(number > 0) if number in (-1, 0, 1) else math.nan


def read_text(value: object) -> str:
    """Without its padding. Blank for what is no text, number, date or UUID."""
    if type(value) is not str:
        is_text = isinstance(value, (str, np.bool_, date, UUID)) and not is_blank(value)
        if not (is_text or math.isfinite(number := read_number(value))):
            return ""
        if isinstance(value, float | np.floating) and abs(number) >= LARGEST_EXACT:
            return ""
        if isinstance(value, Decimal) and "." in (digits := f"{value:f}"):
            value = digits.rstrip("0").rstrip(".")  # As JSON would give it.
    text = str(value).rstrip("\0").strip()  # Fixed-width exports pad with zeros.
    return "" if not text.isascii() and SURROGATE.search(text) else text


def read_category(field: Field, positions: Mapping[str, int], value: object) -> float:
    if (text := read_text(value)) not in positions:
        text = usual_spelling(text, field.ignore_case)
    return positions.get(text, len(field.categories)) if text else math.nan


def read_label(field: Field, value: object) -> str:
    """Blank for what cannot name a group."""
    label = (exact_spelling if field.is_id else usual_spelling)(read_text(value), field.ignore_case)
    return label if len(label) <= LONGEST_LABEL or field.is_id else ""


def read_unit(value: object) -> float:
    """The bucket of an id."""
    if not (text := read_text(value)):
        return math.nan
    return WRITTEN_BUCKETS[text] if text in WRITTEN_BUCKETS else bucket_of(exact_spelling(text))


def read_values(field: Field, values: Sequence[Any]) -> Floats:
    if isinstance(values, Texts) and field.kind != "time":
        if field.kind in HASHED:
            return read_tokens(field, values.array)
        distinct = values.array.dictionary_encode()
        column = read_values(field, distinct.dictionary.to_pylist())
        return np.asarray(column[distinct.indices.to_numpy()])
    types = {str} if isinstance(values, Texts) else set(map(type, values))
    if any(issubclass(own, (*BINARY, dict, Enum)) for own in types):
        texts = {v: plain_value(field, v) for v in {v for v in values if type(v) is bytes}}
        values = [texts[v] if type(v) is bytes else plain_value(field, v) for v in values]
        types = set(map(type, values))
    if field.length:
        return _read_vectors(field, field.length, values)
    if field.longest:
        return _read_bytes(field, values)
    if field.kind in HASHED:
        if {str} < types <= TEXT_OR_ABSENT:
            return read_tokens(field, [v if type(v) is str else "" for v in values])
        return read_tokens(field, values, types in ({str}, {int}))
    if field.kind == "time":
        return _read_times(field, values)
    plain = types <= {float, int, bool} or (types == {str} and "_" not in "".join(values))
    if field.kind == "number" and plain:
        with suppress(ValueError, OverflowError):
            return read_array(field, np.fromiter(values, np.float64, len(values)))
    read = _reader(field)
    if types <= TEXT_OR_ABSENT or types in ({int}, {bool}):  # They repeat, so read each once.
        read = {value: read(value) for value in set(values)}.__getitem__
    return np.fromiter(
        map(read, values), object if field.kind == "label" else np.float64, len(values)
    )


def read_array(field: Field, values: NDArray[Any]) -> Floats:
    """As `read_values` would read its entries, but in bulk where its type and shape allow."""
    if values.dtype == np.float32 and not field.length:
        values = _as_typed(values)
    if values.dtype.kind == "m":
        values = values / SECOND
    fits = values.shape[1:] == ((field.length,) if field.length else ())
    match field.kind, values.dtype.kind if fits else None:
        case ("number", "b" | "i" | "u") | ("yes_no", "b"):
            return values.astype(np.float64)
        case "number", "f":
            usable, numbers = np.isfinite(values), values.astype(np.float64, copy=False)
            return numbers if usable.all() else np.where(usable, numbers, np.nan)
        case "yes_no", "i" | "u" | "f":
            return as_yes_no(values)
        case "time", "M":
            zone = times.zone_of(field, np.can_cast(values.dtype, "M8[D]"))
            return times.from_microseconds(values.astype("M8[us]").view(np.int64), zone)
        case "time", "i" | "u" | "f" if not times.has_pattern(field):
            return times.from_numbers(field, values.astype(np.float64, copy=False))
        case "token" | "id", "i" | "u":
            return read_tokens(field, values)
        case "category" | "label" | "unit", "b" | "i" | "u":
            distinct, positions = _distinct(values)
            return np.take(read_values(field, distinct), positions, axis=0)
    if values.dtype.kind == "M":  # NumPy would give its finest times as bare integers.
        values = values.astype("datetime64[us]")
    return read_values(field, values.tolist())


def read_tokens(field: Field, values: Any, is_uniform: bool = True) -> Floats:
    """Hash tokens or ids, from a sequence or a NumPy or Arrow array of texts or whole numbers."""
    import pyarrow as pa

    from . import ids, tokens  # Imports numba, which most pipelines can spare.

    spelling, texts = partial(_hashed_text, field), None
    with suppress(OverflowError, UnicodeError):
        texts = values if isinstance(values, pa.Array) else pa.array(values) if is_uniform else None
    if texts is None:
        texts = pa.array(list(map(spelling, values)), pa.string())
    if field.kind == "id":
        return ids.read_ids(texts, spelling)
    return tokens.read_tokens(texts, spelling, field.ignore_case)


def read_columns(fields: Iterable[Field], columns: Mapping[str, Any]) -> dict[Field, Floats]:
    """From Python: lists, arrays, or a data frame."""
    read = {}
    for field in fields:
        if field.name not in columns:
            hint = suggestion(field.name, map(str, columns))
            raise InputError(f"no column named {field.name!r}{hint}")
        values = columns[field.name]
        values = values.tolist() if isinstance(values, np.ma.MaskedArray) else values
        if isinstance(values, list | tuple):
            read[field] = read_values(field, values)
        else:
            read[field] = read_array(field, _exact_array(field, values))
    if len({len(column) for column in read.values()}) > 1:
        raise InputError("the columns differ in length")
    return read


def _exact_array(field: Field, values: Any) -> NDArray[Any]:
    """pandas and Arrow would make floats of ids, if any is missing."""
    array = np.asarray(values)
    listed = getattr(values, "to_pylist", None) or getattr(values, "to_list", None)
    is_inexact = array.dtype == np.float64 and field.kind in IDENTIFYING
    return np.array(listed(), object) if listed and is_inexact else array


def _as_typed(values: NDArray[np.float32]) -> Floats:
    """Each float32 as the decimal of up to seven digits that it stands for, if there is one."""
    with np.errstate(all="ignore"):
        exact = typed = values.astype(np.float64)
        leading = np.clip(np.nan_to_num(np.floor(np.log10(abs(exact)))), -45, 38).astype(np.int64)
        for last in (6, 5):
            up = POWERS_OF_TEN[np.maximum(last - leading, 0)]
            down = POWERS_OF_TEN[np.maximum(leading - last, 0)]
            rounded = np.rint(exact * up / down) * down / up
            typed = np.where(rounded.astype(np.float32) == values, rounded, typed)
    return typed


def _hashed_text(field: Field, value: Any) -> str:
    """A token's list is written as in a CSV cell, and whatever is unusable as an object in one."""
    value = value if type(value) is str else plain_value(field, value)
    if (text := read_text(value)) or field.kind == "id" or is_blank(value):
        return exact_spelling(text, field.ignore_case)
    items = filterfalse(is_blank, value) if isinstance(value, LISTS) else [value]
    return json.dumps([read_text(plain_value(field, item)) or {} for item in items])


def _distinct(values: NDArray[Any]) -> tuple[list[Any], NDArray[Any]]:
    """Small codes are their own positions, which spares a sort."""
    is_small = values.min(initial=0) >= 0 and values.max(initial=0) < len(values) / 8
    if is_small and values.dtype != bool:
        return list(range(int(values.max()) + 1)), values
    distinct, positions = np.unique(values, return_inverse=True)
    return distinct.tolist(), positions


def _read_times(field: Field, values: Sequence[Any]) -> Floats:
    """Numbers and plain ISO 8601 are read in bulk, and any other text once if it repeats."""
    if (seconds := times.from_iso_texts(field, values)) is not None:
        return seconds
    values, has_pattern = list(values), times.has_pattern(field)
    numbers = read_values(Field("", "number"), values)
    seconds = (
        np.full(len(values), np.nan) if has_pattern else times.from_numbers(field, numbers).copy()
    )
    read = cache(partial(times.read_time, field))
    for row in np.flatnonzero(np.isnan(numbers) | has_pattern).tolist():
        own = read if type(values[row]) is str else read.__wrapped__
        seconds[row] = own(values[row], not math.isnan(numbers[row]))
    for row in np.flatnonzero((numbers == 0) | (numbers == 1)).tolist():
        if str(values[row]).strip().lower() in TRUE_FALSE:  # They are numbers, but no times.
            seconds[row] = np.nan
    return seconds


def _read_vectors(field: Field, length: int, values: Sequence[Any]) -> Floats:
    """In a CSV cell, an array is written as in JSON."""
    missing, entries = [math.nan] * length, list[Any]()
    for value in values:
        try:
            vector = msgspec.json.decode(value) if isinstance(value, str) else value
        except (ValueError, RecursionError):
            vector = None
        vector = vector.tolist() if isinstance(vector, np.ndarray) else vector
        entries += vector if isinstance(vector, list | tuple) and len(vector) == length else missing
    return read_values(Field(field.name, "number"), entries).reshape(len(values), length)


def _read_bytes(field: Field, values: Sequence[Any]) -> Floats:
    texts = list(map(read_text, values))
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    rows = text_bytes([usual_spelling(text, field.ignore_case) for text in places], field.longest)
    return np.asarray(rows[np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))])


@lru_cache(256)
def _reader(field: Field) -> Callable[[Any], float | str]:
    if field.kind == "label":
        return partial(read_label, field)
    if field.kind == "unit":
        return read_unit
    if field.kind != "category":
        return read_number if field.kind == "number" else read_yes_no
    exact = {name: position for position, name in enumerate(field.categories)}
    usual = {usual_spelling(name, field.ignore_case): at for name, at in exact.items()}
    return partial(read_category, field, usual | exact)

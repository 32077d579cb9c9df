"""Reads an application's event, and refuses one that would be reported wrongly or incompletely."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec import UNSET

from hushstream.operators.arrays import Floats
from hushstream.operators.contract import Field
from hushstream.operators.spelling import usual_spelling

from ..decoding.json_format import values_in
from ..decoding.values import expected_of, is_blank, plain_value, read_values
from ..errors import InputError
from ..pipeline import Pipeline
from ..pipeline.columns import unusable

Values = dict[str, Any]
"""An event's values by field, with None for a field that it lacks."""

SHORTEST_SLIP = 5  # Shorter names that are a letter apart are often different words.


class EventReader:
    """Takes the values of `fields` from events, and applies the pipeline's `where`."""

    def __init__(self, pipeline: Pipeline, fields: Sequence[Field]) -> None:
        slicing = pipeline.slicing
        self._fields, self._where = fields, slicing.filter
        self._names = {field.name for field in pipeline.fields}
        self._required = required_values(pipeline)
        self._hidden = {
            field.name
            for name, privatizer in pipeline.privatizers.items()
            for field in pipeline.fields_of(name)
            if privatizer.missing == "hide" or field.default is not None
        }
        self._groups = {field.name for field in slicing.groups.fields}

    def read(self, event: Mapping[str, Any]) -> Values | None:
        """None if `where` drops it. An error never quotes a value."""
        where = self._where
        if (
            where.fields
            and not where.passes(columns_of(where.fields, self._values(event, where.fields)))[0]
        ):
            return None
        values = self._values(event, self._fields)
        for field, column in columns_of(self._fields, values).items():
            if values[field.name] is not None and unusable(field, column)[0]:
                if not _is_empty(plain_value(field, values[field.name])):
                    raise InputError(f"the event's {field.name!r} is not {expected_of(field)}")
                values[field.name] = None
            if values[field.name] is None and field in self._required:
                raise InputError(f"the event has no {field.name!r}; {self._required[field]}")
        return values

    def _values(self, event: Mapping[str, Any], fields: Sequence[Field]) -> Values:
        values = values_in(event, fields)
        for name, value in values.items():
            # Being refused must not show that a hidden field was absent.
            for key in _keys(event) if value is UNSET or name in self._hidden else ():
                if key not in self._names and is_slip(key, name):
                    raise InputError(
                        f"the event has {key!r}, which looks like {name!r} misspelt; "
                        "mend it, or leave it out"
                    )
            if value is UNSET and name in self._groups:
                raise InputError(f"the event has no {name!r}; None puts it in the group 'other'")
        return {name: None if is_blank(value) else value for name, value in values.items()}


def required_values(pipeline: Pipeline) -> dict[Field, str]:
    """The fields without which a client refuses an event, each with the remedy."""
    required = {
        field: f'to allow that, set missing = "hide" on the privatizer {name!r}'
        for name, privatizer in pipeline.privatizers.items()
        for field in pipeline.fields_of(name)
        if field.default is None and not privatizer.missing
    }
    if field := time_field(pipeline):
        required[field] = "it decides the event's period, window or weight"
    return required


def time_field(pipeline: Pipeline) -> Field | None:
    """The field that has an event's time, where a window, half-life or period needs one."""
    clock = pipeline.time_steps or pipeline.limit.periods
    return clock.field if clock and pipeline.input.time else None


def columns_of(fields: Sequence[Field], values: Values) -> dict[Field, Floats]:
    return {field: read_values(field, [values.get(field.name)]) for field in fields}


@lru_cache(4096)
def is_slip(written: str, name: str) -> bool:
    """Whether they differ only in case and separators, or by one letter or one exchange of two."""
    a, b = sorted((re.sub(r"[-_ ]", "", own.lower()) for own in (written, name)), key=len)
    if a == b:
        return True
    if len(b) < SHORTEST_SLIP or re.findall("[0-9]", a) != re.findall("[0-9]", b):
        return False
    at = next((n for n, letter in enumerate(a) if letter != b[n]), len(a))
    a, b = a[at:], b[at:]
    return b[1:] == a or (len(a) == len(b) and b in (b[0] + a[1:], a[1::-1] + a[2:]))


def _is_empty(value: object) -> bool:
    """Whether it is blank, or is text in which nothing can be seen."""
    return is_blank(usual_spelling(value.replace("\0", "")) if isinstance(value, str) else value)


def _keys(table: Mapping[str, Any], depth: int = 4) -> Iterator[str]:
    """With nested ones as dotted names."""
    for key, value in table.items():
        yield str(key)
        if isinstance(value, dict) and depth:
            yield from (f"{key}.{inner}" for inner in _keys(value, depth - 1))

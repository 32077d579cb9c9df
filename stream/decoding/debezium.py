"""What Debezium's change events leave unsaid, and whether [input] envelope suits a stream."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from hushstream.operators.arrays import Floats
from hushstream.operators.contract import Field

from ..errors import InputError
from ..pipeline import Pipeline
from ..pipeline.sections import TIME_UNITS
from ..pipeline.slicing.windows import DEBEZIUM_TIME
from .formats import ReadValues
from .values import read_number

AFTER = Field("after", "label")


class BareTimes:
    """Skips the times in change events that may be local or UTC: counts that no schema explains.

    `explained` is the type in which a decoder hands over those that one does explain.
    """

    def __init__(self, read: ReadValues, explained: type | None = None) -> None:
        self._read, self._explained, self._problem = read, explained, ""
        self.excess = 0
        """How many more of them it has read than usable times."""

    @property
    def are_usual(self) -> bool:
        return self.excess > 1

    def read(self, field: Field, values: Sequence[Any]) -> Floats:
        column = self._read(field, values)
        if not (problem := _doubt(field)):
            return column
        counts = [type(value) is not self._explained and _is_count(value) for value in values]
        column, self._problem = np.where(counts, np.nan, column), problem
        self.excess += sum(counts) - int(np.isfinite(column).sum())
        return column

    def read_checked(self, name: str, field: Field, values: Sequence[Any]) -> Floats:
        column = self.read(field, values)
        self.check(name)
        return column

    def check(self, name: str) -> None:
        if self.are_usual:
            raise InputError(f"{name}: {self._problem}")


def refuse_bare_times(pipeline: Pipeline, columns: Mapping[str, Any] | None = None) -> None:
    """For events from a program, which have no schema. Without `columns`, any time may be bare."""
    for field in pipeline.fields if pipeline.input.envelope else ():
        problem = _doubt(field)
        if problem and (columns is None or any(map(_is_count, columns[field.name]))):
            raise InputError(problem)


def _doubt(field: Field) -> str | None:
    """The problem with a bare count in this field, if there is one."""
    form, zone = field.clock
    is_settled = zone == "UTC" or field.database_zone or DEBEZIUM_TIME.search(field.name)
    if is_settled or form not in ("", *TIME_UNITS):
        return None
    return (
        f"no schema says whether {field.name!r} is a timestamp without a zone; set [input] "
        f'database_timezone to "{zone}" if it is local time, or else to "UTC"'
    )


def _is_count(value: Any) -> bool:
    value = value.get("long") if type(value) is dict else value
    return not (isinstance(value, str) and ":" in value) and math.isfinite(read_number(value))


def envelope_fields(missing: Collection[str]) -> list[Field]:
    """The fields by which `check_envelope` knows a change event."""
    inner = [f"{row}.{name}" for row in ("before", "after") for name in missing]
    return [Field(name, "label") for name in ("op", "after", *inner, *missing)]


def check_envelope(name: str, envelope: str | None, found: Collection[str], is_text: bool) -> None:
    """Raise if it is the envelope that hides some fields. `is_text` is said of `after`."""
    if "op" in found and is_text:
        raise InputError(
            f"{name}: `after` is JSON in a string, as it is for MongoDB; unwrap it with Debezium's "
            "ExtractNewDocumentState and add.fields=op, and set no [input] envelope"
        )
    has_rows = any(own.partition(".")[0] in ("before", "after") for own in found)
    if envelope and not has_rows and {*found} != {"op"}:  # Avro finds no record as a value.
        raise InputError(f"{name}: these rows have no envelope; remove [input] envelope")
    if not envelope and "op" in found and any("." in own for own in found):
        raise InputError(f'{name}: these are change events; set [input] envelope = "debezium"')

"""What Debezium's change events leave unsaid, and whether [input] envelope suits a stream."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from hushstream.operators.arrays import Floats
from hushstream.operators.contract import Field

from ..errors import InputError
from ..pipeline.sections import TIME_UNITS
from ..pipeline.slicing.windows import DEBEZIUM_TIME
from .formats import ReadValues

AFTER = Field("after", "label")


class BareTimes:
    """Skips the times in change events that may be local or UTC: counts that no schema explains."""

    def __init__(self, read: ReadValues) -> None:
        self._read, self._problem = read, ""
        self.excess = 0
        """How many more of them it has read than usable times."""

    @property
    def are_usual(self) -> bool:
        return self.excess > 1

    def read(self, field: Field, values: Sequence[Any]) -> Floats:
        column, (form, zone) = self._read(field, values), field.clock
        is_settled = zone == "UTC" or field.database_zone or DEBEZIUM_TIME.search(field.name)
        if is_settled or form not in ("", *TIME_UNITS):
            return column
        counts = [type(v.get("long") if type(v) is dict else v) is int for v in values]
        column[counts] = np.nan
        self.excess += sum(counts) - int(np.isfinite(column).sum())
        self._problem = (
            f"no schema says whether {field.name!r} is a timestamp without a zone; set [input] "
            f'database_timezone to "{zone}" if it is local time, or else to "UTC"'
        )
        return column

    def check(self, name: str) -> None:
        if self.are_usual:
            raise InputError(f"{name}: {self._problem}")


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

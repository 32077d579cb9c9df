"""The threshold encoder: a yes/no question about one field."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec.structs import force_setattr

from ..arrays import Bools, Floats
from ..contract import Column, Context, Field, Settings, Transform, Wiring
from ..domains import YES_NO, is_long_id
from ..errors import SettingError
from ..spelling import usual_spelling

COMPARISONS: dict[str, Callable[[Floats, float], Bools]] = {
    "above": np.greater,
    "below": np.less,
    "equals": np.equal,
}


class ThresholdSettings(Settings, frozen=True, tag="threshold"):
    """The keys of a `threshold` operator."""

    input: str
    above: float | None = None
    below: float | None = None
    equals: bool | int | float | str | None = None
    default: bool | int | float | str | None = None

    def __post_init__(self) -> None:
        """A whole number stays one only if it is an id that no float can hold."""
        for key in ("equals", "default"):
            if type(value := getattr(self, key)) is int and not is_long_id(value):
                force_setattr(self, key, float(value))

    def build(self, wiring: Wiring) -> Threshold:
        given = [key for key in COMPARISONS if getattr(self, key) is not None]
        if len(given) != 1:
            raise SettingError("above", "give exactly one of above, below and equals")
        comparison = given[0]
        operand = getattr(self, comparison)
        kinds = {float if type(v) is int else type(v) for v in (operand, self.default)}
        if self.default is not None and len(kinds) > 1:
            raise SettingError("default", f"must be of the same type as {comparison}")

        if isinstance(operand, str) or is_long_id(operand):
            names, level = (str(operand).strip(),), 0.0
            spelling = partial(usual_spelling, ignore_case=wiring.ignore_case)
            differs = spelling(str(self.default).strip()) != spelling(names[0])
            default = None if self.default is None else float(differs)
            field = Field(self.input, "category", names, default, ignore_case=wiring.ignore_case)
        else:
            default = None if self.default is None else float(self.default)
            field = Field(
                self.input, "yes_no" if isinstance(operand, bool) else "number", (), default
            )
            level = float(operand)
        return Threshold(
            wiring.field("input", field), comparison, level, f"{comparison} {operand!r}"
        )


class Threshold(Transform):
    """Encodes a field as a yes/no: whether it is above, below or equal to a given value."""

    domain, indicates = YES_NO, True

    def __init__(self, field: Field, comparison: str, level: float, question: str) -> None:
        self.inputs = (field,)
        self.comparison, self.compare = comparison, COMPARISONS[comparison]
        self.level = level
        self.question = question

    def describe(self) -> str:
        return f"yes if {self.question}"

    def manifest(self) -> dict[str, object]:
        return {self.comparison: self.level}

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        values = columns[0].values
        return Column(np.where(np.isnan(values), np.nan, self.compare(values, self.level)))

"""[input] valid: the ranges outside which exposed numbers cannot be real."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from hushstream.operators.contract import Field
from hushstream.operators.errors import suggestion

from ..errors import problem_at
from .columns import Columns


class ValidRanges:
    """[input] valid: for some exposed fields, the range outside which a number is skipped."""

    def __init__(
        self,
        ranges: Mapping[str, tuple[float, float]],
        exposed: Sequence[Field],
        sensitive: Collection[str],
    ) -> None:
        numbers = [field for field in exposed if field.kind == "number"]
        for name, (lowest, highest) in ranges.items():
            key = f"input.valid.{name}"
            if name in sensitive:
                reason = "a skip would tell of its value; the privatizer's `range` clips it"
                raise problem_at(key, f"{name!r} is sensitive, and {reason}")
            if name not in (names := [field.name for field in numbers]):
                hint = suggestion(name, names)
                raise problem_at(key, f"no operator reads {name!r} as a number{hint}")
            if not lowest <= highest:
                raise problem_at(key, "give the lowest value, and then the highest")
        self._ranges = {field: ranges[field.name] for field in numbers if field.name in ranges}

    def applied(self, events: Columns) -> Columns:
        """The columns, with NaN for what is out of range."""
        masked = {}
        for field, (lowest, highest) in self._ranges.items():
            values = events.get(field, np.zeros(0))
            if (outside := (values < lowest) | (values > highest)).any():
                masked[field] = np.where(outside, np.nan, values)
        return {**events, **masked} if masked else events

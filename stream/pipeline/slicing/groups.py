"""`group_by`: the group that each event names."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any

import numpy as np
from msgspec.structs import replace

from hushstream.operators.arrays import Floats, Ints
from hushstream.operators.contract import Field
from hushstream.operators.domains import OTHER
from hushstream.operators.errors import SettingError, refuse_repeats, suggestion
from hushstream.operators.spelling import usual_spelling

from ...errors import problem_at
from ..sections import InputSection

USUAL_LIMIT, FEWEST_SPARE = 1000, 16

Group = tuple[str, ...]
"""A value for each field. With none, it is all events."""


class Groups:
    """[input] group_by: which group each event names, and how many groups there may be."""

    def __init__(self, section: InputSection) -> None:
        by, self.total = section.group_by, section.total
        if isinstance(by, dict):
            self.fields = tuple(
                Field(name, "category", tuple(_spelled(value) for value in values))
                for name, values in by.items()
            )
        else:
            self.fields = tuple(Field(name, "label") for name in by)
        self.fields = tuple(replace(f, ignore_case=section.ignore_case) for f in self.fields)
        try:
            refuse_repeats("group_by", [field.name for field in self.fields])
            for field in self.fields:
                refuse_repeats("group_by", field.categories)
        except SettingError as error:
            raise problem_at("input.group_by", error.problem) from None
        if any({OTHER, ""} & set(field.categories) for field in self.fields):
            raise problem_at("input.group_by", "'other' and blanks belong to the overflow group")
        self.baseline = self._baseline(section)
        """By a field's place, its value in the group that the others are compared with."""
        declared = math.prod(len(field.categories) for field in self.fields)
        self.are_declared = isinstance(by, dict)
        self.limit = section.max_groups or declared or USUAL_LIMIT
        self.overflow: Group = (OTHER,) * len(self.fields)
        self.usual_cells = self.limit + 1 + self.total if self.fields else 1
        has_room = not self.fields or 0 < declared <= self.limit
        self.spare = 0 if has_room else max(FEWEST_SPARE, self.limit // 4)
        """Places beyond the limit, for groups that came late and turned out large."""

    def split(self, columns: Mapping[Field, Floats]) -> Iterator[tuple[Group, Ints]]:
        """Each group's rows, in order of first appearance."""
        first, *others = (_labels(field, columns[field]) for field in self.fields)
        labels: Iterable[Any] = zip(first, *others, strict=True) if others else first
        numbers = defaultdict[Any, int](count().__next__)  # A new label takes the next number.
        codes = np.fromiter(map(numbers.__getitem__, labels), np.int64, len(first))
        # NumPy sorts small integers in linear time.
        order = np.argsort(codes.astype(np.min_scalar_type(len(numbers))), kind="stable")
        ends = np.cumsum(np.bincount(codes)).tolist()
        for label, start, stop in zip(numbers, [0, *ends], ends, strict=False):
            group = label if others else (label,)
            yield self.overflow if "" in group else group, order[start:stop]

    def baseline_of(self, group: Group) -> Group | None:
        """None for a baseline itself, the total and the overflow."""
        baseline = tuple(self.baseline.get(place, value) for place, value in enumerate(group))
        return None if group in (baseline, self.overflow) else baseline

    def _baseline(self, section: InputSection) -> dict[int, str]:
        names, found = [field.name for field in self.fields], {}
        for name, given in section.compare.items():
            if name not in names:
                raise problem_at(
                    "input.compare", f"{name!r} is not in group_by{suggestion(name, names)}"
                )
            place, value = names.index(name), _spelled(given)
            if not (label := label_for(self.fields[place], value)):
                raise problem_at("input.compare", f"{value!r} is not among the values of {name!r}")
            found[place] = label
        return found

    def usual(self, group: Group) -> Group:
        """The group that the events of a stored one would join today."""
        pairs = zip(self.fields, group, strict=False)
        is_plain = "".join(group).isascii() or len(group) != len(self.fields)
        return group if is_plain else tuple(label_for(f, label) or label for f, label in pairs)

    def named(self, group: Group) -> dict[str, str]:
        return {field.name: value for field, value in zip(self.fields, group, strict=False)}


def label_for(field: Field, text: str) -> str:
    """That of the group which an event with this value joins. Blank if it is not declared."""
    if text in field.categories:
        return text
    usual = usual_spelling(text, field.ignore_case)
    declared = {usual_spelling(name, field.ignore_case): name for name in field.categories}
    return declared.get(usual, "") if declared else usual


def _spelled(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def _labels(field: Field, column: Floats) -> list[str]:
    """Blank where the value is missing, or not among those declared."""
    if field.kind != "label":
        names = np.array([*field.categories, ""], object)
        column = names[np.nan_to_num(column, nan=len(names) - 1).astype(np.int64)]
    labels: list[Any] = column.tolist()
    return labels

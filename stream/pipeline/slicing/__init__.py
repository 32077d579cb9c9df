"""Which events count, and in which group, window and unit."""

from __future__ import annotations

from typing import Any

import msgspec

from hushstream.operators.contract import Field

from ...errors import problem_at
from ..sections import InputSection
from .filtering import Filter
from .groups import Groups
from .windows import Clock, Windows

NEEDS = [("keep_windows", "window"), ("grace", "window"), ("time_format", "time")]
NEEDS += [("total", "group_by"), ("max_groups", "group_by")]
NEEDS += [("min_group_size", "group_by"), ("compare", "group_by")]
NEEDS += [("not_null", "envelope"), ("database_timezone", "time")]
MEANING_KEYS: tuple[str, ...] = ("where", "group_by", "total", "time", "window", "timezone")
MEANING_KEYS += ("ignore_case", "envelope")


class Slicing:
    """A pipeline's filter, groups, windows and unit, built from [input]."""

    def __init__(self, section: InputSection, has_period: bool = False) -> None:
        for key, needed in NEEDS:
            if getattr(section, key) and not getattr(section, needed):
                raise problem_at(f"input.{key}", f"needs `{needed}` too")
        self.filter, self.groups = Filter(section), Groups(section)
        self.windows = Windows(section, section.window, "input.window") if section.window else None
        self.clock = self.windows or (Clock(section) if section.time else None)
        if section.timezone and not (self.clock or has_period):
            raise problem_at("input.timezone", "needs `time` or `window` too")
        timed = [self.clock.field] if self.clock and section.time else []
        self.unit = Field(section.unit, "unit") if section.unit else None
        self.fields: dict[Field, str] = (
            dict.fromkeys(self.filter.fields, "where")
            | dict.fromkeys(self.groups.fields, "group_by")
            | dict.fromkeys(timed, "time")
            | dict.fromkeys([self.unit] if self.unit else [], "unit")
        )
        """The event fields that it reads, each with its key."""
        for field, key in self.fields.items():
            if field.name in section.arrays:
                raise problem_at(f"input.{key}", f"{field.name!r} is an array")
        self.meaning: dict[str, Any] = {
            key: msgspec.to_builtins(value)
            for key in MEANING_KEYS
            if (value := getattr(section, key))
            and (self.windows or key not in ("time", "timezone"))
        }
        """The settings on which a saved state depends."""
        # A fingerprint sorts tables, but order matters here.
        if isinstance(section.group_by, dict):
            self.meaning["group_order"] = list(section.group_by)

    @property
    def divides(self) -> bool:
        return bool(self.groups.fields or self.windows)

    @property
    def shown_cells(self) -> int:
        return self.groups.usual_cells * (self.windows.kept if self.windows else 1)

    @property
    def most_cells(self) -> int:
        """With those that wrong times and stray labels may add."""
        groups = self.groups.usual_cells + self.groups.spare
        return groups * (self.windows.most_held if self.windows else 1)

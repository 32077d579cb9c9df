"""The settings that race, where `half_life`, `l1` or `ridge` is a list or "auto"."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product

from ...errors import SettingError, refuse_repeats
from ...findings import Choice

RACED_KEYS = "half_life", "l1", "ridge"
AUTO, NEVER = "auto", "none"
MOST_CANDIDATES = 400

Value = float | str | None


def candidates(given: Mapping[str, object], ladders: Mapping[str, Sequence[Value]]) -> list[Choice]:
    """Every combination of the keys that race, or none. `ladders` has what "auto" stands for."""
    lists: dict[str, Sequence[Value]] = {}
    for key, value in given.items():
        if value == AUTO:
            lists[key] = ladders[key]
        elif isinstance(value, tuple):
            refuse_repeats(key, [*map(str, value)])
            lists[key] = [None if own == NEVER else own for own in value]
    found = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    if len(found) > MOST_CANDIDATES:
        problem = f"the lists make {len(found):,} candidates, but the limit is {MOST_CANDIDATES}"
        raise SettingError([*lists][-1], problem)
    return found if lists else []

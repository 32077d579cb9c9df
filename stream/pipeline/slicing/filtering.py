"""Which events count: those that match `where`, and of change events only the new rows."""

from collections.abc import Iterable

import numpy as np

from hushstream.operators.arrays import Bools, Floats
from hushstream.operators.contract import Field
from hushstream.operators.domains import is_long_id

from ..columns import Columns, missing
from ..fingerprints import short_hash
from ..sections import InputSection

CHANGES = ("insert", "snapshot", "update", "delete", "tombstone", "other")
CHANGE = Field("Debezium's op", "category", ("c", "r", "u", "d", "tombstone"))
"""The kind of a change event, in the order of CHANGES. Only the first two are new rows."""


class Mark(Field, frozen=True, cache_hash=True):
    """A field that Debezium adds to a row when it removes the envelope. Few batches have one."""


DELETED, OP = Mark("__deleted", "yes_no"), Mark("__op", "category", CHANGE.categories)


def marks_beside(fields: Iterable[Field]) -> tuple[Mark, ...]:
    """The marks to look for. A pipeline that reads one itself is given every row."""
    return () if {DELETED.name, OP.name} & {field.name for field in fields} else (DELETED, OP)


def change_kinds(columns: Columns) -> Floats | None:
    """Each event's position in CHANGES, or NaN. None where no event is a change event."""
    kinds = columns.get(CHANGE)
    if OP in columns:  # Other tools have an `__op` too, with other values.
        marked = np.where(columns[OP] < CHANGES.index("other"), columns[OP], np.nan)
        kinds = marked if kinds is None else np.fmax(kinds, marked)
    if DELETED in columns:
        others = np.nan if kinds is None else kinds
        kinds = np.where(columns[DELETED] == 1, CHANGES.index("delete"), others)
    return kinds


class Filter:
    """[input] where: the values that some fields must have for an event to count."""

    def __init__(self, section: InputSection) -> None:
        self.accepted: dict[Field, list[float]] = {}
        for name, given in section.where.items():
            values = given if isinstance(given, tuple) else (given,)
            kinds = set(map(type, values))
            if (kinds == {bool} or kinds <= {int, float}) and not any(map(is_long_id, values)):
                field = Field(name, "yes_no" if kinds == {bool} else "number")
                self.accepted[field] = [float(value) for value in values]
            else:
                texts = tuple(dict.fromkeys(str(value).strip() for value in values))
                field = Field(name, "category", texts, ignore_case=section.ignore_case)
                self.accepted[field] = list(range(len(texts)))
        self.fields, self.names = tuple(self.accepted), set(section.where)
        meanings = (
            (field.name, field.kind, field.ignore_case, sorted(field.categories), sorted(values))
            for field, values in self.accepted.items()
        )
        self.fingerprint = short_hash(sorted(meanings))
        """By which an envelope says that its client has applied this filter."""

    def overlaps(self, other: "Filter") -> bool:
        """Whether an event could pass both."""
        ours, theirs = (
            {f.name: set(f.categories or values) for f, values in own.accepted.items()}
            for own in (self, other)
        )
        return all(ours[name] & theirs[name] for name in ours.keys() & theirs.keys())

    def unusable(self, columns: Columns) -> dict[str, Bools]:
        """By field, where it is missing or unreadable in an event that no other field rules out."""
        lacking = {field: missing(columns[field]) for field in self.fields}
        may_pass = [lacking[f] | np.isin(columns[f], values) for f, values in self.accepted.items()]
        return {field.name: rows & np.all(may_pass, axis=0) for field, rows in lacking.items()}

    def passes(self, columns: Columns) -> Bools:
        matches = [np.isin(columns[f], values) for f, values in self.accepted.items()]
        return np.asarray(np.all(matches, axis=0))

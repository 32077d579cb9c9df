"""The entries of the results that a query asks for."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from hushstream.operators.errors import suggestion

from ..engine.results import Result, Results
from ..pipeline import Pipeline


class Selection(NamedTuple):
    """The filters in a query of /results: the values wanted for each label, or none for any."""

    operator: frozenset[str]
    method: frozenset[str]
    group: frozenset[str]
    window: frozenset[str]

    @classmethod
    def of(cls, values: Callable[[str], list[str]]) -> Selection:
        return cls(*(frozenset(values(key)) for key in cls._fields))

    def problem(self, pipeline: Pipeline) -> str | None:
        for name in sorted(self.operator - pipeline.estimators.keys()):
            return f"no estimator is named {name!r}{suggestion(name, pipeline.estimators)}"
        return None

    def applied(self, results: Results) -> Results:
        labels = results.latest_windows()

        def names_of_window(result: Result) -> set[str]:
            if (window := result.window) is None:
                return {""}
            # In a URL, a time zone's "+" reads as a space unless it is escaped.
            starts = {window.start, window.start.replace("+", " ")}
            return starts | {labels[window]} if window in labels else starts

        def is_wanted(result: Result) -> bool:
            return (
                (not self.operator or result.operator in self.operator)
                and (not self.method or (result.method or "") in self.method)
                and (not self.window or bool(self.window & names_of_window(result)))
                and (not self.group or result.group_label in self.group)
            )

        return replace(results, results=tuple(filter(is_wanted, results.results)))

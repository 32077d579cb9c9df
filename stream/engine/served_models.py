"""The models that `predict` uses, which are worked out only for those who want them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hushstream.operators.findings import Finding

from .results import Result, Results

Serve = Callable[[], Sequence[Finding]]
"""Gives one group's findings, each with what is `served` of it."""


class ServedModels:
    """How to work out the served models of one reading of the results."""

    def __init__(self) -> None:
        self._serves: dict[Hashable, Serve] = {}

    def put_off(self, entry: Result, serve: Serve) -> None:
        self._serves[_place(entry)] = serve

    def added_to(self, entry: Result) -> Result:
        if not (serve := self._serves.get(_place(entry))):
            return entry
        found = next(own for own in serve() if own.method == entry.method)
        return replace(entry, served=found.served, packed_weights=found.packed_weights)


class LazyResults(NamedTuple):
    """Results, and any served models that they still lack, which cost more than the estimates.

    Those look at the cells that were read, so they are right only until a cell learns an event.
    """

    results: Results
    lacking: ServedModels | None = None

    def with_model(self, entry: Result) -> Result:
        return self.lacking.added_to(entry) if self.lacking else entry

    def whole(self) -> Results:
        if not self.lacking:
            return self.results
        return replace(self.results, results=tuple(map(self.with_model, self.results.results)))


def _place(entry: Result) -> Hashable:
    return entry.operator, entry.window, *entry.group.values()

"""The models that `predict` uses, which are worked out only for those who want them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from msgspec.structs import replace

from hushstream.operators.findings import Finding

from .results import Result, Results

Serve = Callable[[], Sequence[Finding]]
"""Gives one group's findings, each with what is `served` of it."""


class ServedModels:
    """The served models of one reading of the results. They cost more than the estimates do.

    It looks at the cells that were read, so it is right only until those learn another event.
    """

    def __init__(self) -> None:
        self._serves: dict[Hashable, Serve] = {}

    def put_off(self, entry: Result, serve: Serve) -> None:
        self._serves[_place(entry)] = serve

    def added_to(self, results: Results) -> Results:
        return replace(results, results=tuple(map(self._with_model, results.results)))

    def _with_model(self, entry: Result) -> Result:
        if not (serve := self._serves.get(_place(entry))):
            return entry
        found = next(own for own in serve() if own.method == entry.method)
        return replace(entry, served=found.served, packed_weights=found.packed_weights)


def _place(entry: Result) -> Hashable:
    return entry.operator, entry.window, *entry.group.values()

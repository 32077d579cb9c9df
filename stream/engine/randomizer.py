"""Runs the chain up to its privatizers, in the service or at the source."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hushstream.operators.arrays import Bools, Ints
from hushstream.operators.contract import Column, Context, Plan
from hushstream.operators.privacy.noise import Noise
from hushstream.operators.privacy.privatizer import fields_needed
from hushstream.operators.protocols import Steers, View

from ..decoding.batch import Batch
from ..pipeline import Pipeline
from ..pipeline.columns import Columns, evaluate, missing
from ..pipeline.slicing.groups import Group

MakeReports = Callable[[Group, Batch, int], dict[str, Column]]


class Randomizer:
    """Makes the reports of one stream. Each new object draws new noise keys.

    `ordinal` is the number of that stream's earlier events.
    """

    def __init__(self, pipeline: Pipeline, stream: int | str, seed: int | None) -> None:
        self.pipeline = pipeline
        self._noise = {name: Noise(seed, f"{stream}/{name}") for name in pipeline.privatizers}

    def follow(
        self, plans: Mapping[Group, Mapping[str, Plan]], events: Batch, ordinal: int
    ) -> dict[str, Column]:
        """Under fixed plans, by group and privatizer. Those under () are for any other group."""

        def reports(group: Group, events: Batch, ordinal: int) -> dict[str, Column]:
            own = {**plans[()], **plans.get(group, {})}
            names = self.pipeline.privatizers
            return {name: self.reports(name, events, ordinal, own.get(name, ())) for name in names}

        return (
            self.by_group(reports, events, ordinal)
            if len(plans) > 1
            else reports((), events, ordinal)
        )

    def by_group(self, make: MakeReports, events: Batch, ordinal: int) -> dict[str, Column]:
        """Events that lack the groups' fields are all of the group ()."""
        groups, parts = self.pipeline.slicing.groups, []
        if not (groups.fields and events.columns.keys() >= set(groups.fields)):
            return make((), events, ordinal)
        for group, rows in groups.split(events.columns):
            parts.append((rows, make(group, events.take(rows), ordinal)))
            ordinal += len(rows)
        return gathered(parts)

    def unplanned(self, events: Batch, ordinal: int) -> dict[str, Column]:
        """The reports that clients sent, or else those of each privatizer that follows no plan."""
        if events.reports is not None:
            return {name: Column(own.values, own.centres) for name, own in events.reports.items()}
        names = (name for name in self.pipeline.privatizers if name not in self.pipeline.steered_by)
        return {name: self.reports(name, events, ordinal, ()) for name in names}

    def reports(self, name: str, events: Batch, ordinal: int, plan: Plan) -> Column:
        """Those of one privatizer, under one plan. Any that were logged are used again."""
        new = self._new_reports(name, events, ordinal, plan)
        if not (logged := (events.logged_reports or {}).get(name)):
            return new
        is_new = logged.faults != 0
        if events.asked:
            is_new |= ~events.asked[name]
        centres = None if new.centres is None else np.where(is_new, new.centres, logged.centres)
        return Column(np.where(is_new[:, None], new.values, logged.values), centres)

    def _new_reports(self, name: str, events: Batch, ordinal: int, plan: Plan) -> Column:
        """An event that was not asked has none."""
        draws = self._noise[name].draws(ordinal, events.size)
        made = evaluate(self.pipeline.privatizers[name], events.columns, Context(draws, plan))
        if events.asked is None:
            return made
        return made._replace(values=np.where(events.asked[name][:, None], made.values, np.nan))


def epochs(
    estimator: Steers[Any], state: Any, view: View[Any], events: Columns, asked: Bools | None
) -> Iterator[tuple[slice, Plan]]:
    """Splits the events wherever the plan changes. The state must learn from each part in turn."""
    unusable = np.zeros(len(next(iter(events.values()))), np.bool_) if asked is None else ~asked
    for field in fields_needed(estimator.inputs):
        unusable |= missing(field.filled(events[field]))
    reporting, start = np.flatnonzero(~unusable), 0
    while start < len(unusable):
        plan, remaining = estimator.epoch(state, view)
        last = np.searchsorted(reporting, start) + remaining - 1
        stop = int(reporting[last]) + 1 if last < len(reporting) else len(unusable)
        yield slice(start, stop), plan
        start = stop


def gathered(parts: Sequence[tuple[Ints, Mapping[str, Column]]]) -> dict[str, Column]:
    """The reports of several sets of rows, back in the rows' order."""
    order = np.argsort(np.concatenate([rows for rows, _ in parts]))
    return {name: Column.join([own[name] for _, own in parts]).rows(order) for name in parts[0][1]}

"""What the estimators of score bits share: a capped table of counts by centre, filled in epochs."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ..arrays import Ints
from ..contract import Column, Field, Plan, SteeringEstimator, Wiring
from ..errors import SettingError
from ..findings import Estimate, Finding
from ..privacy.mechanisms.randomized_response import RandomizedResponse
from ..privacy.privatizer import Privatizer
from ..privacy.score_binarizer import ScoreBinarizer

MOST_CENTRES = 1024
KEPT_CENTRES = 768  # Pruning leaves room, in which a new centre can fill before the next.


class Epochs(Struct):
    """`table` has a row (centre, reports, ones) for each centre, in order of centre."""

    table: Ints
    plan: Plan = ()
    remaining: int = 0


def privatized_binarizer(wiring: Wiring, name: str) -> tuple[Privatizer, ScoreBinarizer]:
    source = wiring.source("input", Field(name, "yes_no"))
    if isinstance(source, Privatizer) and isinstance(source.inputs[0], ScoreBinarizer):
        return source, source.inputs[0]
    raise SettingError("input", "must be a privatizer whose input is a score_binarizer")


class CentreEstimator(SteeringEstimator[Epochs]):
    """A report carries its centre, so it counts however late it is and on whichever partition."""

    state_type = Epochs

    def __init__(self, privatizer: Privatizer, binarizer: ScoreBinarizer) -> None:
        assert isinstance(privatizer.mechanism, RandomizedResponse)
        self.inputs, self.steers = (privatizer,), privatizer
        self.binarizer, self.mechanism = binarizer, privatizer.mechanism

    @abstractmethod
    def design(self, table: Ints) -> tuple[Plan, int]:
        """Where to ask next, and how many times."""

    @abstractmethod
    def estimate(self, table: Ints) -> Estimate: ...

    def most_state_bytes(self) -> int:
        return 8 * (3 * MOST_CENTRES + 8)

    def start(self) -> Epochs:
        return Epochs(_add_tables([]))

    def plan(self, states: Sequence[Epochs]) -> Plan:
        return self.design(_add_tables([state.table for state in states]))[0]

    def epoch(self, state: Epochs) -> tuple[Plan, int]:
        if not state.remaining:
            state.plan, state.remaining = self.design(state.table)
        return state.plan, state.remaining

    def update(self, state: Epochs, columns: Sequence[Column]) -> None:
        reports, centres = columns[0]
        assert centres is not None
        usable = ~np.isnan(reports[:, 0])
        bits, centres = reports[usable, 0], centres[usable]
        state.remaining = max(0, state.remaining - len(bits))
        while len(bits):
            fitting = _fitting(state.table, centres)
            distinct, rows = np.unique(centres[:fitting], return_inverse=True)
            counts = [np.bincount(rows), np.bincount(rows, bits[:fitting]).astype(np.int64)]
            state.table = _add_tables([state.table, np.column_stack([distinct, *counts])])
            if len(state.table) == MOST_CENTRES:
                state.table = fullest(state.table, KEPT_CENTRES)
            bits, centres = bits[fitting:], centres[fitting:]

    def read(self, states: Sequence[Epochs]) -> list[Finding]:
        table = _add_tables([state.table for state in states])
        estimate = self.estimate(table) if len(table) else Estimate()
        at_edge = estimate.value in self.binarizer.parameter_range
        return [
            Finding(
                n=int(table[:, 1].sum()),
                warnings=("at_range_edge",) if at_edge else (),
                estimates={self.binarizer.family.parameter: estimate},
            )
        ]


def fullest(table: Ints, count: int) -> Ints:
    return table[np.sort(np.argsort(-table[:, 1], kind="stable")[:count])]


def roundest(lowest: int, highest: int) -> int:
    """The centre between two with the most trailing zero bits, so that plans reuse their rows."""
    if lowest <= 0:
        return 0
    shift = ((lowest - 1) ^ max(highest, lowest)).bit_length() - 1
    return max(highest, lowest) >> shift << shift


def _fitting(table: Ints, centres: Ints) -> int:
    """How many reports it takes to fill the table, so that it is pruned at an exact event."""
    room = MOST_CENTRES - len(table)
    if (centres == centres[0]).all() and room > 1:
        return len(centres)
    distinct, firsts = np.unique(centres, return_index=True)
    arrivals = np.sort(firsts[~np.isin(distinct, table[:, 0])])
    return int(arrivals[room - 1]) + 1 if len(arrivals) >= room else len(centres)


def _add_tables(tables: Sequence[Ints]) -> Ints:
    rows = np.concatenate([np.zeros((0, 3), np.int64), *tables])
    centres, position = np.unique(rows[:, 0], return_inverse=True)
    counts = np.zeros((len(centres), 2), np.int64)
    np.add.at(counts, position, rows[:, 1:])
    return np.column_stack([centres, counts])

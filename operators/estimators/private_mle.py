"""Maximum likelihood from randomized score bits, with a centre that moves in epochs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ..arrays import Ints
from ..contract import Column, Field, Settings, SteeringEstimator, Wiring
from ..errors import SettingError
from ..findings import Estimate, Finding
from ..privacy.privatizer import Privatizer
from ..privacy.score_binarizer import GRID_STEPS, ScoreBinarizer
from .intervals import ONE_LOOK
from .likelihood import Likelihood, information

MOST_CENTRES = 512


class PrivateMleSettings(Settings, frozen=True, tag="private_mle"):
    input: str

    def build(self, wiring: Wiring) -> PrivateMle:
        source = wiring.source("input", Field(self.input, "yes_no"))
        if isinstance(source, Privatizer) and isinstance(source.inputs[0], ScoreBinarizer):
            return PrivateMle(source, source.inputs[0])
        raise SettingError("input", "must be a privatizer whose input is a score_binarizer")


class Epochs(Struct):
    """`table` has a row (centre, reports, ones) for each centre, in order of centre."""

    table: Ints
    centre: int
    remaining: int


class PrivateMle(SteeringEstimator[Epochs]):
    state_type = Epochs

    def __init__(self, privatizer: Privatizer, binarizer: ScoreBinarizer) -> None:
        self.inputs = (privatizer,)
        self.steers = self.binarizer = binarizer
        self.mechanism = privatizer.mechanism
        self.family = binarizer.family
        # With this many reports, a centre far from the parameter is two standard errors off.
        self.shortest_epoch = math.ceil(4 / self.mechanism.contrast**2)

    def describe(self) -> str:
        lowest, highest = self.binarizer.parameter_range
        return f"maximum-likelihood {self.family.parameter} between {lowest:g} and {highest:g}"

    def precision(self, events: int) -> str:
        middle = (self.binarizer.lowest + self.binarizer.highest) / 2
        error = ONE_LOOK * math.sqrt(self.least_variance(middle) / events)
        return f"±{100 * error:.2g}%" if self.family.logarithmic else f"±{error:.2g}"

    def most_state_bytes(self) -> int:
        return 8 * (3 * MOST_CENTRES + 2)

    def start(self) -> Epochs:
        return Epochs(np.zeros((0, 3), np.int64), GRID_STEPS // 2, self.shortest_epoch)

    def plan(self, state: Epochs) -> int:
        return state.centre

    def reports_until_new_plan(self, state: Epochs) -> int:
        return state.remaining

    def update(self, state: Epochs, columns: Sequence[Column]) -> None:
        reports, centre = columns[0]
        count = len(reports) - int(np.count_nonzero(np.isnan(reports)))
        if count == 0:
            return
        row = np.array([[centre, count, np.count_nonzero(reports == 1)]], np.int64)
        state.table = _add_tables([state.table, row])
        if len(state.table) > MOST_CENTRES:
            state.table = np.delete(state.table, np.argmin(state.table[:, 1]), axis=0)
        state.remaining -= count
        if state.remaining <= 0:
            self._begin_epoch(state)

    def read(self, states: Sequence[Epochs]) -> list[Finding]:
        table = _add_tables([state.table for state in states])
        name = self.family.parameter
        if len(table) == 0:
            return [Finding(n=0, estimates={name: Estimate()})]
        likelihood = self._likelihood(table)
        best = likelihood.maximiser()
        value, lower, upper = map(self._in_range, (best, *likelihood.interval()))
        centres = self.binarizer.centres(table[:, 0])
        total = float(information(self.binarizer, self.mechanism, best, centres) @ table[:, 1])
        # An error wider than the range only says that no centre has come near yet.
        informed = total * (self.binarizer.highest - self.binarizer.lowest) ** 2 > 1
        stderr = total**-0.5 * (value if self.family.logarithmic else 1) if informed else math.nan
        return [
            Finding(
                n=int(table[:, 1].sum()),
                warnings=("at_range_edge",) if value in self.binarizer.parameter_range else (),
                estimates={name: Estimate.of(value, stderr, lower, upper)},
            )
        ]

    def _begin_epoch(self, state: Epochs) -> None:
        """Move to the posterior median. Epochs stay short while searching, then double."""
        likelihood = self._likelihood(state.table)
        low, median, high = map(likelihood.quantile, (0.16, 0.5, 0.84))
        reports_worth = self.least_variance(median) / ((high - low) / 2) ** 2
        state.centre = self.binarizer.index_of(median)
        state.remaining = max(self.shortest_epoch, int(min(state.table[:, 1].sum(), reports_worth)))

    def least_variance(self, parameter: float) -> float:
        """V: n times the variance, in the working coordinate, when the centre is right."""
        at = np.asarray(parameter)
        return 1 / float(information(self.binarizer, self.mechanism, parameter, at))

    def _likelihood(self, table: Ints) -> Likelihood:
        reports, ones = table[:, 1:].T.astype(np.float64)
        centres = self.binarizer.centres(table[:, 0])
        return Likelihood(self.binarizer, self.mechanism, centres, reports, ones)

    def _in_range(self, coordinate: float) -> float:
        """Back in the user's units, where an edge of the range is exactly that edge."""
        lowest, highest = self.binarizer.parameter_range
        edges = {self.binarizer.lowest: lowest, self.binarizer.highest: highest}
        return edges.get(coordinate, self.family.from_working(coordinate))


def _add_tables(tables: Sequence[Ints]) -> Ints:
    rows = np.concatenate([np.zeros((0, 3), np.int64), *tables])
    centres, position = np.unique(rows[:, 0], return_inverse=True)
    counts = np.zeros((len(centres), 2), np.int64)
    np.add.at(counts, position, rows[:, 1:])
    return np.column_stack([centres, counts])

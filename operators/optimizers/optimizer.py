"""The optimizer as an operator of the chain."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from ..arrays import Edges, Floats, sums_of_parts
from ..codes import SkipCause
from ..contract import (
    Column,
    DriftTest,
    Field,
    Outcome,
    Precision,
    Spec,
    Transform,
    folded,
)
from ..domains import Ranges
from ..estimators.impossible import Ceilings, SumsReports, target_limits
from ..findings import Choice, Finding
from ..privacy.privatizer import Privatizer
from ..protocols import (
    Compiles,
    CountsSkips,
    FollowsEvents,
    Lineage,
    Migrates,
    Origins,
    ScoresEvents,
    SharesView,
    View,
)
from ..sealing import encode_state
from .inference.residuals import Residuals, why_no_intervals
from .linear_model import LinearModel
from .methods.score_sums import MOST_CLUSTERS, row_length
from .methods.summary import OVERFLOW, SKETCH_COLUMNS, Capacity
from .problem.events import EXTRA_COLUMNS, Events
from .problem.layout import Layout
from .problem.losses.loss import LARGEST_VALUE
from .problem.problem import REMEMBERED_HALF_LIVES, Problem
from .serving.race import RacingServer
from .serving.server import Server
from .streaming import screening
from .streaming.columns import ranges as column_ranges
from .streaming.columns import sums as feature_sums
from .streaming.editing import EDITABLE_KEYS
from .streaming.reading import FitReader
from .streaming.state import Fit
from .streaming.warm_up import warm_up_length

CANCELLED = 1e-11  # A covariance this small beside its raw moment is rounding.


class Optimizer(
    SharesView[Fit],
    Migrates[Fit],
    CountsSkips[Fit],
    LinearModel,
    ScoresEvents,
    FollowsEvents,
    Compiles,
    SumsReports,
):
    """Fits a constrained linear model to dense features, by one or more methods side by side.

    Its inputs are the features, and then any offset, weight, time and target.
    """

    state_type = Fit

    def __init__(
        self,
        inputs: tuple[Field | Transform, ...],
        loss: str,
        reader: FitReader,
        valid_ranges: Mapping[str, tuple[float, float]],
        has_units: bool,
        race: Sequence[tuple[Choice, Problem]] = (),
    ) -> None:
        self.inputs, self.loss, self.reader, self.fitter = inputs, loss, reader, reader.fitter
        self.problem, self.findings = reader.problem, reader.findings
        self.methods = self.fitter.methods
        self.privatizer = inputs[-1] if isinstance(inputs[-1], Privatizer) else None
        self._is_weighted = self.problem.extras.weight is not None
        others = self._is_weighted + self.problem.is_timed + bool(self.problem.loss.target)
        self.features = inputs[: len(inputs) - others]
        has_offset = self.problem.extras.offset is not None
        self.editable_features = self.features[: len(self.features) - has_offset]
        self.valid_ranges, self._has_units = valid_ranges, has_units
        self.adaptable_keys = ("constraints",) if "newton" in self.methods else ()
        self.why_no_intervals = why_no_intervals(self.problem.loss, bool(self.privatizer))
        self.races, keeps_errors = bool(race), not self.why_no_intervals
        # A report is on a scale of -1 to 1, on which a target's deviation is taken to be a quarter.
        cost = 1 + 16 * self.privatizer.mechanism.variance if self.privatizer else 1.0
        self.server = (
            RacingServer(reader, keeps_errors, cost, *zip(*race, strict=True))
            if race
            else Server(reader, keeps_errors, cost)
        )
        self.needs_view = self.takes_steps = self.races
        if precision := self._precision():
            self.findings.target_spread = 2.0 if loss == "logistic" else precision.span / 2

    def describe(self) -> str:
        race = self.server.choices if isinstance(self.server, RacingServer) else ()
        return self.summary(f"{self.loss} loss") + f", the best of {len(race)}" * bool(race)

    def start_scoring(self) -> None:
        self.server.is_scoring = self.needs_view = self.takes_steps = True

    @cached_property
    def spec(self) -> Spec:
        cause = SkipCause.NEGATIVE_WEIGHT if self._is_weighted else SkipCause.UNRECORDED
        return Spec(precision=self._precision(), skip_cause=cause)

    @cached_property
    def drift_test(self) -> DriftTest:
        if isinstance(self.server, RacingServer) and "half_life" in self.server.choices[0]:
            return DriftTest(
                signals=np.zeros_like
            )  # It follows a change as fast as that calls for.
        seconds = REMEMBERED_HALF_LIVES * self.problem.half_life_seconds
        return DriftTest(signals=self._signals, memory=self.problem.memory, memory_seconds=seconds)

    def _precision(self) -> Precision | None:
        """What a private target's noise alone costs, if the features are unrelated."""
        if not self.privatizer:
            return None
        domain, noise = self.privatizer.domain, math.sqrt(self.privatizer.mechanism.variance)
        measure = "effect of a feature's standard deviation, at best"
        if isinstance(domain, Ranges):
            span = float(domain.highest[0] - domain.lowest[0])
            return Precision(noise * span / 2, measure, span)
        return Precision(4 * math.hypot(noise, 0.5) if self.loss == "logistic" else noise, measure)

    def most_state_bytes(self) -> int:
        feasible_set = self.problem.feasible_set
        size = feasible_set.size + 1
        matrices = 2 * ("newton" in self.methods) + 4 * (not feasible_set.separable)
        matrices += bool(feasible_set.smooth_rows)  # The `recent_sums` of RDA's second iterate.
        running = matrices * size**2 + 96 * (size + len(feasible_set.rows))
        running += self.fitter.first_order.sampled * (size + EXTRA_COLUMNS)
        rows = screening.capacity(size) * (1 + self.problem.is_timed)
        if "newton" in self.methods:
            capacity, clusters = Capacity.of(self.problem), MOST_CLUSTERS * (1 + self._has_units)
            running += clusters * row_length(size) + SKETCH_COLUMNS * size
            running += (math.ceil(OVERFLOW * capacity.held) + capacity.sampled) * (
                size + EXTRA_COLUMNS
            )
        warm_up = warm_up_length(self.problem) * (size + EXTRA_COLUMNS)
        fit = 8 * (max(running, warm_up) + rows * (size + EXTRA_COLUMNS) + 5 * size)
        return (1 + self.server.rivals) * fit + self.server.most_state_bytes()

    def start(self) -> Fit:
        return self.fitter.start()

    def gather(
        self, columns: Sequence[Column], numbers: Floats, buckets: Floats, times: Floats | None
    ) -> list[Column]:
        matrix, targets = self.matrix(columns), self._targets(columns)
        if (weight := self.problem.extras.weight) is not None:
            targets = np.where(matrix[:, weight] >= 0, targets, np.nan)
            if self.server.is_scoring:  # An event needs no weight to be scored.
                matrix[np.isnan(matrix[:, weight]), weight] = 0.0
        if not self.problem.is_timed:
            paced = [times] if self.races and times is not None else []  # To weigh the partitions.
            return [*map(Column, (matrix, targets, *paced, numbers, buckets))]
        times = columns[len(self.features) + self._is_weighted].values
        targets = np.where(np.isnan(times), np.nan, targets)
        return [*map(Column, (matrix, targets, times, numbers, buckets))]

    def update(self, state: Fit, columns: Sequence[Column]) -> Outcome:
        return self.update_in_view(state, columns, View())

    def update_in_view(self, state: Fit, columns: Sequence[Column], view: View[Fit]) -> Outcome:
        features, targets, *times, numbers, buckets = (column.values for column in columns)
        events = Events(features, targets, numbers, buckets, *times)
        return self.server.update(state, events, view)

    def skips(self, states: Sequence[Fit]) -> Mapping[SkipCause, int]:
        return self.server.skips(states)

    def summarise(self, columns: Sequence[Column]) -> Floats:
        return np.asarray(self.summarise_parts(columns, [0, len(columns[0].values)])[0])

    def summarise_parts(self, columns: Sequence[Column], edges: Edges) -> Floats:
        x, y, largest = columns[0].values, columns[1].values, LARGEST_VALUE
        counts: Floats = np.diff(edges).astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            sums = feature_sums(x, y, edges)
            # NaN or a vast value spoils the sums, so usual blocks need no other pass.
            if not abs(sums[:, 0]).sum() + abs(y).sum() <= largest / 2:
                usable = (abs(x) <= largest).all(axis=1) & (abs(y) <= largest)
                x, y = np.where(usable[:, None], x, 0), np.where(usable, y, 0)
                sums = feature_sums(x, y, edges)
                counts = sums_of_parts(usable, edges)
        targets = sums_of_parts(y, edges) if len(y) else np.zeros(1)
        return np.column_stack([counts, folded(sums[:, 0]), targets, folded(sums[:, 1])])

    def limits(self, summary: Floats) -> list[Ceilings]:
        return target_limits(summary[len(summary) // 2], int(summary[0]), self.inputs[-1])

    def _signals(self, means: Floats) -> Floats:
        """The target's mean and its covariance with each feature, or else the features' means."""
        x, y, products = np.split(means, [means.shape[1] // 2, means.shape[1] // 2 + 1], axis=1)
        if not self.problem.loss.target:
            return x
        covariances = products - x * y
        return np.hstack(
            [y, np.where(abs(covariances) > CANCELLED * abs(products), covariances, 0)]
        )

    def read(self, states: Sequence[Fit]) -> list[Finding]:
        return self.server.read(states)

    def served(self, findings: Sequence[Finding], lineage: Lineage[Fit]) -> list[Finding]:
        return self.server.served(findings, lineage)

    def adapt(self, state: Fit) -> None:
        self.server.adapt(state)

    @property
    def editable_keys(self) -> tuple[str, ...]:
        return EDITABLE_KEYS

    def migrate(self, state: Fit, old: Self, origins: Origins) -> Fit:
        layout = Layout.of_features(origins.places, origins.old_size, old.problem.size)
        return self.server.migrate(state, old.server, layout, origins.categories)

    def extra_bytes(self, state: Fit) -> int:
        fits = [state, *(state.race.rivals.values() if state.race else ())]
        return sum(len(encode_state(own)) for fit in fits for own in fit.earlier)

    def compile(self) -> None:
        self.fitter.first_order.compile()
        column_ranges(np.zeros((1, 1)), np.zeros(1))
        self.server.update(
            self.start(),
            Events(*np.zeros((1, 1, self.problem.size)), *np.full((3, 1), np.nan)),
            View(),
        )
        if not self.why_no_intervals:
            Residuals.compile()
        if "newton" in self.methods:
            from .streaming.compiled_terms import CompiledTerms  # Imports numba.

            CompiledTerms.compile()

    def _targets(self, columns: Sequence[Column]) -> Floats:
        if self.privatizer:
            return self.privatizer.unbiased(columns[-1].values)
        return columns[-1].values if self.problem.loss.target else np.zeros(len(columns[0].values))

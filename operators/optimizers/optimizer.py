"""The optimizer as an operator of the chain."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from ..contract import Column, Estimator, Field, Transform
from ..findings import Finding
from .fitter import Fit, Fitter
from .warm_up import warm_up_length


class Optimizer(Estimator[Fit]):
    """Its inputs are the features, then the target if the loss has one."""

    state_type = Fit

    def __init__(self, inputs: tuple[Field | Transform, ...], loss: str, fitter: Fitter) -> None:
        self.inputs, self.loss, self.fitter = inputs, loss, fitter
        self.features = inputs[:-1] if fitter.problem.loss.target else inputs
        self.adaptable_keys = ("constraints",) if "newton" in fitter.methods else ()

    def describe(self) -> str:
        limits, methods = len(self.fitter.problem.region.limits), ", ".join(self.fitter.methods)
        constraints = "1 constraint" if limits == 1 else f"{limits or 'no'} constraints"
        return f"{self.loss} loss under {constraints}, by {methods}"

    def most_state_bytes(self) -> int:
        region = self.fitter.problem.region
        size = region.size + 1
        matrices = 2 * ("newton" in self.fitter.methods) + 4 * (not region.separable)
        running = matrices * size**2 + 96 * (size + len(region.rows))
        return 8 * max(running, (warm_up_length(region.size) + 1) * size)

    def start(self) -> Fit:
        return self.fitter.start()

    def update(self, state: Fit, columns: Sequence[Column]) -> None:
        features = self._matrix(columns)
        targeted = len(columns) > len(self.features)
        self.fitter.update(
            state, features, columns[-1].values if targeted else np.zeros(len(features))
        )

    def read(self, states: Sequence[Fit]) -> list[Finding]:
        return self.fitter.read(states)

    def adapt(self, state: Fit) -> None:
        self.fitter.reconstrain(state)

    def compile(self) -> None:
        self.fitter.first_order.compile()

    def predict(self, finding: Finding, columns: Sequence[Column]) -> Floats:
        """From the features' columns: NaN where one is unusable."""
        problem, names = self.fitter.problem, self.fitter.reporter.names
        point = np.zeros(problem.size + 1)
        point[: len(names)] = [finding.estimates[name].value for name in names]
        return problem.responses(point, self._matrix(columns))

    def _matrix(self, columns: Sequence[Column]) -> Floats:
        return np.column_stack([column.values for column in columns[: len(self.features)]])

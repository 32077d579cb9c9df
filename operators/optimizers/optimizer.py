"""The optimizer as an operator of the chain."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from ..contract import Column, Estimator, Field, Transform, folded
from ..findings import Finding
from .fitter import LARGEST_VALUE, Fit, Fitter
from .warm_up import warm_up_length

REMEMBERED_HALF_LIVES = 10
CANCELLED = 1e-11  # A covariance this small beside its raw moment is rounding.


class Optimizer(Estimator[Fit]):
    """Its inputs are the features, then the target if the loss has one."""

    state_type = Fit

    def __init__(self, inputs: tuple[Field | Transform, ...], loss: str, fitter: Fitter) -> None:
        self.inputs, self.loss, self.fitter = inputs, loss, fitter
        self.features = inputs[:-1] if fitter.problem.loss.target else inputs
        self.memory = REMEMBERED_HALF_LIVES * fitter.problem.half_life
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
        self.fitter.update(state, self._matrix(columns), self._targets(columns))

    def summarise(self, columns: Sequence[Column]) -> Floats:
        x, y = self._matrix(columns), self._targets(columns)
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.vdot(x, x) + y @ y <= LARGEST_VALUE**2:
                usable = (abs(x) <= LARGEST_VALUE).all(axis=1) & (abs(y) <= LARGEST_VALUE)
                x, y = x[usable], y[usable]
        return np.hstack([len(y), folded(np.ones(len(y)) @ x), y.sum(), folded(y @ x)])

    def signals(self, means: Floats) -> Floats:
        """The target's mean and its covariance with each feature, or else the features' means."""
        x, y, products = np.split(means, [means.shape[1] // 2, means.shape[1] // 2 + 1], axis=1)
        if not self.fitter.problem.loss.target:
            return x
        covariances = products - x * y
        return np.hstack(
            [y, np.where(abs(covariances) > CANCELLED * abs(products), covariances, 0)]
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

    def _targets(self, columns: Sequence[Column]) -> Floats:
        targeted = len(columns) > len(self.features)
        return columns[-1].values if targeted else np.zeros(len(columns[0].values))

    def _matrix(self, columns: Sequence[Column]) -> Floats:
        return np.column_stack([column.values for column in columns[: len(self.features)]])

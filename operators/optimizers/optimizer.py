"""The optimizer as an operator of the chain."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..contract import Column, Estimator, Field, Transform
from ..findings import Finding
from .fitter import Fit, Fitter
from .problem import Problem
from .warm_up import warm_up_length


class Optimizer(Estimator[Fit]):
    """Its inputs are the features, then the target."""

    state_type = Fit

    def __init__(
        self,
        inputs: tuple[Field | Transform, ...],
        problem: Problem,
        features: Sequence[str],
        methods: Sequence[str],
    ) -> None:
        self.inputs, self.problem, self.methods = inputs, problem, methods
        self.fitter = Fitter(problem, features, methods)

    def describe(self) -> str:
        loss, limits = type(self.problem.loss).__name__.lower(), len(self.problem.region.limits)
        return f"{loss} loss under {limits or 'no'} constraints, by {', '.join(self.methods)}"

    def most_state_bytes(self) -> int:
        region, size = self.problem.region, self.problem.size + 1
        matrices = 2 * ("newton" in self.methods) + 3 * (not region.separable)
        running = matrices * size**2 + 64 * (size + len(region.rows))
        return 8 * max(running, warm_up_length(size - 1) * size + size)

    def start(self) -> Fit:
        return self.fitter.start()

    def update(self, state: Fit, columns: Sequence[Column]) -> None:
        *features, targets = (column.values for column in columns)
        self.fitter.update(state, np.column_stack(features), targets)

    def read(self, states: Sequence[Fit]) -> list[Finding]:
        return self.fitter.read(states)

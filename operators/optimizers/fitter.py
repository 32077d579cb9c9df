"""Runs the chosen methods side by side on arrays of events."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ..arrays import Floats
from ..findings import Finding
from . import newton, warm_up
from .expansion import merged
from .first_order import FirstOrder, FirstOrderState
from .inference import infer
from .problem import Problem
from .report import Reporter

CHECKPOINT_GROWTH = 2**0.25
LARGEST_VALUE = 1e30  # Sums hold fourth powers, which must stay finite.
LARGEST_JUMP = 1e12  # Beyond this many times its warm-up size, a feature wipes out the sums.
CACHED_VALUES = 2**16  # All methods see this many values before the next are loaded.


class Fit(Struct):
    """`warm_up` holds the first events, as rows of features and target, until there are enough."""

    n: int
    checkpoint: int
    warm_up: Floats
    ceilings: Floats
    """The largest usable size of each feature."""
    newton: newton.Newton | None = None
    first_order: FirstOrderState | None = None


class Fitter:
    def __init__(self, problem: Problem, features: Sequence[str], methods: Sequence[str]) -> None:
        self.problem, self.methods = problem, methods
        self.reporter = Reporter(problem, features)
        first_order = [method for method in methods if method != "newton"]
        self.first_order = FirstOrder(problem, first_order) if first_order else None

    def start(self) -> Fit:
        size = self.problem.size
        return Fit(
            0, warm_up.warm_up_length(size), np.zeros((0, size + 1)), np.full(size, LARGEST_VALUE)
        )

    def update(self, state: Fit, features: Floats, targets: Floats) -> None:
        """Learn from the events whose values are all finite and of a usable size."""
        start, chunk = 0, max(256, CACHED_VALUES // self.problem.size)
        while start < len(targets):
            stop = start + min(chunk, state.checkpoint - state.n)
            self._learn(state, *_usable(features[start:stop], targets[start:stop], state.ceilings))
            if state.n == state.checkpoint:
                self._checkpoint(state)
            start = stop

    def read(self, states: Sequence[Fit]) -> list[Finding]:
        running = [state for state in states if state.n and not len(state.warm_up)]
        everything = running + self._pooled_warm_up(states)
        n = sum(state.n for state in everything)
        if n == 0:
            return [self.reporter.nothing(method) for method in self.methods]

        yardstick = None
        if "newton" in self.methods:
            expansion = merged([state.newton.expansion for state in everything if state.newton])
            point, solution = newton.solve(self.problem, expansion)
            yardstick = point, infer(self.problem, expansion.moved(point), solution)

        findings = []
        for method in self.methods:
            if method == "newton" and yardstick:
                point, face = yardstick[0], yardstick[1].face
                cards = [state.newton.card for state in running if state.newton]
            elif self.first_order:
                tracks = [state.first_order for state in everything if state.first_order]
                point, face = self.first_order.answer(tracks, method)
                cards = [track.cards[method] for track in tracks[: len(running)]]
            findings.append(
                self.reporter.finding(
                    method, n, point, face, yardstick, cards, [s.n for s in running]
                )
            )
        return findings

    def _pooled_warm_up(self, states: Sequence[Fit]) -> list[Fit]:
        """The streams that are still warming up, fitted as one."""
        rows = np.concatenate([self.start().warm_up, *(state.warm_up for state in states)])
        if not len(rows):
            return []
        pooled = Fit(len(rows), len(rows), rows, self.start().ceilings)
        self._checkpoint(pooled)
        return [pooled]

    def _learn(self, state: Fit, features: Floats, targets: Floats) -> None:
        if not len(targets):
            return
        if state.n == len(state.warm_up):
            state.warm_up = np.vstack([state.warm_up, np.column_stack([features, targets])])
        if state.newton:
            newton.learn(self.problem, state.newton, features, targets)
        if state.first_order and self.first_order:
            self.first_order.learn(state.first_order, features, targets)
        state.n += len(targets)

    def _checkpoint(self, state: Fit) -> None:
        state.checkpoint = math.ceil(state.n * CHECKPOINT_GROWTH)
        if len(state.warm_up):
            self._end_warm_up(state)
            return
        if state.newton:
            newton.checkpoint(self.problem, state.newton)
        if state.first_order and self.first_order:
            self.first_order.checkpoint(state.first_order)

    def _end_warm_up(self, state: Fit) -> None:
        features, targets = state.warm_up[:, :-1].copy(), state.warm_up[:, -1].copy()
        state.warm_up = state.warm_up[:0].copy()
        largest = np.abs(features).max(axis=0)
        state.ceilings = np.where(largest > 0, LARGEST_JUMP * largest, np.inf).clip(
            max=LARGEST_VALUE
        )
        narrow = warm_up.starts_exactly(self.problem)
        exact = narrow or "newton" in self.methods
        fit = warm_up.fit(self.problem, features, targets) if exact else None
        if self.first_order:
            state.first_order = self.first_order.begin(features, targets, fit if narrow else None)
        if fit and "newton" in self.methods:
            state.newton = newton.begin(self.problem, fit)


def _usable(features: Floats, targets: Floats, ceilings: Floats) -> tuple[Floats, Floats]:
    # One memory layout means one compiled kernel.
    features, targets = (np.require(array, np.float64, ["C", "W"]) for array in (features, targets))
    # One cheap pass clears the usual batch: NaN or a huge value spoils a sum of squares.
    with np.errstate(over="ignore", invalid="ignore"):
        if (
            np.vdot(features, features) <= ceilings.min() ** 2
            and targets @ targets <= LARGEST_VALUE**2
        ):
            return features, targets
    usable = (np.abs(features) <= ceilings).all(axis=1) & (np.abs(targets) <= LARGEST_VALUE)
    return features[usable], targets[usable]

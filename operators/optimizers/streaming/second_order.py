"""Runs `newton` over a stream, and keeps its progress."""

import numpy as np

from ...arrays import Floats, Ints
from ..inference.progress import Progress
from ..methods.expansion import NARROW, Expansion, Terms
from ..methods.summary import Summary
from ..problem.events import Events
from ..problem.problem import Problem
from .warm_up import Start


class NewtonState(Summary, kw_only=True, rename={"active_set": "face", "progress": "card"}):
    """The state of `newton` on a stream: its summary, its active set and its progress."""

    active_set: Ints
    progress: Progress
    bandwidth: float = 0.0

    @classmethod
    def begin(cls, problem: Problem, warm_up: Floats, fit: Start) -> "NewtonState":
        """From the table of the warm-up's events, and a fit of them."""
        state = cls(
            expansion=Expansion.empty(fit.origin, fit.point),
            active_set=problem.feasible_set.active_set_at(fit.point[:-1]),
            progress=Progress(fit.point, len(warm_up)),
        )
        state.prepare()
        state.hold(problem, warm_up)
        state._narrow(problem)
        return state

    def learn(self, problem: Problem, events: Events) -> None:
        if problem.smoothing:
            events = problem.smoothing.applied(events, self.bandwidth)
        for block in events.blocks():
            self.add(problem, block)

    def _terms(self, problem: Problem, events: Events) -> Terms:
        if problem.size >= NARROW:
            return super()._terms(problem, events)
        from .compiled_terms import CompiledTerms  # Imports numba, which `check` can spare.

        return CompiledTerms.of(problem, self.expansion, events)

    def reconstrain(self, problem: Problem, n: int) -> None:
        self.step_inside(problem)
        self.end_stage(problem, n)

    def end_stage(self, problem: Problem, n: int) -> None:
        self._narrow(problem)
        self.settle(problem)
        self.progress.published = self.expansion.point
        active_set = problem.feasible_set.active_set_at(self.expansion.point[:-1])
        if not np.array_equal(active_set, self.active_set):
            self.active_set = active_set
            self.progress.count_changes(1, n)

    def _narrow(self, problem: Problem) -> None:
        if problem.smoothing and len(self.held):
            tables = self.held, self.sample, self.sample_weights()
            self.bandwidth = problem.smoothing.renew(self.expansion.point, *tables)

"""The optimizer of privatized gradients: it publishes an iterate, and steps when a round is in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..arrays import Floats
from ..codes import SkipCause, WarningCode
from ..contract import Column, DriftTest, Plan, Precision, Spec, folded
from ..estimators.impossible import Ceilings, SumsReports, box_limits
from ..findings import Convergence, Finding
from ..optimizers.inference.findings import FindingBuilder
from ..optimizers.linear_model import LinearModel
from ..optimizers.problem.problem import Problem, uncentred
from ..privacy.privatizer import Privatizer, usable_reports
from ..protocols import Steers, View
from .gradient import Gradient
from .iterates import PrivateIterate, PrivateStepper

KEPT_ROUNDS = 128
SHORTEST_ROUND = 16
GAIN, DECAY = 1.5, 0.7
USUAL_VARIANCE = 1 / 3  # Of a feature that fills its range evenly.


class Rounds(Struct, rename={"iterates": "walks", "published": "asked"}):
    """The state of a fit from private gradients, whose methods take rounds of reports in turn.

    `published` has the points of the latest rounds, this one's last. For each method, `counts` and
    `sums` hold the reports that it has not stepped on: the sum of their points, and that of their
    gradients.
    """

    iterates: list[PrivateIterate]
    published: Floats
    counts: list[int]
    sums: Floats
    remaining: int
    number: int = 0
    n: int = 0


class PrivateDescent(Steers[Rounds], LinearModel, SumsReports):
    """Fits a linear model from private gradients, which clients take at a published point."""

    state_type, needs_one_stream = Rounds, True

    def __init__(
        self, privatizer: Privatizer, encoder: Gradient, problem: Problem, methods: Sequence[str]
    ) -> None:
        self.inputs, self.steers, self.mechanism = (privatizer,), privatizer, privatizer.mechanism
        self.encoder, self.problem, self.methods = encoder, problem, methods
        self.features = encoder.inputs[:-1]
        self.findings = FindingBuilder(problem, encoder.rows.features.names)
        self.drift_test = DriftTest(
            settling=1000 * self.mechanism.variance * len(methods),
            settling_share=1 / 4,
            memory=len(methods) * problem.memory,
        )
        rows, self.size = encoder.rows, len(encoder.rows.names)
        self.origin = rows.middles[:-1]
        # A point is `offset + scales *` its entries in a plan.
        self.scales = encoder.unit * np.append(1 / rows.reaches[:-1], float(rows.intercept))
        self.offset = np.append(np.zeros(problem.size), encoder.level)
        # Huber's loss is the flatter, and its gradients the smaller, the less `delta` is.
        self.curvature = (
            0.25 if problem.loss.target == "yes_no" else encoder.bound(np.zeros(self.size))
        )
        curvatures = self.curvature + problem.ridge * np.append(rows.reaches[:-1] ** -2.0, 0.0)
        self.stepper = PrivateStepper(problem, self.scales**2 / curvatures)

    def describe(self) -> str:
        return self.summary(f"{self.encoder.loss_name} loss, from private gradients,")

    @cached_property
    def spec(self) -> Spec:
        """The precision is of a fit that spans half its range, on even and unrelated features."""
        half = np.append(0.5 / self.curvature, np.zeros(self.size - 1))
        noise = self.encoder.bound(half) * math.sqrt(self.mechanism.variance / self.size)
        deviation = noise / self.curvature / USUAL_VARIANCE * math.sqrt(len(self.methods))
        span = 2 * self.encoder.unit
        precision = Precision(span * deviation, "effect across a feature's range, at best", span)
        return Spec(precision=precision, skip_cause=SkipCause.STALE_PLAN)

    def most_state_bytes(self) -> int:
        slots = self.problem.size + 1 + len(self.problem.feasible_set.rows)
        return 8 * slots * (KEPT_ROUNDS + 32 * len(self.methods))

    def start(self) -> Rounds:
        point = np.append(self.problem.feasible, self.encoder.level)
        iterates, count = [self.stepper.start(point) for _ in self.methods], len(self.methods)
        sums = np.zeros((count, 2, len(point)))
        return Rounds(iterates, point[None], [0] * count, sums, self._length(0))

    def plan(self, states: Sequence[Rounds]) -> Plan:
        return self.epoch(max(states, key=lambda state: state.n, default=self.start()), View())[0]

    def epoch(self, state: Rounds, view: View[Rounds]) -> tuple[Plan, int]:
        iterate = self._in_plan_units(state.published[-1])
        return self.encoder.plan(state.number, iterate), state.remaining

    def successor(self, state: Rounds) -> Rounds:
        """A new window's state, with the same rounds, since some clients hear of it late."""
        iterates = [self.stepper.start(iterate.theta) for iterate in state.iterates]
        return replace(
            self.start(), iterates=iterates, published=state.published.copy(), number=state.number
        )

    def update(self, state: Rounds, columns: Sequence[Column]) -> None:
        sent, centres = columns[0]
        assert centres is not None
        rounds, reports = centres[~np.isnan(sent[:, 0])], usable_reports(sent)
        while len(rounds):
            # Only reports of this round end it, so the plan never runs away from slow clients.
            fresh = np.flatnonzero(rounds == state.number)[: state.remaining]
            state.remaining -= len(fresh)
            stop = len(rounds) if state.remaining else fresh[-1] + 1
            for number in np.unique(rounds[:stop]).tolist():
                if 0 <= state.number - number < len(state.published):
                    own = reports[:stop][rounds[:stop] == number]
                    self._add(state, number, self.mechanism.debias(own))
            if not state.remaining:
                self._step(state)
            rounds, reports = rounds[stop:], reports[stop:]

    def summarise(self, columns: Sequence[Column]) -> Floats:
        debiased = self.mechanism.debias(usable_reports(columns[0].values))
        return np.append(len(debiased), folded(debiased.sum(axis=0)))

    def limits(self, summary: Floats) -> list[Ceilings]:
        means = summary[1:] / summary[0] / folded(np.ones(self.size))
        return box_limits(means, int(summary[0]), self.mechanism)

    def read(self, states: Sequence[Rounds]) -> list[Finding]:
        n, findings = sum(state.n for state in states), []
        if not n:
            return [self.findings.nothing(method) for method in self.methods]
        waiting = sum(sum(state.counts) for state in states)
        stale = waiting > max(n / 2, 4 * len(states) * self._length(n))
        for index, method in enumerate(self.methods):
            iterates = [state.iterates[index] for state in states]
            point, active_set, _ = self.stepper.answer(iterates, method)
            found = self.findings.finding(
                method, n, uncentred(point, self.origin), active_set, None, []
            )
            changes = sum(i.changes for i in iterates)
            stable = min(i.n - i.changed_at for i in iterates)
            found = replace(found, convergence=Convergence(None, None, changes, stable))
            findings.append(found.warned(WarningCode.STALE_PLAN, stale))
        return findings

    def _in_plan_units(self, point: Floats) -> Floats:
        return np.asarray((point - self.offset)[: self.size] / self.scales[: self.size])

    def _add(self, state: Rounds, number: int, reports: Floats) -> None:
        index, point = number % len(self.methods), state.published[number - state.number - 1]
        gradient = self.encoder.bound(self._in_plan_units(point)) * reports.sum(axis=0)
        state.sums[index, 0] += len(reports) * point
        state.sums[index, 1, : self.size] += gradient / self.scales[: self.size]
        state.counts[index] += len(reports)
        state.n += len(reports)

    def _step(self, state: Rounds) -> None:
        index = state.number % len(self.methods)
        iterate, events = state.iterates[index], state.counts[index]
        point, gradient = state.sums[index] / events
        gradient[:-1] += self.problem.ridge / self.encoder.unit**2 * point[:-1]
        stable = 1 / (self.size * events)
        rate = min(self._learning_rate(iterate.n), stable)
        self.stepper.step(iterate, self.methods[index], events, point, gradient, rate)
        state.counts[index], state.sums[index], state.number = 0, 0.0, state.number + 1
        following = state.iterates[state.number % len(self.methods)]
        state.published = np.vstack([state.published[1 - KEPT_ROUNDS :], following.theta])
        state.remaining = self._length(following.n)

    def _learning_rate(self, n: int) -> float:
        """The learning rate after n reports, with time in units of the noise.

        It starts late enough that the noise, which grows with the iterate, cannot feed itself.
        """
        reach = self.encoder.bound(np.zeros(self.size)) / self.curvature
        noise = 1 + self.mechanism.variance / self.size * reach**2
        elapsed = min(n, self.problem.half_life / math.log(2)) / noise
        return GAIN / noise * math.pow((5 * GAIN * self.size**2) ** (1 / DECAY) + elapsed, -DECAY)

    def _length(self, n: int) -> int:
        wanted, stable = max(64, 2 * math.sqrt(n)), 1 / (self.size * self._learning_rate(n))
        return max(SHORTEST_ROUND, int(min(wanted, stable)))

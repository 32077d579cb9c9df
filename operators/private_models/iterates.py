"""Runs the first-order methods on private gradients, one step for each round of reports.

Clients take their gradients at one published point. So where `rda` has two iterates, it publishes
y, and x steps on the gradients at y too. All that x then needs to keep is how far its z lies
outside the feasible set, which is the evidence for the active constraints.
"""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct

from ..arrays import Floats, Ints
from ..optimizers.methods import dual_averaging, rda, sgd
from ..optimizers.methods.iterate import Iterate
from ..optimizers.problem.problem import Problem
from ..optimizers.problem.rows import FREE
from ..optimizers.solvers.projection import retract_average
from ..optimizers.streaming.averaging import AVERAGED_HALF_LIVES, Answer, majority

# A constraint is reported once it was active for this last part of the events.
SETTLED_SHARE = 0.16
BLOCK_GROWTH = 2**0.5
FORGOTTEN_SHARE = 1 / 12

STORED_NAMES = {
    "curved_offsets": "bank",
    "learning_rate": "rate",
    "active_set": "face",
    "block_lengths": "spans",
    "block_sums": "span_totals",
}


class PrivateIterate(Struct, rename=STORED_NAMES):
    """Where one method stands in a fit from private gradients, with its average so far.

    `theta` is the published point: the user's coefficients, then the prediction mid-range.
    """

    z: Floats
    """theta, plus how far dual averaging's z lies from its own projection."""
    theta: Floats
    multipliers: Floats
    curved_offsets: Floats
    """Zeros, for which the stored format has a place."""
    learning_rate: float
    """The learning rate of the last step, for each event."""
    active_set: Ints
    since: Ints
    """For each entry of `active_set`, the `n` at which it took its side."""
    block_lengths: Ints
    block_sums: Floats
    """Sums of the points at which reports were made, over blocks that grow in length."""
    n: int = 0
    changes: int = 0
    changed_at: int = 0


class PrivateStepper:
    """Steps a `PrivateIterate` on a round's mean gradient, and merges iterates into an answer."""

    def __init__(self, problem: Problem, metric: Floats) -> None:
        self.problem, self.feasible_set, self.metric = problem, problem.feasible_set, metric

    def start(self, point: Floats) -> PrivateIterate:
        active_set, rows = self.feasible_set.active_set_at(point[:-1]), len(self.feasible_set.rows)
        return PrivateIterate(
            z=point.copy(),
            theta=point.copy(),
            multipliers=np.zeros(rows),
            curved_offsets=np.zeros(rows),
            learning_rate=1.0,
            active_set=active_set,
            since=np.zeros_like(active_set),
            block_lengths=np.zeros(0, np.int64),
            block_sums=np.zeros((0, len(point))),
        )

    def step(
        self,
        state: PrivateIterate,
        method: str,
        events: int,
        point: Floats,
        gradient: Floats,
        learning_rate: float,
    ) -> None:
        """Step from `point`, the mean of those at which the gradients were taken. That is behind
        theta where clients lag, and stepping from theta on such gradients would overshoot."""
        feasible_set, before = self.feasible_set, self._reported_active_set(state, method)
        # Carrying z's gradients at the new rate weighs them equally, so that early mistakes fade.
        kept = learning_rate / state.learning_rate * 0.5 ** (events / self.problem.half_life)
        last = Iterate(point, point + (state.z - state.theta), state.multipliers)
        last, round_rate = dual_averaging.discount(last, kept), events * learning_rate
        step = sgd.step if method == "sgd" else dual_averaging.step
        x = step(feasible_set, last, gradient, round_rate, self.metric)

        self._add_to_average(state, events, point)
        active_set = feasible_set.active_set_at(x.theta[:-1])
        state.since = np.where(active_set == state.active_set, state.since, state.n)
        state.active_set, state.learning_rate, y = active_set, learning_rate, x.theta
        settled = self._reported_active_set(state, method)
        if not np.array_equal(before, settled):
            state.changes, state.changed_at = state.changes + 1, state.n

        if method == "rda" and rda.is_curved(feasible_set, settled):
            summed_rates = learning_rate * min(state.n, self.problem.half_life / math.log(2))
            manifold = rda.identify(feasible_set, x, settled, self.metric, summed_rates)
            y = rda.step(manifold, manifold.take_up(last, self.metric), gradient, round_rate).theta
        state.theta, state.z, state.multipliers = y, y + (x.z - x.theta), x.multipliers

    def answer(self, states: list[PrivateIterate], method: str) -> Answer:
        """Streams vote on the active set by their size, and their mean is retracted onto it."""
        counts = np.array([state.n for state in states], np.float64)
        if not counts.any():
            return Answer(states[0].theta, np.zeros_like(states[0].active_set))
        active_set = majority([self._reported_active_set(s, method) for s in states], counts)
        sums = np.vstack([state.block_sums for state in states]).sum(axis=0)
        mean = sums / sum(state.block_lengths.sum() for state in states)
        resting, largest = active_set * (method != "sgd"), states[int(np.argmax(counts))]
        theta = retract_average(self.feasible_set, mean, resting, self.metric, largest.multipliers)
        if theta is None:  # No point lies on all the constraints that won a vote.
            theta, active_set = mean[:-1], self.feasible_set.active_set_at(mean[:-1])
        return Answer(np.append(theta, mean[-1]), active_set)

    def _reported_active_set(self, state: PrivateIterate, method: str) -> Ints:
        needed = SETTLED_SHARE * min(state.n, AVERAGED_HALF_LIVES * self.problem.half_life)
        settled = (state.n - state.since > needed) | (method == "sgd")
        return np.where(settled, state.active_set, FREE)

    def _add_to_average(self, state: PrivateIterate, events: int, point: Floats) -> None:
        lengths, sums = state.block_lengths, state.block_sums
        longest = min((1 - 1 / BLOCK_GROWTH) * state.n, self.problem.half_life / 2)
        if not (len(lengths) and lengths[-1] < longest):
            lengths, sums = np.append(lengths, 0), np.vstack([sums, np.zeros_like(point)])
        lengths[-1] += events
        sums[-1] += events * point
        state.n += events
        remembered = AVERAGED_HALF_LIVES * self.problem.half_life
        wanted = math.ceil(min((1 - FORGOTTEN_SHARE) * state.n, remembered))
        while lengths[1:].sum() >= wanted:
            lengths, sums = lengths[1:], sums[1:]
        state.block_lengths, state.block_sums = lengths, sums

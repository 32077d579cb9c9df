"""Runs sparse dual averaging over a stream, chooses its rate, and merges streams.

Three rates race, each predicting every event before it learns it. When a stage ends with a rival
ahead, that one takes charge, and a new rival starts from its weights.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ...arrays import Floats, Ints
from ...findings import Convergence, known
from ..methods import sparse_dual_averaging as method
from ..methods.sparse_dual_averaging import RATES, ROOT, SCALE, Schedule
from ..problem.feasible_set import FeasibleSet
from ..problem.losses import Loss

if TYPE_CHECKING:
    from ..compiled.sparse_kernel import Outputs, Rows

FIRST_STAGE, STAGE_GROWTH = 32, 1.25
FIRST_RATE, EARLY = 0.3, 10_000
DAMPING = 3.0  # In usual slopes. It keeps one event from deciding a rare feature's weight.
SHARED_PRIOR = 3.5  # The evidence that a stream's shrinking is worth, in squared dampings.
LEARNED, SQUARED_SLOPES, LARGEST_TARGET, WILD, CHANGES, CHANGED_AT = range(TOTALS := 6)
INTERCEPT = 0  # Its slot. Then come those with names, and then the rest.


class SparseState(Struct):
    """What sparse dual averaging has learned from one stream, and how its rates compare."""

    table: NDArray[Any]
    """A row for each slot."""
    totals: Floats
    losses: Floats
    """The recent loss of each rate, and then the leader's loss over the whole stream."""
    rate: float = 0.0
    damping: float = 0.0
    seen: int = 0
    stage_end: int = FIRST_STAGE

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.rate or 1.0, self.damping, float(self.n))

    @property
    def n(self) -> int:
        return int(self.totals[LEARNED])

    @property
    def wild(self) -> int:
        return int(self.totals[WILD])


class Weights(NamedTuple):
    """The weights of a sparse fit that are not 0, in order of slot."""

    slots: Ints
    values: Floats

    @classmethod
    def unpack(cls, packed: bytes) -> Weights:
        slots, values = np.frombuffer(packed, "<u4").reshape(2, -1)
        return cls(slots.astype(np.int64), values.view("<f4").astype(np.float64))

    def pack(self) -> bytes:
        return self.slots.astype("<u4").tobytes() + self.values.astype("<f4").tobytes()

    def dense(self, size: int) -> Floats:
        return np.bincount(self.slots, self.values, size).astype(np.float64)


class SparseModel:
    """Runs sparse dual averaging on a `SparseState`, and merges such states into weights."""

    def __init__(
        self, loss: Loss, bounds: FeasibleSet, intercept: bool, l1: float, ridge: float
    ) -> None:
        self.loss, self.bounds, self.intercept = loss, bounds, intercept
        own = np.column_stack([bounds.lower, bounds.upper, np.tile([l1, ridge], (bounds.size, 1))])
        reach = math.inf if intercept else 0.0
        self._limits = np.vstack([[-reach, reach, 0.0, 0.0], own])

    def start(self, slots: int) -> SparseState:
        table = np.zeros((slots, SCALE + 1), np.float32)
        return SparseState(table, np.zeros(TOTALS), np.zeros(len(RATES) + 1))

    def learn(
        self, state: SparseState, rows: Rows, targets: Floats, weights: Floats, offsets: Floats
    ) -> Outputs:
        """Predict each event, and then learn from it if it has a usable target."""
        from ..compiled.sparse_kernel import Outputs  # Imports numba, which `check` can spare.

        size, start = len(targets), 0
        u, learned = np.tile(offsets, (len(RATES), 1)), np.zeros(size, np.bool_)
        sizes = np.full(len(rows.slots), -1.0)
        state.rate = state.rate or self._first_rate(targets - offsets)
        while start < size:
            part = slice(start, stop := min(size, start + state.stage_end - state.seen))
            outputs = Outputs(u[:, part].copy(), learned[part], sizes)
            piece = rows._replace(starts=rows.starts[start : stop + 1])
            self._learn_within_stage(state, piece, targets[part], weights[part], outputs)
            u[:, part], state.seen, start = outputs.predictions, state.seen + stop - start, stop
            if state.seen == state.stage_end:
                self._end_stage(state)
        return Outputs(u, learned, sizes)

    def weights_at(self, state: SparseState, slots: Ints) -> Floats:
        return method.weights(state.table[slots], self._limits_of(slots), state.schedule)

    def merged(self, states: Sequence[SparseState]) -> Weights:
        """Average the streams' weights, each by its evidence.

        Every stream has shrunk a rare feature towards 0, and the merge should do so only once.
        """
        is_used = np.any([state.table[:, ROOT] > 0 for state in states], axis=0)
        is_used[: len(self._limits)] = True
        slots = np.flatnonzero(is_used)
        weights = self.weights_at(states[0], slots)
        if len(states) > 1:
            pulls, evidence, support, prior = np.zeros((4, len(slots)))
            for state in states:
                root, scale = state.table[slots][:, [ROOT, SCALE]].T.astype(np.float64)
                own = self.weights_at(state, slots)
                shrinkage = SHARED_PRIOR * (state.damping * scale) ** 2
                pulls, evidence = pulls + (root**2 + shrinkage) * own, evidence + root**2
                support, prior = support + root**2 * (own != 0), np.maximum(prior, shrinkage)
            is_kept, limits = (2 * support > evidence), self._limits_of(slots)
            weights = np.divide(pulls, evidence + prior, out=0 * pulls, where=is_kept)
            weights = weights.clip(limits[:, method.LOWEST], limits[:, method.HIGHEST])
        weights = weights.astype(np.float32).astype(np.float64)  # As they are packed.
        return Weights(slots[weights != 0], weights[weights != 0])

    def convergence(self, states: Sequence[SparseState]) -> Convergence:
        n, loss = sum(state.n for state in states), sum(state.losses[-1] for state in states)
        changes = sum(int(state.totals[CHANGES]) for state in states)
        stable = min((state.n - int(state.totals[CHANGED_AT]) for state in states), default=0)
        return Convergence(known(loss / n) if n else None, None, changes, stable)

    def _learn_within_stage(
        self, state: SparseState, rows: Rows, targets: Floats, weights: Floats, outputs: Outputs
    ) -> None:
        from ..compiled.compiling import pointer_to
        from ..compiled.sparse_kernel import learn

        room = np.empty((int(np.diff(rows.starts).max()), len(RATES)))
        loss = pointer_to(self.loss.derivatives).address, float(self.loss.parameter)
        arrays = state.table, self._limits, state.totals
        learn(
            *arrays,
            loss,
            (state.schedule.rate, state.damping),
            rows,
            targets,
            weights,
            outputs,
            room,
        )
        kept = slice(None) if outputs.learned.all() else outputs.learned
        losses = self.loss.value(outputs.predictions[:, kept], targets[kept]) @ weights[kept]
        state.losses += np.append(losses, losses[0])

    def _limits_of(self, slots: Ints) -> Floats:
        return np.take(self._limits, slots, axis=0, mode="clip")

    def _first_rate(self, residuals: Floats) -> float:
        """Guess a rate, from the targets' scale if the loss has no link. The race corrects it."""
        if math.isfinite(self.loss.trust_radius):
            return FIRST_RATE
        usable = residuals[(abs(residuals) > 0) & (abs(residuals) < 1e15)]
        return FIRST_RATE * abs(float(usable[0])) if len(usable) else 0.0

    def _end_stage(self, state: SparseState) -> None:
        state.stage_end = math.ceil(state.seen * STAGE_GROWTH)
        winner = int(np.argmin(state.losses[:-1]))
        # Where the signal is faint at first, a low rate wins by learning nothing, and stays low.
        is_early = state.n < EARLY and math.isfinite(self.loss.trust_radius)
        if winner and not (is_early and state.rate * RATES[winner] < FIRST_RATE / 4):
            slots = np.flatnonzero(state.table[:, ROOT])
            rows, loser = state.table[slots], len(RATES) - winner
            z = rows[:, winner].astype(np.float64)
            excess = method.shrunk(z, self._limits_of(slots), state.schedule)
            rows[:, loser], rows[:, 0] = rows[:, 0].copy(), z
            rows[:, winner] = z + excess * (1 / RATES[winner] - 1)  # The same weights, at its rate.
            state.table[slots], state.rate, state.losses[:-1] = rows, state.rate * RATES[winner], 0
        state.losses[:-1] /= STAGE_GROWTH  # A rate that was once far too high may come to be right.
        state.damping = DAMPING * math.sqrt(state.totals[SQUARED_SLOPES] / max(state.n, 1))

"""Polyak averaging: the mean of an iterate's recent values, which is what a method reports."""

from typing import NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints
from ..problem.feasible_set import FeasibleSet
from ..problem.problem import Problem, uncentred
from ..problem.rows import FREE, ZERO
from .iterate_state import AGE, FEATURE, IterateState
from .warm_up import starts_exactly

FORGOTTEN_SHARE = 1 / 16  # At most this much of a long stream is left out of the mean.
CHANCE_DISAGREEMENT = 50  # In variances. Correlated features disagree this much by chance.
AVERAGED_HALF_LIVES = 2.5  # An even mean over this many varies about as much as a fading one.
COLD_BURN_IN = 40  # Events for each feature that it takes to forget a start from zero.


class Answer(NamedTuple):
    """The point that a method reports, and the constraints on which it rests."""

    point: Floats
    active_set: Ints
    is_doubtful: bool = False
    """Whether it may be far from the fit of all the events, with too small a sample to mend it."""


def burn_in(problem: Problem) -> int:
    """The events that it takes a stream to forget where it started."""
    return 0 if starts_exactly(problem) else COLD_BURN_IN * problem.size


def add_stage(problem: Problem, state: IterateState, n: int, half_life: float) -> None:
    """Add the stage to the newest block, or open another once the stream has doubled in it.

    `half_life` is in events.
    """
    lengths, sums = state.block_lengths, state.block_sums
    stage_sum = uncentred(state.theta_sum, state.feature_means)
    if len(lengths) and 2 * lengths[-1] < min(n - state.steps, half_life):
        lengths[-1] += state.steps
        sums[-1] += stage_sum
    else:
        lengths, sums = np.append(lengths, state.steps), np.concatenate([sums, [stage_sum]])
    cold = min(burn_in(problem), 0.7 * n)
    outdated = max(FORGOTTEN_SHARE * n, cold, n - AVERAGED_HALF_LIVES * half_life)
    while n - lengths[1:].sum() <= outdated:
        lengths, sums = lengths[1:], sums[1:]
    state.block_lengths, state.block_sums = lengths, sums
    if state.late_starts.size:
        state.late_starts[:, AGE] += state.steps
        state.late_starts = state.late_starts[state.late_starts[:, AGE] < lengths.sum()]


def leave_out_of_sums(state: IterateState, features: Bools) -> None:
    """They were constant so far, so their coefficients' values until now say nothing."""
    indices = np.flatnonzero(features)
    constants = state.feature_means[indices]
    state.block_sums[:, -1] += state.block_sums[:, indices] @ constants
    state.block_sums[:, indices] = 0.0
    earlier = state.late_starts[~np.isin(state.late_starts[:, FEATURE], indices)]
    state.late_starts = np.vstack([earlier, np.column_stack([indices, constants, 0 * indices])])


def average(feasible_set: FeasibleSet, state: IterateState, active_set: Ints) -> Floats:
    """The mean over the latest blocks. Older ones lower its variance, but bias it where they lie
    off the active set or far from the later ones, so take as many as gives the least risk."""
    size, metric = feasible_set.size, state.metric[: feasible_set.size]
    lengths = state.steps + state.block_lengths[::-1].cumsum()
    stage_sum = uncentred(state.theta_sum, state.feature_means)
    means: Floats = (stage_sum + state.block_sums[::-1].cumsum(axis=0)) / lengths[:, None]
    if state.late_starts.size:
        _average_since_moving(state, means, lengths)
    thetas, (lower, upper) = means[:, :-1], feasible_set.pinned(active_set)
    curvatures = np.divide(1.0, metric, out=np.zeros(size), where=metric > 0)
    free = 1 + np.count_nonzero(active_set[:size] == FREE)
    variance = state.noise / state.curvature * free / lengths
    off_bounds = (thetas - thetas.clip(lower[:size], upper[:size])) ** 2 @ curvatures
    recent = (lengths >= 0.4 * lengths[-1]).argmax()
    outdated = (thetas - thetas[recent]) ** 2 @ curvatures - CHANCE_DISAGREEMENT * variance[recent]
    risk = variance + off_bounds + np.maximum(outdated, 0.0)
    best: Floats = means[::-1][risk[::-1].argmin()]
    return best


def _average_since_moving(state: IterateState, means: Floats, lengths: Ints) -> None:
    """Correct the coefficients of late features, and the intercept so that the earlier iterates
    still predict as they did."""
    indices, constants, ages = state.late_starts.T
    late, shares = indices.astype(int), np.minimum((ages + state.steps) / lengths[:, None], 1.0)
    present = np.tile(state.theta[late], (len(means), 1))
    means[:, late] = np.divide(means[:, late], shares, out=present, where=shares > 0)
    means[:, -1] -= ((1 - shares) * means[:, late]) @ constants


def majority(active_sets: list[Ints], weights: Floats) -> Ints:
    """For each constraint, the side on which most of the streams' events agree."""
    if len(active_sets) == 1:
        return active_sets[0]
    votes = [weights @ (np.array(active_sets) == side) for side in range(ZERO + 1)]
    return np.asarray(np.argmax(votes, axis=0))

"""Prediction intervals, from the errors of recent predictions that were made before learning.

An end of an interval is a quantile of the latest errors. Adaptive conformal inference (Gibbs and
Candès, 2021) moves the quantile's level after each hit or miss, so that the long-run share of
misses is right in any stream. It does so for each of `LEVELS`, and any other lies between two.
Levels are log odds, so one may pass beyond the largest error, where an exponential tail is assumed.

The errors of several partitions are put back into one stream, along which the levels move again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from ...arrays import GOLDEN_RATIO, Floats, Ints
from ...contract import State
from ...findings import ErrorQuantiles
from ...protocols import Lineage
from ..problem.losses import Loss


def log_odds(shares: Floats) -> Floats:
    return np.log(shares / (1 - shares))


KEPT = 256
ROUND = 16  # The levels move after this many errors, which is far quicker than after each.
ROUNDS_AT_ONCE = 128  # Their windows of errors fit the cache.
TAILS = np.array([0.0005, 0.0025, 0.005, 0.0125, 0.025, 0.05, 0.1, 0.15, 0.25, 0.375])
SHARES = np.concatenate([TAILS, [0.5], 1 - TAILS[::-1]])
LEVELS = log_odds(SHARES)
STEPS = 0.02 / np.sqrt(SHARES * (1 - SHARES))  # Longer ones overshoot after a burst of misses.
LEAST_DISPERSION, LARGEST = 1e-12, 1e100
YOUNG, SPARSEST = 1024, 64
REPLAYED = 4 * KEPT  # Of the partitions' errors, at most.
ENOUGH = KEPT // 4  # With fewer errors than this, a fit borrows its parent's.


class Residuals(Struct):
    """The latest errors of one fit's predictions, and how far each level has been moved."""

    n: int
    errors: Floats
    """Targets less predictions, oldest first."""
    means: Floats
    """The predictions, if the targets are counts."""
    moves: Floats
    features: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """Of the latest of those events, by which another model's errors on them can be told."""

    @classmethod
    def empty(cls) -> Residuals:
        return cls(0, np.zeros(0), np.zeros(0), np.zeros(len(LEVELS)))

    @classmethod
    def compile(cls) -> None:
        cls.empty().add(np.zeros(2 * ROUND), np.zeros(2 * ROUND))

    def add(
        self,
        predictions: Floats,
        targets: Floats,
        are_counts: bool = False,
        features: Floats | None = None,
    ) -> None:
        """Both are on the target's scale. A pair with a NaN is ignored."""
        new = targets - predictions
        if not (usable := abs(new) < LARGEST).all():
            new, predictions = new[usable], predictions[usable]
            features = None if features is None else features[usable]
        if features is not None:
            earlier = self.features[max(len(self.features) + len(new) - KEPT, 0) :]
            self.features = np.concatenate(
                [earlier.reshape(-1, features.shape[1]), features[-KEPT:]]
            )
        errors = np.concatenate([self.errors, new])
        means = np.concatenate([self.means, predictions]) if are_counts else self.means
        starts = np.arange(
            len(self.errors) - self.n % ROUND or ROUND, len(errors) - ROUND + 1, ROUND
        )
        for first in range(0, len(starts), ROUNDS_AT_ONCE):
            self._adapt(errors, means, starts[first : first + ROUNDS_AT_ONCE])
        self.n += len(new)
        self.errors, self.means = errors[-KEPT:].copy(), means[-KEPT:].copy()

    def _adapt(self, errors: Floats, means: Floats, starts: Ints) -> None:
        """Move the levels after each of the consecutive rounds that begin at these places."""
        from ..compiled.conformal import move_levels  # Imports numba, which `check` can spare.

        windows = _windows(errors, starts)
        if len(means):
            means = _windows(means, starts)
            dispersions = _dispersion(*np.nan_to_num([windows[:, :-ROUND], means[:, :-ROUND]]))
            windows = _scores(windows + means, means, dispersions[:, None])
        earlier = windows[:, :-ROUND].copy()
        earlier.sort()
        sizes, latest = np.minimum(starts, KEPT - ROUND), windows[:, -ROUND:].copy()
        self.moves = self.moves.copy()
        move_levels(earlier, sizes, latest, SHARES, LEVELS, STEPS, self.moves)


def why_no_intervals(loss: Loss, is_private: bool) -> str | None:
    """Why a fit under this loss has no prediction intervals, if it has none."""
    if loss.target == "yes_no":
        return "its prediction is a probability, which already says how sure it is"
    if loss.target is None:
        return "a portfolio has no target to miss"
    return "its target is private, so it never sees its errors" if is_private else None


def sampled(earlier: int, count: int) -> Ints:
    """Which of `count` events to `add`, after `earlier` ones: all at first, and 1 in 64 at last.

    No fixed stride will do, as it could meet the same hours of every day.
    """
    numbers = np.arange(earlier, earlier + count, dtype=np.float64)
    turns = numbers * GOLDEN_RATIO
    return np.flatnonzero((turns - np.floor(turns)) * numbers.clip(0, SPARSEST * YOUNG) < YOUNG)


class Part(NamedTuple):
    """One partition's residuals, and how its own fit differs from the model that is served."""

    residuals: Residuals
    gaps: Floats | float = 0.0
    """For each error, its fit's prediction less the served model's, on the link's scale."""
    weight: float | None = None
    """In proportion to its share of the events. By default, how many errors it has had."""


def pooled(parts: Sequence[Part], parent: ErrorQuantiles | None = None) -> ErrorQuantiles | None:
    """The quantiles of the served model's errors. While they are few, a `parent`'s fill up."""
    parts = [part for part in parts if part.residuals.n and part.weight != 0]
    if not parts:
        return parent
    own = _as_served(parts[0]) if len(parts) == 1 else _interleaved(parts)
    errors, means = own.errors, own.means
    dispersion = float(_dispersion(errors, means)) if len(means) else None
    n, kept = sum(part.residuals.n for part in parts), len(errors)
    lent = min(parent.n, max(ENOUGH - n, 0)) if parent else 0
    if parent and lent:
        dispersion = parent.dispersion
    scores = _scores(errors + means, means, dispersion) if dispersion else errors
    sample = _quantiles(np.sort(scores), _moved(_positions(kept), own.moves))
    weights = np.ones(kept)
    if parent and lent:
        sample = np.append(sample, np.interp(_positions(KEPT), LEVELS, parent.values))
        weights = np.append(weights, np.full(KEPT, lent / KEPT))
    # In single precision, so that rounding does not decide the order of ties.
    order = np.argsort(sample.clip(-1e38, 1e38).astype(np.float32), kind="stable")
    ranks = weights[order].cumsum() - weights[order] / 2 + 0.5
    positions = log_odds(ranks / (kept + lent + 1))
    values = _quantiles(sample[order], LEVELS, positions)
    if not np.isfinite(values).all():
        return parent
    n += parent.n if parent and lent else 0
    are_whole = bool(dispersion) and np.allclose(counts := errors + means, counts.round())
    return ErrorQuantiles(n, tuple(SHARES.tolist()), tuple(values.tolist()), dispersion, are_whole)


def inherited(
    lineage: Lineage[State], parts_of: Callable[[Lineage[State]], Sequence[Part]]
) -> ErrorQuantiles | None:
    """The `pooled` errors of a lineage's states, with its parents' if they are needed."""
    if "errors" not in lineage.notes:
        parts = parts_of(lineage)
        parent = lineage.parent if sum(part.residuals.n for part in parts) < ENOUGH else None
        lineage.notes["errors"] = pooled(parts, inherited(parent, parts_of) if parent else None)
    errors: ErrorQuantiles | None = lineage.notes["errors"]
    return errors


def _windows(values: Floats, starts: Ints) -> Floats:
    """A row for each round, of the `KEPT` values that end with it. NaN stands before the first."""
    first = starts[0] + ROUND - KEPT
    span = np.concatenate(
        [np.full(max(-first, 0), np.nan), values[max(first, 0) : starts[-1] + ROUND]]
    )
    return np.ndarray((len(starts), KEPT), np.float64, span, strides=(8 * ROUND, 8))


def _as_served(part: Part) -> Residuals:
    """With the errors and means that the served model would have had."""
    own = part.residuals
    if not len(own.means):
        return Residuals(own.n, own.errors + part.gaps, own.means, own.moves)
    means = own.means * np.exp(-np.clip(part.gaps, -50, 50))
    return Residuals(own.n, own.errors + own.means - means, means, own.moves)


def _interleaved(parts: Sequence[Part]) -> Residuals:
    """As if one stream had had the served model's errors, with each part's at its own pace.

    A part's own window reaches further back, and its levels answer to its own fit's misses.
    """
    served, weights = [*map(_as_served, parts)], [part.weight or part.residuals.n for part in parts]
    paced = zip(served, weights, strict=True)
    times = np.concatenate([np.arange(0.5 - len(own.errors), 0) / pace for own, pace in paced])
    order = np.argsort(times, kind="stable")[-REPLAYED:]
    errors = np.concatenate([own.errors for own in served])[order]
    are_counts = bool(len(served[0].means))
    means = np.concatenate([own.means for own in served])[order] if are_counts else 0 * errors
    whole = Residuals.empty()
    whole.moves = np.average([own.moves for own in served], axis=0, weights=weights)
    whole.add(means, errors + means, are_counts)
    return whole


def _quantiles(ordered: Floats, levels: Floats, positions: Floats | None = None) -> Floats:
    """Of a sorted sample, with exponential tails beyond its ends."""
    positions = _positions(len(ordered)) if positions is None else positions
    slope = (ordered[-1] - ordered[0]) / (positions[-1] - positions[0] or 1)
    beyond = levels - levels.clip(positions[0], positions[-1])
    return np.asarray(np.interp(levels, positions, ordered) + slope * beyond)


def _moved(levels: Floats, moves: Floats) -> Floats:
    return levels + np.interp(levels, LEVELS, moves)


def _dispersion(errors: Floats, means: Floats) -> Floats:
    """The d for which a count's variance is about mean + d * mean^2, along the last axis."""
    excess, squares = (errors**2 - means).sum(axis=-1), (means**2).sum(axis=-1)
    return np.asarray(np.maximum(LEAST_DISPERSION, excess / np.where(squares, squares, 1.0)))


def _scores(counts: Floats, means: Floats, dispersion: Floats | float) -> Floats:
    """Errors on the scale on which counts of any mean vary alike."""
    return stabilised(counts, dispersion) - stabilised(means, dispersion)


def stabilised(counts: Floats, dispersion: Floats | float) -> Floats:
    """The negative binomial's variance-stabilising transform."""
    return np.asarray(np.arcsinh(np.sqrt(dispersion * counts.clip(0))) / np.sqrt(dispersion))


@cache
def _positions(size: int) -> Floats:
    """The log odds that a new value falls below each of a sorted sample."""
    return log_odds(np.arange(1, size + 1) / (size + 1))

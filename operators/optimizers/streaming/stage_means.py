"""Tests whether a fit's early and late events, and those of its several streams, are alike.

If they are, each stage's mean of a feature, or of the target, differs from the overall mean only by
chance. The statistic is the design effect of the stages: the variance between them over that of
independent events.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy
from msgspec import Struct
from msgspec.structs import astuple

from ...arrays import Floats
from .moments import UNSEEN, Moments

FALSE_ALARM = 1e-4


class StageMeans(Struct):
    """Sums over a stream's stages. Each vector is laid out as `Moments.sums_with_target` is."""

    before: Floats
    """The stream's sums when this stage began."""
    squares: Floats
    """Of each earlier stage's own sums."""
    products: Floats
    """Of those sums and the stage's length."""

    @classmethod
    def starting(cls, moments: Moments) -> StageMeans:
        """As if each of the events so far had been a stage of its own."""
        sums = moments.sums_with_target()
        return cls(sums, np.append(moments.squares_with_target()[1], moments.n), sums.copy())

    def after_stage(self, moments: Moments) -> StageMeans:
        own = (sums := moments.sums_with_target()) - self.before
        return StageMeans(sums, self.squares + own**2, self.products + own * own[-1])

    def faded(self, factor: float) -> StageMeans:
        return StageMeans(factor * self.before, factor**2 * self.squares, factor**2 * self.products)


def are_alike(streams: Sequence[tuple[Moments, StageMeans]]) -> bool:
    """In the target, and in the features on average."""
    n, base = sum(moments.n for moments, _ in streams), streams[0][0].squares_with_target()[0]
    shifts = [moments.squares_with_target()[0] - base for moments, _ in streams]
    sums = [moments.sums_with_target()[:-1] for moments, _ in streams]
    mean = (
        sum(own + m.n * shift for (m, _), own, shift in zip(streams, sums, shifts, strict=True)) / n
    )
    total, between, squared_lengths = np.zeros_like(base), np.zeros_like(base), 0.0
    for (moments, stages), own, shift in zip(streams, sums, shifts, strict=True):
        gap, (_, squares, products) = shift - mean, astuple(stages.after_stage(moments))
        total += moments.squares_with_target()[1] + gap * (2 * own + gap * moments.n)
        between += squares[:-1] + gap * (2 * products[:-1] + gap * squares[-1])
        squared_lengths += squares[-1]
    degrees = n**2 / squared_lengths - 1
    if degrees <= 0:
        return True
    varying = np.isfinite(total) & (total > UNSEEN)
    effects = np.divide(between, total, out=np.zeros_like(total), where=varying) * (1 + 1 / degrees)
    effect = max(effects[:-1].sum() / max(varying[:-1].sum(), 1), effects[-1])
    return bool(effect * max(degrees, 1) < scipy.special.chdtri(max(degrees, 1), FALSE_ALARM))

"""Moves the moments of one partition's scores from its own fit to that of all partitions.

A partition squares each residual at its own fit. A key can put that far from the whole's, where
the residuals are larger. For a quadratic loss, a slope is a part that x does not explain, plus
h x'd, with h the curvature and d the distance from the partition's free minimum. Only the second
part moves. Its squares need the fourth moments of x, which are not kept. The spread of the blocks'
Hessians shows them, and otherwise they are taken to be a normal vector's.
"""

import numpy as np
from msgspec.structs import replace

from ...arrays import Floats
from ...clusters import along_the_stream
from ..methods.expansion import Expansion
from ..methods.score_sums import WIDEST
from ..methods.summary import Summary, whitener
from ..problem.problem import Problem

NORMAL_DEGREES = 4  # The normal's moments weigh as much as this many blocks.


def with_scores_at(problem: Problem, stream: Summary, point: Floats) -> Expansion:
    """A partition's sums, as if each event's score had been taken at `point`."""
    sums = stream.expansion.moved(point)
    if sums.hessian[-1, -1] <= 0:
        return sums
    whitening = whitener(problem, sums.hessian)
    now, then = (
        explained_squares(stream, whitening @ (gradient @ whitening))
        for gradient in (sums.gradient, sums.scores)
    )
    return replace(sums, scores=sums.gradient, score_squares=sums.score_squares + now - then)


def explained_squares(stream: Summary, distance: Floats) -> Floats:
    """The sum of (h x'd)^2 x x'."""
    n, hessian, blocks = stream.expansion.n, stream.expansion.hessian, stream.blocks
    gradient, means = hessian @ distance, hessian[-1] / hessian[-1, -1]
    # Isserlis' theorem gives n times the spread about the mean gradient.
    spread = (gradient @ distance) * hessian + np.outer(gradient, gradient)
    spread -= 2 * gradient[-1] ** 2 * np.outer(means, means)
    if len(distance) <= WIDEST:
        moved, still = blocks.at(distance, hessian), blocks.at(0 * distance, hessian)
        for seen in along_the_stream([moved._replace(sums=moved.sums - still.sums)]):
            trust = seen.degrees / (seen.degrees + NORMAL_DEGREES)
            spread += trust * (n**2 * seen.deviations.T @ seen.deviations - spread)
    return np.asarray((spread + np.outer(gradient, gradient)) / n)

"""The mean of a track's recent iterates."""

import numpy as np

from ..arrays import Floats, Ints
from .problem import Problem, uncentred
from .region import Region
from .rows import FREE
from .track import Track
from .warm_up import starts_exactly

FORGOTTEN_SHARE = 1 / 16  # At most this much of a long stream is left out of the mean.
CHANCE_DISAGREEMENT = 50  # In variances. Correlated features disagree this much by chance.
AVERAGED_HALF_LIVES = 2.5  # An even mean over this many varies about as much as a fading one.
COLD_BURN_IN = 40  # Events for each feature that it takes to forget a start from zero.


def bank(problem: Problem, track: Track, n: int) -> None:
    """Add the stage to the newest span, or open another once the stream has doubled in it."""
    total = uncentred(track.total, track.mean)
    if len(track.spans) and 2 * track.spans[-1] < min(n - track.steps, problem.half_life):
        track.spans[-1] += track.steps
        track.span_totals[-1] += total
    else:
        track.spans = np.append(track.spans, track.steps)
        track.span_totals = np.vstack([track.span_totals, total])
    burn_in = 0 if starts_exactly(problem) else min(COLD_BURN_IN * problem.size, 0.7 * n)
    outdated = max(FORGOTTEN_SHARE * n, burn_in, n - AVERAGED_HALF_LIVES * problem.half_life)
    while n - track.spans[1:].sum() <= outdated:
        track.spans, track.span_totals = track.spans[1:], track.span_totals[1:]


def average(region: Region, track: Track, face: Ints) -> Floats:
    """The mean over the latest spans. Older ones lower its variance, but bias it where they lie
    off the face or far from the later ones, so take as many as gives the least expected loss."""
    size, metric = region.size, track.metric[: region.size]
    spans = track.steps + np.cumsum(track.spans[::-1])
    totals = uncentred(track.total, track.mean) + np.cumsum(track.span_totals[::-1], axis=0)
    means: Floats = totals / spans[:, None]
    thetas, (least, most) = means[:, :-1], region.pinned(face)
    stiffness = np.divide(1.0, metric, out=np.zeros(size), where=metric > 0)
    free = 1 + np.count_nonzero(face[:size] == FREE)
    variance = track.noise / track.curvature * free / spans
    off_face = (thetas - np.clip(thetas, least[:size], most[:size])) ** 2 @ stiffness
    recent = np.argmax(spans >= 0.4 * spans[-1])
    outdated = (thetas - thetas[recent]) ** 2 @ stiffness - CHANCE_DISAGREEMENT * variance[recent]
    risk = variance + off_face + np.maximum(outdated, 0.0)
    best: Floats = means[::-1][np.argmin(risk[::-1])]
    return best

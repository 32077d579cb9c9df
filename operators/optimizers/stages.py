"""Sets a track's coordinates and step for each stage, from the stream so far."""

import math

import numpy as np

from ..arrays import Floats
from .moments import Moments
from .problem import Problem, centred, uncentred
from .track import Track

DECAY, NESTEROV_DECAY = 0.6, 0.5
LARGEST_RATE = 0.25  # Times one over the number of parameters.
# Steps this much larger reach the flat directions of correlated data. They cost almost nothing
# where the average is unbiased, which takes a quadratic loss and no bouncing off constraints.
UNBIASED_GAIN = 6.0
REPAYMENTS = 8.0  # What is owed is paid out over about one part in this many of the stream.


def new_track(
    problem: Problem,
    moments: Moments,
    point: Floats,
    means: Floats,
    lazy: bool,
    anchored: bool,
) -> Track:
    """A track at `point`, given the `means` of the loss's curvature and of its squared slope."""
    rows, face = len(problem.region.rows), problem.region.face_of(point[:-1])
    zero = np.zeros_like(point)
    track = Track(
        lazy=lazy,
        anchor=point if anchored else None,
        mean=np.zeros(problem.size),
        metric=zero,
        rate=1.0,
        curvature=1.0,
        noise=0.0,
        repayment=0.0,
        owed=zero.copy(),
        z=point.copy(),
        theta=point.copy(),
        multipliers=np.zeros(rows),
        deepest=np.full(rows, np.inf),
        face=face,
        steady=np.ones(len(face), np.bool_),
        held=np.zeros(len(face), np.bool_),
        steps=1,
        total=zero,
        tallies=means,
        round_sums=np.zeros((0, 0)),
        spans=np.zeros(0, np.int64),
        span_totals=np.zeros((0, len(point))),
    )
    restage(problem, moments, track)
    return track


def restage(problem: Problem, moments: Moments, track: Track) -> None:
    """Begin a stage, with theta the same model as before."""
    track.curvature = problem.loss.step_curvature(float(track.tallies[0]) / track.steps)
    track.noise = float(track.tallies[1]) / track.steps
    rate = _rate(problem, track, moments.n)
    mean, variances = moments.standardise(problem.intercept, rate)
    metric, shift = _metric(problem, track, variances), mean - track.mean

    # z is a base point less a sum of gradients times the step. Carrying that sum at the new step
    # weighs all gradients in it equally. For z - theta, that is the best evidence of which
    # constraints bind, and lets early mistakes fade.
    base = track.theta if track.anchor is None else centred(track.anchor, track.mean)
    steps = track.rate * track.metric
    gradients = np.divide(base - track.z, steps, out=np.zeros_like(base), where=steps > 0)
    for sums in (gradients, track.owed):
        sums[:-1] -= shift * sums[-1]
    track.z = centred(base, shift) - rate * metric * gradients
    track.theta = centred(track.theta, shift)
    track.multipliers *= rate / track.rate
    track.mean, track.metric, track.rate = mean, metric, rate
    track.repayment = REPAYMENTS / moments.n
    track.steps, track.total, track.tallies = 0, np.zeros_like(base), np.zeros(2)


def fade(track: Track, factor: float) -> None:
    """Weaken the gradients that hold z behind the constraints. theta stays where it is."""
    track.z = track.theta + factor * (track.z - track.theta)
    track.multipliers = factor * track.multipliers
    if track.anchor is not None:
        point = uncentred(track.theta, track.mean)
        track.anchor = point + factor * (track.anchor - point)


def _metric(problem: Problem, track: Track, variances: Floats) -> Floats:
    """The inverse of the objective's diagonal curvature."""
    floors = problem.region.least_stiffness(math.sqrt(track.noise / track.curvature))
    stiffness = np.maximum(track.curvature * variances + problem.ridge, floors)
    metric = np.divide(1.0, stiffness, out=np.zeros(problem.size), where=stiffness > 1e-200)
    # A constant column takes no steps, but must still give way to the rows that it is in.
    for members in problem.region.members:
        metric[members & (metric == 0)] = metric[members].max() or 1.0
    return np.append(metric, problem.intercept / track.curvature)


def _rate(problem: Problem, track: Track, n: float) -> float:
    parameters, anchored = problem.size + problem.intercept, track.anchor is not None
    gain = UNBIASED_GAIN if track.lazy and problem.loss.quadratic and not anchored else 1.0
    decayed = math.pow(1 + n / parameters, -(NESTEROV_DECAY if anchored else DECAY))
    return min(LARGEST_RATE, gain * decayed) / parameters

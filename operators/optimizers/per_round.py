"""Steps a track once for each round of events, projecting with the general solver.

This serves regions with no quick projection, and losses that cannot be compiled.
theta stands still within a round, so a round needs only sums, and never holds its events.
"""

import math

import numpy as np

from ..arrays import Floats
from .problem import Problem
from .projection import nearest
from .rows import FREE
from .solver import Solution
from .track import Steps, Track


class RoundStepper:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def advance(self, track: Track, features: Floats, targets: Floats, published: Floats) -> Steps:
        loss, size = self.problem.loss, self.problem.size
        length = _round_length(track)
        x = np.column_stack([features - track.mean, np.ones(len(targets))])
        changes, last_change, start = 0, -1, 0
        while start < len(targets):
            stop = min(len(targets), start + length - track.steps % length)
            rows = x[start:stop]
            slopes, bends = loss.derivatives(
                rows @ track.theta, targets[start:stop], loss.parameter
            )
            if not track.round_sums.size:
                track.round_sums = np.zeros((size + 2, size + 1))
            track.round_sums[0] += slopes @ rows
            track.round_sums[1:] += (rows.T * np.maximum(bends, track.curvature)) @ rows
            track.tallies += bends.sum(), slopes @ slopes
            track.total += len(rows) * track.theta
            track.steps += len(rows)
            if track.steps % length == 0 and self._step(track, length):
                changes, last_change = changes + 1, stop - 1
            start = stop
        return Steps(changes, last_change, self.problem.predictions(published, features))

    def finish_stage(self, track: Track) -> None:
        if track.round_sums.size:
            self._step(track, track.steps % _round_length(track))

    def _step(self, track: Track, events: int) -> bool:
        """Take the round's step. Returns whether the reported active set changed."""
        region = self.problem.region
        gradient, hessian = track.round_sums[0], track.round_sums[1:]
        track.round_sums = np.zeros((0, 0))
        gradient[:-1] += events * self.problem.ridge * track.theta[:-1]
        gradient += events * self.problem.drift(track.mean)
        roots = np.sqrt(track.metric)
        stiffest = np.linalg.eigvalsh(hessian * np.outer(roots, roots))[-1]
        track.z -= min(track.rate, 1 / max(stiffest, events)) * track.metric * gradient

        last = Solution(track.theta, track.multipliers, True)
        theta, track.multipliers, _ = nearest(region, track.z, track.metric, region.extent, last)
        track.theta = np.append(theta, track.z[-1])
        excess = np.maximum(track.multipliers - track.deepest, 0.0)
        track.multipliers = track.multipliers - excess
        for index in np.flatnonzero(excess):
            normal = region.rows[index].gradient(theta, np.sign(theta))
            track.z[:-1] -= excess[index] * track.metric[:-1] * normal
        if not track.lazy:
            track.z = track.theta.copy()

        face = region.face_of(theta)
        moved = face != track.face
        released = moved & (track.held_face() != FREE) if track.lazy else moved
        track.face, track.steady, track.held = face, track.steady & ~moved, track.held & ~moved
        return bool(released.any())


def _round_length(track: Track) -> int:
    """As long as the step can grow with it, within reason: a projection costs much."""
    return max(16, math.ceil(0.25 / track.rate))

"""First-order methods that step once a round, on the mean of noisy gradients.

    sgd             theta <- project(theta - a g)
    dual_averaging  z <- z - a g;  theta = project(z)
    rda             as dual averaging, but it banks its depth behind each curved row

The bank is dual averaging's evidence that the row binds. While it lasts, it pays for the inward
part of each step, so theta moves along the surface at the full rate. So one stream of gradients
serves both of RDA's tracks, where each would otherwise need reports of its own.
"""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct

from ..arrays import Floats, Ints
from ..optimizers.first_order import Answer
from ..optimizers.problem import Problem
from ..optimizers.projection import nearest, retract
from ..optimizers.rows import FREE, ZERO
from ..optimizers.solver import Solution

HELD_SHARE = 0.16  # A constraint is active once it has held for this last part of the events.
SPAN_GROWTH = 2**0.5
FORGOTTEN_SHARE = 1 / 12
AVERAGED_HALF_LIVES = 2.5


class Walk(Struct):
    """`z` and `theta` are the user's coefficients, then the prediction mid-range."""

    z: Floats
    theta: Floats
    multipliers: Floats
    bank: Floats
    rate: float
    """Of the last step, for each event."""
    face: Ints
    since: Ints
    """For each slot, the `n` at which it took its side."""
    spans: Ints
    span_totals: Floats
    """Sums of the points at which reports were made, over spans that grow in length."""
    n: int = 0
    changes: int = 0
    changed_at: int = 0


class Walker:
    def __init__(self, problem: Problem, metric: Floats) -> None:
        self.problem, self.region, self.metric = problem, problem.region, metric

    def start(self, point: Floats) -> Walk:
        face, rows = self.region.face_of(point[:-1]), len(self.region.rows)
        return Walk(
            z=point.copy(),
            theta=point.copy(),
            multipliers=np.zeros(rows),
            bank=np.zeros(rows),
            rate=1.0,
            face=face,
            since=np.zeros_like(face),
            spans=np.zeros(0, np.int64),
            span_totals=np.zeros((0, len(point))),
        )

    def step(
        self, walk: Walk, method: str, events: int, point: Floats, gradient: Floats, rate: float
    ) -> None:
        """Step from `point`, the mean of those at which the gradients were taken. That is behind
        theta where clients lag, and stepping from theta on such gradients would overshoot."""
        region, metric = self.region, self.metric
        # Rescaling the depth weighs all gradients in it equally, so that early mistakes fade.
        kept = rate / walk.rate * 0.5 ** (events / self.problem.half_life) * (method != "sgd")
        move = point - walk.theta - events * rate * metric * gradient
        z = walk.theta + kept * (walk.z - walk.theta) + move
        walk.bank, walk.rate = kept * walk.bank, rate
        banked = np.flatnonzero(region.curved[region.size :]).tolist() if method == "rda" else []
        for row in banked:
            normal = self._normal(walk, row)
            inward = -(normal @ move) / (normal @ (metric * normal) or 1.0)
            paid = float(np.clip(inward, 0.0, walk.bank[row]))
            z, walk.bank[row] = z + paid * metric * normal, walk.bank[row] - paid
        last = Solution(walk.theta, walk.multipliers, True)
        theta, walk.multipliers, _ = nearest(region, z, metric, region.extent, last)
        walk.z, walk.theta = z, np.append(theta, z[-1])
        for row in banked:
            walk.z -= walk.multipliers[row] * metric * self._normal(walk, row)
            walk.bank[row] += walk.multipliers[row]

        before = self._face(walk, method)
        self._add(walk, events, point)
        face = region.face_of(theta)
        walk.face, walk.since = face, np.where(face == walk.face, walk.since, walk.n)
        if not np.array_equal(before, self._face(walk, method)):
            walk.changes, walk.changed_at = walk.changes + 1, walk.n

    def answer(self, walks: list[Walk], method: str) -> Answer:
        """Streams vote on the face by their size, and their mean is retracted onto it."""
        counts = np.array([walk.n for walk in walks], np.float64)
        if not counts.any():
            return Answer(walks[0].theta, np.zeros_like(walks[0].face))
        faces = np.array([self._face(walk, method) for walk in walks])
        face = np.argmax([counts @ (faces == side) for side in range(ZERO + 1)], axis=0)
        totals = np.vstack([walk.span_totals for walk in walks]).sum(axis=0)
        mean = totals / sum(walk.spans.sum() for walk in walks)
        depths, resting = walks[int(np.argmax(counts))].multipliers, face * (method != "sgd")
        theta = retract(self.region, mean, self.metric, depths, resting)
        if theta is None:  # The votes combine into a face that is empty.
            theta, face = mean[:-1], self.region.face_of(mean[:-1])
        return Answer(np.append(theta, mean[-1]), face)

    def _normal(self, walk: Walk, row: int) -> Floats:
        theta = walk.theta[:-1]
        return np.append(self.region.rows[row].gradient(theta, np.sign(theta)), 0.0)

    def _face(self, walk: Walk, method: str) -> Ints:
        needed = HELD_SHARE * min(walk.n, AVERAGED_HALF_LIVES * self.problem.half_life)
        return np.where((walk.n - walk.since > needed) | (method == "sgd"), walk.face, FREE)

    def _add(self, walk: Walk, events: int, point: Floats) -> None:
        longest = min((1 - 1 / SPAN_GROWTH) * walk.n, self.problem.half_life / 2)
        if not (len(walk.spans) and walk.spans[-1] < longest):
            walk.spans = np.append(walk.spans, 0)
            walk.span_totals = np.vstack([walk.span_totals, np.zeros_like(point)])
        walk.spans[-1] += events
        walk.span_totals[-1] += events * point
        walk.n += events
        remembered = AVERAGED_HALF_LIVES * self.problem.half_life
        wanted = math.ceil(min((1 - FORGOTTEN_SHARE) * walk.n, remembered))
        while walk.spans[1:].sum() >= wanted:
            walk.spans, walk.span_totals = walk.spans[1:], walk.span_totals[1:]

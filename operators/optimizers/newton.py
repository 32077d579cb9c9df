"""`newton`: dual averaging with the Hessian as its metric.

Each event is expanded to a quadratic at the current point, and the point moves to the constrained
minimiser of their sum at every checkpoint. For a quadratic loss this is the batch fit exactly.
"""

import math

import numpy as np
from msgspec import Struct

from ..arrays import Floats, Ints
from .expansion import Expansion
from .problem import Problem, centred
from .scorecard import Scorecard
from .solver import Solution

BLOCK_VALUES, LEAST_BLOCK = 40_000, 1024  # A block's several passes then stay in the cache.


class Newton(Struct):
    expansion: Expansion
    face: Ints
    card: Scorecard


def begin(problem: Problem, warm_up: Expansion) -> Newton:
    point, _ = solve(problem, warm_up)
    return Newton(warm_up, problem.region.face_of(point[:-1]), Scorecard(point, int(warm_up.n)))


def learn(problem: Problem, state: Newton, features: Floats, targets: Floats) -> None:
    step = max(LEAST_BLOCK, BLOCK_VALUES // problem.size)
    for start in range(0, len(targets), step):
        x, y = features[start : start + step], targets[start : start + step]
        state.card.score(problem, problem.predictions(state.card.published, x), y)
        state.expansion.add(problem, x, y)


def checkpoint(problem: Problem, state: Newton, n: int) -> None:
    point, _ = solve(problem, state.expansion)
    state.expansion = state.expansion.moved(point)
    state.card.published = point
    face = problem.region.face_of(point[:-1])
    if not np.array_equal(face, state.face):
        state.face = face
        state.card.changes += 1
        state.card.changed_at = n


def solve(problem: Problem, expansion: Expansion) -> tuple[Floats, Solution]:
    """The minimiser, damped where that would move too far: a rare feature, or a run of one
    outcome, has little curvature behind it."""
    if problem.loss.quadratic:
        return expansion.minimiser(problem)
    # With no limit to go by, a quarter of an event's curvature is safe to add at all times.
    usual = 0.25 * expansion.hessian[-1, -1] / expansion.n or 0.25
    damping = 0.0 if math.isfinite(problem.loss.trusted_move) else usual
    while True:
        point, solution = expansion.minimiser(problem, damping * expansion.reach**2)
        move = np.abs(centred(point - expansion.point, expansion.origin)) * expansion.reach
        if move.max() <= problem.loss.trusted_move or damping > expansion.n:
            return point, solution
        damping = 4 * damping or 0.25

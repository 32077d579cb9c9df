"""`newton`: dual averaging with the Hessian as its metric.

Each event is expanded to a quadratic at the current point, and the point moves to the constrained
minimiser of their sum at every checkpoint. For a quadratic loss this is the batch fit exactly.
"""

import numpy as np
from msgspec import Struct

from ..arrays import Floats, Ints
from .expansion import Expansion
from .problem import Problem, centred
from .scorecard import Scorecard
from .solver import Solution

TRUSTED_MOVE = 2.0  # How far one coefficient may move a prediction before the expansions mislead.


class Newton(Struct):
    expansion: Expansion
    face: Ints
    card: Scorecard


def begin(problem: Problem, warm_up: Expansion) -> Newton:
    point, _ = solve(problem, warm_up)
    return Newton(warm_up, problem.region.face_of(point[:-1]), Scorecard(point, warm_up.n))


def learn(problem: Problem, state: Newton, features: Floats, targets: Floats) -> None:
    state.card.predict(problem, features, targets)
    state.expansion.add(problem, features, targets)


def checkpoint(problem: Problem, state: Newton) -> None:
    point, _ = solve(problem, state.expansion)
    state.expansion = state.expansion.moved(point)
    state.card.published = point
    face = problem.region.face_of(point[:-1])
    if not np.array_equal(face, state.face):
        state.face = face
        state.card.changes += 1
        state.card.changed_at = state.expansion.n


def solve(problem: Problem, expansion: Expansion) -> tuple[Floats, Solution]:
    point, solution = expansion.minimiser(problem)
    move = np.abs(centred(point - expansion.point, expansion.origin)) * expansion.reach
    if move.max() <= TRUSTED_MOVE:
        return point, solution
    # A rare feature has little curvature behind it. With this much more, an event of slope 1
    # moves its own prediction by at most the trusted amount.
    return expansion.minimiser(problem, expansion.reach**2 / TRUSTED_MOVE)

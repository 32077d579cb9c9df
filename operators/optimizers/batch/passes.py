"""One pass over the rows: the loss, its gradient and its curvature at a point."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ...arrays import Floats
from ..methods.expansion import CANCELLED
from ..methods.summary import Summary, exact
from ..problem.events import Events
from ..problem.losses.loss import LARGEST_VALUE
from ..problem.problem import Problem, centred
from ..solvers.hessian import Hessian
from .sketches import Sketch

Blocks = Iterable[Events]


@dataclass
class Evaluation:
    """The loss, its gradient and its curvature at one point, from one pass over the rows.

    They are means over x = features - origin, and then 1. The loss has both penalties, and the
    gradient has the ridge.
    """

    origin: Floats
    point: Floats
    n: int
    loss: float
    gradient: Floats
    intercept_row: Floats
    """The Hessian's last row, which is exact even where the rest is sketched."""
    squares: Floats
    """Of each feature."""
    hessian: Hessian | None
    """Of the features, with the intercept solved for, and without the ridge."""
    summary: Summary | None

    @property
    def response(self) -> Floats:
        """How far the best intercept falls, for each unit that a coefficient rises."""
        return self.intercept_row[:-1] / (self.intercept_row[-1] or 1.0)


def usable(problem: Problem, blocks: Blocks) -> Blocks:
    for events in blocks:
        x, y = events[:2]
        kept = (max(problem.loss.least_target, -LARGEST_VALUE) <= y) & (y <= LARGEST_VALUE)
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.vdot(x, x) <= LARGEST_VALUE**2:
                kept &= (abs(x) <= LARGEST_VALUE).all(axis=1)
        if kept.any():
            yield events if kept.all() else events.rows(kept)


def evaluate(
    problem: Problem,
    blocks: Blocks,
    origin: Floats,
    point: Floats,
    *,
    gram: bool = False,
    errors: bool = False,
    sketch: Callable[[int], Sketch] | None = None,
    classical: bool = False,
) -> Evaluation:
    """`errors` adds all that intervals need. A `classical` sketch takes the gradient from the
    sketch too. Without `gram` or `sketch`, there is no Hessian."""
    size, loss, at = problem.size, problem.loss, centred(point, origin)
    n, total, (gradient, intercept_row, squares) = 0, 0.0, np.zeros((3, size + 1))
    matrix = np.zeros((size, size)) if gram and not errors else None
    summary = Summary.at(origin, point, moves=False) if errors else None
    sketched = sketch(size + 2) if sketch else None
    for events in blocks:
        features, y = events[:2]
        x = np.empty((len(y), size + 2))  # The last column is the residual.
        np.subtract(features, origin, out=x[:, :size])
        x[:, size:] = 1.0
        design = x[:, :-1]
        slopes, curvatures = problem.derivatives(u := design @ at, y, features)
        n, total = n + len(y), total + float(problem.losses(u, y, features).sum())
        gradient, intercept_row = (
            np.array([gradient, intercept_row]) + np.array([slopes, curvatures]) @ design
        )
        squares += np.einsum("ij,ij->j", design, design)
        if summary:
            for block in events.blocks():
                summary.add(problem, block)
        if sketched:
            x[:, -1] = slopes / curvatures if classical else 0.0
            sketched.add(x, np.sqrt(curvatures))
        if matrix is not None:
            x *= np.sqrt(curvatures)[:, None]
            matrix += x[:, :size].T @ x[:, :size]

    gradient, intercept_row, squares = (
        gradient / n,
        intercept_row / n * problem.intercept,
        squares[:-1] / n,
    )
    found = Evaluation(origin, point, n, total / n, gradient, intercept_row, squares, None, summary)
    if summary and gram:
        held = summary.expansion.terms(problem, *exact(summary.expansion, summary.held))
        matrix = (summary.expansion.hessian + held.hessian())[:-1, :-1]
    if matrix is not None:
        matrix /= n
        raw = np.diag(matrix).copy()
        matrix -= np.outer(intercept_row[:-1], found.response)
        varying = np.diag(matrix) > CANCELLED * raw
        matrix[~varying] = matrix[:, ~varying] = 0.0
        found.hessian = Hessian(matrix, False, np.zeros(size))
    if sketched:
        rows = sketched.result()
        rows /= np.sqrt(n)
        raw = np.einsum("ij,ij->j", rows, rows)[:size]
        factor = rows[:, :size] - np.outer(rows[:, size], found.response)
        factor[:, np.einsum("ij,ij->j", factor, factor) <= CANCELLED * raw] = 0.0
        if classical:
            residuals = rows[:, -1] - rows[:, size] * gradient[-1] / (intercept_row[-1] or np.inf)
            gradient[:-1] = residuals @ factor + found.response * gradient[-1]
        narrow = len(factor) < size
        found.hessian = Hessian(factor if narrow else factor.T @ factor, narrow, np.zeros(size))
    found.loss += loss.linear_term * point[-1] + problem.ridge / 2 * point[:-1] @ point[:-1]
    found.loss += problem.l1_weights @ abs(point[:-1])
    found.gradient += problem.linear_gradient(origin) + problem.ridge * np.append(point[:-1], 0.0)
    return found

"""Newton's steps over whole passes, with an exact or a sketched Hessian.

    classical_sketch   minimise |S(Ax - y)|^2
    hessian_sketch     minimise |SAx|^2 / 2 - <A'y, x>
    iterative_sketch   the same for each step, with the exact gradient and a new S

A quadratic loss gets an exact line search for nothing, from the gradients at the step's two ends.
Any other is damped, as Levenberg and Marquardt do, until the step lowers it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from ...arrays import Floats
from ..problem.problem import Problem, centred, uncentred
from ..problem.rows import FREE
from ..problem.smoothing import Continuation
from ..solvers.projected_gradient import is_wide, minimise_wide
from ..solvers.quadratic_program import Solution, minimise
from . import sketch_sizes
from .passes import Blocks, Evaluation, evaluate, usable
from .sketches import SKETCHES

Method = Literal["newton", "iterative_sketch", "hessian_sketch", "classical_sketch"]

MOST_PASSES = 100
MOST_FEATURES_WITH_INTERVALS = 1000
NEAR_END = 1e-3  # The sums for intervals are costly, so a pass after a larger step leaves them out.
LEAST_ROWS_PER_WIDTH, REGROWN_BELOW = 1.5, 5
ROUGH = 1e-2  # After a step this small, a rounded loss is narrowed.


class Unsolved(Exception):
    """A solve that cannot reach its answer. The message says what to change."""


@dataclass(frozen=True)
class Options:
    """How `solve` is to work: its method, its sketch and its tolerance."""

    method: Method
    sketch: str = "sparse"
    sketch_size: int | None = None
    tolerance: float = 1e-9
    seed: int = 0


class Step(NamedTuple):
    """Where one pass of a solve has led."""

    point: Floats
    solution: Solution
    change: float
    """Of the predictions, over their spread."""
    evaluation: Evaluation
    sketch_size: int | None


class Solver:
    """Finds a problem's batch solution, from events that `read` gives again for each pass."""

    def __init__(self, problem: Problem, read: Callable[[], Blocks], options: Options) -> None:
        self.problem, self.options = problem, options
        self._blocks: Callable[[], Blocks] = lambda: usable(problem, read())
        self.exact, self.random = options.method == "newton", np.random.default_rng(options.seed)
        self.errors = self.exact and problem.size <= MOST_FEATURES_WITH_INTERVALS
        self.rows = options.sketch_size or sketch_sizes.rows_for(
            sketch_sizes.first_width(problem.feasible_set)
        )
        self.passes = 0

    def steps(self) -> Iterator[Step]:
        """One for each pass. The last is the answer."""
        problem, iterating = self.problem, self.options.method in ("newton", "iterative_sketch")
        if not (iterating or problem.loss.quadratic):
            raise Unsolved("one pass of a sketch needs a quadratic loss; use iterative_sketch")
        first = next(iter(self._blocks()), None)
        if first is None:
            return
        origin = problem.origin_of(first.features)
        start, continuation = problem.start(origin), None
        if problem.smoothing:
            start[-1] += np.median(first.targets)
            continuation = Continuation(problem.smoothing, self._blocks, start)
            self._blocks = continuation.blocks
        here = self._evaluate(origin, start, None)
        damping = float(not problem.loss.quadratic)
        if problem.extras.of_the_loss:  # Its curvature may be on any scale.
            damping *= self._mean_curvature(here) or 1.0
        while True:
            step, rows = self._step(here, damping), self.rows
            small = step.change <= self.options.tolerance
            if continuation and step.change < ROUGH and continuation.narrow(here.point):
                here = self._evaluate(origin, here.point, here)
                continue
            if small and damping:  # It may be small only because it is damped.
                damping = damping / 64 * (damping > 1e-12)
                continue
            enough = self.exact or self._resize(step)
            yield step._replace(sketch_size=None if self.exact else rows)
            ready = step.evaluation.summary or not self.errors
            if enough and step.solution.converged and ready and (small or not iterating):
                return self._refuse_runaway(here)
            if self.passes >= MOST_PASSES or (self.exact and not step.solution.converged):
                self._refuse_runaway(here)
                larger = "a larger --sketch-size, or --method newton"
                advice = "a looser --tolerance" if self.exact else larger
                raise Unsolved(f"no convergence after {self.passes} passes; try {advice}")
            if not iterating:
                here = self._evaluate(origin, here.point, here)
            elif problem.loss.quadratic:
                here = self._searched(here, self._evaluate(origin, step.point, here))
            else:
                # Near the answer, each change is about the square of the one before.
                may_end = step.change < max(NEAR_END, math.sqrt(self.options.tolerance))
                there = self._evaluate(origin, step.point, here, may_end)
                here, damping = self._judged(here, there, damping)

    def _evaluate(
        self, origin: Floats, point: Floats, last: Evaluation | None, may_end: bool = True
    ) -> Evaluation:
        size, options = self.problem.size, self.options
        if size * (size if self.exact else self.rows) > sketch_sizes.MOST_MATRIX_VALUES:
            what = "the Hessian" if self.exact else f"a sketch of {self.rows:,} rows"
            raise Unsolved(
                f"{what} would take over 2 GB; an l1 ball or a simplex, with a sketch, needs less"
            )
        known = last if self.exact and self.problem.loss.quadratic else None
        found = evaluate(
            self.problem,
            self._blocks(),
            origin,
            point,
            gram=self.exact and not known,
            errors=self.errors and last is not None and may_end,
            sketch=None
            if self.exact
            else partial(SKETCHES[options.sketch], self.rows, random=self.random),
            classical=options.method == "classical_sketch",
        )
        self.passes += 1
        if last and found.n != last.n:
            raise Unsolved("the files changed between two passes")
        return replace(found, hessian=known.hessian) if known else found

    def _step(self, here: Evaluation, damping: float) -> Step:
        problem, feasible_set, theta = self.problem, self.problem.feasible_set, here.point[:-1]
        assert here.hessian
        # A sketch's inverse is too large, on average by this much.
        understated = 1 + 2 / sketch_sizes.ROWS_PER_WIDTH * (
            self.options.method == "iterative_sketch"
        )
        extra = (problem.ridge + damping * here.squares) / understated
        hessian = here.hessian._replace(extra=extra)
        gradient = (here.gradient[:-1] - here.response * here.gradient[-1]) / understated
        gradient[here.hessian.diagonal() + problem.ridge + damping == 0] = 0.0
        if is_wide(feasible_set) and not problem.l1:
            solution = minimise_wide(feasible_set, hessian, gradient, theta)
        else:
            matrix, l1 = hessian.block(np.arange(feasible_set.size)), problem.l1_weights
            solution = minimise(feasible_set, matrix, gradient, theta, l1=l1 / understated)
        move, intercept_curvature = solution.theta - theta, here.intercept_row[-1] + damping
        shift = (
            -here.gradient[-1] / intercept_curvature
            if problem.intercept and intercept_curvature
            else 0.0
        )
        level = centred(here.point, here.origin)[-1] + shift - here.response @ move

        def spread(coefficients: Floats, constant: float) -> float:
            """A little of the diagonal shows a move that the Hessian misses."""
            square = coefficients @ (
                hessian.times(coefficients) + 1e-8 * hessian.diagonal() * coefficients
            )
            return math.sqrt(max(square, 0) + intercept_curvature * constant**2)

        size = spread(solution.theta, 1e-4 * level) + 1e-4 * math.sqrt(abs(here.loss))
        point = uncentred(np.append(solution.theta, level), here.origin)
        return Step(point, solution, spread(move, shift) / (size or 1.0), here, None)

    def _resize(self, step: Step) -> bool:
        """Whether the sketch was large enough for the active set that it found."""
        needed = sketch_sizes.width(self.problem.feasible_set, step.solution.theta)
        larger = max(sketch_sizes.rows_for(needed), 2 * self.rows)
        if self.options.sketch_size is None:
            enough = self.rows >= REGROWN_BELOW * needed and step.solution.converged
            if not enough:
                self.rows = larger
            return enough
        if self.rows < LEAST_ROWS_PER_WIDTH * needed or not step.solution.converged:
            raise Unsolved(
                f"a sketch of {self.rows:,} rows is too small for this problem; leave out "
                f"--sketch-size, or raise it to about {larger:,}"
            )
        return True

    def _searched(self, here: Evaluation, there: Evaluation) -> Evaluation:
        """The best point between the two. The gradient is linear along the way."""
        if self.exact:
            return there
        move = centred(there.point - here.point, here.origin)
        fall, curvature = -here.gradient @ move, (there.gradient - here.gradient) @ move
        fall -= self.problem.l1_weights @ (abs(there.point) - abs(here.point))[:-1]
        # Below this, rounding across a constraint outweighs the slope along it.
        resolved = curvature > 1e-10 * abs(here.gradient) @ abs(centred(here.point, here.origin))
        if not resolved or fall > 0.7 * curvature:  # One that is about right is kept whole.
            return there
        share = max(float(fall / curvature), 0.0)
        return replace(
            there,
            point=here.point + share * (there.point - here.point),
            gradient=here.gradient + share * (there.gradient - here.gradient),
        )

    def _judged(
        self, here: Evaluation, there: Evaluation, damping: float
    ) -> tuple[Evaluation, float]:
        if there.loss <= here.loss + 1e-12 * abs(here.loss):
            return there, damping / 16
        return here, max(8 * damping, 0.1 * self._mean_curvature(here), 1e-12)

    def _mean_curvature(self, here: Evaluation) -> float:
        assert here.hessian
        return float(
            here.intercept_row[-1] or here.hessian.diagonal().sum() / (here.squares.sum() or 1.0)
        )

    def _refuse_runaway(self, here: Evaluation) -> None:
        """Where the curvature has vanished, the loss only seems to have stopped falling."""
        assert here.hessian
        if (
            self.problem.ridge
            or self.problem.l1
            or not math.isfinite(self.problem.loss.trust_radius)
        ):
            return
        pushed = abs(here.point[:-1]) * np.sqrt(here.squares) > 0.01
        flat = here.hessian.diagonal() < 1e-10 * here.squares
        feasible_set, theta = self.problem.feasible_set, here.point[:-1]
        held = feasible_set.features_under(feasible_set.active_set_at(theta) != FREE, theta)
        if self._mean_curvature(here) < 1e-10 or (flat & pushed & ~held).any():
            raise Unsolved(
                "the fit grows without end, as some feature separates the outcomes; "
                "add a ridge or a constraint"
            )

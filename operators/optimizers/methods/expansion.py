"""Sums of quadratic expansions of the loss, in which `newton` remembers most events."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ...arrays import Bools, Edges, Floats, Ints, slices
from ..problem.layout import Layout
from ..problem.problem import Problem, centred, uncentred
from ..solvers.quadratic_program import Solution, minimise

CANCELLED = 1e-13  # A variance this small beside its raw moment is rounding.
FORGOTTEN = 1e-150
NARROW = 22


class Totals(NamedTuple):
    """The summed weight, gradient and Hessian of some events."""

    weight: float
    gradient: Floats
    hessian: Floats


class Terms(NamedTuple):
    """Some events' quadratic expansions at one point, each in its row. x is as in `Expansion`."""

    x: Floats
    predictions: Floats
    slopes: Floats
    curvatures: Floats
    weights: Floats | None = None
    """None where all are 1."""

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def rows(self, which: slice | Ints | Bools) -> Terms:
        weights = None if self.weights is None else self.weights[which]
        x, predictions, slopes, curvatures, _ = self
        return type(self)(x[which], predictions[which], slopes[which], curvatures[which], weights)

    def gradient(self) -> Floats:
        return np.asarray(self.weighted(self.slopes) @ self.x)

    def hessian(self) -> Floats:
        return self.gram(self.curvatures)

    def gram(self, values: Floats) -> Floats:
        """The weighted sum of value * x x'."""
        return gram(self.x, self.weighted(values))

    def grams(self, values: Floats, edges: Edges) -> Floats:
        """The same for each part of the events."""
        left, right = _gram_factors(self.x, self.weighted(values))
        return np.array([left[:, part] @ right[part] for part in slices(edges)])

    def sums(self, values: Floats, edges: Edges) -> Floats:
        """The weighted sum of value * x, for each part."""
        weights = self.weighted(values)
        return np.array([weights[part] @ self.x[part] for part in slices(edges)])

    def squared_norms(self, matrix: Floats) -> Floats:
        """Of each x times the matrix."""
        products = matrix.T @ self.x.T
        return np.asarray(np.einsum("ij,ij->j", products, products))

    def rounding_errors(self, problem: Problem) -> Floats:
        smoothing = problem.smoothing
        return (
            smoothing.rounding_errors(self.x, self.slopes, self.weights)
            if smoothing
            else np.zeros(2)
        )

    def totals(self) -> Totals:
        return Totals(float(self.weighted(self.x[:, -1]).sum()), self.gradient(), self.hessian())


class Expansion(Struct, rename={"largest": "reach"}):
    """The sum of events' quadratic expansions of the loss, with the moments of their gradients.

    The sums are over x = (features - origin, 1), which keeps them accurate for timestamps.
    `gradient` is that of the summed quadratics at `point`. `scores` and `score_squares` are moments
    of each event's own gradient, for the standard errors. `largest` is the largest |x|
    that `add` has seen.
    """

    origin: Floats
    point: Floats
    n: float
    """The events' summed weights, each 1 until it fades."""
    hessian: Floats
    gradient: Floats
    scores: Floats
    score_squares: Floats
    largest: Floats
    faded: float = 0.0
    """The summed weights less their summed squares."""

    @classmethod
    def empty(cls, origin: Floats, point: Floats) -> Expansion:
        size = len(point)
        vector, matrix = np.zeros(size), np.zeros((size, size))
        return cls(origin, point, 0, matrix, vector, vector.copy(), matrix.copy(), vector.copy())

    @property
    def effective_n(self) -> float:
        return self.n * (self.n / (self.n - self.faded))

    def fade(self, factor: float) -> None:
        self.faded = factor * self.n - factor**2 * (self.n - self.faded)
        self.n *= factor
        for sums in (self.hessian, self.gradient, self.scores, self.score_squares):
            sums *= factor
        # A feature that has not moved for long is as good as new, and its sums would underflow.
        idle = np.diag(self.hessian) < FORGOTTEN * self.n
        for sums in (
            self.hessian,
            self.hessian.T,
            self.score_squares,
            self.score_squares.T,
            self.gradient,
            self.scores,
        ):
            sums[idle] = 0

    def design(self, features: Floats) -> Floats:
        """Narrow ones are laid out by column, so that NumPy's inner loops are long."""
        size = len(self.point)
        x = np.empty((len(features), size), order="F" if size <= NARROW else "C")
        x[:, -1] = 1.0
        np.subtract(
            features.T, self.origin[:, None], out=x.T[:-1], order="C" if size <= NARROW else "F"
        )
        return x

    def terms(
        self, problem: Problem, x: Floats, targets: Floats, weights: Floats | None = None
    ) -> Terms:
        """The expansions at `point` of events with this `design`."""
        predictions = x @ centred(self.point, self.origin)
        return Terms(x, predictions, *problem.derivatives(predictions, targets, x), weights)

    def add(self, problem: Problem, features: Floats, targets: Floats) -> None:
        """Expand these events at `point`."""
        terms = self.terms(problem, self.design(features), targets)
        self.add_terms(terms, terms.totals())
        if not problem.loss.quadratic:
            self.largest = np.maximum(self.largest, np.abs(terms.x).max(axis=0))

    def add_terms(self, terms: Terms, totals: Totals, inflation: Floats | None = None) -> None:
        """`totals` are theirs. `inflation` scales their scores, not the gradient. An event is left
        out if its x is 0."""
        self.n += totals.weight
        if terms.weights is not None:
            self.faded += float(terms.weights @ (1 - terms.weights))
        self.gradient += totals.gradient
        self.hessian += totals.hessian
        scores = terms.slopes if inflation is None else terms.slopes * inflation
        self.scores += totals.gradient if inflation is None else terms.weighted(scores) @ terms.x
        self.score_squares += terms.gram(scores * scores)

    def plus(self, totals: Totals) -> Expansion:
        """The quadratic with more events' added, but for their scores."""
        gradient, hessian = self.gradient + totals.gradient, self.hessian + totals.hessian
        return replace(self, n=self.n + totals.weight, gradient=gradient, hessian=hessian)

    def moved(self, point: Floats, origin: Floats | None = None) -> Expansion:
        """The same quadratic, described from another point and origin."""
        move = centred(point - self.point, self.origin)
        gradient = self.gradient + self.hessian @ move
        if origin is None:
            return replace(
                self,
                point=point,
                gradient=gradient,
                hessian=self.hessian.copy(),
                scores=self.scores.copy(),
                score_squares=self.score_squares.copy(),
            )
        shift = np.append(self.origin - origin, 0.0)

        def shifted(moments: Floats) -> Floats:
            correction: Floats = np.multiply.outer(shift, moments[-1])
            return moments + correction

        return Expansion(
            origin,
            point,
            self.n,
            shifted(shifted(self.hessian).T),
            shifted(gradient),
            shifted(self.scores),
            shifted(shifted(self.score_squares).T),
            self.largest + np.abs(shift),
            self.faded,
        )

    def rearranged(self, layout: Layout) -> Expansion:
        """A new column is 0 in every event so far. The coefficient of a removed one must be 0."""
        vectors = "origin", "point", "gradient", "scores", "largest"
        return replace(
            self,
            hessian=layout.of_matrix(self.hessian),
            score_squares=layout.of_matrix(self.score_squares),
            **{name: layout.of(getattr(self, name)) for name in vectors},
        )

    def objective(self, problem: Problem) -> tuple[Floats, Floats]:
        """The Hessian and gradient at `point` of the mean loss with its ridge."""
        hessian, gradient = self.hessian / self.n, self.gradient / self.n
        if problem.ridge:
            hessian.flat[: -1 : len(hessian) + 1] += problem.ridge
            gradient[:-1] += problem.ridge * self.point[:-1]
        if problem.loss.linear_term:
            gradient += problem.linear_gradient(self.origin)
        return hessian, gradient

    def minimiser(
        self, problem: Problem, damping: Floats | float = 0.0, prior_gradient: Floats | float = 0.0
    ) -> tuple[Floats, Solution]:
        """The best feasible point, with these added to the sums' diagonal and gradient."""
        hessian, gradient = self.objective(problem)
        hessian.flat[:: len(hessian) + 1] += damping / self.n
        gradient += prior_gradient / self.n
        # The intercept is free, so it can be solved for and taken out.
        curvature = hessian[-1, -1] if problem.intercept and hessian[-1, -1] > 0 else np.inf
        response, drop = hessian[-1, :-1] / curvature, gradient[-1] / curvature
        reduced = hessian[:-1, :-1] - hessian[:-1, -1:] * response
        if not (varies := reduced.diagonal() > CANCELLED * hessian.diagonal()[:-1]).all():
            reduced[~varies] = reduced[:, ~varies] = 0.0
        solution = minimise(
            problem.feasible_set,
            reduced,
            gradient[:-1] - hessian[:-1, -1] * drop,
            self.point[:-1],
            l1=problem.l1_weights if problem.l1 else 0.0,
        )
        point = centred(self.point, self.origin)
        point[-1] -= response @ (solution.theta - point[:-1]) + drop
        point[:-1] = solution.theta
        return uncentred(point, self.origin), solution


def merged(expansions: Sequence[Expansion]) -> Expansion:
    """The sum of independent streams, described from the largest one's point."""
    largest = max(expansions, key=lambda expansion: expansion.n)
    total = Expansion.empty(largest.origin, largest.point)
    for expansion in expansions:
        part = expansion.moved(total.point, total.origin)
        total.n += part.n
        total.faded += part.faded
        total.hessian += part.hessian
        total.gradient += part.gradient
        total.scores += part.scores
        total.score_squares += part.score_squares
        total.largest = np.maximum(total.largest, part.largest)
    return total


def gram(x: Floats, weights: Floats) -> Floats:
    """x' diag(weights) x."""
    return np.asarray(np.matmul(*_gram_factors(x, weights)))


def _gram_factors(x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """For narrow matrices, BLAS's general product is twice as quick as its symmetric one."""
    if x.shape[1] <= NARROW:
        return x.T * weights, x
    rooted = x if (weights == 1).all() else x * np.sqrt(weights)[:, None]
    return rooted.T, rooted

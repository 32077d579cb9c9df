"""A Hessian, held whole, as the rows of a sketch, or as the rows of the data."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy

from ...arrays import Floats, Ints

MOST_FACTORED = 2000  # Of the coefficients. More are solved for by conjugate gradients.
CG_STEPS, CG_TOLERANCE = 1000, 1e-6


class Hessian(NamedTuple):
    """A Hessian: `matrix`, or if `factored` its Gram matrix, with `extra` added to the diagonal."""

    matrix: Floats
    factored: bool
    extra: Floats

    def times(self, vector: Floats) -> Floats:
        product = self.matrix @ vector
        return (product @ self.matrix if self.factored else product) + self.extra * vector

    def diagonal(self) -> Floats:
        matrix = self.matrix
        own = np.einsum("ij,ij->j", matrix, matrix) if self.factored else np.diag(matrix)
        return np.asarray(own + self.extra)

    def block(self, positions: Ints) -> Floats:
        if self.factored:
            columns = self.matrix[:, positions]
            block = columns.T @ columns
        else:
            block = self.matrix[np.ix_(positions, positions)]
        block[np.diag_indices_from(block)] += self.extra[positions]
        return np.asarray(block)

    def solve(self, free: Ints, scales: Floats, shift: Floats, sides: Floats) -> Floats | None:
        """By the `free` block over its `scales`, with `shift` added to the diagonal. It gives
        None for a sketch that has too few rows to say much."""
        if self.factored and len(free) > 2 * len(self.matrix):
            return None
        return _by_factoring(self.block(free), scales, shift, sides)


class RowHessian:
    """The Hessian of dense or sparse rows with these curvatures, with any intercept solved for.

    `extra` is added to its diagonal. Only `whole` takes more memory than the rows do.
    """

    def __init__(self, rows: Any, curvatures: Floats, intercept: bool, extra: Floats) -> None:
        self.rows, self.curvatures, self.intercept, self.extra = rows, curvatures, intercept, extra
        self.means = curvatures @ rows / curvatures.sum() * intercept

    @cached_property
    def squares(self) -> Floats:
        """The diagonal, before the intercept is solved for."""
        if not isinstance(self.rows, np.ndarray):
            return np.asarray(self.curvatures @ self.rows.power(2))
        return np.asarray(np.einsum("i,ij,ij->j", self.curvatures, self.rows, self.rows))

    @cached_property
    def whole(self) -> Floats:
        rooted = self.rows * np.sqrt(self.curvatures)[:, None]
        matrix = rooted.T @ rooted
        matrix = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        matrix -= np.outer(self.means * self.curvatures.sum(), self.means)
        matrix[np.diag_indices_from(matrix)] += self.extra
        return np.asarray(matrix)

    def times(self, vector: Floats) -> Floats:
        moves = self.curvatures * (self.rows @ vector - self.means @ vector)
        return np.asarray(moves @ self.rows - self.means * moves.sum() + self.extra * vector)

    def diagonal(self) -> Floats:
        own = self.squares - self.curvatures.sum() * self.means**2
        return np.asarray(own.clip(0) + self.extra)

    def solve(self, free: Ints, scales: Floats, shift: Floats, sides: Floats) -> Floats:
        """As `Hessian.solve`."""
        part = self
        if len(free) < len(self.extra):
            part = RowHessian(self.rows[:, free], self.curvatures, self.intercept, self.extra[free])
        if len(free) <= MOST_FACTORED:
            with suppress(np.linalg.LinAlgError):  # Rounding can leave a singular one indefinite.
                return _by_factoring(part.whole.copy(), scales, shift, sides)

        def times(vector: Floats) -> Floats:
            return part.times(vector / scales) / scales + shift * vector

        linalg: Any = scipy.sparse.linalg
        block = linalg.LinearOperator((len(free),) * 2, times, dtype=np.float64)
        solved = [
            linalg.cg(block, side, rtol=CG_TOLERANCE, maxiter=CG_STEPS)[0] for side in sides.T
        ]
        return np.column_stack(solved)


def _by_factoring(block: Floats, scales: Floats, shift: Floats, sides: Floats) -> Floats:
    block /= scales
    block /= scales[:, None]
    block[np.diag_indices_from(block)] += shift
    factor = scipy.linalg.cho_factor(block.T, overwrite_a=True, check_finite=False)
    return np.asarray(scipy.linalg.cho_solve(factor, sides, check_finite=False))

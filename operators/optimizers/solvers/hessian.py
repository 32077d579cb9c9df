"""A Hessian, held whole or as the rows of a sketch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints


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

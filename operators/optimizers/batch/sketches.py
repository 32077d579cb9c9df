"""Random m x n matrices S with E S'S = I, applied to rows as they come."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np
import scipy

from ...arrays import Floats

RADIX = 64
VALUES_AT_ONCE = 2**22


class Sketch(ABC):
    """A random matrix of m rows, by which many rows are multiplied as they come."""

    def __init__(self, rows: int, columns: int, random: np.random.Generator) -> None:
        self.sums, self.random = np.zeros((rows, columns)), random

    @abstractmethod
    def add(self, block: Floats, weights: Floats) -> None:
        """Take the rows of `block`, each times its weight."""

    def result(self) -> Floats:
        return self.sums

    def signs(self, count: int) -> Floats:
        return 2.0 * self.random.integers(2, size=count) - 1


class Gaussian(Sketch):
    """A sketch of independent normal entries. It costs O(m) for each value."""

    def add(self, block: Floats, weights: Floats) -> None:
        size = len(self.sums)
        for start in range(0, len(block), step := max(1, VALUES_AT_ONCE // size)):
            own = weights[start : start + step] / math.sqrt(size)
            self.sums += (
                self.random.standard_normal((size, len(own))) * own @ block[start : start + step]
            )


class Sparse(Sketch):
    """CountSketch: each row is added to, or taken from, one of the m. O(1) for each entry."""

    def add(self, block: Floats, weights: Floats) -> None:
        count = len(block)
        buckets, rows = np.unique(
            self.random.integers(len(self.sums), size=count), return_inverse=True
        )
        dealer = scipy.sparse.csr_array((weights * self.signs(count), (rows, np.arange(count))))
        self.sums[buckets] += np.asarray(dealer @ block)


class Hadamard(Sketch):
    """A sketch by the randomized Hadamard transform. It costs O(log m) for each value.

    Each block of at least m rows gets random signs and the transform, and m of its rows are kept.
    """

    def __init__(self, rows: int, columns: int, random: np.random.Generator) -> None:
        super().__init__(rows, columns, random)
        self.buffer, self.filled = np.zeros((1 << (max(rows, 1024) - 1).bit_length(), columns)), 0

    def add(self, block: Floats, weights: Floats) -> None:
        while len(block):
            room = len(self.buffer) - self.filled
            part, own, block, weights = block[:room], weights[:room], block[room:], weights[room:]
            self.buffer[self.filled : self.filled + len(part)] = (
                part * (own * self.signs(len(own)))[:, None]
            )
            self.filled += len(part)
            if self.filled == len(self.buffer):
                self.result()

    def result(self) -> Floats:
        if self.filled:
            self.buffer[self.filled :], self.filled = 0.0, 0
            chosen = self.random.choice(len(self.buffer), len(self.sums), replace=False)
            self.sums += hadamard_transform(self.buffer)[chosen] / math.sqrt(len(self.sums))
        return self.sums


def hadamard_transform(rows: Floats) -> Floats:
    """The matrix is a Kronecker product of small ones, and BLAS applies each."""
    shape, done = rows.shape, 1
    while done < shape[0]:
        radix = min(RADIX, shape[0] // done)
        rows = scipy.linalg.hadamard(radix).astype(np.float64) @ rows.reshape(done, radix, -1)
        done *= radix
    return rows.reshape(shape)


SKETCHES: dict[str, type[Sketch]] = {"sparse": Sparse, "hadamard": Hadamard, "gaussian": Gaussian}

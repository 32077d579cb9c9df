"""A running mean of vectors with its spread, which merges exactly across streams."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ..arrays import Floats


class Average(Struct):
    """`squares` sums the products of deviations from the mean: all pairs, or each with itself."""

    n: int
    mean: Floats
    squares: Floats

    @classmethod
    def empty(cls, size: int, pairs: bool = False) -> Average:
        return cls(0, np.zeros(size), np.zeros((size, size) if pairs else size))

    def add(self, rows: Floats) -> None:
        if len(rows):
            mean = rows.mean(axis=0)
            self.merge([Average(len(rows), mean, self._products(rows - mean))])

    def merge(self, others: Sequence[Average]) -> Average:
        for other in others:
            if other.n:
                gap, share = other.mean - self.mean, other.n / (self.n + other.n)
                self.squares += other.squares + self._products(gap[None]) * (self.n * share)
                self.mean += gap * share
                self.n += other.n
        return self

    def _products(self, deviations: Floats) -> Floats:
        pairs = self.squares.ndim == 2
        return deviations.T @ deviations if pairs else np.einsum("ij,ij->j", deviations, deviations)

"""A running mean of vectors with its spread, which merges exactly across streams."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ..arrays import Floats
from ..contract import Column, DriftTest
from ..privacy.privatizer import Privatizer, usable_reports
from .dependence import ClusterRobust, vector_summary, vector_summary_size


class Average(Struct):
    """The count, mean and spread of some vectors.

    `squares` sums the products of deviations from the mean: all pairs, or each with itself.
    """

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


class Averager(ClusterRobust[Average]):
    """Averages a privatizer's debiased reports, in the mechanism's standard form."""

    state_type = Average

    def __init__(self, privatizer: Privatizer) -> None:
        self.inputs, self.mechanism = (privatizer,), privatizer.mechanism
        self.drift_test = DriftTest(vector_summary_size(self.mechanism.size))

    def update(self, state: Average, columns: Sequence[Column]) -> None:
        state.add(self.mechanism.debias(usable_reports(columns[0].values)))

    def summarise(self, columns: Sequence[Column]) -> Floats:
        debiased = self.mechanism.debias(usable_reports(columns[0].values))
        return vector_summary(len(debiased), debiased.sum(axis=0))

"""A running mean of vectors with its spread, which merges exactly across streams."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from ..arrays import Edges, Floats, Ints, slices
from ..clusters import Clusters
from ..contract import Column, DriftTest
from ..draws import WORD_VALUES
from ..privacy.mechanisms.no_answer import OrNoAnswer
from ..privacy.privatizer import Privatizer, usable_parts
from .among_answers import answers_drift_test, answers_summary, residual_clusters
from .dependence import vector_clusters, vector_summary, vector_summary_size
from .impossible import (
    Ceilings,
    ReportEstimator,
    box_limits,
    count_limits,
    mean_limits,
    mean_square,
    spread_limits,
)
from .ratios import Ratios

FINE, COARSE = 2**30, 2**15  # Steps to an entry's largest size. 64 bits then hold 2^33 rows.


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


class ExactSums(Struct):
    """What an `Average` is made from, in integers, whose sums are the same in any order.

    The rows are rounded finely for their mean, and coarsely for their spread.
    """

    n: int
    fine: Ints
    coarse: Ints
    products: Ints

    @classmethod
    def like(cls, empty: Average) -> ExactSums:
        return cls(
            0, *(np.zeros(a.shape, np.int64) for a in (empty.mean, empty.mean, empty.squares))
        )

    def add(self, rows: Floats, largest: float) -> None:
        fine, coarse = (np.rint(rows * (s / largest)).astype(np.int64) for s in (FINE, COARSE))
        pattern = "ij,ik->jk" if self.products.ndim == 2 else "ij,ij->j"
        products = np.einsum(pattern, coarse, coarse)
        self.merge([ExactSums(len(rows), fine.sum(axis=0), coarse.sum(axis=0), products)])

    def merge(self, others: Sequence[ExactSums]) -> ExactSums:
        for other in others:
            self.n += other.n
            self.fine += other.fine
            self.coarse += other.coarse
            self.products += other.products
        return self

    def average(self, largest: float) -> Average:
        n, sums = max(self.n, 1), self.coarse.astype(np.float64)
        squares = self.products - (np.outer(sums, sums) if self.products.ndim == 2 else sums**2) / n
        return Average(self.n, self.fine / n * (largest / FINE), squares * (largest / COARSE) ** 2)


Sums = Average | ExactSums


class Averager(ReportEstimator[Sums]):
    """Averages a privatizer's debiased reports, in the mechanism's standard form.

    Under missing = "hide", each of those begins with whether there was an answer.
    """

    state_type: type[Sums] = Average
    keeps_pairs = False
    """Whether it needs the covariance of each pair of entries."""

    def __init__(self, privatizer: Privatizer) -> None:
        self.inputs, self.mechanism = (privatizer,), privatizer.mechanism
        self.hiding = self.mechanism if isinstance(self.mechanism, OrNoAnswer) else None
        size = self.mechanism.size
        self.row_length = size + bool(self.hiding)
        self.drift_test = (
            answers_drift_test(size) if self.hiding else DriftTest(vector_summary_size(size))
        )

    def forget_order(self) -> None:
        self.state_type = ExactSums

    def start(self) -> Sums:
        empty = Average.empty(self.row_length, self.keeps_pairs)
        return ExactSums.like(empty) if self.state_type is ExactSums else empty

    def update(self, state: Sums, columns: Sequence[Column]) -> None:
        self.update_parts([state], columns, [0, len(columns[0].values)])

    def update_parts(self, states: Sequence[Sums], columns: Sequence[Column], edges: Edges) -> None:
        for state, debiased in zip(states, self._debiased(columns, edges), strict=True):
            if isinstance(state, ExactSums):
                state.add(debiased, self._largest)
            else:
                state.add(debiased)

    def total(self, states: Sequence[Any]) -> Average:
        total = self.start().merge(states)
        return total.average(self._largest) if isinstance(total, ExactSums) else total

    @property
    def _largest(self) -> float:
        """Of any entry of a debiased report."""
        return max(self.mechanism.max_magnitude, 1 / self.hiding.contrast if self.hiding else 0)

    def summarise(self, columns: Sequence[Column]) -> Floats:
        return np.asarray(self.summarise_parts(columns, [0, len(columns[0].values)])[0])

    def summarise_parts(self, columns: Sequence[Column], edges: Edges) -> Floats:
        parts = self._debiased(columns, edges)
        counts, sums = np.array([*map(len, parts)]), np.array([own.sum(axis=0) for own in parts])
        return (answers_summary if self.hiding else vector_summary)(counts, sums)

    def limits(self, states: Sequence[Sums]) -> list[Ceilings]:
        """No coordinate's mean is further from 0 than the share who answered."""
        total = self.total(states)
        n, means = total.n, total.mean
        if not (hiding := self.hiding):
            limits = box_limits(means, n, self.mechanism)
            if self.mechanism.least_variance:
                limits += spread_limits(means[0], total.squares.item() / n, n, self.mechanism)
            return limits
        lowest, contrast = hiding.pretend / WORD_VALUES, hiding.contrast
        claims = count_limits(n * (lowest + contrast * means[0]), n, lowest, lowest + contrast)
        deviation = math.sqrt(mean_square(hiding.inner) / (lowest + contrast)) + 1 / (2 * contrast)
        excesses = np.concatenate([means[1:], -means[1:]]) - means[0]
        reach = hiding.max_magnitude + 1 + 1 / contrast
        return claims + mean_limits(excesses, n, deviation**2, reach)

    def ratios(self, total: Average) -> Ratios:
        """Of each coordinate to the share who answered, which is 1 unless that is hidden."""
        n, size = total.n, self.mechanism.size
        means, squares = total.mean[-size:], total.squares
        squares = np.diag(squares) if squares.ndim == 2 else squares
        # One imagined report at the far end keeps a rare value from being taken for impossible.
        variances = (squares[-size:] + (self.mechanism.max_magnitude + abs(means)) ** 2) / n
        if not self.hiding:
            return Ratios(n, means, 1.0, variances, np.zeros(size), 0.0)
        # Only a report that claims an answer has a value other than 0.
        covariances = means * (self.hiding.answered(np.ones(1)) - total.mean[0])
        of_answered = (squares[0] + self.hiding.contrast**-2) / n
        return Ratios(n, means, total.mean[0], variances, covariances, of_answered)

    def clusters(self, clusterings: Sequence[Clusters], values: Floats) -> list[Clusters]:
        """Those of the residuals of `ratios`, at these values."""
        if self.hiding:
            return residual_clusters(clusterings, values.clip(-1, 1))
        return vector_clusters(clusterings, len(values))

    def _debiased(self, columns: Sequence[Column], edges: Edges) -> list[Floats]:
        """The usable reports of each part."""
        reports, edges = usable_parts(columns[0].values, edges)
        debiased = self.mechanism.debias(reports)
        if self.hiding:
            debiased = np.column_stack([self.hiding.answered(reports[:, 0]), debiased])
        return [debiased[rows] for rows in slices(edges)]

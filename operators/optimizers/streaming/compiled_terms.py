"""`newton`'s products for few features, on which BLAS is slow.

Without these, a replay of the clinic chain from Parquet takes 10% longer.
"""

from typing import Self

import numpy as np

from ...arrays import Edges, Floats
from ..compiled import tables
from ..methods.expansion import Expansion, Terms
from ..problem.events import Events
from ..problem.problem import Problem
from .columns import usual_layout


class CompiledTerms(Terms):
    """Events' expansions whose matrix products are taken by compiled kernels."""

    @classmethod
    def of(cls, problem: Problem, sums: Expansion, events: Events) -> Self:
        x = tables.design(usual_layout(events.features), sums.origin)
        return cls(*sums.terms(problem, x, events.targets, events.weights))

    @staticmethod
    def compile() -> None:
        x = tables.design(np.ones((3, 2)), np.ones(2))
        tables.squared_norms(x, tables.grams(x, np.ones(3), [0, 3])[0])

    def gram(self, values: Floats) -> Floats:
        return np.asarray(self.grams(values, [0, len(values)])[0])

    def grams(self, values: Floats, edges: Edges) -> Floats:
        return tables.grams(self.x, self.weighted(values), edges)

    def sums(self, values: Floats, edges: Edges) -> Floats:
        return np.asarray(np.add.reduceat(self.x.T * self.weighted(values), edges[:-1], axis=1).T)

    def squared_norms(self, matrix: Floats) -> Floats:
        return tables.squared_norms(self.x, matrix)

"""`newton`'s products for a long block of few features, on which BLAS is slow.

Without these, a replay of the clinic chain from Parquet takes 10% longer.
"""

from typing import Self

import numpy as np

from ...arrays import Floats
from ..compiled import tables
from ..methods.expansion import Expansion, Terms
from ..problem.events import Events
from ..problem.problem import Problem


class CompiledTerms(Terms):
    """Events' expansions whose matrix products are taken by compiled kernels."""

    @classmethod
    def of(cls, problem: Problem, sums: Expansion, events: Events) -> Self:
        x = tables.design(events.features, sums.origin)
        return cls(*sums.terms(problem, x, events.targets))

    @staticmethod
    def compile() -> None:
        x = tables.design(np.ones((3, 2)), np.ones(2))
        tables.squared_norms(x, tables.gram(x, np.ones(3)))

    def gram(self, values: Floats) -> Floats:
        return tables.gram(self.x, self.weighted(values))

    def squared_norms(self, matrix: Floats) -> Floats:
        return tables.squared_norms(self.x, matrix)

"""A limit on the sum of absolute values: the lasso."""

from collections.abc import Sequence

from ..region import UPPER, Row
from .constraint import Constraint, Positive


class L1Ball(Constraint, frozen=True, tag="l1_ball"):
    radius: Positive

    def parts(self, features: Sequence[str]) -> list[Row]:
        names = {UPPER: self.row_name("l1 norm", "<=", self.radius)}
        return [Row.of(names, ceiling=self.radius, absolute=self.indicator(features))]

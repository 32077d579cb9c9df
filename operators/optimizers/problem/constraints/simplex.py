"""Non-negative weights with a fixed sum."""

from ..rows import LOWER, UPPER, Bound, Row
from .constraint import Constraint, Features, Positive


class Simplex(Constraint, frozen=True, tag="simplex"):
    """The constraint that the coefficients are not negative, and add up to `total`.

    >>> from hushstream.operators import OnlineOptimizer
    >>> optimizer = OnlineOptimizer(["a", "b"], constraints=[Simplex()], intercept=False)
    >>> optimizer.update([[1, 0], [0, 1]], [0.9, 0.5])
    >>> optimizer.coefficients().round(3).tolist()
    [0.7, 0.3]
    """

    total: Positive = 1.0

    def parts(self, features: Features) -> list[Bound | Row]:
        names = {UPPER: self.row_name("sum", "=", self.total)}
        row = Row.of(names, self.total, self.total, linear=self.indicator(features))
        return [*self.bounds(features, LOWER, 0.0), row]

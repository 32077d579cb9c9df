"""A limit on the sum of absolute values: the lasso."""

from ..rows import UPPER, Row
from .constraint import Constraint, Features, Positive


class L1Ball(Constraint, frozen=True, tag="l1_ball"):
    """The lasso's constraint: the coefficients' absolute values add up to at most `radius`.

    It makes small coefficients 0.

    >>> from hushstream.operators import OnlineOptimizer
    >>> optimizer = OnlineOptimizer(["a", "b"], constraints=[L1Ball(radius=2)], intercept=False)
    >>> optimizer.update([[1, 0], [0, 1]], [3, 0.5])
    >>> optimizer.coefficients().round(3).tolist()
    [2.0, 0.0]
    """

    radius: Positive

    def parts(self, features: Features) -> list[Row]:
        names = {UPPER: self.row_name("l1 norm", "<=", self.radius)}
        return [Row.of(names, upper=self.radius, absolute=self.indicator(features))]

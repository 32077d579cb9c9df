"""A limit on the Euclidean norm."""

from ..rows import UPPER, Row
from .constraint import Constraint, Features, Positive


class L2Ball(Constraint, frozen=True, tag="l2_ball"):
    """The constraint that the coefficients have a Euclidean length of at most `radius`.

    >>> from hushstream.operators import OnlineOptimizer
    >>> optimizer = OnlineOptimizer(["a", "b"], constraints=[L2Ball(radius=1)], intercept=False)
    >>> optimizer.update([[1, 0], [0, 1]], [3, 4])
    >>> optimizer.coefficients().round(3).tolist()
    [0.6, 0.8]
    """

    radius: Positive

    def parts(self, features: Features) -> list[Row]:
        names = {UPPER: self.row_name("l2 norm", "<=", self.radius)}
        # Written as |theta|^2 / (2 r) <= r / 2, the multiplier is the gain per unit of radius.
        weights = self.indicator(features) / self.radius
        return [Row.of(names, upper=self.radius / 2, quadratic=weights)]

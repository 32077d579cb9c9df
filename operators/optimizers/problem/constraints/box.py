"""Bounds on each coefficient."""

from ....errors import SettingError
from ..rows import LOWER, UPPER, Bound
from .constraint import Constraint, Features


class Nonnegative(Constraint, frozen=True, tag="nonnegative"):
    """The constraint that no coefficient is below 0.

    >>> from hushstream.operators import OnlineOptimizer
    >>> optimizer = OnlineOptimizer(["a", "b"], constraints=[Nonnegative()], intercept=False)
    >>> optimizer.update([[1, 0], [0, 1]], [3, -2])
    >>> optimizer.coefficients().round(3).tolist()
    [3.0, 0.0]
    """

    def parts(self, features: Features) -> list[Bound]:
        return self.bounds(features, LOWER, 0.0)


class Box(Constraint, frozen=True, tag="box"):
    """The constraint that each coefficient lies from `lower` to `upper`. Either may be left out.

    >>> from hushstream.operators import OnlineOptimizer
    >>> box = Box(lower=-1, upper=2)
    >>> optimizer = OnlineOptimizer(["a", "b"], constraints=[box], intercept=False)
    >>> optimizer.update([[1, 0], [0, 1]], [3, -2])
    >>> optimizer.coefficients().round(3).tolist()
    [2.0, -1.0]
    """

    lower: float | None = None
    upper: float | None = None

    def parts(self, features: Features) -> list[Bound]:
        if self.lower is None and self.upper is None:
            raise SettingError("lower", "a box needs lower, upper or both")
        sides = ((LOWER, self.lower), (UPPER, self.upper))
        return [
            bound
            for side, value in sides
            if value is not None
            for bound in self.bounds(features, side, value)
        ]

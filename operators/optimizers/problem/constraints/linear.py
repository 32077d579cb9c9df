"""A limit on a weighted sum of coefficients."""

import math

import numpy as np

from ....errors import SettingError
from ..rows import LOWER, UPPER, Row
from .constraint import Constraint, Features


class Linear(Constraint, frozen=True, tag="linear"):
    """A constraint on a weighted sum of coefficients: `equals`, or from `lower` to `upper`.

    >>> from hushstream.operators import OnlineOptimizer
    >>> rule = Linear(coefficients={"a": 1, "b": -1}, upper=0)  # a <= b
    >>> optimizer = OnlineOptimizer(["a", "b"], constraints=[rule], intercept=False)
    >>> optimizer.update([[1, 0], [0, 1]], [3, 1])
    >>> optimizer.coefficients().round(3).tolist()
    [2.0, 2.0]
    """

    coefficients: dict[str, float]
    lower: float | None = None
    upper: float | None = None
    equals: float | None = None

    def parts(self, features: Features) -> list[Row]:
        if self.features is not None:
            raise SettingError("features", "a linear constraint names its features in coefficients")
        if (self.equals is None) == (self.lower is None and self.upper is None):
            raise SettingError("upper", "give either equals, or lower, upper or both")
        weights = np.zeros(len(features.names))
        for name, weight in self.coefficients.items():
            weights[features.positions("coefficients", name)] += weight
        if not weights.any():
            raise SettingError("coefficients", "needs at least one that is not 0")

        lower, upper = (self.lower, self.upper) if self.equals is None else (self.equals,) * 2
        limits = (
            {UPPER: ("=", upper)}
            if lower == upper
            else {LOWER: (">=", lower), UPPER: ("<=", upper)}
        )
        given = {side: limit for side, limit in limits.items() if limit[1] is not None}
        names = {
            side: self.name
            if self.name and len(given) == 1
            else f"{self._sum()} {relation} {value:g}"
            for side, (relation, value) in given.items()
        }
        lower, upper = -math.inf if lower is None else lower, math.inf if upper is None else upper
        return [Row.of(names, lower, upper, linear=weights)]

    def _sum(self) -> str:
        terms = "".join(
            f" {'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):g} '}{name}"
            for name, weight in self.coefficients.items()
        )
        return self.name or terms.removeprefix(" + ").strip()

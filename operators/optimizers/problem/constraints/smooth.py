"""A constraint that the user gives as functions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....arrays import Floats
from ..rows import UPPER, Row, SmoothRow
from .constraint import Constraint, Features


class SmoothConstraint(Constraint, frozen=True, tag="smooth"):
    """The constraint function(theta) <= upper, for a smooth convex function of your own.

    theta has the coefficients that it covers. Without `hessian`, differences of `gradient` stand
    in.

    >>> from hushstream.operators import OnlineOptimizer
    >>> l4_ball = SmoothConstraint(lambda t: np.sum(t**4), lambda t: 4 * t**3, upper=2)
    >>> optimizer = OnlineOptimizer(2, constraints=[l4_ball], intercept=False)
    >>> optimizer.update([[1, 0], [0, 1]], [3, -3])
    >>> optimizer.coefficients().round(3).tolist()
    [1.0, -1.0]
    """

    function: Callable[[Floats], float]
    gradient: Callable[[Floats], Floats]
    hessian: Callable[[Floats], Floats] | None = None
    upper: float = 0.0

    def parts(self, features: Features) -> list[Row]:
        names = {UPPER: self.row_name("function", "<=", self.upper)}
        function = _OnAllFeatures(self, self.covered(features))
        return [SmoothRow.of_function(names, self.upper, function, self.indicator(features) > 0)]


@dataclass(frozen=True)
class _OnAllFeatures:
    constraint: SmoothConstraint
    covered: list[int]

    def value(self, theta: Floats) -> float:
        return float(self.constraint.function(theta[self.covered]))

    def gradient(self, theta: Floats) -> Floats:
        gradient = np.zeros_like(theta)
        gradient[self.covered] = self.constraint.gradient(theta[self.covered])
        return gradient

    def hessian(self, theta: Floats) -> Floats:
        given, part = self.constraint, theta[self.covered]
        if given.hessian:
            block = np.asarray(given.hessian(part))
        else:
            # Stepping away from zero stays inside the domain of a root or a logarithm.
            steps = np.where(part == 0, 1e-7, 1e-7 * part)
            here = np.asarray(given.gradient(part))
            block = (
                np.array([given.gradient(part + step) - here for step in np.diag(steps)]).T / steps
            )
        curvatures, axes = np.linalg.eigh((block + block.T) / 2)
        hessian = np.zeros((len(theta),) * 2)
        hessian[np.ix_(self.covered, self.covered)] = (axes * np.maximum(curvatures, 0)) @ axes.T
        return hessian

"""Markowitz's objectives for a portfolio with return r = features . theta.

The variance of r is the least mean of (r + b)^2 over b. So an unreported intercept b turns it into
a loss on single events.
"""

from dataclasses import dataclass

from ....arrays import Floats
from ..constraints.constraint import Positive
from .loss import Loss


class MinVariance(Loss):
    """The variance of a portfolio's return, Var r."""

    target = None
    quadratic = centres_itself = True

    def value(self, u: Floats, y: Floats) -> Floats:
        return u * u

    @staticmethod
    def derivatives(u: Floats, y: Floats, parameter: float) -> tuple[Floats, Floats]:
        return 2.0 * u, u * 0.0 + 2.0


@dataclass(frozen=True)
class MeanVariance(Loss):
    """A portfolio's risk less its mean return: risk_aversion * Var r / 2 - E r.

    Since -r = b - u, the linear term adds the b.
    """

    target = None
    quadratic = centres_itself = True
    linear_term = 1.0
    risk_aversion: Positive = 1.0

    def value(self, u: Floats, y: Floats) -> Floats:
        return self.risk_aversion * u * u / 2 - u

    @staticmethod
    def derivatives(u: Floats, y: Floats, parameter: float) -> tuple[Floats, Floats]:
        return parameter * u - 1.0, u * 0.0 + parameter

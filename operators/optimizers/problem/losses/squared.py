"""Half the squared error."""

from ....arrays import Floats
from .loss import Loss


class Squared(Loss):
    """The loss of least squares."""

    quadratic = True

    def value(self, u: Floats, y: Floats) -> Floats:
        return (u - y) ** 2 / 2

    def total(self, u: Floats, y: Floats) -> float:
        residuals = u - y
        return float(residuals @ residuals) / 2

    @staticmethod
    def derivatives(u: Floats, y: Floats, parameter: float) -> tuple[Floats, Floats]:
        return u - y, u * 0.0 + 1.0

"""What a loss is to the optimizers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from ...arrays import Floats
from ...contract import Kind


@dataclass(frozen=True)
class Loss(ABC):
    """A smooth convex function of the prediction u = features . theta + intercept.

    `derivatives` is written once, in branch-free NumPy. `newton` calls it on arrays, and numba
    compiles it for single numbers and hands it to the per-event kernel as a function pointer.
    """

    target: ClassVar[Kind] = "number"

    quadratic: ClassVar[bool] = False
    """Whether one quadratic expansion is the whole loss."""

    prior: ClassVar[float] = 0.0
    """The weight of a ridge that keeps the warm-up fit finite."""

    least_dispersion: ClassVar[float] = 0.0
    """Gradients this much calmer than the curvature implies mean the fit is running to infinity."""

    @property
    def parameter(self) -> float:
        """The last argument of `derivatives`."""
        return 0.0

    def step_curvature(self, mean_curvature: float) -> float:
        """What first-order steps are divided by."""
        return mean_curvature

    @abstractmethod
    def value(self, u: Floats, y: Floats) -> Floats: ...

    @staticmethod
    @abstractmethod
    def derivatives(u: Floats, y: Floats, parameter: float) -> tuple[Floats, Floats]:
        """The first and second derivative by u."""

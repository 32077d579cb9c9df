"""What a loss is to the optimizers."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar

import numpy as np

from ....arrays import Floats
from ....codes import WarningCode
from ....contract import Kind

LARGEST_VALUE = 1e30  # Sums hold fourth powers, which must stay finite.


@dataclass(frozen=True)
class Loss(ABC):
    """A smooth convex function of the prediction u = features . theta + intercept.

    A subclass's fields become keys of the pipeline file and keywords of `OnlineOptimizer`, and are
    checked by their annotations. `derivatives` is written once, in branch-free NumPy: `newton`
    calls it on arrays, and numba compiles it for the per-event kernel.
    """

    target: ClassVar[Kind | None] = "number"
    least_target: ClassVar[float] = -math.inf
    compilable: ClassVar[bool] = True

    link: ClassVar[str] = "identity"
    """The name of the inverse of `response`."""

    quadratic: ClassVar[bool] = False
    """Whether one quadratic expansion is the whole loss."""

    needs_newton: ClassVar[bool] = False
    """Whether it is the only method that can minimise this loss."""

    own_columns: ClassVar[tuple[str, ...]] = ()
    """The numbers that it keeps with each event, by their names in `Extras`."""

    centres_itself: ClassVar[bool] = False
    """Whether a loss with no target needs an unreported intercept, to take out the mean."""

    linear_term: ClassVar[float] = 0.0
    """The loss also gains this much for each unit of intercept."""

    prior: ClassVar[float] = 0.0
    """The weight of a ridge that keeps the warm-up fit finite."""

    least_dispersion: ClassVar[float] = 0.0
    """Gradients this much calmer than the curvature implies mean the fit is running to infinity."""

    trust_radius: ClassVar[float] = math.inf
    """How far a prediction may move before a quadratic expansion misleads, where that is known."""

    @cached_property
    def parameter(self) -> float:
        """The last argument of `derivatives`: its first key, if it has any."""
        return next((getattr(self, key.name) for key in fields(self)), 0.0)

    def step_curvature(self, mean_curvature: float) -> float:
        """What first-order steps are divided by."""
        return mean_curvature

    def capped_slopes(self, slopes: Floats, y: Floats, weights: Floats | float) -> Floats:
        """The slopes, with a bound on those of predictions that are wildly off."""
        return slopes

    def warnings(self, mean_curvature: float) -> tuple[WarningCode, ...]:
        return ()

    def response(self, u: Floats) -> Floats:
        """The prediction on the target's scale."""
        return u

    def finite_response(self, u: Floats) -> Floats:
        """The same, with NaN where it or u is larger than any value that is learned."""
        with np.errstate(over="ignore", invalid="ignore"):
            responses = self.response(u)
            return np.where(np.maximum(abs(u), responses) <= LARGEST_VALUE, responses, np.nan)

    def scores(self, u: Floats) -> Floats:
        """The same, but infinite where it is too large, and so NaN only where u is."""
        responses = self.finite_response(u)
        return np.where(np.isnan(responses) & ~np.isnan(u), np.inf, responses)

    def total(self, u: Floats, y: Floats) -> float:
        return float(self.value(u, y).sum())

    @abstractmethod
    def value(self, u: Floats, y: Floats) -> Floats: ...

    @staticmethod
    @abstractmethod
    def derivatives(u: Floats, y: Floats, parameter: float) -> tuple[Floats, Floats]:
        """The first and second derivative by u."""

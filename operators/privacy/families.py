"""One-parameter families, as far as the sign of their score shows them.

Parameters and centres are in the family's working coordinate: the parameter itself for a
location, and its logarithm for a rate or a scale.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from ..arrays import Bools, Floats


@dataclass(frozen=True)
class Family(ABC):
    """A subclass's fields are the keys that it needs in the pipeline file."""

    parameter: ClassVar[str]
    logarithmic: ClassVar[bool]

    @abstractmethod
    def bit(self, values: Floats, centre: float) -> Bools:
        """Whether the score at `centre` is positive."""

    @abstractmethod
    def chance(self, parameter: Floats, centre: Floats) -> Floats:
        """The chance of that, under `parameter`."""

    @abstractmethod
    def slope(self, parameter: Floats, centre: Floats) -> Floats:
        """The derivative of `chance` by `parameter`."""

    @property
    def spread(self) -> float:
        """About how far the parameter must move to change `chance` by much."""
        return 1.0

    def to_working(self, parameter: float) -> float:
        return math.log(parameter) if self.logarithmic else parameter

    def from_working(self, coordinate: float) -> float:
        return math.exp(coordinate) if self.logarithmic else coordinate


@dataclass(frozen=True)
class Gaussian(Family):
    parameter = "location"
    logarithmic = False
    scale: float

    @property
    def spread(self) -> float:
        return self.scale

    def bit(self, values: Floats, centre: float) -> Bools:
        return values > centre

    def chance(self, parameter: Floats, centre: Floats) -> Floats:
        return scipy.special.ndtr((parameter - centre) / self.scale)

    def slope(self, parameter: Floats, centre: Floats) -> Floats:
        deviations = (parameter - centre) / self.scale
        return np.exp(-(deviations**2) / 2) / (math.sqrt(2 * math.pi) * self.scale)


@dataclass(frozen=True)
class Exponential(Family):
    parameter = "rate"
    logarithmic = True

    def bit(self, values: Floats, centre: float) -> Bools:
        return values < math.exp(-centre)

    def chance(self, parameter: Floats, centre: Floats) -> Floats:
        return -np.expm1(-_ratio(parameter, centre))

    def slope(self, parameter: Floats, centre: Floats) -> Floats:
        ratio = _ratio(parameter, centre)
        return ratio * np.exp(-ratio)


def _ratio(log_numerator: Floats, log_denominator: Floats) -> Floats:
    """The ratio, capped where a larger one would change no chance but could overflow."""
    return np.exp(np.minimum(log_numerator - log_denominator, 50.0))


FAMILIES: dict[str, type[Family]] = {"gaussian": Gaussian, "exponential": Exponential}

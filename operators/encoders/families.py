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
    """A family of distributions with one parameter, and the yes/no question that is asked of it.

    A subclass's fields are the keys that it needs in the pipeline file.
    """

    parameter: ClassVar[str]
    logarithmic: ClassVar[bool] = False
    largest: ClassVar[float] = math.inf

    @abstractmethod
    def bit(self, values: Floats, centres: Floats) -> Bools: ...

    def to_working(self, parameter: float) -> float:
        return math.log(parameter) if self.logarithmic else parameter

    def from_working(self, coordinate: float) -> float:
        return math.exp(coordinate) if self.logarithmic else coordinate


@dataclass(frozen=True)
class Quantile(Family):
    """A quantile of any distribution: the bit's chance is the distribution function at a centre."""

    parameter = "quantile"
    q: float

    def bit(self, values: Floats, centres: Floats) -> Bools:
        return values <= centres


@dataclass(frozen=True)
class Model(Family):
    """A parametric family, whose bit is whether the score at the centre is positive."""

    meaning: ClassVar[str]
    """What the parameter says of a field."""

    @abstractmethod
    def chance(self, parameter: Floats, centre: Floats) -> Floats:
        """The chance of a one, under `parameter`."""

    @abstractmethod
    def slope(self, parameter: Floats, centre: Floats) -> Floats:
        """The derivative of `chance` by `parameter`."""

    def spread(self, centre: Floats) -> Floats:
        """About how far the parameter must move from the centre to change `chance` by much."""
        return np.ones_like(centre)

    def sides(self, centre: float) -> Floats:
        """Two more centres, whose bits show whether values have this family's shape."""
        return np.asarray(centre + self.spread(np.asarray(centre)) * np.array([-1, 1]))


@dataclass(frozen=True)
class Location(Model):
    """A symmetric family with a known scale, whose parameter is its centre."""

    parameter, meaning = "location", "the centre of {}"
    scale: float

    def bit(self, values: Floats, centres: Floats) -> Bools:
        return values > centres

    def spread(self, centre: Floats) -> Floats:
        return np.full_like(centre, self.scale)


class Gaussian(Location):
    """Normal distributions with an unknown mean."""

    def chance(self, parameter: Floats, centre: Floats) -> Floats:
        return scipy.special.ndtr((parameter - centre) / self.scale)

    def slope(self, parameter: Floats, centre: Floats) -> Floats:
        return _normal_density((parameter - centre) / self.scale) / self.scale


class Laplace(Location):
    """Laplace distributions with an unknown median."""

    def chance(self, parameter: Floats, centre: Floats) -> Floats:
        tail = self.scale * self.slope(parameter, centre)
        return np.where(parameter > centre, 1 - tail, tail)

    def slope(self, parameter: Floats, centre: Floats) -> Floats:
        return np.exp(-abs(parameter - centre) / self.scale) / (2 * self.scale)


class Logistic(Location):
    """Logistic distributions with an unknown median."""

    def chance(self, parameter: Floats, centre: Floats) -> Floats:
        return scipy.special.expit((parameter - centre) / self.scale)

    def slope(self, parameter: Floats, centre: Floats) -> Floats:
        return self.chance(parameter, centre) * self.chance(centre, parameter) / self.scale


@dataclass(frozen=True)
class GaussianScale(Model):
    """Normal distributions with a known mean and an unknown standard deviation."""

    parameter, logarithmic = "scale", True
    meaning = "the standard deviation of {}"
    location: float

    def bit(self, values: Floats, centres: Floats) -> Bools:
        return abs(values - self.location) > np.exp(centres)

    def chance(self, parameter: Floats, centre: Floats) -> Floats:
        return 2 * scipy.special.ndtr(-_ratio(centre, parameter))

    def slope(self, parameter: Floats, centre: Floats) -> Floats:
        deviations = _ratio(centre, parameter)
        return 2 * deviations * _normal_density(deviations)

    def sides(self, centre: float) -> Floats:
        return np.array([centre - 1, centre + 0.5])  # Hardly any value lies e deviations out.


class Exponential(Model):
    """Exponential distributions with an unknown rate."""

    meaning = "one over the mean of {}"
    parameter, logarithmic = "rate", True

    def bit(self, values: Floats, centres: Floats) -> Bools:
        return values < np.exp(-centres)

    def chance(self, parameter: Floats, centre: Floats) -> Floats:
        return -np.expm1(-_ratio(parameter, centre))

    def slope(self, parameter: Floats, centre: Floats) -> Floats:
        ratio = _ratio(parameter, centre)
        return ratio * np.exp(-ratio)


class Poisson(Model):
    """Poisson distributions with an unknown mean."""

    meaning = "the mean of {}"
    parameter, logarithmic = "rate", True
    largest = 1e8  # Beyond it, the probabilities of single counts lose their digits.

    def bit(self, values: Floats, centres: Floats) -> Bools:
        return values > _count(centres)

    def chance(self, parameter: Floats, centre: Floats) -> Floats:
        return scipy.special.gammainc(_count(centre) + 1, np.exp(parameter))

    def slope(self, parameter: Floats, centre: Floats) -> Floats:
        above = _count(centre) + 1
        return np.exp(above * parameter - np.exp(parameter) - scipy.special.gammaln(above))

    def spread(self, centre: Floats) -> Floats:
        return 1 / np.sqrt(_count(centre) + 1)

    def sides(self, centre: float) -> Floats:
        """Other counts, about a standard deviation away. Below 0 there is none."""
        count = float(_count(np.asarray(centre)))
        step = round(math.sqrt(count + 1))
        return np.asarray(np.log([count - step + 0.5 if count else 1.5, count + step + 0.5]))


def _normal_density(deviations: Floats) -> Floats:
    return np.exp(-(deviations**2) / 2) / math.sqrt(2 * math.pi)


def _ratio(log_numerator: Floats, log_denominator: Floats) -> Floats:
    """The ratio, capped where a larger one would change no chance but could overflow."""
    return np.exp(np.minimum(log_numerator - log_denominator, 50.0))


def _count(log_rate: Floats) -> Floats:
    """The rate's floor, nudged so that every client takes exp(ln 10) for 10."""
    return np.floor(np.exp(log_rate) + 1e-6)


FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "laplace": Laplace,
    "logistic": Logistic,
    "gaussian_scale": GaussianScale,
    "exponential": Exponential,
    "poisson": Poisson,
    "quantile": Quantile,
}

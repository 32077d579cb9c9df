"""The sets in which private values lie, and the way into a mechanism's standard form and back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from .arrays import Floats
from .errors import SettingError, refuse_repeats

OTHER = "other"
LARGEST = 1e100  # Squares and sums of numbers up to this stay finite.

Shape = Literal["yes_no", "category", "number", "box", "ball", "text"]
Categories = Annotated[tuple[str | int, ...], Meta(min_length=1, max_length=4096)]


@dataclass(frozen=True)
class Choice:
    """The domain of a yes/no, a text, or a category in `names`, of which the last is `other`."""

    shape: Shape
    names: tuple[str, ...]

    def standardise(self, values: Floats) -> Floats:
        return values


@dataclass(frozen=True)
class Ranges:
    """The domain of a number or a vector, with each named entry clipped to its own range."""

    names: tuple[str, ...]
    lowest: Floats
    highest: Floats

    @property
    def shape(self) -> Shape:
        return "number" if len(self.names) == 1 else "box"

    def standardise(self, values: Floats) -> Floats:
        clipped = np.clip(values, self.lowest, self.highest)
        return 2 * ((clipped - self.lowest) / (self.highest - self.lowest)) - 1

    def restore(self, standard: Floats) -> Floats:
        """Map values from [-1, 1] back to their ranges, with the ends exact."""
        return (self.lowest * (1 - standard) + self.highest * (1 + standard)) / 2


@dataclass(frozen=True)
class Ball(Ranges):
    """The domain of a vector that is shortened to a radius, which is each entry's `highest`."""

    @property
    def shape(self) -> Shape:
        return "number" if len(self.names) == 1 else "ball"

    def standardise(self, values: Floats) -> Floats:
        # In two steps, as the squares of huge values would overflow, and the warning would tell.
        boxed = values / np.maximum(abs(values).max(axis=1, keepdims=True), self.highest)
        return np.asarray(boxed / np.maximum(np.linalg.norm(boxed, axis=1, keepdims=True), 1))


Domain = Choice | Ranges

YES_NO = Choice("yes_no", ("yes",))


def is_long_id(value: object) -> bool:
    """Whether it is a whole number that a float cannot tell from its neighbours."""
    return type(value) is int and abs(value) >= 2**53


def category_names(categories: Categories) -> tuple[str, ...]:
    names = tuple(str(category).strip() for category in categories)
    refuse_repeats("categories", names)
    if OTHER in names:
        raise SettingError("categories", "'other' stands for all unlisted values; leave it out")
    if "" in names:
        raise SettingError("categories", "a blank counts as missing; name it with `default`")
    return names


def check_range(key: str, ends: tuple[float, float]) -> None:
    lowest, highest = ends
    if not highest - lowest >= 1 / LARGEST:
        raise SettingError(key, "must be [lowest, highest], the lowest first")
    if max(-lowest, highest) > LARGEST:
        raise SettingError(key, "must lie between -1e100 and 1e100")

"""The series encoder: a number as the first terms of the cosine basis on its range."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta

from ..arrays import Floats
from ..contract import Column, Context, Field, Settings, Transform, Wiring
from ..domains import Ranges, check_range
from ..errors import SettingError

MOST_TERMS = 128


class SeriesSettings(Settings, frozen=True, tag="series"):
    """The keys of a `series` operator."""

    input: str
    range: tuple[float, float]
    terms: Annotated[int, Meta(ge=1, le=MOST_TERMS)] | None = None
    smoothness: Annotated[float, Meta(gt=0)] | None = None
    expected_events: Annotated[float, Meta(ge=1)] | None = None
    default: float | None = None

    def build(self, wiring: Wiring) -> Series:
        check_range("range", self.range)
        field = wiring.field("input", Field(self.input, "number", default=self.default))
        if self.terms and not (self.smoothness or self.expected_events):
            return Series(field, self.range, self.terms)
        if self.terms or not (self.smoothness and self.expected_events):
            raise SettingError("terms", "give either terms, or smoothness with expected_events")
        # Balances the variance of J terms against the bias of leaving out the rest.
        worth = self.expected_events * math.tanh(wiring.epsilon_downstream() / 2) ** 2
        terms = round(worth ** (1 / (2 * self.smoothness + 2)) / 2)
        return Series(field, self.range, min(max(terms, 1), MOST_TERMS))


class Series(Transform):
    """Encodes a number as the first terms of the cosine basis on its range.

    Term j is sqrt(2) cos(pi j u), from j = 1, with u the number's place in its range.
    """

    def __init__(self, field: Field, ends: tuple[float, float], terms: int) -> None:
        self.inputs = (field,)
        self.lowest, self.highest = ends
        self.labels = tuple(f"[{term}]" for term in range(1, terms + 1))
        bound = np.full(terms, math.sqrt(2))
        self.domain = Ranges(tuple(field.name + label for label in self.labels), -bound, bound)

    def describe(self) -> str:
        return f"{len(self.labels)} cosine terms from {self.lowest:g} to {self.highest:g}"

    def basis(self, values: Floats) -> Floats:
        clipped = np.clip(values, self.lowest, self.highest)
        angles = math.pi * (clipped - self.lowest) / (self.highest - self.lowest)
        return math.sqrt(2) * np.cos(angles[:, None] * np.arange(1, len(self.labels) + 1))

    def manifest(self) -> dict[str, object]:
        return {"range": [self.lowest, self.highest], "terms": len(self.labels)}

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        return Column(self.basis(columns[0].values))

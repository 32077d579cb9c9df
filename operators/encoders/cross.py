"""The cross encoder: two or three answers as one category, so that they share one epsilon."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import Annotated

import numpy as np
from msgspec import Meta

from ..contract import Column, Context, Field, Settings, Transform, Wiring
from ..domains import OTHER, YES_NO, Categories, Choice, category_names
from ..errors import SettingError, refuse_repeats, suggestion
from .bins import Bins
from .one_hot import OneHot

MOST_CELLS = 256
NO_YES = ("no", "yes")


class CrossSettings(Settings, frozen=True, tag="cross"):
    """The keys of a `cross` operator."""

    inputs: Annotated[tuple[str, ...], Meta(min_length=2, max_length=3)]
    categories: dict[str, Categories] | None = None

    def build(self, wiring: Wiring) -> Cross:
        refuse_repeats("inputs", self.inputs)
        for name in (self.categories or {}).keys() - set(self.inputs):
            raise SettingError("categories", f"{name!r} is no input{suggestion(name, self.inputs)}")
        sources, answers = zip(*(self._question(name, wiring) for name in self.inputs), strict=True)
        if (cells := math.prod(map(len, answers))) > MOST_CELLS:
            raise SettingError("inputs", f"have {cells:,} combinations; the limit is {MOST_CELLS}")
        return Cross(sources, dict(zip(self.inputs, answers, strict=True)))

    def _question(self, name: str, wiring: Wiring) -> tuple[Field | Transform, tuple[str, ...]]:
        if listed := (self.categories or {}).get(name):
            field = Field(name, "category", category_names(listed), ignore_case=wiring.ignore_case)
            return wiring.field("inputs", field), (*field.categories, OTHER)
        source = wiring.feature("inputs", name)
        if isinstance(source, Bins):
            return source, source.domain.names
        if isinstance(source, OneHot):
            return source, (*(label[1:] for label in source.labels), OTHER)
        if isinstance(source, Field):
            return wiring.source("inputs", Field(name, "yes_no")), NO_YES
        if source.domain is YES_NO and source.indicates:
            return source, NO_YES
        raise SettingError("inputs", f"{name!r} is no field, threshold, one_hot or bins")


class Cross(Transform):
    """Encodes two or three answers as one category, in which the last answer changes fastest."""

    domain: Choice

    def __init__(
        self, sources: tuple[Field | Transform, ...], answers: dict[str, tuple[str, ...]]
    ) -> None:
        self.inputs = sources
        self.answers = [[f"{name}={own}" for own in listed] for name, listed in answers.items()]
        self.domain = Choice("category", tuple(map(", ".join, product(*self.answers))))
        refuse_repeats("inputs", self.domain.names)

    def describe(self) -> str:
        return f"which of {len(self.domain.names)} combinations it is"

    def manifest(self) -> dict[str, object]:
        return {"sizes": [len(own) for own in self.answers]}

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        cell = np.zeros(len(columns[0].values))
        for (values, _), own in zip(columns, self.answers, strict=True):
            if values.ndim == 2:  # One-hot, where none set is the last answer.
                values = len(own) - 1 - values @ np.arange(len(own) - 1, 0, -1)
            cell = cell * len(own) + values
        return Column(cell)

"""The score binarizer: one bit that says on which side of the centre the parameter seems to lie."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta

from ..arrays import Floats, Ints
from ..contract import Column, Context, Field, Settings, Transform, Wiring
from ..errors import SettingError, not_one_of
from .families import FAMILIES, Family

GRID_STEPS = 2**48  # Fine enough never to limit precision, and exact in any JSON parser.
WIDEST_RANGE = 1e9  # In units of the family's spread.
FAMILY_KEYS = ("scale",)


class ScoreBinarizerSettings(Settings, frozen=True, tag="score_binarizer"):
    input: str
    family: str
    parameter_range: tuple[float, float]
    scale: Annotated[float, Meta(gt=0)] | None = None
    default: float | None = None

    def build(self, wiring: Wiring) -> ScoreBinarizer:
        family = self._family()
        lowest, highest = self.parameter_range
        if not lowest < highest:
            raise SettingError("parameter_range", "must be [lowest, highest], the lowest first")
        if family.logarithmic and lowest <= 0:
            raise SettingError("parameter_range", f"a {family.parameter} must be above 0")
        field = Field(self.input, "number", default=self.default)
        if wiring.source("input", field) != field:
            raise SettingError("input", f"must be an event field, not the operator {self.input!r}")
        binarizer = ScoreBinarizer(field, family, self.parameter_range)
        if binarizer.highest - binarizer.lowest > WIDEST_RANGE * family.spread:
            raise SettingError("parameter_range", f"may span at most {WIDEST_RANGE:.0e} scales")
        return binarizer

    def _family(self) -> Family:
        if self.family not in FAMILIES:
            raise not_one_of("family", self.family, FAMILIES)
        needed = {field.name for field in dataclasses.fields(FAMILIES[self.family])}
        for key in FAMILY_KEYS:
            if (key in needed) != (getattr(self, key) is not None):
                verb = "needs" if key in needed else "does not take"
                raise SettingError(key, f"the {self.family} family {verb} this key")
        return FAMILIES[self.family](**{key: getattr(self, key) for key in needed})


class ScoreBinarizer(Transform):
    """Its plan is the centre, as an index on an even public grid over the working range."""

    steered = True

    def __init__(self, field: Field, family: Family, parameter_range: tuple[float, float]) -> None:
        self.inputs = (field,)
        self.family = family
        self.parameter_range = parameter_range
        self.lowest, self.highest = map(family.to_working, parameter_range)

    def describe(self) -> str:
        name = type(self.family).__name__.lower()
        return f"yes if the {name} {self.family.parameter} seems above the current estimate"

    def centres(self, indices: Ints) -> Floats:
        return self.lowest + (self.highest - self.lowest) * (indices / GRID_STEPS)

    def index_of(self, centre: float) -> int:
        return round((centre - self.lowest) / (self.highest - self.lowest) * GRID_STEPS)

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        values = columns[0].values
        bits = self.family.bit(values, float(self.centres(np.asarray(context.plan))))
        return Column(np.where(np.isnan(values), np.nan, bits), context.plan)

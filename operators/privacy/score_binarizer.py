"""The score binarizer: one bit that says on which side of the centre the parameter seems to lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta

from ..arrays import Floats, Ints
from ..contract import Column, Context, Field, Settings, Transform, Wiring
from ..errors import SettingError
from ..variants import build_variant
from .families import FAMILIES, Family

GRID_STEPS = 2**48  # Fine enough never to limit precision, and exact in any JSON parser.
WIDEST_RANGE = 1e9  # In units of the family's spread.


class ScoreBinarizerSettings(Settings, frozen=True, tag="score_binarizer"):
    input: str
    family: str
    parameter_range: tuple[float, float]
    scale: Annotated[float, Meta(ge=1e-100, le=1e100)] | None = None
    default: float | None = None

    def build(self, wiring: Wiring) -> ScoreBinarizer:
        family = build_variant("family", self.family, FAMILIES, {"scale": self.scale})
        lowest, highest = self.parameter_range
        if not lowest < highest:
            raise SettingError("parameter_range", "must be [lowest, highest], the lowest first")
        if max(-lowest, highest) > 1e100:
            raise SettingError("parameter_range", "must lie between -1e100 and 1e100")
        if family.logarithmic and lowest < 1e-100:
            raise SettingError("parameter_range", f"a {family.parameter} must be above 0")
        field = wiring.field("input", Field(self.input, "number", default=self.default))
        binarizer = ScoreBinarizer(field, family, self.parameter_range)
        if binarizer.highest - binarizer.lowest > WIDEST_RANGE * family.spread:
            raise SettingError("parameter_range", f"may span at most {WIDEST_RANGE:.0e} scales")
        return binarizer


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

"""The score binarizer: one bit that says on which side of the centre the parameter seems to lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

import numpy as np
from msgspec import Meta

from ..arrays import Floats, Ints
from ..contract import Column, Context, Field, PlanShape, Settings, Transform, Wiring
from ..domains import YES_NO, check_range
from ..errors import SettingError
from ..variants import build_variant
from .families import FAMILIES, Family, Location, Quantile

GRID_STEPS = 2**48  # Fine enough never to limit precision, and exact in any JSON parser.
GRID = range(GRID_STEPS + 1)
WIDEST_RANGE = 1e9  # In units of a location family's scale.


class ScoreBinarizerSettings(Settings, frozen=True, tag="score_binarizer"):
    """The keys of a `score_binarizer` operator."""

    input: str
    family: str
    parameter_range: tuple[float, float]
    scale: Annotated[float, Meta(ge=1e-100, le=1e100)] | None = None
    location: Annotated[float, Meta(ge=-1e100, le=1e100)] | None = None
    q: Annotated[float, Meta(gt=0, lt=1)] | None = None
    default: float | None = None

    def build(self, wiring: Wiring) -> ScoreBinarizer:
        keys = {"scale": self.scale, "location": self.location, "q": self.q}
        family = build_variant("family", self.family, FAMILIES, keys)
        check_range("parameter_range", self.parameter_range)
        lowest, highest = self.parameter_range
        if family.logarithmic and lowest < 1e-100:
            raise SettingError("parameter_range", f"a {family.parameter} must be above 0")
        if highest > family.largest:
            raise SettingError("parameter_range", f"may reach at most {family.largest:g}")
        if isinstance(family, Location) and highest - lowest > WIDEST_RANGE * family.scale:
            raise SettingError("parameter_range", f"may span at most {WIDEST_RANGE:.0e} scales")
        field = wiring.field("input", Field(self.input, "number", default=self.default))
        return ScoreBinarizer(field, family, self.parameter_range)


class ScoreBinarizer(Transform):
    """Encodes a number as one bit: on which side of a centre the parameter seems to lie.

    A centre is an index on an even public grid over the working range. Where a plan has several,
    each event takes one at random.
    """

    domain, follows = YES_NO, PlanShape(range(1, 65), GRID, GRID, "private_mle or quantile")

    def __init__(self, field: Field, family: Family, parameter_range: tuple[float, float]) -> None:
        self.inputs = (field,)
        self.family = family
        self.parameter_range = parameter_range
        self.lowest, self.highest = map(family.to_working, parameter_range)
        self.neutral_chance = family.q if isinstance(family, Quantile) else None

    def describe(self) -> str:
        return f"on which side of a centre the {self.family.parameter} seems to lie"

    def coordinates(self, centres: Ints | Floats) -> Floats:
        inside = self.lowest + (self.highest - self.lowest) * (centres / GRID_STEPS)
        return np.where(centres == GRID_STEPS, self.highest, inside)

    def centre_at(self, coordinate: float) -> int:
        share = (coordinate - self.lowest) / (self.highest - self.lowest)
        return round(min(max(share, 0), 1) * GRID_STEPS)

    def manifest(self) -> dict[str, object]:
        name = next(name for name, kind in FAMILIES.items() if kind is type(self.family))
        return {"family": name, "parameter_range": self.parameter_range, **asdict(self.family)}

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        values, centres = columns[0].values, np.array(context.plan)
        coordinates = self.coordinates(centres)
        if len(centres) > 1:
            chosen = context.draws.integers(np.array([len(centres)]))[:, 0]
            centres, coordinates = centres[chosen], coordinates[chosen]
        bits = self.family.bit(values, coordinates)
        return Column(
            np.where(np.isnan(values), np.nan, bits), np.broadcast_to(centres, len(values))
        )

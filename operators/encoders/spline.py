"""The spline encoder: a number as a curve of straight pieces, which may be held to a shape."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from ..arrays import Floats
from ..contract import Column, Context, Field, Settings, Transform, Wiring
from ..errors import SettingError

Shape = Literal["increasing", "decreasing", "convex", "concave"]

SIGNS = {None: 0, "increasing": 1, "decreasing": -1, "convex": 1, "concave": -1}


class SplineSettings(Settings, frozen=True, tag="spline"):
    """The keys of a `spline` operator."""

    input: str
    knots: Annotated[tuple[float, ...], Meta(min_length=2, max_length=200)]
    shape: Shape | None = None
    default: float | None = None

    def build(self, wiring: Wiring) -> Spline:
        if any(low >= high for low, high in pairwise(self.knots)):
            raise SettingError("knots", "each must be above the one before")
        field = wiring.field("input", Field(self.input, "number", default=self.default))
        return Spline(field, self.knots, self.shape)


class Spline(Transform):
    """Encodes a number as the features of a curve that is straight between its knots.

    A coefficient is one piece's slope or, for a convex or concave curve, the change of slope at a
    knot. So every shape is a matter of signs, which any method can keep.
    """

    def __init__(self, field: Field, knots: tuple[float, ...], shape: Shape | None) -> None:
        self.inputs, self.knots, self.shape = (field,), np.array(knots), shape
        self._is_hinged = shape in ("convex", "concave")
        self.signs = [SIGNS[shape]] * (len(knots) - 1)
        names = [repr(float(knot)).removesuffix(".0") for knot in knots]
        self.labels = tuple(f"[{low} to {high}]" for low, high in pairwise(names))
        if self._is_hinged:
            self.signs[0], self.labels = 0, tuple(f"[from {low}]" for low in names[:-1])

    def describe(self) -> str:
        return f"a curve through {len(self.knots)} knots{f', {self.shape}' if self.shape else ''}"

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        return Column(self.basis(columns[0].values))

    def basis(self, values: Floats) -> Floats:
        """The features of each value. All are 0 at the first knot."""
        beyond = values[:, None] - self.knots[:-1]
        if self._is_hinged:  # It goes straight on past its ends, as turning flat would be a bend.
            return np.column_stack([beyond[:, 0], beyond[:, 1:].clip(min=0)])
        return np.asarray(beyond.clip(0, np.diff(self.knots)))

"""The one-hot encoder: a category as one yes/no feature for each of its listed values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..contract import Column, Context, Field, Settings, Transform, Wiring
from ..domains import OTHER, Categories, category_names
from ..errors import not_one_of


class OneHotSettings(Settings, frozen=True, tag="one_hot"):
    """The keys of a `one_hot` operator."""

    input: str
    categories: Categories
    default: str | int | None = None

    def build(self, wiring: Wiring) -> OneHot:
        names = category_names(self.categories)
        if self.default is not None and str(self.default) not in (*names, OTHER):
            raise not_one_of("default", str(self.default), (*names, OTHER))
        default = None if self.default is None else (*names, OTHER).index(str(self.default))
        field = Field(self.input, "category", names, default, ignore_case=wiring.ignore_case)
        return OneHot(wiring.field("input", field))


class OneHot(Transform):
    """Encodes a category as a 0 or 1 for each listed value. Any other is all 0, the baseline."""

    indicates = True

    def __init__(self, field: Field) -> None:
        self.inputs = (field,)
        self.labels = tuple(f"={category}" for category in field.categories)

    def describe(self) -> str:
        return f"one feature for each of {len(self.labels)} categories"

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        positions = columns[0].values[:, None]
        return Column(
            np.where(np.isnan(positions), np.nan, positions == np.arange(len(self.labels)))
        )

"""The one-hot encoder: a category as one yes/no feature for each of its listed values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta

from ..contract import Column, Context, Field, Settings, Transform, Wiring
from ..errors import SettingError, refuse_repeats


class OneHotSettings(Settings, frozen=True, tag="one_hot"):
    input: str
    categories: Annotated[tuple[str | int, ...], Meta(min_length=1, max_length=4096)]

    def build(self, wiring: Wiring) -> OneHot:
        categories = tuple(str(category).strip() for category in self.categories)
        refuse_repeats("categories", categories)
        if "other" in categories:
            raise SettingError("categories", "'other' stands for all unlisted values; leave it out")
        return OneHot(wiring.field("input", Field(self.input, "category", categories)))


class OneHot(Transform):
    """Any other value gives zeros throughout, and so is the baseline."""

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

"""The product encoder: features multiplied together, for an effect that depends on another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import Annotated

import numpy as np
from msgspec import Meta

from ..contract import Column, Context, Field, Settings, Transform, Wiring
from ..errors import SettingError

MOST_PRODUCTS = 4096


class ProductSettings(Settings, frozen=True, tag="product"):
    """The keys of a `product` operator."""

    inputs: Annotated[tuple[str, ...], Meta(min_length=2, max_length=8)]
    default: dict[str, float] | None = None

    def build(self, wiring: Wiring) -> Product:
        sources = wiring.exposed_features("inputs", self.inputs, self.default or {})
        if (size := math.prod(len(own.labels) or 1 for own in sources)) > MOST_PRODUCTS:
            raise SettingError("inputs", f"have {size:,} products; the limit is {MOST_PRODUCTS:,}")
        return Product(sources)


class Product(Transform):
    """Multiplies features together. Vectors give a product for each combination of entries."""

    def __init__(self, sources: Sequence[Field | Transform]) -> None:
        self.inputs = tuple(sources)
        if vectors := [source.labels for source in sources if source.labels]:
            self.labels = tuple(map(",".join, product(*vectors)))

    def describe(self) -> str:
        return f"{len(self.labels)} products" if self.labels else "their product"

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        products = np.ones((size := len(columns[0].values), 1))
        with np.errstate(over="ignore", invalid="ignore"):  # The optimizer skips what overflows.
            for (values, _), source in zip(columns, self.inputs, strict=True):
                both = products[:, :, None] * values.reshape(size, 1, len(source.labels) or 1)
                products = both.reshape(size, both.shape[1] * both.shape[2])
        return Column(products if self.labels else products[:, 0])

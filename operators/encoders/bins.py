"""The bins encoder: a number as a category, by the edges that it lies between."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import numpy as np
from msgspec import Meta

from ..contract import Column, Context, Field, Settings, Transform, Wiring
from ..domains import Choice
from ..errors import SettingError


class BinsSettings(Settings, frozen=True, tag="bins"):
    """The keys of a `bins` operator."""

    input: str
    edges: Annotated[tuple[float, ...], Meta(min_length=1, max_length=255)]
    default: float | None = None

    def build(self, wiring: Wiring) -> Bins:
        if any(low >= high for low, high in pairwise(self.edges)):
            raise SettingError("edges", "each must be above the one before")
        field = wiring.field("input", Field(self.input, "number", default=self.default))
        return Bins(field, self.edges)


class Bins(Transform):
    """Encodes a number as the bin that it is in. Each includes its upper edge, as in Prometheus."""

    domain: Choice

    def __init__(self, field: Field, edges: tuple[float, ...]) -> None:
        self.inputs, self.edges = (field,), np.array(edges)
        self.edge_names = names = [repr(edge).removesuffix(".0") for edge in edges]
        between = (f"({low}, {high}]" for low, high in pairwise(names))
        self.domain = Choice("category", (f"<= {names[0]}", *between, f"> {names[-1]}"))

    def describe(self) -> str:
        return f"which of {len(self.domain.names)} bins it is in"

    def manifest(self) -> dict[str, object]:
        return {"edges": self.edges.tolist()}

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        values = columns[0].values
        return Column(np.where(np.isnan(values), np.nan, np.searchsorted(self.edges, values)))

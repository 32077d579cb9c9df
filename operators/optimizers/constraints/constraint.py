"""What all constraints share: an optional name, and the features that they cover."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from ...arrays import Floats
from ...errors import SettingError, suggestion
from ..region import LOWER, Bound, Row

Positive = Annotated[float, Meta(gt=0)]


class Constraint(Struct, frozen=True, kw_only=True, tag_field="type", omit_defaults=True):
    """A convex set of coefficients, in the user's units. The intercept is never constrained."""

    name: str | None = None
    features: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None

    def parts(self, features: Sequence[str]) -> Sequence[Bound | Row]:
        """The bounds and rows that it reduces to, given all of the optimizer's features."""
        raise NotImplementedError

    def covered(self, features: Sequence[str]) -> list[int]:
        position = {feature: index for index, feature in enumerate(features)}
        for feature in self.features or ():
            if feature not in position:
                problem = f"{feature!r} is not one of the optimizer's features"
                raise SettingError("features", problem + suggestion(feature, features))
        return [position[feature] for feature in dict.fromkeys(self.features or features)]

    def indicator(self, features: Sequence[str]) -> Floats:
        """1 for each feature that it covers."""
        indicator = np.zeros(len(features))
        indicator[self.covered(features)] = 1.0
        return indicator

    def bounds(self, features: Sequence[str], side: int, value: float) -> list[Bound]:
        prefix = f"{self.name}: " if self.name else ""
        relation = ">=" if side == LOWER else "<="
        return [
            Bound(f"{prefix}{features[index]} {relation} {value:g}", index, side, value)
            for index in self.covered(features)
        ]

    def row_name(self, function: str, relation: str, value: float) -> str:
        arguments = f"({', '.join(self.features)})" if self.features else ""
        return self.name or f"{function}{arguments} {relation} {value:g}"

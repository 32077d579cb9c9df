"""What all constraints share: an optional name, and the features that they cover."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from ....arrays import Floats
from ....errors import SettingError, refuse_repeats, suggestion
from ..rows import LOWER, Bound, Row

Positive = Annotated[float, Meta(gt=0)]


class Features:
    """The names of a fit's coefficients, and the positions that a feature's name stands for.

    An array or a one-hot encoder has a coefficient for each of its labels.
    """

    def __init__(self, labels: Mapping[str, Sequence[str]], hidden: Sequence[str] = ()) -> None:
        self.names: list[str] = []
        self._positions: dict[str, list[int]] = {}
        for feature, suffixes in labels.items():
            first = len(self.names)
            self.names += [feature + suffix for suffix in suffixes or [""]]
            self._positions[feature] = list(range(first, len(self.names)))
        self._positions |= {name: [position] for position, name in enumerate(self.names)}
        self.shown = len(self.names)
        """How many are shown. The hidden ones come after, and no constraint covers them."""
        self.names += hidden

    def positions(self, key: str, name: str) -> list[int]:
        if name not in self._positions:
            hint = suggestion(name, self._positions)
            raise SettingError(key, f"{name!r} is not one of the optimizer's features{hint}")
        return self._positions[name]


class Constraint(
    Struct,
    frozen=True,
    kw_only=True,
    tag_field="type",
    omit_defaults=True,
    repr_omit_defaults=True,
    forbid_unknown_fields=True,
):
    """A convex set of coefficients, in the user's units. The intercept is never constrained."""

    name: str | None = None
    features: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None

    def parts(self, features: Features) -> Sequence[Bound | Row]:
        """The bounds and rows that it reduces to."""
        raise NotImplementedError

    def covered(self, features: Features) -> list[int]:
        if self.features is None:
            return list(range(features.shown))
        positions = [i for name in self.features for i in features.positions("features", name)]
        refuse_repeats("features", [features.names[position] for position in positions])
        return positions

    def indicator(self, features: Features) -> Floats:
        """1 for each feature that it covers."""
        indicator = np.zeros(len(features.names))
        indicator[self.covered(features)] = 1.0
        return indicator

    def bounds(self, features: Features, side: int, value: float) -> list[Bound]:
        prefix = f"{self.name}: " if self.name else ""
        relation = ">=" if side == LOWER else "<="
        return [
            Bound(f"{prefix}{features.names[index]} {relation} {value:g}", index, side, value)
            for index in self.covered(features)
        ]

    def row_name(self, function: str, relation: str, value: float) -> str:
        arguments = f"({', '.join(self.features)})" if self.features else ""
        return self.name or f"{function}{arguments} {relation} {value:g}"

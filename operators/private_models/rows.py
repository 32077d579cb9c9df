"""A model's features and target, clipped to public ranges and mapped to [-1, 1]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from ..arrays import Floats
from ..contract import Column, Field, Kind, Settings, Transform, Wiring
from ..domains import check_range
from ..errors import SettingError, refuse_repeats, suggestion
from ..optimizers.problem.constraints import Features

MOST_FEATURES = 100

Ends = tuple[float, float]


class RowSettings(Settings, frozen=True):
    """The keys that `gradient` and `influence` share: a model's features, target and ranges."""

    features: Annotated[tuple[str, ...], Meta(min_length=1)]
    target: str
    ranges: dict[str, Ends] | tuple[float | Ends, ...] = ()
    default: dict[str, bool | float] | None = None

    def rows(self, wiring: Wiring, target: Kind, intercept: bool) -> BoundedRows:
        refuse_repeats("features", [*self.features, self.target])
        sources = {name: wiring.feature("features", name) for name in self.features}
        features = Features({name: source.labels for name, source in sources.items()})
        if "intercept" in features.names:
            raise SettingError("features", "'intercept' is the name of the constant term")
        if len(features.names) > MOST_FEATURES:
            raise SettingError("features", f"a private model may have at most {MOST_FEATURES}")
        sources[self.target] = wiring.source("target", Field(self.target, target))
        fields = {name: source for name, source in sources.items() if isinstance(source, Field)}
        for name, source in sources.items():
            if isinstance(source, Transform) and not source.indicates:
                raise SettingError("features", f"{name!r} is no field, threshold or one_hot")
        for name, default in (self.default or {}).items():
            if name not in fields:
                raise SettingError("default", f"{name!r} is not read{suggestion(name, fields)}")
            sources[name] = replace(fields[name], default=float(default))
        given = self._ranges([name for name, field in fields.items() if field.kind == "number"])
        ends = [given.get(name, (0, 1)) for name, s in sources.items() for _ in s.labels or [""]]
        return BoundedRows(tuple(sources.values()), features, np.array(ends, np.float64), intercept)

    def _ranges(self, numbers: list[str]) -> dict[str, Ends]:
        """Each number's range, given as a table, one pair for all, or a pair for each in order."""
        if isinstance(self.ranges, dict):
            given = self.ranges
        else:
            pairs = [pair for pair in self.ranges if isinstance(pair, tuple)]
            match self.ranges:
                case (float(lowest), float(highest)):
                    pairs = [(lowest, highest)] * len(numbers)
                case _ if not len(pairs) == len(self.ranges) == len(numbers):
                    raise SettingError(
                        "ranges", f"needs [lowest, highest] for {', '.join(numbers)}"
                    )
            given = dict(zip(numbers, pairs, strict=True))
        for name, pair in given.items():
            if name not in (*self.features, self.target):
                raise SettingError("ranges", f"{name!r} is not read{suggestion(name, numbers)}")
            check_range(f"ranges.{name}", pair)
        if lacking := [name for name in numbers if name not in given]:
            raise SettingError("ranges", f"needs [lowest, highest] for {lacking[0]!r}")
        return {name: given[name] for name in numbers}


class BoundedRows:
    """A private model's features and target, with the ranges that map each to [-1, 1].

    `middles` and `reaches` have an entry for each feature, and last one for the target. Without an
    intercept, nothing may be shifted.
    """

    def __init__(
        self,
        inputs: tuple[Field | Transform, ...],
        features: Features,
        ends: Floats,
        intercept: bool,
    ) -> None:
        self.inputs, self.features, self.intercept = inputs, features, intercept
        self.lowest, self.highest = ends.T
        self.middles = ends.mean(axis=1) * intercept
        self.reaches = abs(ends - self.middles[:, None]).max(axis=1)
        self.names = (*features.names, *["intercept"] * intercept)

    def manifest(self) -> dict[str, object]:
        ranges = np.column_stack([self.lowest, self.highest]).tolist()
        return {"ranges": ranges, "intercept": self.intercept}

    def design(self, columns: Sequence[Column]) -> Floats:
        """The design matrix, from the features' columns. The intercept's is last."""
        size = len(self.features.names)
        values = np.column_stack([column.values for column in columns])
        x = np.ones((len(values), len(self.names)))
        np.clip(values, self.lowest[:size], self.highest[:size], out=x[:, :size])
        x[:, :size] -= self.middles[:size]
        x[:, :size] /= self.reaches[:size]
        return x

    def to_user(self) -> Floats:
        """The matrix that takes coefficients of the design to those of the features."""
        matrix = np.diag(np.append(1 / self.reaches[:-1], 1.0))
        matrix[-1, :-1] = -self.middles[:-1] / self.reaches[:-1]
        return matrix[: len(self.names), : len(self.names)]

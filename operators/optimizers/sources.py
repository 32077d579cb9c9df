"""Where an optimizer's numbers come from, and the column that each takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..contract import Field, Transform
from ..encoders.hashed import Hashed
from ..encoders.spline import Spline
from ..errors import SettingError
from .problem.constraints import Features
from .problem.losses import Loss
from .problem.problem import Curves, Extras
from .problem.rows import LOWER, UPPER, Bound

Source = Field | Transform


class Sources(NamedTuple):
    """The fields and operators that give an optimizer its features, target and other numbers."""

    features: Mapping[str, Source]
    extras: Mapping[str, tuple[str, Source]]
    """The `offset` and then the `weight`, each with its name, if it is given."""
    target: Source | None
    target_name: str
    time: Field | None = None
    """Under a half-life by time."""

    @property
    def inputs(self) -> tuple[Source, ...]:
        extras = (source for _, source in self.extras.values())
        return *self.features.values(), *extras, *filter(None, [self.time, self.target])

    @property
    def hashed(self) -> dict[str, Hashed]:
        return {name: own for name, own in self.features.items() if isinstance(own, Hashed)}

    def layout(self, loss: Loss) -> tuple[Features, Extras]:
        hidden = [*self.extras, *loss.own_columns]
        features = Features({name: own.labels for name, own in self.features.items()}, hidden)
        return features, Extras(**{key: at for at, key in enumerate(hidden, features.shown)})

    def dense_features(self) -> Features:
        """And last, one that stands for all the hashed ones."""
        if len(hashed := [*self.hashed]) > 1:
            raise SettingError("features", "may have one `hashed`, which can list many inputs")
        labels = {name: own.labels for name, own in self.features.items() if name not in hashed}
        return Features(labels | dict.fromkeys(hashed, ()), [] if hashed else [""])

    def columns(self, loss: Loss) -> Iterator[tuple[str, Sequence[str]]]:
        """The names and labels of the features, the extras and the target."""
        yield from ((name, own.labels) for name, own in self.features.items())
        yield from ((name, ()) for name, _ in self.extras.values())
        yield from [("", ())] * len(loss.own_columns)
        yield self.target_name, ()

    def shapes(self, features: Features) -> list[Bound]:
        return [
            Bound(
                f"{features.names[at]} {'>=' if sign > 0 else '<='} 0",
                at,
                LOWER if sign > 0 else UPPER,
                0.0,
            )
            for name, spline in self._splines().items()
            for at, sign in zip(features.positions("features", name), spline.signs, strict=True)
            if sign
        ]

    def curves(self, features: Features) -> Curves | None:
        knots, parts = {}, []
        for name, spline in self._splines().items():
            knots[name] = tuple(spline.knots.tolist())
            parts.append(np.zeros((len(spline.knots), len(features.names) + 1)))
            parts[-1][:, features.positions("features", name)] = spline.basis(spline.knots)
        return Curves(knots, np.vstack(parts)) if parts else None

    def _splines(self) -> dict[str, Spline]:
        return {name: own for name, own in self.features.items() if isinstance(own, Spline)}


def fixing(extras: Extras) -> list[Bound]:
    columns = ((column, side) for column in extras.columns for side in (LOWER, UPPER))
    return [Bound("", column, side, float(column == extras.offset)) for column, side in columns]

"""The optimizer's keys, checked and turned into a problem."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta

from ..contract import Field, Settings, Wiring
from ..errors import SettingError, not_one_of
from .constraints import AnyConstraint, Constraint
from .feasibility import conflict, feasible_point
from .losses import LOSSES, Loss
from .optimizer import Optimizer
from .problem import Problem
from .region import Region

Method = Literal["newton", "rda", "dual_averaging", "sgd"]

MOST_DENSE_FEATURES = 1_000
MOST_FEATURES = 100_000


class OptimizerSettings(Settings, frozen=True, tag="optimizer"):
    loss: str
    target: str
    features: Annotated[tuple[str, ...], Meta(min_length=1)]
    constraints: tuple[AnyConstraint, ...] = ()
    methods: Annotated[tuple[Method, ...], Meta(min_length=1)] = ("newton", "rda")
    intercept: bool = True
    ridge: Annotated[float, Meta(ge=0)] = 0.0

    def build(self, wiring: Wiring) -> Optimizer:
        if self.loss not in LOSSES:
            raise not_one_of("loss", self.loss, LOSSES)
        loss = LOSSES[self.loss]()
        if self.target in self.features:
            raise SettingError("features", f"{self.target!r} is the target")
        wanted = [("features", Field(name, "number")) for name in self.features]
        wanted.append(("target", Field(self.target, loss.target)))
        sources = tuple(wiring.source(key, field) for key, field in wanted)
        for (key, field), source in zip(wanted, sources, strict=True):
            if not isinstance(source, Field) and source.epsilon is not None:
                raise SettingError(
                    key, f"{field.name!r} is a private report, which would bias the fit"
                )
        problem = pose(
            loss, self.features, self.constraints, self.methods, self.intercept, self.ridge
        )
        return Optimizer(sources, problem, self.features, self.methods)


def pose(
    loss: Loss,
    features: Sequence[str],
    constraints: Sequence[Constraint],
    methods: Sequence[str],
    intercept: bool,
    ridge: float,
) -> Problem:
    _refuse_repeats("features", features)
    _refuse_repeats("methods", methods)
    if "intercept" in features:
        raise SettingError("features", "'intercept' is the name of the constant term")
    _refuse_width(features, MOST_FEATURES, "")
    if "newton" in methods:
        _refuse_width(features, MOST_DENSE_FEATURES, " with newton; leave it out of methods")

    parts = []
    for position, constraint in enumerate(constraints):
        try:
            parts.append(constraint.parts(features))
        except SettingError as error:
            raise SettingError(f"constraints[{position}].{error.key}", error.problem) from None
    region = Region(features, [part for group in parts for part in group])
    _refuse_repeats("constraints", [limit.name for limit in region.limits])
    if not region.separable:
        _refuse_width(features, MOST_DENSE_FEATURES, " where constraints overlap")

    feasible = feasible_point(region)
    if feasible is None:
        names = [
            f"{constraints[position].name or constraints[position].__struct_config__.tag} "
            f"(constraints[{position}])"
            for position in conflict(features, parts)
        ]
        raise SettingError(
            "constraints", f"no coefficients satisfy {' together with '.join(names)}"
        )
    return Problem(loss, region, feasible, intercept, ridge)


def _refuse_repeats(key: str, names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SettingError(key, f"{name!r} appears more than once")


def _refuse_width(features: Sequence[str], most: int, circumstance: str) -> None:
    if len(features) > most:
        raise SettingError(
            "features", f"{len(features):,} given, but the limit is {most:,}{circumstance}"
        )

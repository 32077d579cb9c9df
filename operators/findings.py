"""What an estimator says when it is read. What is unknown is None, never NaN."""

from __future__ import annotations

import math
from typing import Literal

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

Verdict = Literal["binding", "slack", "undecided"]


def known(number: float) -> float | None:
    """A plain float, or None for NaN and infinity."""
    return float(number) + 0.0 if math.isfinite(number) else None  # adding 0.0 turns -0.0 into 0.0


class Estimate(Struct, frozen=True):
    """A value, its standard error, and a 95% interval."""

    value: float | None = None
    stderr: float | None = None
    lower: float | None = None
    upper: float | None = None
    projected: float | UnsetType = UNSET
    """Of a histogram or a density: its value in the nearest one that is valid as a whole."""

    @classmethod
    def of(cls, value: float, stderr: float, lower: float, upper: float) -> Estimate:
        return cls(known(value), known(stderr), known(lower), known(upper))


class ConstraintStatus(Struct, frozen=True):
    """`active` is the present state; `verdict` is the statistical evidence."""

    name: str
    active: bool
    multiplier: float | None
    verdict: Verdict


class Convergence(Struct, frozen=True):
    loss: float | None
    distance: float | None
    active_set_changes: int
    stable_events: int


class Finding(Struct, frozen=True, kw_only=True):
    """One method's answer, from `n` events."""

    method: str | None = None
    n: int
    anytime: bool = True
    warnings: tuple[str, ...] = ()
    estimates: dict[str, Estimate]
    constraints: tuple[ConstraintStatus, ...] | UnsetType = UNSET
    convergence: Convergence | UnsetType = UNSET

    def warned(self, code: str, applies: bool) -> Finding:
        is_new = applies and code not in self.warnings
        return replace(self, warnings=(*self.warnings, code)) if is_new else self

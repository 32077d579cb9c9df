"""The influence encoder, and the mechanism that sends it whole or as one bit."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from ..arrays import Bools, Floats, Ints
from ..contract import Column, Context, Plan, PlanShape, PublicFile, Wiring
from ..domains import Ranges
from ..draws import WORD_VALUES, Draws
from ..errors import SettingError, suggestion
from ..privacy.mechanisms.hypercube import Hypercube
from ..privacy.mechanisms.mechanism import Mechanism
from ..privacy.mechanisms.randomized_response import RandomizedResponse
from ..privacy.privatizer import MechanismEncoder
from .rows import BoundedRows, RowSettings

GRID, GRID_STEP = range(2**24 + 1), 2.0**-18
ZERO = 2**23
LONGEST_ENTRY = ZERO * GRID_STEP

Weights = Annotated[dict[str, float], Meta(min_length=1)]


class InfluenceSettings(RowSettings, frozen=True, kw_only=True, tag="influence"):
    """The keys of an `influence` operator."""

    covariates: str
    functional: Weights | Annotated[tuple[Weights, ...], Meta(min_length=1, max_length=101)]
    pilot_share: Annotated[float, Meta(ge=0.01, le=1)] = 0.2

    def build(self, wiring: Wiring) -> Influence:
        rows = self.rows(wiring, "yes_no", intercept=True)
        tables = [self.functional] if isinstance(self.functional, dict) else self.functional
        for name in (name for table in tables for name in table if name not in rows.names):
            raise SettingError(
                "functional", f"{name!r} is no feature{suggestion(name, rows.names)}"
            )
        weights = np.array([[table.get(name, 0.0) for name in rows.names] for table in tables])
        if not weights.any(axis=1).all():
            raise SettingError("functional", "needs a weight that is not 0")
        names = [f"functional[{index}]" for index in range(len(tables))]
        names = ["functional"] if isinstance(self.functional, dict) else names
        if taken := set(names) & set(rows.names):
            raise SettingError("features", f"{taken.pop()!r} is the name of an estimate")
        file = wiring.public_file("covariates", self.covariates, rows.inputs[:-1])
        return Influence(rows, dict(zip(names, weights, strict=True)), file, self.pilot_share)


class Influence(MechanismEncoder):
    """Encodes an event as T = (2y - 1) x, whose mean fixes the best logistic fit.

    A plan is a direction for each functional, one after another.
    """

    def __init__(
        self,
        rows: BoundedRows,
        functionals: dict[str, Floats],
        covariates: PublicFile,
        pilot_share: float,
    ) -> None:
        self.inputs, self.rows, self.functionals = rows.inputs, rows, functionals
        self.covariates, self.pilot_share = covariates, pilot_share
        size = len(rows.names)
        self.labels = tuple(f"[{name}]" for name in rows.names)
        self.domain = Ranges(rows.names, -np.ones(size), np.ones(size))
        length = size * len(functionals)
        self.follows = PlanShape(range(length, length + 1), GRID, None, "one_step")

    def describe(self) -> str:
        return "the features, turned round where the target is no"

    def own_mechanism(self, epsilon: float) -> Mechanism:
        return PilotOrBit(epsilon, len(self.labels), self.pilot_share)

    def manifest(self) -> dict[str, object]:
        return self.rows.manifest()

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        return Column(self.rows.design(columns[:-1]) * (2 * columns[-1].values - 1)[:, None])


class PilotOrBit(Mechanism):
    """The influence encoder's mechanism, which sends either the whole vector or one bit of it.

    A draw that ignores the value picks one of two mechanisms, each at the whole epsilon.

    The pilot sends [0, the hypercube's signs]. Any other event rounds w . T to a bit, and sends [1
    + that bit, randomized, and then w], so that it counts under any plan and on any partition.
    """

    name, shape = "pilot_or_bit", "box"

    def __init__(self, epsilon: float, size: int, pilot_share: float) -> None:
        super().__init__(epsilon, size)
        self.pilot, self.bit = Hypercube(epsilon, size), RandomizedResponse(epsilon)
        self.pilot_threshold = min(int(pilot_share * WORD_VALUES), WORD_VALUES - 1)
        self.alphabet = (3, *(len(GRID),) * size)
        self.variance, self.max_magnitude = self.pilot.variance, self.pilot.max_magnitude
        self.average_level = max(self.pilot.average_level, self.bit.average_level)
        self._directions = np.full((1, size), ZERO)

    def describe(self) -> str:
        return (
            f"{self.pilot_threshold / WORD_VALUES:.0%} send {self.size} signs, and the rest one bit"
        )

    def parameters(self) -> dict[str, int]:
        return self.pilot.parameters()

    def thresholds(self) -> dict[str, Any]:
        return {"pilot": self.pilot_threshold, **self.pilot.thresholds(), **self.bit.thresholds()}

    def under(self, plan: Plan) -> Mechanism:
        directed = copy.copy(self)
        directed._directions = np.reshape(plan, (-1, self.size))
        return directed

    def privatize(self, values: Floats, draws: Draws) -> Ints:
        piloting = draws.below(self.pilot_threshold)[:, 0] | (self._directions == ZERO).all()
        reports = np.zeros((len(values), self.size + 1), np.int64)
        reports[:, 1:] = self._directions[draws.integers(np.array([len(self._directions)]))[:, 0]]
        along = np.einsum("ij,ij->i", self.directions(reports), values)[:, None]
        rounded = draws.happens((1 + along) / 2).astype(np.float64)
        reports[:, :1] = 1 + self.bit.privatize(rounded, draws)
        reports[piloting, 0] = 0
        reports[piloting, 1:] = self.pilot.privatize(values[piloting], draws.of(piloting))
        return reports

    def could_send(self, reports: Ints) -> Bools:
        signs_or_bit = (reports[:, 0] > 0) | (reports[:, 1:] < 2).all(axis=1)
        return np.asarray(super().could_send(reports) & signs_or_bit)

    def debias(self, reports: Ints) -> Floats:
        """Debias the pilot's reports, and leave out the bits."""
        return self.pilot.debias(reports[reports[:, 0] == 0, 1:])

    def directions(self, reports: Ints) -> Floats:
        return (reports[:, 1:] - ZERO).astype(np.float64) * GRID_STEP

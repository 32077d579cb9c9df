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
PILOT, BIT, MOMENT = 0, 1, 3  # A report's first integer, to which the last two add their bit.
MOMENT_THRESHOLD = WORD_VALUES // 5  # Of the events outside the pilot.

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


def moments(rows: Floats, first: Ints, second: Ints) -> Floats:
    """Each row's product of two entries, in which the target's sign cancels. A square is stretched
    to fill [-1, 1]."""
    events = np.arange(len(rows))
    products = rows[events, first] * rows[events, second]
    return np.where(first == second, 2 * products - 1, products)


class PilotOrBit(Mechanism):
    """The influence encoder's mechanism, which sends either the whole vector or one bit of it.

    A draw that ignores the value picks one of three mechanisms, each at the whole epsilon.

    The pilot sends [0, the hypercube's signs]. Most other events round w . T to a bit, and send [1
    + that bit, randomized, and then w], so that it counts under any plan and on any partition. The
    rest round a moment of the features, and send [3 + that bit, randomized, i, j, and then zeros].
    """

    name, shape = "pilot_or_bit", "box"

    def __init__(self, epsilon: float, size: int, pilot_share: float) -> None:
        super().__init__(epsilon, size)
        self.pilot, self.bit = Hypercube(epsilon, size), RandomizedResponse(epsilon)
        self.pilot_threshold = min(int(pilot_share * WORD_VALUES), WORD_VALUES - 1)
        self.alphabet = (MOMENT + 2, *(len(GRID),) * size)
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
        shares = {"pilot": self.pilot_threshold, "moment": MOMENT_THRESHOLD}
        return shares | self.pilot.thresholds() | self.bit.thresholds()

    def under(self, plan: Plan) -> Mechanism:
        directed = copy.copy(self)
        directed._directions = np.reshape(plan, (-1, self.size))
        return directed

    def privatize(self, values: Floats, draws: Draws) -> Ints:
        piloting = draws.below(self.pilot_threshold)[:, 0]
        checking = draws.below(MOMENT_THRESHOLD)[:, 0] & ~piloting
        piloting |= (self._directions == ZERO).all() & ~checking
        reports = np.zeros((len(values), self.size + 1), np.int64)
        reports[:, 1:] = self._directions[draws.integers(np.array([len(self._directions)]))[:, 0]]
        pairs = self._pairs(reports[checking], draws.of(checking))
        along = np.einsum("ij,ij->i", self.directions(reports), values)[:, None]
        along[checking, 0] = moments(values[checking], *pairs.T)
        rounded = draws.happens((1 + along) / 2).astype(np.float64)
        reports[:, :1] = np.where(checking, MOMENT, BIT)[:, None] + self.bit.privatize(
            rounded, draws
        )
        reports[checking, 1:3], reports[checking, 3:] = pairs, 0
        reports[piloting, 0] = PILOT
        reports[piloting, 1:] = self.pilot.privatize(values[piloting], draws.of(piloting))
        return reports

    def _pairs(self, reports: Ints, draws: Draws) -> Ints:
        """A feature, and then the intercept, that feature again or, less often, any feature.

        Half take the feature that weighs most in their direction, as its moments matter most.
        """
        features = self.size - 1
        first, kind, other = draws.integers(np.array([2 * features, 5, features])).T
        heaviest = abs(self.directions(reports)[:, :features]).argmax(axis=1)
        first = np.where(first < features, first, heaviest)
        return np.column_stack([first, np.choose(kind, [features, features, first, first, other])])

    def could_send(self, reports: Ints) -> Bools:
        kinds, limits = reports[:, 0], [self.size - 1, self.size, *[1] * (self.size - 2)]
        are_signs = (kinds != PILOT) | (reports[:, 1:] < 2).all(axis=1)
        is_pair = (kinds < MOMENT) | (reports[:, 1:] < limits).all(axis=1)
        return np.asarray(super().could_send(reports) & are_signs & is_pair)

    def debias(self, reports: Ints) -> Floats:
        """Debias the pilot's reports, and leave out the bits."""
        return self.pilot.debias(reports[reports[:, 0] == PILOT, 1:])

    def directions(self, reports: Ints) -> Floats:
        return (reports[:, 1:] - ZERO).astype(np.float64) * GRID_STEP

"""Maximum likelihood from randomized score bits, with a centre that moves in epochs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..codes import SkipCause
from ..contract import Plan, Precision, Settings, Spec, Wiring, subject_of
from ..encoders.families import Model
from ..encoders.score_binarizer import GRID_STEPS, ScoreBinarizer
from ..errors import SettingError
from ..findings import RELATIVE_WIDTH, Estimate
from ..privacy.privatizer import Privatizer, privatized_encoder
from .centres import CentreEstimator, Epochs, roundest
from .dependence import Widening
from .family_fit import Misfit, misfit
from .likelihood import Likelihood, information
from .mixture import Mixture
from .quantile import Quantile, tags_of

EPOCH_GROWTH = 1 / 3
NEAR_ENOUGH = 1 / 512  # In spreads. A centre this far off loses under 0.5% of the information.
PLAN_LENGTH = 20  # Two of these are side centres, which test the family.
SIDE_SLACK = 1 / 16  # In spreads. Within it, a side centre takes a row that is already there.


class PrivateMleSettings(Settings, frozen=True, tag="private_mle"):
    """The keys of a `private_mle` operator."""

    input: str

    def build(self, wiring: Wiring) -> PrivateMle:
        privatizer, binarizer = privatized_encoder(
            wiring, self.input, ScoreBinarizer, "a score_binarizer"
        )
        if not isinstance(binarizer.family, Model):
            raise SettingError("type", "the quantile family needs the estimator `quantile`")
        return PrivateMle(privatizer, binarizer, binarizer.family)


class PrivateMle(CentreEstimator):
    """Estimates the parameter of a family of distributions, from one private bit an event."""

    def __init__(self, privatizer: Privatizer, binarizer: ScoreBinarizer, family: Model) -> None:
        super().__init__(privatizer, binarizer)
        self.family = family
        # With this many reports, a centre far from the parameter is one standard error off.
        self.shortest_epoch = math.ceil(1 / self.mechanism.contrast**2)
        self.as_quantile = Quantile(privatizer, binarizer, 0.5)

    def describe(self) -> str:
        lowest, highest = self.binarizer.parameter_range
        return f"maximum-likelihood {self.family.parameter} between {lowest:g} and {highest:g}"

    @cached_property
    def spec(self) -> Spec:
        meanings = {self.family.parameter: self.family.meaning.format(subject_of(self))}
        return Spec(None, self._precision(), meanings, SkipCause.TOO_MANY_CENTRES)

    def _precision(self) -> Precision:
        middle = (self.binarizer.lowest + self.binarizer.highest) / 2
        deviation, name = math.sqrt(self.least_variance(middle)), self.family.parameter
        if not self.family.logarithmic:
            return Precision(deviation, name, float(self.family.spread(np.asarray(middle))))
        varies = math.isfinite(self.family.largest)
        near = f" near {self.family.from_working(middle):.2g}" if varies else ""
        return Precision(deviation, f"{name}{near}, relative")

    def is_narrow(self, estimate: Estimate) -> bool:
        if self.family.logarithmic:
            return estimate.is_narrow()
        scale = float(self.family.spread(np.zeros(())))  # A location has no natural zero.
        return estimate.width <= RELATIVE_WIDTH * scale

    def design(self, table: Ints) -> tuple[Plan, int]:
        """Move to about the posterior median. Epochs stay short while searching, then grow.

        Once the family is refuted the centre stays, since its moves would look like drift.
        """
        if not len(table):
            return (GRID_STEPS // 2,), self.shortest_epoch
        likelihood = self._likelihood(table)
        low, below, median, above, high = likelihood.quantiles([0.16, 0.42, 0.5, 0.58, 0.84])
        slack = NEAR_ENOUGH * (spread := float(self.family.spread(np.asarray(median))))
        ends = map(
            self.binarizer.centre_at, (min(below, median - slack), max(above, median + slack))
        )
        reports_worth = self.least_variance(median) / max((high - low) / 2, 1e-9 * slack) ** 2
        length = max(self.shortest_epoch, int(EPOCH_GROWTH * min(table[:, 1].sum(), reports_worth)))
        centre = roundest(*ends)
        if high - low > spread:
            return (centre,), length
        found = self._misfit(table, likelihood)
        if found and found.is_clear(int(table[:, 1].sum())) and not self.shows_drift(table):
            centre = int(table[table[:, 1].argmax(), 0])
        return self._with_sides(centre), length

    def plan(self, states: Sequence[Epochs]) -> Plan:
        """Clients may keep a plan for long, so theirs has side centres even during the search."""
        plan = super().plan(states)
        return self._with_sides(*plan) if len(plan) == 1 else plan

    def _with_sides(self, centre: int) -> Plan:
        sides = self.family.sides(float(self.binarizer.coordinates(np.asarray(centre))))
        slacks, at = SIDE_SLACK * self.family.spread(sides), self.binarizer.centre_at
        ends = zip((sides - slacks).tolist(), (sides + slacks).tolist(), strict=True)
        places = (roundest(at(lowest), at(highest)) for lowest, highest in ends)
        tagged = (place - 1 if place < centre else place + 1 for place in places)
        inside = (min(max(place, 1), GRID_STEPS - 1) for place in tagged)
        return (centre,) * (PLAN_LENGTH - 2) + tuple(inside)

    def are_watched(self, centres: Ints) -> Bools:
        """Side centres have the tags -1 and 1, which `Quantile` reads as bets on each side."""
        return np.asarray(abs(tags_of(centres)) != 1)

    def is_wrong_family(self, table: Ints, mixture: Mixture | None, wider: Widening) -> bool:
        """Unlike partitions may each have their own parameter. Their location is then the median
        of the whole, but a rate or a scale means nothing unless the whole has the family too."""
        factor = float(wider.interval[0])
        if not mixture:
            return self._refutes([table], factor)
        if self._refutes([self.rising(own) for own in mixture.tables], factor):
            return True
        whole = self.rising(mixture.balanced().round().astype(np.int64))
        return self.family.logarithmic and self._refutes([whole], factor)

    def _refutes(self, tables: Sequence[Ints], widening: float = 1.0) -> bool:
        """Whether the tables misfit, each at its own parameter."""
        parts = [*filter(None, (self._misfit(own, self._likelihood(own)) for own in tables))]
        n = sum(int(table[:, 1].sum()) for table in tables)
        return bool(parts) and Misfit(*np.sum(parts, axis=0)).is_clear(n, widening)

    def _misfit(self, table: Ints, likelihood: Likelihood) -> Misfit | None:
        """None if the parameter is past the range, where nothing fits."""
        if not self.binarizer.lowest < (best := likelihood.maximiser()) < self.binarizer.highest:
            return None
        centres, are_aside = self.binarizer.coordinates(table[:, 0]), tags_of(table[:, 0]) != 0
        return misfit(self.family, self.mechanism, best, centres, table[:, 1:], are_aside)

    def estimate(self, table: Ints | Floats) -> Estimate:
        likelihood = self._likelihood(table)
        best = likelihood.maximiser()
        value, lower, upper = map(self.in_units, (best, *likelihood.interval()))
        centres = self.binarizer.coordinates(table[:, 0])
        total = float(information(self.family, self.mechanism, best, centres) @ table[:, 1])
        # An error wider than the range only says that no centre has come near yet.
        informed = total * (self.binarizer.highest - self.binarizer.lowest) ** 2 > 1
        stderr = total**-0.5 * (value if self.family.logarithmic else 1) if informed else math.nan
        return Estimate.of(value, stderr, lower, upper)

    def expected_bits(self, centres: Ints) -> Floats:
        coordinates = self.binarizer.coordinates(centres)
        return self.family.chance(coordinates, coordinates)

    def rising(self, table: Ints) -> Ints:
        return np.column_stack([table[:, :2], table[:, 1] - table[:, 2]])

    def levels(self, centres: Ints) -> Floats:
        return 1 - self.expected_bits(centres)

    def fitted_levels(self, table: Ints) -> Floats:
        best = np.asarray(self._likelihood(table).maximiser())
        return 1 - self.family.chance(best, self.binarizer.coordinates(table[:, 0]))

    def least_variance(self, parameter: float) -> float:
        """V: n times the variance, in the working coordinate, when the centre is right."""
        at = np.asarray(parameter)
        return 1 / float(information(self.family, self.mechanism, parameter, at))

    def _likelihood(self, table: Ints | Floats) -> Likelihood:
        reports, ones = table[:, 1:].T.astype(np.float64)
        ends = self.binarizer.lowest, self.binarizer.highest
        centres = self.binarizer.coordinates(table[:, 0])
        return Likelihood(self.family, self.mechanism, ends, centres, reports, ones)

    def in_units(self, coordinate: float) -> float:
        """A working coordinate in the user's units, where an edge of the range stays exact."""
        lowest, highest = self.binarizer.parameter_range
        edges = {self.binarizer.lowest: lowest, self.binarizer.highest: highest}
        return edges.get(coordinate, self.family.from_working(coordinate))

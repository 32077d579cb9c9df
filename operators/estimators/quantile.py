"""A quantile from randomized comparisons with moving centres. It assumes no distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..arrays import GOLDEN_RATIO, Floats, Ints
from ..clusters import Clusters
from ..codes import SkipCause, WarningCode
from ..contract import Plan, Precision, Settings, Spec, Wiring, subject_of
from ..encoders.families import Quantile as QuantileFamily
from ..encoders.score_binarizer import GRID_STEPS, ScoreBinarizer
from ..errors import SettingError
from ..findings import NARROW_SHARE, WIDE_SHARE, Estimate, Finding
from ..privacy.privatizer import Privatizer, privatized_encoder
from .among_answers import if_all_answer
from .centres import CentreEstimator, Epochs, evidence, roundest
from .comparisons import Comparisons
from .intervals import watched_width

PROBE_ERRORS = 5.0  # The outer centres lie this many standard errors of rank from the quantile.
EPOCH_GROWTH = 1 / 16
FIT_WINDOW = 3.0  # In half gaps between the outer centres. A wider one bends with the distribution.
STEERING_ALLOWANCE = 1.1  # The fit takes its centres as given, so it understates its error.
CURVE_ALLOWANCE = 1.5  # The curve's own interval is stretched so, as the curve may not quite fit.
DOUBT = 0.1  # The chance that is allowed for an outer crossing to lie further out.
CURVE_EPOCHS = 500  # In shortest epochs. Before that, the search may not be over.
# Standard errors of rank between q and 0 or 1. With less, no curve can be fitted.
LEAST_ROOM = 10.0
TAIL = 0.25  # Nearer the middle, the fit's own test of its slope is enough.
LADDER, LADDER_JUMP = 15, 0.1  # Clients ask at this many more centres, across such a gap in F.
STALE_EPOCHS, STALE_CENTRES = 100, 6 * 3 + LADDER
SPREAD_TAG, SPREAD_STEPS = 128, 256  # A tag that is j past the first bets on j of these steps.
FINEST = 2**10  # Grid steps. Centres stop closing in on a tied value at this distance.


class QuantileSettings(Settings, frozen=True, tag="quantile"):
    """The keys of a `quantile` operator."""

    input: str

    def build(self, wiring: Wiring) -> Quantile:
        privatizer, binarizer = privatized_encoder(
            wiring, self.input, ScoreBinarizer, "a score_binarizer"
        )
        if not isinstance(binarizer.family, QuantileFamily):
            raise SettingError("input", 'its score_binarizer must have family = "quantile"')
        return Quantile(privatizer, binarizer, binarizer.family.q)


class Quantile(CentreEstimator):
    """Estimates a quantile of any distribution, from one private bit an event.

    It asks at the quantile and on each side. The outer centres close the interval and give the
    slope, and a curve through all three gives the value.

    The interval needs to know what was bet on each report before it was made. So a centre is a
    multiple of FINEST plus a small tag: -k or k for a bet that F is 2^(-k/2) of the way from q to
    0 or to 1. The tags of centres that are spread further out count the way in even steps.

    Under missing = "hide", no answer is a bit that is 1 with chance q. That draws F towards q, and
    leaves the crossing where it is.
    """

    def __init__(self, privatizer: Privatizer, binarizer: ScoreBinarizer, q: float) -> None:
        super().__init__(privatizer, binarizer)
        self.q, self.hides = q, privatizer.hides
        self.deviation = math.sqrt(self.mechanism.variance + q * (1 - q))
        self.shortest_epoch = math.ceil(6 / self.mechanism.contrast**2)
        self.as_quantile = self

    def describe(self) -> str:
        lowest, highest = self.binarizer.parameter_range
        return f"the {self.q:g} quantile, between {lowest:g} and {highest:g}"

    @cached_property
    def spec(self) -> Spec:
        meaning = f"{100 * self.q:g}% of the values of {subject_of(self)} are at or below this"
        precision = Precision(self.deviation, "share below the quantile")
        precision = if_all_answer(precision) if self.hides else precision
        return Spec(None, precision, {"quantile": meaning}, SkipCause.TOO_MANY_CENTRES)

    def is_narrow(self, estimate: Estimate) -> bool:
        """A range that spans 0 is the only measure of a quantile that may lie there."""
        lowest, highest = self.binarizer.parameter_range
        always = NARROW_SHARE * (highest - lowest) * (lowest < 0 < highest)
        return estimate.is_narrow(always, WIDE_SHARE * (highest - lowest))

    def design(self, table: Ints) -> tuple[Plan, int]:
        comparisons, n = Comparisons(table, self.mechanism), int(table[:, 1].sum())
        return self._three_centres(comparisons, n), self._epoch_length(n)

    def _epoch_length(self, n: int) -> int:
        return max(self.shortest_epoch, int(EPOCH_GROWTH * n))

    def _three_centres(self, comparisons: Comparisons, n: int) -> Plan:
        left, middle, right = self._places(comparisons, tags := self._tags(n))
        if n:  # At a tie F jumps, and an outer centre must not land on the far side of the jump.
            below, above = (round(end / FINEST) for end in comparisons.neighbours(self.q))
            left, right = min(left, below), max(right, above)
        # A bet far on the wrong side loses much, and would hold the interval open for long.
        lowest, highest = comparisons.crossings(self.q, (0.1, 0.9))
        tags *= [FINEST * left <= lowest, 0, FINEST * right >= highest]
        plan = np.clip(FINEST * np.array([left, middle, right]) + tags, 0, GRID_STEPS)
        return tuple(plan.tolist())

    def spread_design(self, table: Floats) -> tuple[Plan, int]:
        """The plan for a mixture, whose interval rests on the outer centres alone. So they lie
        further out, and get more reports. Two more centres lie beyond them. From epoch to epoch,
        the distance of those in rank covers all the rest of F, on a log scale."""
        comparisons, n = Comparisons(table, self.mechanism), int(table[:, 1].sum())
        left, middle, right = self._three_centres(comparisons, n // 2)
        outer = self._tags(n // 2)[::2]
        turn = round(math.log(n + 1, 1 + EPOCH_GROWTH)) * GOLDEN_RATIO % 1
        steps = np.ceil((SPREAD_STEPS - 1) * 0.5 ** (turn * abs(outer) / 2)).astype(np.int64)
        tags = np.sign(outer) * (SPREAD_TAG + steps)
        spread = np.clip(FINEST * np.array(self._places(comparisons, tags)) + tags, 0, GRID_STEPS)
        return (*3 * (left, right), middle, *spread.tolist()), self._epoch_length(n)

    def _places(self, comparisons: Comparisons, tags: Ints) -> list[int]:
        """About where F is what these tags bet on, in multiples of FINEST."""
        return [
            roundest(*(round(end / FINEST) for end in comparisons.crossings(level, (0.4, 0.6))))
            for level in self.expected_bits(tags).tolist()
        ]

    def rising(self, table: Ints) -> Ints:
        return table

    def levels(self, centres: Ints) -> Floats:
        return np.full(len(centres), self.q)

    def estimate(self, table: Ints | Floats) -> Estimate:
        comparisons = Comparisons(table, self.mechanism)
        lowest, highest = comparisons.interval(self.q, self.expected_bits(table[:, 0].astype(int)))
        levels = self.expected_bits(self._tags(n := int(table[:, 1].sum()))).tolist()
        left, middle, right = (comparisons.crossings(level, (0.5,))[0] for level in levels)
        value, stderr = middle, math.nan
        if 0 < middle < GRID_STEPS and right - left > 4 * FINEST:
            value, stderr = comparisons.local_fit(self.q, middle, FIT_WINDOW * (right - left) / 2)
        coordinates = self.binarizer.coordinates(np.array([lowest, value, highest]))
        lower, value, upper = coordinates.tolist()
        step = (self.binarizer.highest - self.binarizer.lowest) / GRID_STEPS
        # A tied value such as 3 comes out as exactly that.
        value = round(value, -math.ceil(math.log10(16 * FINEST * step)))
        stderr *= STEERING_ALLOWANCE * step if self._has_room(n) else math.nan
        if n >= CURVE_EPOCHS * self.shortest_epoch and lower <= value <= upper and stderr > 0:
            # F may be a staircase, which no curve fits. So the outer crossings stay inside.
            outer = map(comparisons.crossings, levels[::2], [[DOUBT], [1 - DOUBT]])
            least, most = self.binarizer.coordinates(np.concatenate([*outer])).tolist()
            margin = CURVE_ALLOWANCE * watched_width(n) * stderr
            lower, upper = (
                max(lower, min(least, value - margin)),
                min(upper, max(most, value + margin)),
            )
        return Estimate.of(min(max(value, lower), upper), stderr, lower, upper)

    def plan(self, states: Sequence[Epochs]) -> Plan:
        """Clients may keep a plan for long. So while a wide gap is still unexplored, half of their
        reports go to a ladder across it, whose steps are finest near 0."""
        plan, comparisons = super().plan(states), Comparisons(evidence(states), self.mechanism)
        below, above = comparisons.neighbours(self.q)
        if above - below < 16 * LADDER * FINEST or comparisons.jump(self.q) < LADDER_JUMP:
            return plan
        zero, scale = self.binarizer.centre_at(0.0), GRID_STEPS * 1e-6
        ends = np.arcsinh((np.array([below, above]) - zero) / scale)
        ladder = zero + scale * np.sinh(np.linspace(ends[0], ends[1], LADDER + 2)[1:-1])
        return plan * (LADDER // len(plan)) + tuple(FINEST * round(c / FINEST) for c in ladder)

    def findings(self, states: Sequence[Epochs], clusterings: Sequence[Clusters]) -> list[Finding]:
        (found,) = super().findings(states, clusterings)
        estimate, ends = found.estimates["quantile"], self.binarizer.parameter_range
        is_open = found.n > 0 and (estimate.lower in ends or estimate.upper in ends)
        is_open &= WarningCode.AT_RANGE_EDGE not in found.warnings
        # Fresh plans soon leave their first centres behind, and close both ends of the interval.
        is_stale = is_open and estimate.stderr is None and len(evidence(states)) <= STALE_CENTRES
        found = found.warned(
            WarningCode.STALE_PLAN, is_stale and found.n > STALE_EPOCHS * self.shortest_epoch
        )
        return [found.warned_about(WarningCode.UNDETERMINED, ["quantile"] * is_open)]

    def _has_room(self, n: int) -> bool:
        if self.hides:  # The room shrinks with the share who answered, which the bits do not tell.
            return False
        room = min(self.q, 1 - self.q)
        return room > TAIL or room * math.sqrt(n) >= LEAST_ROOM * self.deviation

    def _tags(self, n: int) -> Ints:
        """The tags of the three centres, after n reports."""
        reach = PROBE_ERRORS * self.deviation / math.sqrt(n + 1)
        left, right = (max(2, round(2 * math.log2(room / reach))) for room in (self.q, 1 - self.q))
        return np.array([-left, 0, right])

    def expected_bits(self, centres: Ints) -> Floats:
        """What F was expected to be at each centre when it was chosen, as its tag records."""
        tags = tags_of(centres)
        room = np.where(tags < 0, -self.q, 1 - self.q) * (tags != 0)
        steps = np.clip((abs(tags) - SPREAD_TAG) / SPREAD_STEPS, 0, 1)
        return np.asarray(self.q + room * np.where(steps > 0, steps, 0.5 ** (abs(tags) / 2)))


def tags_of(centres: Ints) -> Ints:
    """How far each centre is from the nearest multiple of FINEST."""
    return (centres + FINEST // 2) % FINEST - FINEST // 2

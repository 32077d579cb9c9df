"""What the estimators of score bits share: a capped table of counts by centre, filled in epochs."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from typing import Protocol

import numpy as np
import scipy
from msgspec import Struct
from msgspec.structs import replace

from ..arrays import Bools, Edges, Floats, Ints, sums_of_parts
from ..clusters import Clusters
from ..codes import WarningCode
from ..contract import Column, DriftTest, Plan, first_signals
from ..encoders.score_binarizer import GRID_STEPS, ScoreBinarizer
from ..findings import Estimate, Finding
from ..privacy.mechanisms.randomized_response import RandomizedResponse
from ..privacy.privatizer import Privatizer
from ..protocols import Compiles, SharesView, Steers, View
from .dependence import Widening, widening
from .impossible import Ceilings, ReportEstimator, count_limits
from .intervals import watched_width
from .mixture import Mixture

MOST_CENTRES = 1024
KEPT_CENTRES = 768  # Pruning leaves room, in which a new centre can fill before the next.
PRIOR_CENTRES, PRIOR_EPOCHS = 16, 40  # Light enough to be outweighed if the value has moved.
SEARCH_EPOCHS = 100  # About the longest that a search takes, in shortest epochs.
FALSE_CONTRADICTION = 1e-4
# A family adds up small differences rightly, and asks at one centre, which cannot bound a mixture.
# So it is given up only on far more evidence than makes the plan spread out.
FAMILY_STRICTNESS = 1000
UNREAD_SHARE = 1 / 4  # Of the reports so far. More unread events could move the answer far.


class Epochs(Struct, rename={"prior_table": "guide"}):
    """The state of an estimator of score bits: its counts by centre, and its present plan.

    `table` has a row (centre, reports, ones) for each centre, in order of centre.
    """

    table: Ints
    plan: Plan = ()
    remaining: int = 0
    prior_table: Ints | None = None
    """An earlier window's table, shrunk. It helps to choose centres, and enters no estimate."""


class QuantileSearch(Protocol):
    """The parts of the `quantile` estimator that find where a table's bits cross the level `q`."""

    q: float

    def spread_design(self, table: Floats) -> tuple[Plan, int]: ...

    def estimate(self, table: Ints | Floats) -> Estimate: ...


class CentreEstimator(Steers[Epochs], SharesView[Epochs], ReportEstimator[Epochs], Compiles):
    """The base of estimators that ask whether a value lies above a centre, which they move.

    A report carries its centre, so it counts however late it is and on whichever partition. Plans
    are made from all partitions' reports. Where those differ, no family need fit each of them, so
    the answer is sought as a quantile of their `Mixture`.
    """

    state_type, takes_steps = Epochs, True
    shortest_epoch: int
    as_quantile: QuantileSearch
    """What makes the plans and the estimate for a mixture."""

    def __init__(self, privatizer: Privatizer, binarizer: ScoreBinarizer) -> None:
        assert isinstance(privatizer.mechanism, RandomizedResponse)
        self.inputs, self.steers = (privatizer,), privatizer
        self.binarizer, self.mechanism = binarizer, privatizer.mechanism

    @abstractmethod
    def design(self, table: Ints) -> tuple[Plan, int]:
        """Where to ask next, and how many times."""

    @abstractmethod
    def estimate(self, table: Ints | Floats) -> Estimate: ...

    @abstractmethod
    def is_narrow(self, estimate: Estimate) -> bool:
        """Whether an estimate's interval is narrow enough to be an answer."""

    @abstractmethod
    def expected_bits(self, centres: Ints) -> Floats:
        """The chance of a one at each centre, were it just where it was meant to be."""

    @abstractmethod
    def rising(self, table: Ints) -> Ints:
        """The table of the bit, or of its opposite, whose chance rises with the centre."""

    @abstractmethod
    def levels(self, centres: Ints) -> Floats:
        """The chance of that bit at each centre, were the answer there."""

    def fitted_levels(self, table: Ints) -> Floats | None:
        """The chance of that bit in each row by the fitted family, if there is one."""
        return None

    def is_wrong_family(self, table: Ints, mixture: Mixture | None, wider: Widening) -> bool:
        """Whether the bits refute the family, if there is one."""
        return False

    def are_watched(self, centres: Ints) -> Bools:
        """Whether each centre's bits count in the tests of drift and dependence."""
        return np.ones(len(centres), np.bool_)

    def shows_drift(self, table: Ints) -> bool:
        """Also without the side centres, whose many small rows would dilute the test."""
        return _contradictory(table) or _contradictory(table[self.are_watched(table[:, 0])])

    def in_units(self, coordinate: float) -> float:
        """A working coordinate in the user's units."""
        return coordinate

    def most_state_bytes(self) -> int:
        return 8 * (3 * (MOST_CENTRES + PRIOR_CENTRES) + 8)

    def compile(self) -> None:
        import_module("scipy.optimize")

    def start(self) -> Epochs:
        return Epochs(_add_tables([]))

    def plan(self, states: Sequence[Epochs]) -> Plan:
        return self._shared_design(states, View())[0]

    def successor(self, state: Epochs) -> Epochs:
        prior_table = fullest(evidence([state]), PRIOR_CENTRES)
        share = min(1, PRIOR_EPOCHS * self.shortest_epoch / max(1, prior_table[:, 1].sum()))
        prior_table[:, 1:] = np.round(share * prior_table[:, 1:])
        return Epochs(_add_tables([]), prior_table=prior_table[prior_table[:, 1] > 0])

    def epoch(self, state: Epochs, view: View[Epochs]) -> tuple[Plan, int]:
        if not state.remaining:
            states = [state, *view.states]
            state.plan, length = self._shared_design(states, view)
            own, *others = (int(each.table[:, 1].sum()) for each in states)
            length = length * own // (own + sum(others)) if any(others) else length
            state.remaining = max(self.shortest_epoch, length)
        return state.plan, state.remaining

    def _shared_design(self, states: Sequence[Epochs], view: View[Epochs]) -> tuple[Plan, int]:
        """Where partitions differ, or some are far behind, the answer may yet move. Some reports
        are then spread out, lest a partition that ends early be blind where it goes."""
        table, tables = evidence(states), [evidence([state]) for state in states]
        if mixture := self._mixture(tables, is_quick=True):
            # It asks where the answer will be once the backlog is read.
            pairs = zip(view.sizes, tables, strict=False)
            sizes = [max(size, own[:, 1].sum()) for size, own in pairs if len(own)]
            return self.as_quantile.spread_design(self._at_one_level(mixture.balanced(sizes)))
        if view.unread > UNREAD_SHARE * table[:, 1].sum() and self._has_searched(table):
            return self.as_quantile.spread_design(self._at_one_level(self.rising(table)))
        return self.design(table)

    def _has_searched(self, table: Ints) -> bool:
        return bool(table[:, 1].sum() >= SEARCH_EPOCHS * self.shortest_epoch)

    def _mixture(self, tables: Sequence[Ints], is_quick: bool = False) -> Mixture | None:
        """None where the tables may simply be added: they are alike, or were asked alike.

        The quick test misses partitions that were never asked at the same centres. A shared plan
        soon asks them there.
        """
        if len(tables := [table for table in tables if len(table)]) < 2:
            return None
        mixture = Mixture([*map(self.rising, tables)], self.mechanism)
        if mixture.is_proportional():
            return None
        if is_quick or (levels := self.fitted_levels(_add_tables(tables))) is None:
            return mixture if mixture.is_unlike() else None
        curves = None, self.mechanism.report_chance(levels)
        return mixture if any(mixture.is_unlike(own, FAMILY_STRICTNESS) for own in curves) else None

    def _at_one_level(self, rising: Ints | Floats) -> Floats:
        """Shift each row's ones, so that the answer is where they cross the `q` of a quantile."""
        centres, reports, ones = rising.T
        shifts = self.as_quantile.q - self.levels(centres.astype(np.int64))
        ones = np.clip(ones + reports * self.mechanism.contrast * shifts, 0, reports)
        return np.column_stack([centres, reports, ones])

    def shows_drift_in_blocks(self, states: Sequence[Epochs]) -> bool:
        """In a mixture, a backlog moves the centres too. Each partition's table shows its drift."""
        return not self._mixture([state.table for state in states])

    def has_own_plan(self, state: Epochs) -> bool:
        return bool(state.plan)

    def update(self, state: Epochs, columns: Sequence[Column]) -> None:
        bits, centres = _usable(columns[0])
        state.remaining = max(0, state.remaining - len(bits))
        while len(table := _add_tables([state.table, _tabulated(bits, centres)])) >= MOST_CENTRES:
            fitting = _fitting(state.table, centres)
            full = _add_tables([state.table, _tabulated(bits[:fitting], centres[:fitting])])
            state.table = fullest(full, KEPT_CENTRES)
            bits, centres = bits[fitting:], centres[fitting:]
        state.table = table

    def summarise(self, columns: Sequence[Column]) -> Floats:
        return np.asarray(self.summarise_parts(columns, [0, len(columns[0].values)])[0])

    def summarise_parts(self, columns: Sequence[Column], edges: Edges) -> Floats:
        bits, centres = columns[0].values[:, 0], columns[0].centres
        assert centres is not None
        if not len(bits):
            return np.zeros((1, 3))
        # An epoch's reports mostly share a centre, so each run of them is counted as a whole.
        is_first = np.append(True, centres[1:] != centres[:-1])
        is_first[edges[:-1]] = True
        starts, counted = np.flatnonzero(is_first), (~np.isnan(bits), bits == 1)
        reports, ones = (np.add.reduceat(own, starts, dtype=np.float64) for own in counted)
        centres = centres[starts]
        expected = self.mechanism.report_chance(self.expected_bits(centres)) * reports
        excess = (ones - expected) * self.are_watched(centres)
        sums = np.array([reports, excess, reports * centres / GRID_STEPS]).T
        return sums_of_parts(sums, np.searchsorted(starts, edges).tolist())

    @cached_property
    def drift_test(self) -> DriftTest:
        return DriftTest(3, first_signals(1), SEARCH_EPOCHS * self.shortest_epoch, 1 / 4)

    def findings(self, states: Sequence[Epochs], clusterings: Sequence[Clusters]) -> list[Finding]:
        table = _add_tables([state.table for state in states])
        n, name = int(table[:, 1].sum()), self.binarizer.family.parameter
        if not n:
            return [Finding(n=0, estimates={name: Estimate()})]
        watched, ones = self.are_watched(table[:, 0]) @ table[:, 1:]
        share = ones / max(watched, 1)
        tables = [state.table for state in states if len(state.table)]
        mixture, drifts = self._mixture(tables), any(map(self.shows_drift, tables))
        # In a mixture, a backlog moves the centres so far that blocks say nothing of dependence.
        steady = [_less_steering(own) for own in clusterings if own.of_units or not mixture]
        wider = widening(steady, np.array([share * (1 - share) * watched / n]))
        if mixture and len(steady) < len(clusterings):
            wider = wider.at_least(mixture.design_effect())
        estimate = self._of_mixture(mixture, wider) if mixture else self._widened(table, wider)
        lowest, highest = self.binarizer.parameter_range
        if estimate.value in (lowest, highest):  # No centre can tell how far beyond it lies.
            estimate = replace(estimate, **{"lower" if estimate.value == lowest else "upper": None})
        return [
            wider.marked(Finding(n=n, estimates={name: estimate}))
            .warned_about(WarningCode.AT_RANGE_EDGE, [name] * (estimate.value in (lowest, highest)))
            .refuted(WarningCode.WRONG_FAMILY, self.is_wrong_family(table, mixture, wider))
            .drifting(drifts)
            .judged(self.is_narrow(estimate))
        ]

    def limits(self, states: Sequence[Epochs]) -> list[Ceilings]:
        """For all the bits, and for those at each centre that the table has room for."""
        counts, flip = _add_tables([own.table for own in states])[:, 1:], self.mechanism.flip_chance
        room = np.zeros((max(MOST_CENTRES - len(counts), 0), 2), np.int64)
        reports, ones = np.vstack([counts.sum(axis=0), counts, room]).T
        return count_limits(ones, reports, flip, 1 - flip)

    def _widened(self, table: Ints, wider: Widening) -> Estimate:
        estimate = self.estimate(table)
        if (factor := float(wider.interval[0])) <= 1:
            return estimate
        fewer = self.estimate(table / [1, factor**2, factor**2])  # The bits are worth as much.
        return Estimate(
            estimate.value,
            estimate.stderr and estimate.stderr * float(wider.stderr[0]),
            min(fewer.lower, estimate.lower),  # type: ignore[type-var]
            max(fewer.upper, estimate.upper),  # type: ignore[type-var]
        )

    def _of_mixture(self, mixture: Mixture, wider: Widening) -> Estimate:
        width = watched_width(mixture.n)
        ends = mixture.interval(self.levels(mixture.centres), width * float(wider.interval[0]))
        lowest, highest = self.binarizer.coordinates(np.array(ends)).tolist()
        found = self.as_quantile.estimate(self._at_one_level(mixture.balanced())).value
        assert found is not None
        inside = min(max(found, lowest), highest)
        lower, value, upper = map(self.in_units, (lowest, inside, highest))
        is_closed = ends[0] > 0 and ends[1] < GRID_STEPS
        stderr = max(value - lower, upper - value) / width if is_closed else math.nan
        return Estimate.of(value, stderr, lower, upper)


def _less_steering(clusters: Clusters) -> Clusters:
    """Regress the centre's movement out of each partition's bits. The rest shows dependence."""
    bits, centres = clusters.deviations[:, :1].copy(), clusters.deviations[:, 1:]
    if clusters.of_units or clusters.degrees < 2:  # Every bucket has seen the same centres.
        return clusters._replace(deviations=bits)
    for rows in clusters.strata.blocks if clusters.strata else [slice(None)]:
        bits[rows] -= centres[rows] @ np.linalg.lstsq(centres[rows], bits[rows])[0]
        bits[rows] *= (1 + 1 / max(len(bits[rows]) - 2, 1)) ** 0.5
    return clusters._replace(deviations=bits, degrees=clusters.degrees - 1)


def fullest(table: Ints, count: int) -> Ints:
    return table[np.sort(np.argsort(-table[:, 1], kind="stable")[:count])]


def roundest(lowest: int, highest: int) -> int:
    """The centre between two with the most trailing zero bits, so that plans reuse their rows."""
    if lowest <= 0:
        return 0
    shift = ((lowest - 1) ^ max(highest, lowest)).bit_length() - 1
    return max(highest, lowest) >> shift << shift


def _contradictory(table: Ints) -> bool:
    """Whether no one distribution explains the bits, whose chance is monotone in the centre.

    Centres that chase a steady trend get alike answers throughout, so block summaries miss it.
    """
    if len(table) < 2:
        return False
    reports, shares = table[:, 1], table[:, 2] / table[:, 1]
    fits = [
        scipy.optimize.isotonic_regression(shares, weights=reports, increasing=rising).x
        for rising in (True, False)
    ]
    misfit = min(4 * reports @ (shares - fit) ** 2 for fit in fits)
    return bool(misfit > scipy.special.chdtri(len(table), FALSE_CONTRADICTION))


def _usable(column: Column) -> tuple[Floats, Ints]:
    bits, centres = column.values[:, 0], column.centres
    assert centres is not None
    missing = np.isnan(bits)
    return (bits[~missing], centres[~missing]) if missing.any() else (bits, centres)


def _tabulated(bits: Floats, centres: Ints) -> Ints:
    reports = np.sort(2 * centres + (bits > 0))  # Several times as quick as sorting by a key.
    rows = np.ones((3, len(reports)), np.int64)
    rows[0], rows[2] = reports >> 1, reports & 1
    return _totals_by_centre(rows.T)


def _fitting(table: Ints, centres: Ints) -> int:
    """How many of the reports fill the table, so that it is pruned at an exact event."""
    distinct, firsts = np.unique(centres, return_index=True)
    arrivals = np.sort(firsts[~np.isin(distinct, table[:, 0])])
    return int(arrivals[MOST_CENTRES - len(table) - 1]) + 1


def evidence(states: Sequence[Epochs]) -> Ints:
    prior_tables = [state.prior_table for state in states if state.prior_table is not None]
    return _add_tables([*(state.table for state in states), *prior_tables[:1]])


def _add_tables(tables: Sequence[Ints]) -> Ints:
    rows = np.concatenate([np.zeros((0, 3), np.int64), *tables])
    return _totals_by_centre(rows[rows[:, 0].argsort()]) if len(tables) > 1 else rows


def _totals_by_centre(rows: Ints) -> Ints:
    """Add up the rows of each centre, which are in order of centre."""
    centres, is_first = rows[:, 0], np.ones(len(rows), np.bool_)
    is_first[1:] = centres[1:] != centres[:-1]
    (firsts,) = is_first.nonzero()
    table = np.add.reduceat(rows, firsts)
    table[:, 0] = centres[firsts]
    return table

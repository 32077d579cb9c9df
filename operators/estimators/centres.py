"""What the estimators of score bits share: a capped table of counts by centre, filled in epochs."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy
from msgspec import Struct
from msgspec.structs import replace

from ..arrays import Floats, Ints
from ..clusters import Clusters
from ..codes import WarningCode
from ..contract import Column, DriftTest, Plan, first_signals
from ..encoders.score_binarizer import GRID_STEPS, ScoreBinarizer
from ..findings import Estimate, Finding
from ..privacy.mechanisms.randomized_response import RandomizedResponse
from ..privacy.privatizer import Privatizer
from ..protocols import Steers
from .dependence import ClusterRobust, Widening, widening
from .heterogeneity import differ, spanning

MOST_CENTRES = 1024
KEPT_CENTRES = 768  # Pruning leaves room, in which a new centre can fill before the next.
PRIOR_CENTRES, PRIOR_EPOCHS = 16, 40  # Light enough to be outweighed if the value has moved.
SEARCH_EPOCHS = 100  # About the longest that a search takes, in shortest epochs.
FALSE_CONTRADICTION = 1e-4
COMPARED_EPOCHS = 20  # In shortest epochs. Partitions with less are compared as one.
SHARED_PLAN = 0.75  # Partitions whose centres overlap this much were asked the same questions.


class Epochs(Struct, rename={"prior_table": "guide"}):
    """The state of an estimator of score bits: its counts by centre, and its present plan.

    `table` has a row (centre, reports, ones) for each centre, in order of centre.
    """

    table: Ints
    plan: Plan = ()
    remaining: int = 0
    prior_table: Ints | None = None
    """An earlier window's table, shrunk. It helps to choose centres, and enters no estimate."""


class CentreEstimator(Steers[Epochs], ClusterRobust[Epochs]):
    """The base of estimators that ask whether a value lies above a centre, which they move.

    A report carries its centre, so it counts however late it is and on whichever partition.
    """

    state_type = Epochs
    shortest_epoch: int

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

    def most_state_bytes(self) -> int:
        return 8 * (3 * (MOST_CENTRES + PRIOR_CENTRES) + 8)

    def start(self) -> Epochs:
        return Epochs(_add_tables([]))

    def plan(self, states: Sequence[Epochs]) -> Plan:
        return self.design(evidence(states))[0]

    def successor(self, state: Epochs) -> Epochs:
        prior_table = fullest(evidence([state]), PRIOR_CENTRES)
        share = min(1, PRIOR_EPOCHS * self.shortest_epoch / max(1, prior_table[:, 1].sum()))
        prior_table[:, 1:] = np.round(share * prior_table[:, 1:])
        return Epochs(_add_tables([]), prior_table=prior_table[prior_table[:, 1] > 0])

    def epoch(self, state: Epochs) -> tuple[Plan, int]:
        if not state.remaining:
            state.plan, state.remaining = self.design(evidence([state]))
        return state.plan, state.remaining

    def has_own_plan(self, state: Epochs) -> bool:
        return bool(state.plan)

    def update(self, state: Epochs, columns: Sequence[Column]) -> None:
        bits, centres = _usable(columns[0])
        state.remaining = max(0, state.remaining - len(bits))
        while len(bits):
            fitting = _fitting(state.table, centres)
            state.table = _add_tables([state.table, _tabulated(bits[:fitting], centres[:fitting])])
            if len(state.table) == MOST_CENTRES:
                state.table = fullest(state.table, KEPT_CENTRES)
            bits, centres = bits[fitting:], centres[fitting:]

    def summarise(self, columns: Sequence[Column]) -> Floats:
        centres, reports, ones = _tabulated(*_usable(columns[0])).T
        expected = self.mechanism.report_chance(self.expected_bits(centres)) @ reports
        return np.array([reports.sum(), ones.sum() - expected, centres / GRID_STEPS @ reports])

    @cached_property
    def drift_test(self) -> DriftTest:
        return DriftTest(3, first_signals(1), SEARCH_EPOCHS * self.shortest_epoch, 1 / 4)

    def read_clustered(
        self, states: Sequence[Epochs], clusterings: Sequence[Clusters]
    ) -> list[Finding]:
        table = _add_tables([state.table for state in states])
        n, name = int(table[:, 1].sum()), self.binarizer.family.parameter
        if not n:
            return [Finding(n=0, estimates={name: Estimate()})]
        share = table[:, 2].sum() / n
        wider = widening([*map(_less_steering, clusterings)], np.array([share * (1 - share)]))
        tables = [state.table for state in states if len(state.table)]
        drifts = any(_contradictory([own]) for own in tables)
        if are_unlike := self._are_unlike(tables, wider, drifts):
            sizes = np.array([own[:, 1].sum() for own in tables], float)
            estimate = spanning([self._widened(own, wider) for own in tables], sizes)
        else:
            estimate = self._widened(table, wider)
        lowest, highest = self.binarizer.parameter_range
        if estimate.value in (lowest, highest):  # No centre can tell how far beyond it lies.
            estimate = replace(estimate, **{"lower" if estimate.value == lowest else "upper": None})
        return [
            wider.marked(Finding(n=n, estimates={name: estimate}))
            .warned(WarningCode.AT_RANGE_EDGE, estimate.value in (lowest, highest))
            .warned(WarningCode.DRIFT, drifts)
            .warned(WarningCode.HETEROGENEOUS, are_unlike)
            .judged(self.is_narrow(estimate))
        ]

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

    def _are_unlike(self, tables: Sequence[Ints], wider: Widening, drifts: bool) -> bool:
        """Whether partitions that steered themselves have found different answers.

        Each asks only near its own answer, so no report says where between them the answer of the
        whole lies.
        """
        if len(tables) < 2 or _follow_one_plan(tables):
            return False
        if not drifts and _contradictory(tables, float(wider.interval[0]) ** 2):
            return True
        fewest = COMPARED_EPOCHS * self.shortest_epoch
        small = _add_tables([table for table in tables if table[:, 1].sum() < fewest])
        tables = [table for table in (*tables, small) if table[:, 1].sum() >= fewest]
        if len(tables) < 2:
            return False
        own = [self._widened(table, wider) for table in tables]
        rows = np.array([(e.value, e.stderr, e.lower, e.upper) for e in own], float)
        values, stderrs, lowers, uppers = rows.T
        has_searched = [t[:, 1].sum() >= SEARCH_EPOCHS * self.shortest_epoch for t in tables]
        tested = (stderrs > 0) & has_searched
        return bool(lowers.max() > uppers.min()) or differ(
            values[tested, None], stderrs[tested, None] ** 2
        )


def _follow_one_plan(tables: Sequence[Ints]) -> bool:
    """Whether the partitions share their reports among the centres in about the same way.

    Exceptions are allowed for so few reports that they cannot move the answer by a standard error.
    """
    whole, apart = _add_tables(tables), 0
    n = whole[:, 1].sum()
    for centres, reports, _ in (table.T for table in tables):
        others = whole[np.searchsorted(whole[:, 0], centres), 1] - reports
        overlap = np.minimum(reports / reports.sum(), others / (n - reports.sum())).sum()
        apart += reports.sum() * (overlap < SHARED_PLAN)
    return bool(apart**2 <= n)


def _less_steering(clusters: Clusters) -> Clusters:
    """Regress the centre's movement out of the bits' sums. What is left shows their dependence."""
    bits, centres = clusters.deviations[:, :1].copy(), clusters.deviations[:, 1:]
    if clusters.of_units or clusters.degrees < 2:  # Every bucket has seen the same centres.
        return clusters._replace(deviations=bits)
    for rows in clusters.strata.blocks if clusters.strata else [slice(None)]:
        degrees = len(bits[rows]) - 2
        bits[rows] -= centres[rows] @ np.linalg.lstsq(centres[rows], bits[rows])[0]
        bits[rows] *= (1 + 1 / max(degrees, 1)) ** 0.5
    return clusters._replace(deviations=bits, degrees=clusters.degrees - 1)


def fullest(table: Ints, count: int) -> Ints:
    return table[np.sort(np.argsort(-table[:, 1], kind="stable")[:count])]


def roundest(lowest: int, highest: int) -> int:
    """The centre between two with the most trailing zero bits, so that plans reuse their rows."""
    if lowest <= 0:
        return 0
    shift = ((lowest - 1) ^ max(highest, lowest)).bit_length() - 1
    return max(highest, lowest) >> shift << shift


def _contradictory(tables: Sequence[Ints], design_effect: float = 1.0) -> bool:
    """Whether no one distribution explains the bits, whose chance is monotone in the centre.

    Centres that chase a steady trend get alike answers throughout, so block summaries miss it.
    """
    if len(rows := np.concatenate(tables)) < 2:
        return False
    centres, reports, ones = _add_tables(tables).T
    fits = [
        scipy.optimize.isotonic_regression(ones / reports, weights=reports, increasing=rising).x
        for rising in (True, False)
    ]
    places, shares = np.searchsorted(centres, rows[:, 0]), rows[:, 2] / rows[:, 1]
    misfit = min(4 * rows[:, 1] @ (shares - fit[places]) ** 2 for fit in fits)
    return bool(misfit > design_effect * scipy.special.chdtri(len(rows), FALSE_CONTRADICTION))


def _usable(column: Column) -> tuple[Floats, Ints]:
    bits, centres = column.values[:, 0], column.centres
    assert centres is not None
    usable = ~np.isnan(bits)
    return bits[usable], centres[usable]


def _tabulated(bits: Floats, centres: Ints) -> Ints:
    if len(centres) and (centres == centres[0]).all():  # As in most of an epoch's batches.
        return np.array([[centres[0], len(bits), int(bits.sum())]])
    distinct, rows = np.unique(centres, return_inverse=True)
    return np.column_stack([distinct, np.bincount(rows), np.bincount(rows, bits).astype(np.int64)])


def _fitting(table: Ints, centres: Ints) -> int:
    """How many reports it takes to fill the table, so that it is pruned at an exact event."""
    room = MOST_CENTRES - len(table)
    if (centres == centres[0]).all() and room > 1:
        return len(centres)
    distinct, firsts = np.unique(centres, return_index=True)
    arrivals = np.sort(firsts[~np.isin(distinct, table[:, 0])])
    return int(arrivals[room - 1]) + 1 if len(arrivals) >= room else len(centres)


def evidence(states: Sequence[Epochs]) -> Ints:
    prior_tables = [state.prior_table for state in states if state.prior_table is not None]
    return _add_tables([*(state.table for state in states), *prior_tables[:1]])


def _add_tables(tables: Sequence[Ints]) -> Ints:
    rows = np.concatenate([np.zeros((0, 3), np.int64), *tables])
    if len(tables) < 2:
        return rows
    centres, position = np.unique(rows[:, 0], return_inverse=True)
    counts = np.zeros((len(centres), 2), np.int64)
    np.add.at(counts, position, rows[:, 1:])
    return np.column_stack([centres, counts])

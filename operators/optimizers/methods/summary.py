"""All that `newton` remembers of a stream: sums for most events, and a few events themselves.

An event's influence is its leverage, x' H^-1 x, times its curvature and its squared residual. The
most influential events are *held*: they are not expanded, and enter each solve with their exact
loss. So a fit is never expanded far from an extreme event, the events that carry a coefficient can
be named, and a wrong one can be taken out. New held events displace old ones, which are expanded at
a fit that has seen them.

For a curved loss, a *sample* of the expanded events is kept too (sample.py), with a
chance in proportion to their influence. The difference between their losses and their expansions,
over that chance, is an unbiased estimate of the error in the sums.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy
from msgspec import field

from ...arrays import Bools, Floats
from ..problem.events import (
    BUCKET,
    EXPANDED_AT,
    INFLUENCE,
    POSITION,
    TARGET,
    WEIGHT,
    Events,
    empty_table,
)
from ..problem.layout import Layout
from ..problem.problem import Problem, centred, uncentred
from . import newton
from .expansion import Expansion, Terms, Totals
from .sample import Sample, most_rows, no_table
from .score_sums import ScoreSums

HELD_FOR_OUTLIERS = 64
HELD_PER_PARAMETER, FEWEST_HELD, MOST_HELD, SAMPLED = 32, 512, 2048, 4096
OVERFLOW = 1.5  # A table is pruned when it has grown this many times its size.
MARGIN = 1.5  # To be held, an event must beat the least held one by this factor. It spares solves.
FORGOTTEN_WEIGHT = 2**-10
SKETCH_COLUMNS = 16  # Leverage is estimated in this many random directions.
MOST_LEVERAGE = 0.9
TOLERANCE = 0.05  # Between stages. The answer is solved again when it is read.


class Capacity(NamedTuple):
    """How many events `newton` may hold, and how many it may sample."""

    held: int
    sampled: int

    @classmethod
    def of(cls, problem: Problem) -> Capacity:
        if problem.loss.quadratic:
            return cls(HELD_FOR_OUTLIERS, 0)
        held = min(max(HELD_PER_PARAMETER * (problem.size + 1), FEWEST_HELD), MOST_HELD)
        most = most_rows(problem.size)
        if problem.smoothing:  # Its expansions hold only within a narrow width.
            return cls(most, most)
        return cls(min(held, most), min(SAMPLED, most))


class Summary(Sample, kw_only=True):
    """What `newton` remembers of one stream. `prepare` sizes the tables of a new one."""

    expansion: Expansion
    events: int = 0
    held: Floats = field(default_factory=no_table)
    blocks: ScoreSums = field(default_factory=lambda: ScoreSums.empty(0))
    buckets: ScoreSums = field(default_factory=lambda: ScoreSums.empty(0))
    whitening: Floats = field(default_factory=no_table)
    """The squared norm of x times this is about n x' H^-1 x, as of the last pruning."""
    mean_curvature: float = 1.0
    dispersion: float = 1.0
    """The mean squared slope over the mean curvature."""
    held_above: float = -1.0
    rounding_errors: Floats = field(default_factory=lambda: np.zeros(2))
    """Of the expanded events."""
    moves: bool = True
    """False where the point is the answer already, so that no sample is needed."""
    memory: float = 0.0
    """Under a half-life by time, how many events back a change now matters."""
    unsettled_until: int = 0
    """Sums that are known to be poor are not trusted before this count of `events`."""

    @classmethod
    def at(cls, origin: Floats, point: Floats, moves: bool) -> Summary:
        summary = cls(expansion=Expansion.empty(origin, point), moves=moves)
        summary.prepare()
        return summary

    def prepare(self) -> None:
        size = len(self.expansion.point)
        self.held, self.sample = empty_table(size - 1), empty_table(size - 1)
        self.blocks, self.buckets = ScoreSums.empty(size), ScoreSums.empty(size)
        self.whitening = np.zeros((size, 1))

    def add(self, problem: Problem, events: Events) -> None:
        """It settles just when the held events overflow, however they are batched."""
        terms, capacity = self._terms(problem, events), self._capacity(problem)
        most = int(OVERFLOW * capacity.held)
        if events.weights is not None:
            terms = terms._replace(weights=events.weights.copy())
        influences = terms.weighted(self._influences(terms))
        new, rest = np.flatnonzero(influences > self.held_above), None
        if len(new) >= (room := max(1, most - len(self.held))):
            new, stop = new[:room], new[room - 1] + 1
            events, rest = events.rows(slice(stop)), events.rows(slice(stop, None))
            terms, influences = terms.rows(slice(stop)), influences[:stop]
        first, self.events = self.events, self.events + events.size
        self.blocks.extend(self.events, self.memory or problem.memory)
        if len(new):
            self.held = np.concatenate([self.held, events.rows(new).table(first + new)])
            terms.x[new], influences[new] = 0.0, 0.0
            if terms.weights is not None:
                terms.weights[new] = 0.0
        if len(new) < events.size:
            self._expand(problem, terms, self.blocks.add_latest(first, terms), events.buckets)
        if capacity.sampled:
            drawn = self.candidates(first, influences)
            table = events.rows(drawn).table(first + drawn)
            self._sample(problem, table, terms.predictions[drawn], influences[drawn])
        if len(self.held) >= most:
            self.settle(problem) if self.moves else self.prune(problem)
        if rest is not None and rest.size:
            self.add(problem, rest)

    def hold(self, problem: Problem, table: Floats) -> None:
        """Take the first events, all of them unexpanded."""
        self.held, self.events = table.copy(), len(table)
        self.held[:, POSITION] = np.arange(len(table))
        self.blocks.extend(self.events, problem.memory)

    def settle(self, problem: Problem) -> None:
        """Move to the best fit, and expand the least influential events there."""
        self.move_to(self.rough_fit(problem, resists_noise=True))
        self.prune(problem)

    def rough_fit(self, problem: Problem, resists_noise: bool = False) -> Floats:
        """To a fraction of a standard error, and with no correction from the sample."""
        sums = self.expansion
        return newton.minimise(
            problem, sums, exact(sums, self.held), TOLERANCE, resists_noise
        ).point

    def step_inside(self, problem: Problem) -> None:
        """The line search needs a feasible start, which one whole step reaches."""
        sums = self.expansion
        self.move_to(newton.minimise(problem, sums, exact(sums, self.held), math.inf).point)

    def move_to(self, point: Floats) -> None:
        sums = self.expansion
        step = centred(point - sums.point, sums.origin)
        for clusters in (self.blocks, self.buckets):
            clusters.move(step, sums.hessian)
        self.expansion = sums.moved(point)

    def prune(self, problem: Problem) -> None:
        sums, capacity = self.expansion, self._capacity(problem).held
        terms = self._terms(problem, Events.of(self.held)._replace(weights=self.held[:, WEIGHT]))
        hessian, n = sums.hessian + terms.hessian(), sums.n + self.held[:, WEIGHT].sum()
        whitening = whitener(problem, hessian)
        self.whitening = math.sqrt(n) * whitening @ _sketch(len(hessian))
        self.mean_curvature = float(hessian[-1, -1] / n) or 1.0
        squared_slopes = sums.score_squares[-1, -1] + terms.weighted(terms.slopes) @ terms.slopes
        self.dispersion = float(squared_slopes / n / self.mean_curvature) or 1.0

        influences = terms.weighted(self._influences(terms))
        kept = self.held[:, WEIGHT] > FORGOTTEN_WEIGHT
        self.held_above = -1.0
        if kept.sum() >= capacity:
            # Rounded, so that equal events leave in their order whatever the last digits say.
            ranks = np.where(kept, np.minimum(influences, 1e38), -1.0).astype(np.float32)
            order = (-ranks).argsort(kind="stable")
            kept[order[capacity:]] = False
            self.held_above = MARGIN * float(influences[order[capacity - 1]])
        if not len(gone := np.flatnonzero(~kept)):
            return
        table, terms, self.held = self.held[gone], terms.rows(gone), self.held[kept]
        totals = self.blocks.add(self.blocks.blocks_of(table[:, POSITION]), terms)
        inflation = leave_one_out(leverages(terms, whitening)) if self.moves else None
        self._expand(problem, terms, totals, table[:, BUCKET], inflation)
        if self._capacity(problem).sampled:
            self._sample(problem, table, terms.predictions, influences[gone])

    def fade(self, factor: float) -> None:
        for part in (self.expansion, self.blocks, self.buckets):
            part.fade(factor)
        self.held[:, WEIGHT] *= factor
        super().fade(factor)
        self.rounding_errors *= [factor, factor**2]

    def remove(self, unwanted: Callable[[Floats], Bools]) -> Floats:
        """Take out, and return, the held events that are unwanted."""
        gone = unwanted(self.held)
        removed, self.held = self.held[gone], self.held[~gone]
        return removed

    def rearrange(self, layout: Layout) -> None:
        """Become the summary of a model with other columns. The new ones are 0 in its events."""
        if len(removed := layout.removed):
            point = centred(self.expansion.point, self.expansion.origin)
            point[removed] = 0.0
            self.move_to(uncentred(point, self.expansion.origin))
        for clusters in (self.blocks, self.buckets):
            clusters.rearrange(layout, self.expansion.hessian)
        self.expansion = self.expansion.rearranged(layout)
        self.held, self.sample = layout.of(self.held), layout.of(self.sample)
        self.whitening = layout.of(self.whitening, axis=0)

    def _capacity(self, problem: Problem) -> Capacity:
        return Capacity.of(problem) if self.moves else Capacity(HELD_FOR_OUTLIERS, 0)

    def _terms(self, problem: Problem, events: Events) -> Terms:
        sums = self.expansion
        return sums.terms(problem, sums.design(events.features), events.targets, events.weights)

    def _influences(self, terms: Terms) -> Floats:
        # The floor is for an event that the present fit is sure of, which a later one may not be.
        residuals = terms.slopes * terms.slopes * (0.25 / self.dispersion)
        residuals += terms.curvatures + 0.1 * self.mean_curvature
        return terms.squared_norms(self.whitening) * residuals

    def _expand(
        self,
        problem: Problem,
        terms: Terms,
        totals: Totals,
        buckets: Floats,
        inflation: Floats | None = None,
    ) -> None:
        if problem.smoothing:
            self.rounding_errors += terms.rounding_errors(problem)
        self.expansion.add_terms(terms, totals, inflation)
        if not math.isnan(buckets[-1]):  # Units may have been set in mid-stream.
            known = ~np.isnan(buckets)
            self.buckets.add(buckets[known], terms.rows(known))

    def _sample(
        self, problem: Problem, table: Floats, predictions: Floats, influences: Floats
    ) -> None:
        table[:, EXPANDED_AT], table[:, INFLUENCE] = predictions, influences
        self.offer(table, Capacity.of(problem).sampled)


def exact(sums: Expansion, table: Floats) -> newton.Exact:
    return newton.Exact(sums.design(table[:, :TARGET]), table[:, TARGET], table[:, WEIGHT])


def whitener(problem: Problem, hessian: Floats) -> Floats:
    """W with W W' = H^-1. A direction that no event has had gets a vast length."""
    scales = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1e-120))
    scaled = hessian / (scales[:, None] * scales)
    for column in (fixed := problem.extras.columns + [-1] * (not problem.intercept)):
        scaled[column] = scaled[:, column] = 0.0
    scaled.flat[:: len(scaled) + 1] = 1 + 1e-9
    inverse, _ = scipy.linalg.lapack.dtrtri(np.linalg.cholesky(scaled), lower=True)
    for column in fixed:
        inverse[:, column] = 0.0
    return np.asarray((inverse / scales).T)


def leverages(terms: Terms, whitening: Floats) -> Floats:
    return terms.weighted(terms.curvatures * terms.squared_norms(whitening))


def leave_one_out(own_leverages: Floats) -> Floats:
    """How much larger each residual would be, had the fit not seen it."""
    return np.asarray(1 / (1 - np.minimum(own_leverages, MOST_LEVERAGE)))


@cache
def _sketch(size: int) -> Floats:
    if size <= SKETCH_COLUMNS:
        return np.eye(size)
    directions = np.random.default_rng(0).standard_normal((size, SKETCH_COLUMNS))
    return np.asarray(np.linalg.qr(directions)[0] * math.sqrt(size / SKETCH_COLUMNS))

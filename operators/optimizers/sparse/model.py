"""Runs sparse dual averaging on the sum of all partitions' shares, and reads its weights.

Four priors race, each predicting every event before it learns it. The one with the least loss so
far, in which later events count for more, is the model.

Workers that cannot see each other's latest steps would all correct the same error, and their sum
would overshoot it. So each forecasts that the others step as it does, and learns against that
forecast until its next commit. This is the rule of CoCoA+, of Ma and others (2015), "Adding vs.
averaging in distributed primal-dual optimization".
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...findings import Convergence, known
from ...protocols import View
from ..methods import sparse_dual_averaging as method
from ..methods.sparse_dual_averaging import CURVATURE, PACES, RIDGE
from ..problem.feasible_set import FeasibleSet
from ..problem.losses import Loss
from ..streaming.clock import common_time
from .share import (
    CHANGED_AT,
    CHANGES,
    CURVATURES,
    EPOCH,
    LOSS,
    MOMENT,
    PENALTY,
    RUNNERS,
    SCORED,
    SCORES,
    TARGETS,
    Share,
    added,
    dated,
)

if TYPE_CHECKING:
    from ..compiled.sparse_kernel import Events, Outputs, Rows

INTERCEPT = 0  # Its slot. Then come those with names, and then the rest.
LARGEST_WEIGHT, LARGEST_LOG = 1e15, 100.0
NO_SLOTS, NO_BOOSTS = np.zeros(0, np.int64), (np.zeros(0), 1.0)
COMMON = 10.0  # The information, in events, at which a feature is expected to come again elsewhere.


class Weights(NamedTuple):
    """The weights of a sparse fit that are not 0, in order of slot."""

    slots: Ints
    values: Floats

    @classmethod
    def unpack(cls, packed: bytes) -> Weights:
        slots, values = np.frombuffer(packed, "<u4").reshape(2, -1)
        return cls(slots.astype(np.int64), values.view("<f4").astype(np.float64))

    def pack(self) -> bytes:
        return self.slots.astype("<u4").tobytes() + self.values.astype("<f4").tobytes()

    def dense(self, size: int) -> Floats:
        return np.bincount(self.slots, self.values, size).astype(np.float64)


class Learned(NamedTuple):
    """What a sparse fit did with some events."""

    predictions: Floats
    """From before each was learned, on the link's scale."""
    used: Bools
    sizes: Floats
    """For each entry of the rows, the size of its weight afterwards, or -1."""
    targets: Floats
    """As they were learned, which is less for a huge count."""


class SparseModel:
    """Runs sparse dual averaging on a partition's `Share`, and makes weights from all shares."""

    def __init__(
        self, loss: Loss, bounds: FeasibleSet, intercept: bool, l1: float, ridge: float
    ) -> None:
        self.loss, self.bounds, self.intercept = loss, bounds, intercept
        own = np.column_stack([bounds.lower, bounds.upper, np.tile([l1, ridge], (bounds.size, 1))])
        reach = math.inf if intercept else 0.0
        self._limits = np.vstack([[-reach, reach, 0.0, 0.0], own])

    def limits_of(self, slots: Ints) -> Floats:
        return self._limits.take(slots, axis=0, mode="clip")

    def learn(
        self,
        share: Share,
        rows: Rows,
        events: Events,
        view: View[Share] | None = None,
        times: Floats | None = None,
        half_life: float = math.inf,
    ) -> Learned:
        """Predict each event from all shares, and then add it to this one if it is usable."""
        from ..compiled.sparse_kernel import Events, Rows  # Imports numba, which `check` can spare.

        size = len(events.targets)
        used, sizes = np.zeros(size, np.bool_), np.full(len(rows.slots), -1.0)
        out = Learned(np.empty(size), used, sizes, np.empty(size))
        is_heavy = (events.weights > LARGEST_WEIGHT) & ~np.isnan(events.targets)
        targets = np.where(is_heavy, math.inf, events.targets)  # Which makes the event wild.
        if times is None:
            self._learn_in_view(share, view, rows, Events(targets, *events[1:]), np.ones(size), out)
            return out
        trusted = believed([share, *(view.states if view else [])], half_life)
        if not any(own is share for own in trusted):
            view, trusted = None, []
        others, times = (
            [s for s in trusted if s is not share],
            np.where(np.isnan(targets), np.nan, times),
        )
        nows, origins, growth = _fading(share, others, times, half_life)
        cuts = (np.flatnonzero((np.diff(origins) != 0) | (nows[2:] < nows[1:-1])) + 1).tolist()
        for start, stop in pairwise([0, *cuts, size] if size else []):
            part, entries = slice(start, stop), slice(rows.starts[start], rows.starts[stop])
            starts = rows.starts[start : stop + 1] - entries.start
            piece = Rows(starts, rows.slots[entries], rows.values[entries], rows.dense[part])
            faded = Events(targets[part], events.weights[part] * growth[part], events.offsets[part])
            own = Learned(out.predictions[part], used[part], sizes[entries], out.targets[part])
            if nows[start + 1] < nows[start]:  # The earlier times were wrong.
                share.fade(0.0)
            share.move_origin(float(origins[start]))
            seen = view and _up_to(view, nows[start + 1])
            self._learn_in_view(share, seen, piece, faded, growth[part], own)
        return out

    def predict(self, share: Share, rows: Rows) -> Floats:
        """On the link's scale, of a fit that has no other share."""
        from ..compiled.sparse_kernel import Events

        zeros = np.zeros(len(rows.dense))
        events, unused = Events(zeros + np.nan, zeros, zeros), np.zeros(len(zeros), np.bool_)
        outputs = self._run_kernel(share, 0, rows, events, unused, zeros, NO_BOOSTS)
        return np.asarray(outputs.predictions[share.leader])

    def weights_at(self, share: Share, slots: Ints) -> Floats:
        """Of a fit that has no other share."""
        scales = share.scales[slots].astype(np.float64) if len(share.scales) else 1.0
        table, leader = share.table[slots], share.leader
        d = PACES[leader] * table[:, CURVATURE]
        weights = self._weights(share, table[:, leader], d, share.unit * scales**2, slots)
        first, rows, own = share.dense[0], share.dense[1:], share.dense_slots
        level = -first[leader]
        if len(own):
            d = rows[:, CURVATURES + leader]
            dense = self._weights(share, rows[:, leader], d, share.dense_units, own)
            places = np.searchsorted(own, slots).clip(max=len(own) - 1)
            weights = np.where(own[places] == slots, dense[places], weights)
            level -= dense @ rows[:, MOMENT]
        weights[slots == INTERCEPT] = level / first[CURVATURE] if first[CURVATURE] > 0 else 0.0
        return weights

    def make_dense(self, share: Share, slots: Ints, centres: Floats) -> None:
        """These features start again as dense ones. The intercept takes what they gave at their
        centres, so that no usual prediction changes. Of a fit that has no other share."""
        table, limits, t = share.table[slots], self.limits_of(slots), share.totals[PENALTY]
        priors = np.outer(method.PRIORS, share.unit * share.scales[slots].astype(np.float64) ** 2)
        curvatures = priors + np.outer(PACES, table[:, CURVATURE]) + limits[:, RIDGE] * t
        levels = method.weights(table[:, :RUNNERS].T, curvatures, limits, t) @ centres
        share.dense[0, :RUNNERS] -= share.dense[0, CURVATURE] * levels
        rows = np.zeros((len(slots), share.dense.shape[1]))
        rows[:, MOMENT] = share.dense[0, CURVATURE] * centres
        order = np.argsort(every := np.concatenate([[INTERCEPT], share.dense_slots, slots]))
        share.dense_slots, share.dense = every[order][1:], np.vstack([share.dense, rows])[order]
        share.largest = np.append(share.largest, share.scales[slots])[order]

    def merged(self, shares: Sequence[Share]) -> Weights:
        """The model, where dense features have the first slots and the others are 0 or 1."""
        is_used = np.arange(len(shares[0].table)) < len(self._limits)
        for share in shares:  # The rows are not contiguous in any one column.
            is_used[np.flatnonzero(share.table.ravel() != 0) // (CURVATURE + 1)] = True
        slots = np.flatnonzero(is_used)
        weights = self.weights_at(_sum_of(shares, slots), np.arange(len(slots)))
        return Weights(slots[weights != 0], weights[weights != 0])

    def gathered(self, shares: Sequence[Share], slots: Ints) -> tuple[Floats, Floats]:
        """Of the same model: the weights that have names, and those at these other slots."""
        every = np.concatenate([np.arange(named := len(self._limits) - 1), slots])
        weights = self.weights_at(_sum_of(shares, every), np.arange(len(every)))
        return weights[:named], weights[named:]

    def rates(self, shares: Sequence[Share], slots: Ints, rises: Floats) -> Floats:
        """How far a unit of gradient moved the weight at each of these slots without a name, before
        its curvature had these rises. It is 0 where a penalty or a bound holds the weight at 0."""
        total, limits = _sum_of(shares, slots), self._limits[-1:]
        t, leader = total.totals[PENALTY], total.leader
        d = PACES[leader] * (total.table[:, CURVATURE] - rises).clip(0)
        curvatures = method.PRIORS[leader] * total.unit + d + limits[:, RIDGE] * t
        is_free = method.weights(total.table[:, leader], curvatures, limits, t) != 0
        return np.asarray(is_free / curvatures)

    def losses(self, u: Floats, y: Floats) -> Floats:
        """Without the Poisson loss's guard, which takes a mean of thousands for a wild one."""
        return (
            self.derivatives(u, y)[1] - y * u if self.loss.link == "log" else self.loss.value(u, y)
        )

    def bounded(self, losses: Floats, u: Floats, y: Floats) -> Floats:
        """For a race. A debiased yes or no has no least logistic loss, so luck would favour wild
        predictions. Its loss is instead minus the log of the report's own chance."""
        if self.loss.link != "logit" or not (is_report := y * (y - 1) > 0).any():
            return losses
        with np.errstate(invalid="ignore", divide="ignore"):  # Of the other events.
            chances = (self.loss.finite_response(u) + y - 1) / (2 * y - 1)
            return np.where(is_report, -np.log(chances), losses)

    def derivatives(self, u: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Of those losses. Huber's curvature is that of reweighted least squares, so never 0."""
        if self.loss.link == "log":
            return (mean := np.exp(np.minimum(u, LARGEST_LOG))) - y, mean
        slopes, curvatures = self.loss.derivatives(u, y, self.loss.parameter)
        if self.loss.link == "identity":
            curvatures = np.divide(slopes, u - y, out=np.ones(len(y)), where=u != y)
        return slopes, curvatures

    def convergence(self, shares: Sequence[Share]) -> Convergence:
        if not shares:
            return Convergence(None, None, 0, 0)
        total = _sum_of(shares, NO_SLOTS)
        loss, scored = total.totals[[LOSS, SCORED]]
        changes = sum(int(share.counts[CHANGES + total.leader]) for share in shares)
        stable = min(share.n - int(share.counts[CHANGED_AT + total.leader]) for share in shares)
        return Convergence(known(loss / scored) if scored > 0 else None, None, changes, stable)

    def _weights(
        self, share: Share, z: Floats, d: Floats, units: Floats | float, slots: Ints
    ) -> Floats:
        limits, t = self.limits_of(slots), share.totals[PENALTY]
        curvatures = method.PRIORS[share.leader] * units + d + limits[:, RIDGE] * t
        return method.weights(z, curvatures, limits, t)

    def _learn_in_view(
        self,
        share: Share,
        view: View[Share] | None,
        rows: Rows,
        events: Events,
        growth: Floats,
        out: Learned,
    ) -> None:
        """Learn on the sum of the shares, gathered at the slots that these events have."""
        if not (view and view.states):
            self._learn(share, 0, rows, events, growth, out)
            return
        is_used, places = np.zeros(len(share.table), np.bool_), np.empty(len(share.table), np.int64)
        is_used[rows.slots] = is_used[: len(self._limits)] = True  # So each keeps its limits.
        slots = np.flatnonzero(is_used)
        places[slots] = np.arange(len(slots))
        rows, gathered = rows._replace(slots=places[rows.slots]), np.arange(len(slots))
        before = added([share, *view.live], slots, share.origin)
        boosts, boost = np.ones(len(slots)), 1 + len(view.stale) / (1 + len(view.live))
        if view.stale:
            if "forecast" not in view.notes:
                view.notes["forecast"] = Share.empty(len(share.table), share.dense_slots, False)
            (forecast := view.notes["forecast"]).move_origin(share.origin)
            before.add(stale := added(view.stale, slots, share.origin))
            before.add(forecast.at(slots))
            evidence = stale.table[:, CURVATURE]
            boosts += (boost - 1) * evidence / (evidence + COMMON * before.unit)
        after, elsewhere = before.at(gathered), sum(other.n for other in view.states)
        self._learn(after, elsewhere, rows, events, growth, out, (boosts, boost))
        share.add_steps(slots, before, after, 1 / boosts, 1 / boost)
        share.add_totals(before, after)
        if view.stale:
            forecast.add_steps(slots, before, after, 1 - 1 / boosts, 1 - 1 / boost)

    def _learn(
        self,
        share: Share,
        elsewhere: int,
        rows: Rows,
        events: Events,
        growth: Floats,
        out: Learned,
        boosts: tuple[Floats, float] = NO_BOOSTS,
    ) -> None:
        earlier = share.n + elsewhere
        outputs = self._run_kernel(share, elsewhere, rows, events, out.used, out.sizes, boosts)
        out.predictions[:] = self._race(share, earlier, events, growth, outputs)
        out.targets[:] = outputs.targets

    def _run_kernel(
        self,
        share: Share,
        elsewhere: int,
        rows: Rows,
        events: Events,
        used: Bools,
        sizes: Floats,
        boosts: tuple[Floats, float],
    ) -> Outputs:
        from ..compiled import sparse_kernel as kernel
        from ..compiled.compiling import pointer_to

        size, loss = len(used), self.loss
        task = kernel.Task(
            pointer_to(loss.derivatives).address,
            float(loss.parameter),
            kernel.LINKS[loss.link],
            loss.link == "identity" and not loss.quadratic,
            share.clock.now > -math.inf,
            self.intercept,
            self._limits,
            self.limits_of(share.dense_slots),
            elsewhere,
            *boosts,
        )
        sums = kernel.Sums(*[getattr(share, name) for name in kernel.Sums._fields])
        outputs = kernel.Outputs(
            np.empty((RUNNERS, size)),
            used,
            events.targets.copy(),
            np.ones(size),
            np.zeros(size),
            sizes,
        )
        longest = (rows.starts[1:] - rows.starts[:-1]).max() if size > 1 else len(rows.slots)
        room = kernel.Room(
            np.empty((longest, 2 * RUNNERS)),
            np.empty((len(share.dense), 2 * RUNNERS)),
            np.empty((kernel.VECTORS, RUNNERS)),
        )
        kernel.learn(task, sums, rows, events, outputs, room)
        return outputs

    def _race(
        self, share: Share, earlier: int, events: Events, growth: Floats, outputs: Outputs
    ) -> Floats:
        """Score the priors. Returns each event's prediction by the one that was then ahead."""
        from ..compiled.sparse_race import race

        u, used, y, scale = (
            outputs.predictions,
            outputs.learned,
            outputs.targets,
            outputs.dispersions,
        )
        with np.errstate(invalid="ignore", over="ignore"):  # Of the events that were not used.
            is_count = self.loss.link == "log"  # In usual counts, as the kernel takes them.
            losses = (
                scale * self.loss.value(u - np.log(scale), y / scale)
                if is_count
                else self.loss.value(u, y)
            )
        served, own = np.empty(len(y)), np.empty(len(y))
        scored = self.bounded(losses, u, y) if share.totals[TARGETS] else losses  # Only for speed.
        race(share.totals[SCORES:], earlier, outputs, scored, events.weights, served, own)
        is_own = not is_count and scored is losses
        own = own[used] if is_own else self.loss.value(served[used], events.targets[used])
        share.totals[LOSS] += own @ events.weights[used]
        share.totals[SCORED] += growth[used].sum()
        return served


def believed(shares: Sequence[Share], half_life: float) -> list[Share]:
    """All but those whose clock is too far ahead of the others' to be believed."""
    clocks = [(own.clock.now, own.clock.believed) for own in shares if own.clock.now > -math.inf]
    latest = common_time(clocks, half_life)
    return [own for own in shares if own.clock.now <= latest]


def _up_to(view: View[Share], now: float) -> View[Share]:
    live, stale = ([s for s in own if s.clock.now <= now] for own in (view.live, view.stale))
    return View(live, stale, view.notes)


def _sum_of(shares: Sequence[Share], slots: Ints) -> Share:
    shares = dated(shares)
    return added(shares, slots, max(share.origin for share in shares))


def _fading(
    share: Share, others: Sequence[Share], times: Floats, half_life: float
) -> tuple[Floats, Floats, Floats]:
    """The time before the events and at each; and each one's origin, and its weight beside that.

    An event whose time is NaN or is skipped has the weight NaN.
    """
    nows, is_timed = np.full(len(times) + 1, np.nan), np.append(True, ~np.isnan(times))
    clocks = [other.clock for other in others]
    nows[is_timed] = share.clock.follow(times[is_timed[1:]], half_life, clocks)
    believed = np.minimum(times, nows[1:]) / half_life
    nows = nows[(is_known := ~np.isnan(nows))][np.cumsum(is_known) - 1]
    origins = np.where(np.isfinite(nows), EPOCH * np.floor(nows / half_life / EPOCH), 0.0)[1:]
    return nows, origins, np.exp2(believed - origins)

"""What events that lacked some features say of the model that has them.

They tell the fit of the smaller model, a. The later events tell both the larger model, t, and
their own fit of the smaller one, which is about A t + u. Here A says how the old coefficients
stand in for the new features, and u is the noise of leaving those out. So the gap d between the
two fits of the smaller model shows part of the error in t, and a Kalman update takes it out:

    t <- t + K d,    K = V A' (A V A' + R)^-1,    with V = Var t, and R = Var a + Var u

That holds for any loss, and needs no model of the new features. Under least squares it leaves
their coefficients as the later events found them.

Where d is too large for chance, either the stream has drifted, or the new features went differently
with the old ones before. The update stays, since a fit is of all its events. But as far as d
exceeds chance, the intervals claim only what holds without the earlier events too.

Source: Chen and Chen (2000), "A unified approach to regression analysis under double-sampling
designs".
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...arrays import Floats, unit_scales
from ...codes import WarningCode
from ..methods.expansion import Expansion, gram, merged
from ..methods.summary import Summary, exact
from ..problem.events import WEIGHT
from ..problem.feasible_set import FeasibleSet
from ..problem.problem import Problem, centred
from ..problem.rows import LOWER, UPPER, Bound
from .outliers import Reference, reference_of
from .pooled_fit import PooledFit
from .score_shift import explained_squares
from .standard_errors import SPARE_EVENTS, Inference, infer

UNSEEN = 1e-9  # The information in a direction that no event has had, beside that in a usual one.


class Period(NamedTuple):
    """The summaries of some events, all of which had all the columns but those `lacking`."""

    streams: Sequence[Summary]
    lacking: Sequence[int]
    categories: Sequence[int]
    """Those of the lacking columns that are categories of a feature that they had."""


class Known(NamedTuple):
    """A fit with no constraint or penalty. All are centred on one origin."""

    point: Floats
    covariance: Floats
    curvature: Floats
    """The Hessian of a usual event. It is 0 for the columns that the events lacked."""
    doubt: float = 0.0
    """The share of the gap between the periods that chance does not explain."""


class InformedFit(PooledFit):
    """`newton`'s fit of the latest events, moved by what the `earlier` periods know, newest first.

    The move is made by a linear term beside their loss, so constraints and penalties apply as ever.
    """

    def __init__(self, alone: PooledFit, lacking: Sequence[int], earlier: Sequence[Period]) -> None:
        self.alone, origin = alone, alone.total.origin
        periods = [*earlier[::-1], Period(alone.streams, lacking, ())]
        known, own = None, None
        for before, period in zip([None, *periods], periods, strict=False):
            own = _FreeFit(alone.problem, period.streams, period.lacking, origin)
            known = own.informed(known, before) if known and before else own.known
        assert own
        self._shift, self._doubt = own.shift_to(known), known.doubt if known else 0.0
        summary = Summary.at(origin, self._shift.point, moves=True)
        summary.expansion = self._shift
        super().__init__(alone.problem, [*alone.streams, summary])
        self.least_dispersion = 0.0  # Its scores are calm by design, and not as it runs away.

    @cached_property
    def total(self) -> Expansion:
        return merged([self.alone.total.moved(self.point), self._shift])

    def reference(self, independent: bool) -> Reference:
        """The latest events alone say how dependence and outliers widen the intervals."""
        alone = reference_of(self.alone, independent)
        ours, theirs, found = infer(self, True), infer(self.alone, True), alone.inference
        before, after = _plain(theirs), _plain(ours)
        with np.errstate(divide="ignore", invalid="ignore"):
            stderr = np.where(before == 0, after, after * found.stderr / before)
            width = np.where(found.stderr == 0, found.width, found.margin / found.stderr)
        margin, move, curves = stderr * width, abs(self.point - alone.point), self.problem.curves
        stderr = np.sqrt(stderr**2 + self._doubt * (found.stderr**2 + move**2 - stderr**2))
        margin += self._doubt * (found.margin + move - margin)
        gaps = abs(curves.functions @ (self.point - alone.point)) if curves else 0.0
        aliased = {at: own for at, own in found.aliased.items() if at in ours.aliased}
        awaited = (WarningCode.UNDETERMINED,) * (len(aliased) < len(found.aliased))
        both = dataclasses.replace(
            found,
            stderr=stderr,
            margin=margin,
            active_set=ours.active_set,
            multipliers=ours.multipliers,
            binding=found.binding & ours.binding,
            clear_of={side: own & ours.clear_of[side] for side, own in found.clear_of.items()},
            curves=found.curves + [[0], [1]] * np.asarray(gaps),
            warnings=tuple(dict.fromkeys(found.warnings + awaited)),
            sums=ours.sums,
            unseen=found.unseen & ours.unseen,
            aliased=aliased,
        )
        return Reference(self.point, both, alone.outliers)


def _plain(inference: Inference) -> Floats:
    return inference.stderr / inference.widening.stderr[: len(inference.stderr)]


def from_feasible_start(problem: Problem, stream: Summary) -> Summary:
    """The stream, or a copy that is described from a feasible point."""
    if problem.feasible_set.contains(stream.expansion.point[:-1]):
        return stream
    (moved := deepcopy(stream)).step_inside(problem)
    return moved


class _FreeFit:
    """The fit of some events with no constraint or penalty, and with no use of some columns."""

    def __init__(
        self, problem: Problem, streams: Sequence[Summary], lacking: Sequence[int], origin: Floats
    ) -> None:
        self._problem, self._streams, self._origin = problem, streams, origin
        fixed, offset = [*problem.extras.columns, *lacking], problem.extras.offset
        bounds = [Bound("", at, side, at == offset) for at in fixed for side in (LOWER, UPPER)]
        free = FeasibleSet([""] * problem.size, bounds)
        start = np.clip(0.0, free.lower, free.upper)
        problem = dataclasses.replace(problem, feasible_set=free, feasible=start, ridge=0, l1=0)
        fit = PooledFit(problem, [from_feasible_start(problem, own) for own in streams])
        self.sums, self.point = fit.total.moved(fit.point, origin), centred(fit.point, origin)
        self.free = np.append(~free.fixed, problem.intercept)
        self.hessian = self.sums.hessian * np.outer(self.free, self.free)
        self.dispersion = self.sums.score_squares[-1, -1] / (self.sums.hessian[-1, -1] or 1.0)

    @cached_property
    def inverse(self) -> Floats:
        """Of the Hessian. A direction that no event has had gets a vast length."""
        scales = np.outer(*[unit_scales(np.diag(self.hessian))] * 2)
        inverse = np.linalg.inv(self.hessian / scales + UNSEEN * np.eye(len(scales))) / scales
        return np.asarray(inverse * np.outer(self.free, self.free))

    @cached_property
    def known(self) -> Known | None:
        """None if the events have faded away, or are too few for their spread to be believed."""
        if self.sums.n < UNSEEN or self.dispersion <= 0:
            return None
        if self.sums.effective_n < 2 * self.free.sum() + SPARE_EVENTS:
            return None
        excess = self.sums.score_squares - self.dispersion * self.sums.hessian
        seen = _pseudoinverse(self.hessian)
        covariance = self.dispersion * self.inverse + seen @ excess @ seen
        return Known(self.point, covariance, self.hessian / self.sums.n)

    def informed(self, earlier: Known, period: Period) -> Known | None:
        """Its fit, updated by that of a smaller model in an earlier period."""
        if not (own := self.known):
            return None
        small = _FreeFit(self._problem, self._streams, period.lacking, self._origin)
        seen, kept = _pseudoinverse(small.hessian), np.diag(small.free.astype(np.float64))
        a = kept + seen @ (self.hessian - small.hessian)
        # Where the later events say nothing of the smaller model, it is taken to follow this one.
        expected = a @ self.point
        gap = earlier.point - expected - seen @ small.hessian @ (small.point - expected)
        noise = earlier.covariance + self._noise_of_leaving_out(small, seen, a, period.categories)
        # The gain goes by the curvature, as a rare feature's few residuals may all be small.
        v, old = self.dispersion * self.inverse, np.ix_(small.free, small.free)
        a, gap, noise = a[small.free], gap[small.free], noise[old]
        degrees = max(1, round(np.trace(seen @ small.hessian)))
        spread = a @ v @ a.T + noise
        doubt = 1 - degrees / max(float(gap @ _solve(spread, gap)), degrees)
        gain = _solve(spread, a @ v).T
        rest = np.eye(len(v)) - gain @ a
        covariance = rest @ own.covariance @ rest.T + gain @ noise @ gain.T
        curvature = (own.curvature + earlier.curvature) / 2
        return Known(self.point + gain @ gap, covariance, curvature, max(doubt, earlier.doubt))

    def _noise_of_leaving_out(
        self, small: _FreeFit, seen: Floats, a: Floats, categories: Sequence[int]
    ) -> Floats:
        """Var u; and what is unknown of the earlier events. The new features may have had another
        level then, and a new category may not have existed."""
        apart = self.point - small.point
        noise = seen @ sum(self._squared_changes(own, small) for own in self._streams) @ seen
        noise[-1, -1] += small.free[-1] * apart @ self.hessian @ apart / self.hessian[-1, -1]
        for column in (own for own in categories if self.free[own]):
            effect = self.point[column] * a[:, column]
            effect[-1] += self.point[column] * self._origin[column]
            noise += np.outer(effect, effect)
        return np.asarray(noise)

    def _squared_changes(self, stream: Summary, small: _FreeFit) -> Floats:
        """The sum of x x' times the squared change in each event's slope, between the two fits."""
        problem, sums, table = self._problem, stream.expansion, stream.held
        weights = np.append(table[:, WEIGHT], stream.sample[:, WEIGHT] * stream.sample_weights())
        x, targets, _ = exact(self.sums, np.vstack([table, stream.sample]))
        ours, theirs = (own.sums.terms(problem, x, targets).slopes for own in (self, small))
        squares = gram(x, weights * (ours - theirs) ** 2)
        if len(stream.sample) or sums.hessian[-1, -1] <= 0:
            return squares
        apart = centred(self.sums.point - small.sums.point, sums.origin)
        rest = explained_squares(stream, apart)
        # Dependence makes it larger, and is allowed for in all parts alike, by the intervals.
        rest *= sums.hessian[-1, -1] / sums.n * (apart @ sums.hessian @ apart) / (rest[-1, -1] or 1)
        moved = replace(sums, score_squares=rest).moved(sums.point, self._origin)
        return squares + moved.score_squares

    def shift_to(self, known: Known | None) -> Expansion:
        """Sums that move the events' own minimum to this point, and give it this covariance.

        They have the curvature of one event, which keeps a coefficient that only earlier ones had.
        """
        shift = Expansion.empty(self._origin, self.sums.point)
        if known:
            shift.hessian = known.curvature.copy()
            shift.gradient = (self.hessian + known.curvature) @ (self.point - known.point)
            squares = self.sums.score_squares * np.outer(self.free, self.free)
            shift.score_squares = self.hessian @ known.covariance @ self.hessian - squares
        return shift


def _solve(matrix: Floats, right: Floats) -> Floats:
    scales = unit_scales(np.diag(matrix))
    solution = np.linalg.solve(matrix / np.outer(scales, scales), (right.T / scales).T)
    return np.asarray((solution.T / scales).T)


def _pseudoinverse(matrix: Floats) -> Floats:
    scales = np.outer(*[unit_scales(np.diag(matrix))] * 2)
    return np.asarray(np.linalg.pinv(matrix / scales, UNSEEN, hermitian=True) / scales)

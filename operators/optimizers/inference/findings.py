"""Turns a method's point and active set into a finding, in the user's names."""

import math
from collections.abc import Sequence
from itertools import repeat

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from ...arrays import Floats, Ints
from ...codes import Status, WarningCode
from ...findings import (
    NARROW_EFFECT,
    WIDE_SHARE,
    ConstraintStatus,
    Curve,
    Estimate,
    Finding,
    Outlier,
    Verdict,
    known,
)
from ..methods.expansion import Expansion
from ..problem.feasible_set import NamedConstraint
from ..problem.problem import Curves, Problem, centred
from .outliers import Reference
from .progress import Progress, convergence
from .standard_errors import Inference

MOST_OUTLIERS = 20


class FindingBuilder:
    """Writes a method's point and active set as a finding, under the features' names."""

    def __init__(self, problem: Problem, features: Sequence[str]) -> None:
        self.feasible_set, self.anytime = problem.feasible_set, not problem.forgets
        self.curves, shown = problem.curves, problem.size - len(problem.extras.columns)
        self._problem, self._shown = problem, shown
        has_intercept = bool(problem.intercept and problem.loss.target)
        self.names = [*features[:shown], *["intercept"] * has_intercept]
        self.places = [*range(shown), *[problem.size] * has_intercept]
        """Of those names, in a point."""
        self.link = problem.loss.link
        self.offset = UNSET if problem.extras.offset is None else features[problem.extras.offset]
        self.has_target, self.target_spread = bool(problem.loss.target), math.inf
        """A bound on it, where privacy noise hides it."""

    def nothing(self, method: str) -> Finding:
        return Finding(
            method=method,
            n=0,
            status=Status.WAITING,
            anytime=self.anytime,
            estimates=dict.fromkeys(self.names, Estimate()),
            constraints=tuple(
                ConstraintStatus(constraint.name, False, None, "undecided")
                for constraint in self.feasible_set.named
            ),
            convergence=convergence([], np.nan),
            link=self.link,
            offset=self.offset,
            curves=self.curves.named(repeat(Estimate())) if self.curves else UNSET,
        )

    def finding(
        self,
        method: str,
        n: int,
        point: Floats,
        active_set: Ints,
        reference: Reference | None,
        streams: Sequence[tuple[Progress, int]],
    ) -> Finding:
        """Every method borrows `newton`'s intervals, stretched to hold its own value."""
        stderr = lower = upper = np.full_like(point, np.nan)
        distance, excess, inference = np.nan, 0.0, None
        if reference:
            best, inference, _ = reference
            stderr, margin = inference.stderr, inference.margin
            lower = np.minimum(
                np.maximum(best - margin, np.append(self.feasible_set.lower, -np.inf)), point
            )
            upper = np.maximum(
                np.minimum(best + margin, np.append(self.feasible_set.upper, np.inf)), point
            )
            distance = self._distance(point, best, inference)
            excess = self._excess_loss(point - best, inference.sums)
        rows = np.column_stack([point, stderr, lower, upper])[self.places].tolist()
        found = Finding(
            method=method,
            n=n,
            anytime=self.anytime,
            warnings=tuple(map(str, inference.warnings)) if inference else (),
            estimates={name: Estimate.of(*row) for name, row in zip(self.names, rows, strict=True)},
            constraints=tuple(
                _status(constraint, active_set, inference) for constraint in self.feasible_set.named
            ),
            convergence=convergence(streams, distance, excess),
            link=self.link,
            offset=self.offset,
            curves=_curves(self.curves, point, reference) if self.curves else UNSET,
        )
        if reference:
            found = self._with_aliases(reference.inference.widening.marked(found), reference)
            found = replace(found, outliers=tuple(self._outliers(reference)[:MOST_OUTLIERS]))
        return found.judged(self._is_narrow(found, inference) if inference else None)

    def _with_aliases(self, found: Finding, reference: Reference) -> Finding:
        """Naming the estimates of which the events say nothing, or nothing apart from others."""
        inference, names = reference.inference, dict(zip(self.places, self.names, strict=True))
        unseen = np.flatnonzero(inference.unseen[: self._shown]).tolist()
        collinear = sorted((inference.aliased.keys() & names.keys()) - {*unseen})
        found = found.warned_about(WarningCode.NOT_SEEN, (names[at] for at in unseen))
        return found.warned_about(WarningCode.COLLINEAR, (names[at] for at in collinear))

    def _is_narrow(self, found: Finding, inference: Inference) -> dict[str, bool]:
        """A coefficient's interval is an answer if it tells which way the feature acts, or that
        it matters little. The intercept follows. A portfolio's weight must be known in size.
        An aliased coefficient is judged by the part of it that the events can tell."""
        features = [*found.estimates.items()][: self._shown]
        if not self.has_target:
            return {name: own.is_narrow(WIDE_SHARE) for name, own in features}
        small = NARROW_EFFECT * min(inference.noise, self.target_spread) / inference.feature_spreads
        # By its width, since a bound may keep an interval from 0 where the data do not.
        narrow = {
            name: own.width < 2 * abs(own.value or 0) or own.is_narrow(always)
            for (name, own), always in zip(features, small.tolist(), strict=False)
        }
        for at, name in zip(self.places, self.names, strict=True):
            if at in inference.aliased:
                value, margin = inference.aliased[at]
                most = max(abs(value), small[at] / 2) if at < self._shown else math.inf
                narrow[name] = bool(margin <= most)
        return narrow

    def _outliers(self, reference: Reference) -> list[Outlier]:
        return [
            Outlier(
                self.names[self.places.index(index)],
                tuple(sorted(events[events[:, 0] == stream, 1].astype(int).tolist())),
                stream,
            )
            for index, events in reference.outliers.items()
            if index in self.places
            for stream in np.unique(events[:, 0]).astype(int).tolist()
        ]

    def _excess_loss(self, gap: Floats, sums: Expansion) -> float:
        """What a point this far from `newton`'s adds to the events' mean loss."""
        step = centred(gap, sums.origin)
        slope = sums.gradient / sums.n + self._problem.linear_gradient(sums.origin)
        return float(step @ (slope + sums.hessian @ step / (2 * sums.n)))

    def _distance(self, point: Floats, best: Floats, inference: Inference) -> float:
        """The largest gap in standard errors. A pinned coefficient has the one it would if free."""
        units = np.where(inference.is_pinned, inference.unconstrained_stderr, inference.stderr)
        measurable = units > 0
        return (
            float((abs(point - best)[measurable] / units[measurable]).max())
            if measurable.any()
            else np.nan
        )


def with_outliers(finding: Finding, outliers: Sequence[Outlier]) -> Finding:
    for outlier in outliers:
        finding = finding.warned(outlier.warning)
    return replace(finding, outliers=(*outliers, *finding.outliers)[:MOST_OUTLIERS])


def _curves(curves: Curves, point: Floats, reference: Reference | None) -> dict[str, Curve]:
    values = best = curves.functions @ point
    stderr = margin = np.nan * values
    if reference:
        best, (stderr, margin) = curves.functions @ reference.point, reference.inference.curves
    ends = np.minimum(best - margin, values), np.maximum(best + margin, values)
    return curves.named(map(Estimate.of, values, stderr, *ends))


def _status(
    constraint: NamedConstraint, active_set: Ints, inference: Inference | None
) -> ConstraintStatus:
    name, slot, side = constraint
    active = bool(active_set[slot] == side)
    if inference is None:
        return ConstraintStatus(name, active, None, "undecided")
    resting = inference.active_set[slot] == side
    verdict: Verdict = "undecided"
    if resting and inference.binding[slot]:
        verdict = "binding"
    elif inference.clear_of[side][slot]:
        verdict = "slack"
    return ConstraintStatus(name, active, known(inference.multipliers[slot] * resting), verdict)

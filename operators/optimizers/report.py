"""Turns a method's point and face into a finding, in the user's names."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats, Ints
from ..findings import ConstraintStatus, Estimate, Finding, Verdict, known
from .inference import Inference
from .problem import Problem
from .region import Limit
from .scorecard import Scorecard, convergence

Yardstick = tuple[Floats, Inference]


class Reporter:
    def __init__(self, problem: Problem, features: Sequence[str]) -> None:
        self.region, self.anytime = problem.region, not problem.forgets
        self.names = (
            [*features, "intercept"]
            if problem.intercept and problem.loss.target
            else list(features)
        )

    def nothing(self, method: str) -> Finding:
        return Finding(
            method=method,
            n=0,
            anytime=self.anytime,
            estimates=dict.fromkeys(self.names, Estimate()),
            constraints=tuple(
                ConstraintStatus(limit.name, False, None, "undecided")
                for limit in self.region.limits
            ),
            convergence=convergence([], np.nan),
        )

    def finding(
        self,
        method: str,
        n: int,
        point: Floats,
        face: Ints,
        yardstick: Yardstick | None,
        cards: Sequence[tuple[Scorecard, int]],
    ) -> Finding:
        """Every method borrows `newton`'s intervals, stretched to hold its own value."""
        stderr = lower = upper = np.full_like(point, np.nan)
        distance, inference = np.nan, None
        if yardstick:
            best, inference = yardstick
            stderr, margin = inference.stderr, inference.width * inference.stderr
            lower = np.minimum(
                np.maximum(best - margin, np.append(self.region.lower, -np.inf)), point
            )
            upper = np.maximum(
                np.minimum(best + margin, np.append(self.region.upper, np.inf)), point
            )
            distance = self._distance(point, best, inference)
        rows = np.column_stack([point, stderr, lower, upper]).tolist()
        return Finding(
            method=method,
            n=n,
            anytime=self.anytime,
            warnings=inference.warnings if inference else (),
            estimates={
                name: Estimate.of(*row) for name, row in zip(self.names, rows, strict=False)
            },
            constraints=tuple(_status(limit, face, inference) for limit in self.region.limits),
            convergence=convergence(cards, distance),
        )

    def _distance(self, point: Floats, best: Floats, inference: Inference) -> float:
        """The largest gap in standard errors. A pinned coefficient has the one it would if free."""
        pinned = inference.stderr <= 1e-6 * inference.unconstrained_stderr
        units = np.where(pinned, inference.unconstrained_stderr, inference.stderr)
        measurable = units > 0
        return (
            float((abs(point - best)[measurable] / units[measurable]).max())
            if measurable.any()
            else np.nan
        )


def _status(limit: Limit, face: Ints, inference: Inference | None) -> ConstraintStatus:
    name, slot, side = limit
    active = bool(face[slot] == side)
    if inference is None:
        return ConstraintStatus(name, active, None, "undecided")
    resting = inference.face[slot] == side
    verdict: Verdict = "undecided"
    if resting and inference.binding[slot]:
        verdict = "binding"
    elif inference.clear_of[side][slot]:
        verdict = "slack"
    return ConstraintStatus(name, active, known(inference.multipliers[slot] * resting), verdict)

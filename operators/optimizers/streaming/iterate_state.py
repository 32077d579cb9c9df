"""The saved state of one first-order iterate."""

from __future__ import annotations

from typing import Literal, NamedTuple, Protocol

import numpy as np
from msgspec import Struct, field

from ...arrays import Bools, Floats, Ints
from ..methods.iterate import Iterate
from ..problem.rows import FREE

Rule = Literal["sgd", "dual_averaging", "rda"]
"""The method whose `step` an iterate takes."""

FEATURE, CONSTANT, AGE = range(3)  # The columns of `late_starts`.

STORED_NAMES = {
    "feature_means": "mean",
    "learning_rate": "rate",
    "feedback_rate": "repayment",
    "clipping_error": "owed",
    "active_set": "face",
    "unchanged": "steady",
    "settled": "held",
    "theta_sum": "total",
    "derivative_sums": "tallies",
    "block_lengths": "spans",
    "block_sums": "span_totals",
}


class IterateState(Struct, rename=STORED_NAMES):
    """The state of one first-order iterate, with the sums for its average.

    `feature_means`, `metric` and `learning_rate` are fixed for a stage.

    In `z`, `theta` and `theta_sum`, the last entry is the prediction at `feature_means`.
    """

    lazy: bool
    """Whether it takes dual averaging's steps, which are also called lazy projection."""
    anchor: Floats | None
    """In Nesterov's form, z is this point less the sum of all gradients at the present rate."""
    feature_means: Floats
    metric: Floats
    learning_rate: float
    curvature: float
    """The loss's mean second derivative in the stage before."""
    noise: float
    """Its mean squared first derivative."""
    feedback_rate: float
    """The share of `clipping_error` that each step adds to its gradient."""
    clipping_error: Floats
    """What was clipped off large events' gradients, and has not been stepped on yet."""
    z: Floats
    theta: Floats
    multipliers: Floats
    active_set: Ints
    """Where theta rests. For RDA's second iterate, the manifold to which it keeps in this stage."""
    unchanged: Bools
    """The entries of `active_set` that have not changed in this stage."""
    settled: Bools
    """Those that have not changed since the start of the stage before."""
    steps: int
    theta_sum: Floats
    derivative_sums: Floats
    """This stage's sums for `curvature` and `noise`."""
    round_sums: Floats
    """The unfinished round's gradient and then its Hessian, where events are taken in rounds."""
    block_lengths: Ints
    block_sums: Floats
    """Sums of earlier stages' iterates, in the user's units, over blocks that double in length."""
    late_starts: Floats = field(default_factory=lambda: np.zeros((0, 3)))
    """For each feature that was constant when some of those blocks began: its index, that
    constant, and the steps in the blocks since it moved."""
    recent_sums: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """The faded sum of earlier `round_sums`, where RDA's second iterate takes a full metric."""

    @property
    def iterate(self) -> Iterate:
        return Iterate(self.theta, self.z, self.multipliers)

    def move_to(self, iterate: Iterate) -> None:
        self.theta, self.z, self.multipliers = iterate

    def reported_active_set(self) -> Ints:
        """Dual averaging reports a constraint once it has settled, so that noise cannot flicker."""
        return np.where(self.settled | (not self.lazy), self.active_set, FREE)


class Steps(NamedTuple):
    """What an iterate's steps over a batch did to its active set, and found of each event."""

    changes: int
    """Of the reported active set."""
    last_change: int
    predictions: Floats
    """Of the published point."""
    slopes: Floats
    """Of each event's loss, at the iterate that stepped on it."""


class Stepper(Protocol):
    """A way to step a first-order iterate through events: one by one, or in rounds."""

    def advance(
        self, rule: Rule, state: IterateState, features: Floats, targets: Floats, published: Floats
    ) -> Steps: ...

    def finish_stage(self, rule: Rule, state: IterateState) -> None: ...

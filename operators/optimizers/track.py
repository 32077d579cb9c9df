"""The state of one first-order iterate, and the geometry in which it steps."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np
from msgspec import Struct

from ..arrays import Bools, Floats, Ints
from .rows import FREE


class Track(Struct):
    """One iterate. Between two checkpoints, a stage, its `mean`, `metric` and `rate` are fixed.

    `z` gathers the steps, and `theta` is its projection. In both, and in `total`, their sum over
    this stage, the last entry is the prediction at `mean`. A slot is `steady` if it has not changed
    in this stage, and `held` if it has not since the start of the one before.
    """

    lazy: bool
    """Whether z may sink behind the constraints."""
    anchor: Floats | None
    """In Nesterov's form, z is this point less the sum of all gradients at the present rate."""
    mean: Floats
    metric: Floats
    """The step for each coordinate, relative to `rate`: one over its curvature."""
    rate: float
    curvature: float
    """The loss's mean second derivative in the stage before."""
    noise: float
    """Its mean squared first derivative."""
    repayment: float
    """The share of `owed` that each step pays out."""
    owed: Floats
    """The part of large events' gradients that has not been stepped on yet."""
    z: Floats
    theta: Floats
    multipliers: Floats
    """How deep z lies behind each row."""
    deepest: Floats
    face: Ints
    steady: Bools
    held: Bools
    steps: int
    total: Floats
    tallies: Floats
    """This stage's sums for `curvature` and `noise`."""
    round_sums: Floats
    """The unfinished round, where events are taken in rounds."""
    spans: Ints
    span_totals: Floats
    """Sums of past iterates, in the user's units, over spans that double in length."""

    def held_face(self) -> Ints:
        return np.where(self.held, self.face, FREE)


class Steps(NamedTuple):
    """What happened over a batch."""

    changes: int
    """Of the reported active set."""
    last_change: int
    predictions: Floats
    """Of the published point."""


class Stepper(Protocol):
    def advance(
        self, track: Track, features: Floats, targets: Floats, published: Floats
    ) -> Steps: ...

    def finish_stage(self, track: Track) -> None: ...

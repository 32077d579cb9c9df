"""The saved state of one stream's fit."""

from __future__ import annotations

import numpy as np
from msgspec import Struct, field

from ...arrays import Floats
from ..problem.events import WEIGHT
from .clock import Clock
from .first_order import FirstOrderState
from .forecast import Forecast
from .screening import Screen
from .second_order import NewtonState


class Race(Struct):
    """What a fit keeps beside itself to race several half-lives or penalties."""

    scores: Floats
    """For the last period of scoring and for this one: each candidate's summed loss, the summed
    squares of its gaps from the longest half-life's, and the count of events."""
    recent: Floats
    """A table of the latest events, for the short half-lives."""
    scored_from: int
    """The count of events at which this period began."""
    renew_at: int = 0
    """The count at which the forecast next takes the fits' sums."""
    rivals: dict[float, Fit] = field(default_factory=dict)
    """By half-life."""
    handicaps: Floats = field(default_factory=lambda: np.zeros(0))
    """Added to the scores before they are compared."""
    penalty: int = 0
    """The place of the one under which the fits are learned."""


class Fit(Struct, rename={"stage_end": "checkpoint"}):
    """The state of a dense fit on one stream, with that of each of its methods."""

    n: int
    stage_end: int
    warm_up: Floats
    """A table of the first events, until there are enough."""
    screen: Screen = field(default_factory=lambda: Screen.empty(0))
    newton: NewtonState | None = None
    first_order: FirstOrderState | None = None
    clock: Clock | None = None
    """Under a half-life by time, once the warm-up is over."""
    earlier: list[EarlierFit] = []
    """Of the events before each edit that made the stream begin again. `n` leaves them out."""
    forecast: Forecast | None = None
    race: Race | None = None

    @property
    def warming_up(self) -> bool:
        return self.newton is None and self.first_order is None

    def fade(self, factor: float) -> None:
        """Give the events so far this much of their weight in the fit."""
        own = self.first_order
        self.warm_up[:, WEIGHT] *= factor
        for part in (self.newton, own and own.sample, own and own.timed):
            if part:
                part.fade(factor)


class EarlierFit(Struct):
    """The fit of a stream's events before an edit, at which they lacked a feature or a time."""

    fit: Fit
    lacking: list[int]
    """The columns that its events did not have. They are 0 in its sums."""
    categories: list[int]
    """Those of them that are new categories of a feature that the events had."""
    faded_at: int = 0
    """Under a half-life in events, the stream's `n` when it last faded."""

"""Runs a sparse fit for each candidate of a race, and follows the one that has predicted best.

A step depends on the weights at which it is taken, so no two candidates can share their sums.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec import Struct

from ...arrays import Floats
from ...findings import Candidate, Choice, known
from ...protocols import View
from .editing import centred_rows, dated_view, is_dated
from .model import Learned, SparseModel
from .share import Share

if TYPE_CHECKING:
    from ..compiled.sparse_kernel import Events, Rows

SPARSE_LADDERS: Mapping[str, Sequence[Any]] = {
    "half_life": (None, "1w", "1d", "1h"),
    "l1": (0.0, 1e-5, 3e-4),
    "ridge": (0.0, 1e-4),  # The priors that race in every sparse fit are ridges already.
}
"""What "auto" stands for."""
MOST_ENTRANTS = 24  # Each takes the memory and the time of a whole fit.
YOUTH, MEMORY = 4, 5000  # Scores remember a quarter of the events so far, and at most so many.


class Entrant(NamedTuple):
    """One candidate of a race. A fit with no race has one, with no `settings`."""

    settings: Choice
    model: SparseModel
    half_life: float
    """In seconds."""

    def learn(
        self, share: Share, rows: Rows, events: Events, times: Floats, view: View[Share]
    ) -> Learned:
        fades = math.isfinite(self.half_life) and is_dated(
            share, times, self.half_life, view.states
        )
        rows, view = centred_rows(share, rows, events.targets, view), dated_view(view, share)
        return self.model.learn(share, rows, events, view, times if fades else None, self.half_life)


class Race(Struct):
    """One partition's part of a race: the other candidates' shares, and every candidate's score."""

    settings: list[Choice]
    rivals: list[Share]
    """Of all candidates but the first."""
    scores: Floats
    """The faded sum of each candidate's losses, and last that of the events."""
    n: int = 0
    faded_to: int = 0
    """How many events all partitions had scored when this one last did."""

    def scores_at(self, n: int) -> Floats:
        return np.asarray(self.scores * np.exp(_log_weight(self.faded_to) - _log_weight(n)))


def predecessor(entrant: Entrant, earlier: Sequence[Entrant]) -> int:
    """The place of the candidate from which one starts after an edit. All partitions must agree,
    so it goes by the settings, and not by the scores."""

    def distance(at: int) -> tuple[float, bool]:
        rates = [1 / own.half_life for own in (entrant, earlier[at])]
        return abs(rates[0] - rates[1]), earlier[at].settings != entrant.settings

    return min(range(len(earlier)), key=distance)


def standings(races: Sequence[Race]) -> Floats:
    """The scores of all partitions together."""
    latest = max(race.faded_to for race in races)
    return np.asarray(np.sum([race.scores_at(latest) for race in races], axis=0))


def leader(races: Sequence[Race]) -> int:
    """The candidate that has lately predicted best. Of equals, the first."""
    return int(standings(races)[:-1].argmin()) if races else 0


def listed(entrants: Sequence[Entrant], races: Sequence[Race]) -> tuple[Candidate, ...]:
    *sums, events = standings(races).tolist() if races else [0.0] * (len(entrants) + 1)
    return tuple(
        Candidate(entrant.settings, known(own / events) if events else None)
        for entrant, own in zip(entrants, sums, strict=True)
    )


def score(
    race: Race, others: Sequence[Race], model: SparseModel, each: Sequence[Learned], weights: Floats
) -> Learned:
    """Score what each candidate did with some events. The predictions are then the leader's."""
    from ..compiled.sparse_race import follow_leader

    predictions = np.array([own.predictions for own in each])
    used = each[0].used  # They differ only on events whose time is in doubt.
    targets = np.min([own.targets for own in each], axis=0)
    with np.errstate(invalid="ignore", over="ignore"):
        losses = weights * model.bounded(model.losses(predictions, targets), predictions, targets)
    is_scored = np.all([own.used for own in each] & np.isfinite(losses), axis=0)
    earlier, count = max(sum(o.n for o in [race, *others]), race.faded_to), int(is_scored.sum())
    fading, leaders = np.zeros(len(used)), np.empty(len(used), np.int64)
    fading[is_scored] = np.exp(-np.diff(_log_weight(earlier + np.arange(count + 1))))
    scores = np.sum([own.scores_at(earlier) for own in [race, *others]], axis=0)
    follow_leader(scores, losses, fading, leaders)
    if count:
        elsewhere = sum(other.scores_at(earlier + count) for other in others)
        race.scores, race.n, race.faded_to = scores - elsewhere, race.n + count, earlier + count
    sizes = np.max([own.sizes for own in each], axis=0)
    return Learned(predictions[leaders, np.arange(len(used))], used, sizes, targets)


def compile_kernel() -> None:
    from ..compiled.sparse_race import follow_leader

    follow_leader(np.zeros(2), np.zeros((1, 1)), np.zeros(1), np.zeros(1, np.int64))


def _log_weight(n: Any) -> Any:
    """Of the nth event's loss. The weight grows as a power of n, and later exponentially."""
    grown = YOUTH * MEMORY
    return YOUTH * np.log1p(np.minimum(n, grown)) + np.maximum(n - grown, 0) / MEMORY

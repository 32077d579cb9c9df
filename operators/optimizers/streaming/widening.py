"""Gives a state other columns. New ones are as if they had been 0 all along."""

from functools import partial

import numpy as np
from msgspec import Struct

from ...arrays import Floats
from ...contract import MOST_SIGNALS
from ..problem.events import EXTRA_COLUMNS
from ..problem.layout import Layout
from ..problem.problem import Problem
from .averaging import leave_out_of_sums
from .moments import UNSEEN
from .state import Fit


def widen(state: Fit, size: int, problem: Problem, value: float = 0.0) -> None:
    """Insert columns after the first `size`. The events that are kept whole get this `value` in
    them, which may be other than 0 only where the coefficient is fixed at 0, as a weight's is."""
    extra = problem.size - (old := state.warm_up.shape[1] - EXTRA_COLUMNS)
    layout = Layout(np.insert(np.arange(old), [size] * extra, -1), old)
    pad = partial(_rearrange, layout)
    rearrange(state, layout)
    if race := state.race:
        pad(race, "recent")
        for rival in race.rivals.values():
            widen(rival, size, problem, value)
    for table in filter(len, _tables(state)):
        table[:, size : size + extra] = value
    if newton := state.newton:
        pad(newton, "active_set")
        pad(newton.progress, "published")
        newton.prune(problem)
    if first_order := state.first_order:
        for progress in first_order.progress.values():
            pad(progress, "published")
        for iterate in first_order.iterates.values():
            pad(iterate, "anchor feature_means clipping_error z theta theta_sum block_sums")
            pad(iterate, "active_set unchanged settled round_sums")
            pad(iterate, "round_sums", axis=0)
            leave_out_of_sums(iterate, np.isin(np.arange(problem.size), range(size, size + extra)))
            # Until the next stage measures them, they step as little as any feature does.
            moving = iterate.metric[:size][iterate.metric[:size] > 0]
            pad(iterate, "metric", moving.min() if len(moving) else 0.0)


def rearrange(state: Fit, layout: Layout) -> None:
    """Put its sums and events in a new layout, with 0 for new columns. Its iterates are left."""
    move = partial(_rearrange, layout)
    move(state, "warm_up")
    move(state.screen, "extremes extreme_events nonzero set_aside")
    if state.clock:
        move(state.clock, "ahead")
    if state.newton:
        state.newton.rearrange(layout)
    if first_order := state.first_order:
        for moments in filter(None, [first_order.moments, first_order.timed]):
            move(moments, "origin sums peak_variances gradient")
            move(moments, "weights", 1 / UNSEEN)
        move(first_order.stages, "before squares products")
        if first_order.sample:
            move(first_order.sample, "sample")


def _rearrange(
    layout: Layout, owner: Struct, names: str, fill: float = 0.0, axis: int = -1
) -> None:
    for name in names.split():
        array = getattr(owner, name)
        if array is not None and array.shape != (0, 0):
            setattr(owner, name, layout.of(array, fill, axis))


def _tables(state: Fit) -> list[Floats]:
    """Of the events that are kept whole."""
    tables = [state.warm_up, state.screen.set_aside]
    tables += [state.race.recent] if state.race else []
    tables += [state.clock.ahead] if state.clock else []
    tables += [state.newton.held, state.newton.sample] if state.newton else []
    return tables + (
        [own.sample] if (own := state.first_order and state.first_order.sample) else []
    )


def widened_summaries(blocks: Floats, size: int, place: int) -> Floats:
    """The blocks of Optimizer.summarise, for `size` columns, of which the new begin at `place`."""
    old = (blocks.shape[1] - 2) // 2
    extra, place = min(size, MOST_SIGNALS) - old, min(place, old)
    places = [1 + place] * extra + [2 + old + place] * extra
    return np.insert(blocks, places, 0, 1) if len(blocks) else blocks

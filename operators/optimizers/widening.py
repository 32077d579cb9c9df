"""Makes room in a state for more features, as if they had been 0 all along."""

import numpy as np
from msgspec import Struct

from .fitter import LARGEST_VALUE, Fit
from .moments import UNSEEN


def widen(state: Fit, size: int, extra: int) -> None:
    """Insert `extra` entries after the first `size`, before the intercept's or the rows'."""

    def pad(owner: Struct, names: str, fill: float = 0.0, axis: int = -1) -> None:
        for name in names.split():
            array = getattr(owner, name)
            if array is not None and array.shape != (0, 0):
                setattr(owner, name, np.insert(array, [size] * extra, fill, axis))

    pad(state, "warm_up")
    pad(state, "ceilings", LARGEST_VALUE)
    if newton := state.newton:
        pad(newton, "face")
        pad(newton.card, "published")
        pad(newton.expansion, "origin point gradient scores reach hessian score_squares")
        pad(newton.expansion, "hessian score_squares", axis=0)
    if first_order := state.first_order:
        pad(first_order.moments, "origin sums")
        pad(first_order.moments, "weights", 1 / UNSEEN)
        for card in first_order.cards.values():
            pad(card, "published")
        for track in first_order.tracks.values():
            pad(track, "anchor mean owed z theta face steady held total span_totals")
            # Until the next checkpoint measures them, they step as little as the stiffest feature.
            moving = track.metric[:size][track.metric[:size] > 0]
            pad(track, "metric", moving.min() if len(moving) else 0.0)
            pad(track, "round_sums")
            pad(track, "round_sums", axis=0)

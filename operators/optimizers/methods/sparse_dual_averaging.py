"""`dual_averaging` for sparse features: each weight has its own rate, and a closed form.

For each of the event's own features x, with g the slope of its loss, after t events:

    theta  = clip(-shrink(z, l1 t) / (d + ridge t))
    root  <- hypot(root, g x)
    scale <- max(scale, |x|)
    d      = scale (damping scale + root) / rate
    z     <- z + g x - (the rise in d) theta

`shrink` moves z towards 0 and stops there. So a weight is exactly 0 until its gradients add up to
more than the penalty, and the weights at 0 are the active set.

Source: FTRL-Proximal, of McMahan and others (2013), "Ad click prediction: a view from the
trenches". The scale, which frees the rate from the features' units, follows Ross, Mineiro and
Langford (2013). compiled/sparse_kernel.py has the compiled twin of `step`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...arrays import Floats

RATES = (1.0, 1 / 3, 3.0)  # Three run side by side, each with its z. The first is in charge.
STEEPEST_RIVAL = 2.0  # Rivals borrow the first one's root, so it would not check their overshoot.
ROOT, SCALE = len(RATES), len(RATES) + 1  # A feature's row has each z, and then these.
LOWEST, HIGHEST, L1, RIDGE = range(4)  # A row of limits.


class Schedule(NamedTuple):
    """What all of a sparse fit's weights share: the rate, its damping, and the events learned."""

    rate: float
    damping: float
    learned: float


def shrunk(z: Floats, limits: Floats, schedule: Schedule) -> Floats:
    return np.asarray(np.sign(z) * np.maximum(abs(z) - limits[:, L1] * schedule.learned, 0))


def inverse_rates(rows: NDArray[Any], schedule: Schedule, runner: int = 0) -> Floats:
    root, scale = rows[:, [ROOT, SCALE]].T.astype(np.float64)
    return np.asarray(scale * (schedule.damping * scale + root) / (schedule.rate * RATES[runner]))


def weights(rows: NDArray[Any], limits: Floats, schedule: Schedule, runner: int = 0) -> Floats:
    curvatures = inverse_rates(rows, schedule, runner) + limits[:, RIDGE] * schedule.learned
    pulls = -shrunk(rows[:, runner].astype(np.float64), limits, schedule)
    free = np.divide(pulls, curvatures, out=np.zeros(len(rows)), where=curvatures > 0)
    return np.clip(free, limits[:, LOWEST], limits[:, HIGHEST])


def step(rows: Floats, limits: Floats, schedule: Schedule, x: Floats, slopes: Floats) -> Floats:
    """The rows of one event's features, after it. `slopes` has one for each rate."""
    after = rows.copy()
    after[:, ROOT] = np.hypot(rows[:, ROOT], slopes[0] * x)
    after[:, SCALE] = np.maximum(rows[:, SCALE], abs(x))
    most = STEEPEST_RIVAL * (abs(slopes[0]) + schedule.damping)
    for runner, slope in enumerate(slopes.clip(-most, most)):
        rise = inverse_rates(after, schedule, runner) - inverse_rates(rows, schedule, runner)
        after[:, runner] += slope * x - rise * weights(rows, limits, schedule, runner)
    return after

"""`dual_averaging` for sparse features: each weight has its own rate, and a closed form.

A weight keeps a sum of gradients z and a curvature d. With x an event's features, t the events so
far, and g(u) the slope of the event's loss at the prediction u:

    theta = clip(-shrink(z, l1 t) / (prior + pace d + ridge t))
    v     = sum of x^2 / (prior + pace d + ridge t)
    g     = the solution of g = g(u - v g)
    rise  = information x^2 / (1 + d / (STEADY unit))
    z    <- z + g x - pace rise (theta after z has gained g x)
    d    <- d + rise

`shrink` moves z towards 0 and stops there. So a weight is exactly 0 until its gradients add up to
more than the penalty, and the weights at 0 are the active set.

The step is implicit: g is the slope at the prediction that the step leads to. So no event, however
large its features, moves its own prediction past its target. Both z and d are sums, and so the
partitions' shares of them add.

Sources: FTRL-Proximal, of McMahan and others (2013), "Ad click prediction: a view from the
trenches"; implicit steps, of Kulis and Bartlett (2010), "Implicit online learning".
compiled/sparse_kernel.py has the compiled twin of `step`.
"""

import numpy as np
import scipy

from ...arrays import Floats
from ..problem.losses import Loss

PRIORS = np.array([300.0, 12.0, 1.2, 0.1])
"""In units of an event's information. A fit runs under each, side by side, with a z for each."""
PACES = np.array([1.0, 1.0, 1.0, 0.2])
"""The part of d that counts under each prior. At 1 a weight is about a mean of its events, which is
best under noise, but slow to live down early errors."""
REFERENCE = 2  # The one whose slopes measure the information, which they all share.
STEADY = 1000.0  # Past this, d grows as a square root, so that old features can still move.
CURVATURE = len(PRIORS)  # A weight's row has each z, and then d.
LOWEST, HIGHEST, L1, RIDGE = range(4)  # A row of limits.


def weights(z: Floats, curvature: Floats, limits: Floats, t: float) -> Floats:
    threshold = limits[:, L1] * t
    free = (np.minimum(np.maximum(z, -threshold), threshold) - z) / np.maximum(curvature, 1e-300)
    return np.asarray(np.minimum(np.maximum(free, limits[:, LOWEST]), limits[:, HIGHEST]))


def information(loss: Loss, slope: Floats | float, y: Floats | float) -> Floats | float:
    """What an event adds to the curvature.

    Not the loss's second derivative, which is as wrong as the prediction is. At the best fit these
    have the same sum, but they stay right after a long run of zeros, or one huge count.
    """
    return {"identity": 1.0, "logit": slope**2, "log": y}[loss.link]


def step(
    loss: Loss, rows: Floats, units: Floats, limits: Floats, t: float, x: Floats, y: float
) -> Floats:
    """The rows of one event's features after it, in a fit with no intercept or dense feature.

    `units` has the information of one usual event, for each row.
    """
    z, d = rows[:, :CURVATURE].T, rows[:, CURVATURE]
    curvature = np.outer(PRIORS, units) + np.outer(PACES, d) + limits[:, RIDGE] * t

    def implicit_slope(u: float, v: float) -> float:
        def excess(g: float) -> float:
            return g - float(loss.derivatives(np.array(u - v * g), np.array(y), loss.parameter)[0])

        return float(scipy.optimize.brentq(excess, 0, -excess(0)))

    predictions, reaches = weights(z, curvature, limits, t) @ x, (1 / curvature) @ x**2
    slopes = np.array([*map(implicit_slope, predictions, reaches)])
    z = z + np.outer(slopes, x)
    rise = information(loss, slopes[REFERENCE], y) * x**2 / (1 + d / (STEADY * units))
    return np.vstack([z - np.outer(PACES, rise) * weights(z, curvature, limits, t), d + rise]).T

"""The difference between two groups' estimates, with a verdict that is safe to watch."""

import math
from typing import Literal

from msgspec import Struct

from ..findings import Estimate, Finding
from .intervals import ALPHA, watched_width

FEWEST_EVENTS = 30  # Below that, a standard error is itself too uncertain.


class Difference(Struct, frozen=True):
    """A group's estimate minus its baseline's, with a 95% interval and a verdict on the sign."""

    value: float | None = None
    stderr: float | None = None
    lower: float | None = None
    upper: float | None = None
    verdict: Literal["higher", "lower", "undecided"] = "undecided"


def differences(found: Finding, baseline: Finding, groups: int) -> dict[str, Difference]:
    """Compare estimates with the baseline's. All `groups` share one chance of a wrong verdict."""
    names = [name for name in found.estimates if name in baseline.estimates]
    sizes, alpha = (found.n, baseline.n), ALPHA / max(1, groups * len(names))
    return {n: _difference(found.estimates[n], baseline.estimates[n], sizes, alpha) for n in names}


def _difference(one: Estimate, other: Estimate, sizes: tuple[int, int], alpha: float) -> Difference:
    if one.value is None or other.value is None:
        return Difference()
    value = one.value - other.value
    if min(sizes) < FEWEST_EVENTS:
        return Difference(value)
    n = 2 / (1 / sizes[0] + 1 / sizes[1])
    width, stderr = watched_width(n, alpha), None
    if one.stderr and other.stderr:
        stderr = math.hypot(one.stderr, other.stderr)
        lower, upper = value - width * stderr, value + width * stderr
    elif one.lower is None or one.upper is None or other.lower is None or other.upper is None:
        return Difference(value)
    else:  # As at a tie or a bound, where only the intervals can be trusted.
        stretch = width / watched_width(n, 2 * ALPHA)
        lower = value + stretch * (one.lower - other.upper - value)
        upper = value + stretch * (one.upper - other.lower - value)
    rounding = 1e-9 * max(abs(one.value), abs(other.value))
    if lower > rounding or upper < -rounding:
        return Difference(value, stderr, lower, upper, "higher" if lower > 0 else "lower")
    return Difference(value, stderr, lower, upper)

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
    """Compare estimates with the baseline's. All `groups` share one chance of a wrong verdict.

    Terms were chosen from many, so each has the part of that chance that its search gave it.
    """
    names, sizes = found.estimates | baseline.estimates, (found.n, baseline.n)
    pairs = {name: (found.estimate_of(name), baseline.estimate_of(name)) for name in names}
    both = {name: (one, other) for name, (one, other) in pairs.items() if one and other}
    chances = dict.fromkeys(both, ALPHA / max(1, len(both)))
    for own in found, baseline:  # The two searches have half each.
        chances |= {name: chance / 2 for name, (chance, _) in (own.selections or {}).items()}
    return {
        name: _difference(*pair, sizes, chances[name] / max(1, groups))
        for name, pair in both.items()
    }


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

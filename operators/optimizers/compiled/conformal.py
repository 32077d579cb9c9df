"""The kernel of adaptive conformal inference, which inference/residuals.py describes."""

import math

from ...arrays import Floats, Ints
from .compiling import compiled, subroutine

TIED = 1e-9  # Errors this close, beside their range, differ only by rounding.


@compiled
def move_levels(
    earlier: Floats,
    sizes: Ints,
    latest: Floats,
    shares: Floats,
    levels: Floats,
    steps: Floats,
    moves: Floats,
) -> None:
    """Round by round, move each level by how often the `latest` errors fell below its quantile
    of the `earlier` ones. Each row of those is sorted, and begins with `sizes` errors."""
    for row in range(len(sizes)):
        errors = latest[row]
        lowest = highest = errors[0]
        for error in errors:
            lowest, highest = min(lowest, error), max(highest, error)
        rounding = TIED * (highest - lowest)
        for k in range(len(levels)):
            end = _quantile(earlier[row], sizes[row], levels[k] + moves[k])
            fewest = most = 0  # A tie is on either side.
            for i in range(len(errors)):
                fewest += errors[i] < end - rounding
                most += errors[i] <= end + rounding
            due = len(errors) * shares[k]
            moves[k] += steps[k] * (due - min(max(due, fewest), most))


@subroutine
def _quantile(ordered: Floats, size: int, level: float) -> float:
    """At these log odds, with exponential tails beyond the sample's ends."""
    rank = int((size + 1) / (1 + math.exp(-level)))
    if 0 < rank < size:
        below, above = math.log(rank / (size + 1 - rank)), math.log((rank + 1) / (size - rank))
        slope = (ordered[rank] - ordered[rank - 1]) / (above - below)
        return float(ordered[rank - 1] + slope * (level - below))
    last = math.log(size)
    slope = (ordered[size - 1] - ordered[0]) / (2 * last)
    if rank:
        return float(ordered[size - 1] + slope * (level - last))
    return float(ordered[0] + slope * (level + last))

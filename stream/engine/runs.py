"""A set of windows or periods, as a bounded list of runs of consecutive numbers."""

from collections.abc import Iterable

import numpy as np

from hushstream.operators.arrays import Bools, Ints

MOST_RUNS = 64

Runs = list[tuple[int, int]]
"""The first and last number of each, in order."""


def joined(runs: Iterable[tuple[int, int]]) -> Runs:
    """Runs that touch are joined, and so are the nearest if there are too many."""
    if not (ordered := sorted(runs)):
        return []
    firsts, lasts = np.array(ordered).T
    lasts = np.maximum.accumulate(lasts)
    gaps = firsts[1:] - lasts[:-1]
    widest = np.sort(np.argsort(gaps, kind="stable")[1 - MOST_RUNS :])
    cuts = widest[gaps[widest] > 1].tolist()
    starts, ends = firsts[[0, *(cut + 1 for cut in cuts)]], lasts[[*cuts, -1]]
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def including(runs: Runs, numbers: Iterable[int]) -> Runs:
    new = [(number, number) for number in numbers if not holds(runs, number)]
    return joined([*runs, *new]) if new else runs


def common(runs: Runs, others: Runs) -> Runs:
    overlaps = ((max(a, c), min(b, d)) for a, b in runs for c, d in others)
    return [(first, last) for first, last in overlaps if first <= last]


def without(runs: Runs, others: Runs) -> Runs:
    firsts, lasts = (last + 1 for _, last in others), (first - 1 for first, _ in others)
    return common(runs, [*zip([-(2**63), *firsts], [*lasts, 2**63], strict=True)])


def holds(runs: Runs, number: int) -> bool:
    return any(first <= number <= last for first, last in runs)


def within(runs: Runs, numbers: Ints) -> Bools:
    if len(numbers) and (lowest := int(numbers.min())) == numbers.max():  # As in most batches.
        return np.full(len(numbers), holds(runs, lowest))
    bounds = [bound for first, last in runs for bound in (first, last + 1)]
    return np.asarray(np.searchsorted(bounds, numbers, "right") & 1 == 1)

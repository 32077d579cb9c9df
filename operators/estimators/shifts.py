"""Finds where an estimate has moved between the findings of successive windows.

Two findings differ if the gap between their values is beyond their two margins, added in squares.
A margin is one side of a finding's own interval, stretched to the level of the test. So it keeps
what that interval knows of rare outcomes, few events and dependence, and needs no standard error.

A pair that differs is reported only if no narrower pair within it does, as in Fryzlewicz's
narrowest significance pursuit. So a clear step is reported once, and a climb as it goes on. That
verdict rests on no finding outside the pair, so dropping older ones never moves it.
"""

import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import scipy

from ..arrays import Floats
from ..findings import Finding
from .intervals import ONE_LOOK

WATCHED = 3.0  # The fewest standard errors on a side of an interval that is safe to watch.

_numbers = attrgetter("value", "stderr", "lower", "upper")


class Figures(NamedTuple):
    """A finding's estimates as an array, with a row of value, stderr, lower and upper for each."""

    finding: Finding
    names: tuple[str, ...]
    rows: Floats

    @classmethod
    def of(cls, found: Finding) -> "Figures":
        rows = np.array([*map(_numbers, found.estimates.values())], np.float64)
        return cls(found, tuple(found.estimates), rows)


class Shift(NamedTuple):
    """The positions of two findings that differ, and the estimate in which that is clearest."""

    earlier: int
    later: int
    estimate: str


def shifts(series: Sequence[Figures], alpha: float) -> Iterator[Shift]:
    """Oldest first. `alpha` is the chance of a false one for each pair, over all its estimates."""
    names, (values, stderrs, lower, upper) = _aligned(series)
    n = np.array([[own.finding.n] for own in series], np.float64)
    tails = np.array([[alpha / 2 / len(own.names)] for own in series])
    widths = np.array([[WATCHED if own.finding.anytime else ONE_LOOK] for own in series])
    values = np.where(np.isnan(lower + upper), np.nan, values)  # It may be just a range's end.
    # A side may be cut short by the end of a range, so it counts as at least a standard error.
    sides = np.maximum(np.array([values - lower, upper - values]) / widths, np.nan_to_num(stderrs))
    down, up = sides * -scipy.special.stdtrit(n - 1, tails)
    # Only intervals that are apart at 1/√2 of the margins can differ, which spares most pairs.
    lows, highs = values - down / math.sqrt(2), values + up / math.sqrt(2)
    may_differ = (lows > np.fmin.accumulate(highs)) | (highs < np.fmax.accumulate(lows))
    down, up, first = down * np.sqrt(n), up * np.sqrt(n), 0
    for later in np.flatnonzero(may_differ.any(axis=1)).tolist():
        columns = np.flatnonzero(may_differ[later])
        own, others = (later, columns), (slice(first, later), columns)
        gaps = values[own] - values[others]
        # Both take the larger spread for an event, as an estimate on a bound shows none of its own.
        spreads = np.where(
            gaps > 0, np.maximum(down[own], up[others]), np.maximum(up[own], down[others])
        )
        margins = spreads * np.sqrt(1 / n[later] + 1 / n[first:later])
        is_clear = (abs(gaps) > margins) & (margins > 1e-9 * abs(values[own]))
        if is_clear.any():
            row = int(np.flatnonzero(is_clear.any(axis=1))[-1])
            clear = np.flatnonzero(is_clear[row])
            clearest = clear[np.argmax(abs(gaps[row, clear]) / margins[row, clear])]
            yield Shift(first + row, later, names[columns[clearest]])
            first += row + 1


def _aligned(series: Sequence[Figures]) -> tuple[Sequence[str], Floats]:
    """All the names, and each of the four figures by finding and name. What is absent is NaN."""
    if all(own.names == series[0].names for own in series):
        return series[0].names, np.array([own.rows for own in series]).transpose(2, 0, 1)
    names = sorted({name for own in series for name in own.names})
    places = {name: place for place, name in enumerate(names)}
    table = np.full((len(series), len(names), 4), np.nan)
    for rows, own in zip(table, series, strict=True):
        rows[[places[name] for name in own.names]] = own.rows
    return names, table.transpose(2, 0, 1)

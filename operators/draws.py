"""The random choices that an encoder or a mechanism may make. privacy/noise.py has their source."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .arrays import Bools, Floats, Ints, Words

WORD_VALUES = 2**64


class Draws:
    """Random choices for a run of events, with a row for each event and a word for each choice.

    Mechanisms choose only in these ways, so the chance of every report is a known fraction.
    """

    def __init__(self, words: Callable[[int], Words]) -> None:
        self._words = words

    def of(self, rows: Bools) -> Draws:
        """The draws of some of the events. Each keeps the words that it would have had."""
        return Draws(lambda width: self._words(width)[rows])

    def below(self, threshold: int, width: int = 1) -> Bools:
        """True with the chance threshold / 2^64."""
        return self._words(width) < np.uint64(threshold)

    def happens(self, chances: Floats) -> Bools:
        """True with each of these chances, rounded up to a multiple of 2^-53."""
        return (self._words(chances.shape[1]) >> np.uint64(11)) < chances * 2.0**53

    def integers(self, counts: Ints) -> Ints:
        """One of 0 to count - 1 for each count, evenly to within count / 2^64."""
        return (self._words(len(counts)) % counts.astype(np.uint64)).view(np.int64)

    def pick(self, thresholds: Words, rows: Ints | None = None) -> Ints:
        """How many thresholds of the event's row, or of the only one, its word reaches."""
        words = self._words(1)[:, 0]
        rows = np.zeros(len(words), np.int64) if rows is None else rows
        picked = np.empty(len(words), np.int64)
        for row in np.unique(rows):
            picked[rows == row] = np.searchsorted(thresholds[row], words[rows == row], "right")
        return picked

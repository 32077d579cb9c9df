"""Any text: a hash of one of its prefixes, under projective geometry response."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...arrays import Floats, Ints, Words
from ...draws import Draws
from ...spelling import usual_characters
from .codebook import split_mix
from .mechanism import Mechanism
from .projective import Projective

HASHES = 8  # For each length of prefix.
EXTRA_WHOLE = 3  # The whole text has this many more shares of the reports.
FEWEST_BUCKETS, MOST_COUNTERS = 1000, 1_000_000


def text_bytes(texts: Sequence[str], size: int) -> Floats:
    """Each in UTF-8, cut between two characters, and padded with zeros. NaN if it is blank."""
    cut = [own.replace("\0", "").encode()[:size].decode(errors="ignore").encode() for own in texts]
    table = np.array(cut, f"S{size}").view(np.uint8).reshape(-1, size)
    return np.where(table[:, :1] > 0, table, np.nan)


def text_of(values: Ints, size: int, ignore_case: bool) -> str:
    """From its bytes without the padding, with an ellipsis if it may have been cut.

    A report does not say so. But a whole text ends in no space, and one that was cut had no room
    for its next character, which is taken to be as wide as its widest.
    """
    text = bytes(values.tolist()).decode()
    is_cut = text[-1].isspace() or len(values) + len(max(text).encode()) > size
    return usual_characters(text, ignore_case) + "…" * is_cut


class Prefixes(Mechanism):
    """The mechanism for any text, which reports a hash of one of its prefixes.

    A value is `size` bytes, padded with zeros. A report is a row, which names a length and a hash
    function and ignores the value, and then a report of that prefix's bucket.
    """

    name, shape = "prefixes", "text"

    def __init__(self, epsilon: float, size: int) -> None:
        super().__init__(epsilon, size)
        self.rows = HASHES * (size - 1 + EXTRA_WHOLE)
        self.lengths = np.minimum(2 + np.arange(self.rows) // HASHES, size)
        most_reports = min(MOST_COUNTERS // self.rows, 8000)
        self.oracle = Projective(epsilon, FEWEST_BUCKETS, most_reports)
        self.alphabet = (self.rows, *self.oracle.alphabet)
        self.variance, self.max_magnitude = self.oracle.variance, self.oracle.max_magnitude
        self.average_level = self.oracle.average_level
        self._multipliers = split_mix(np.arange(1, self.rows + 1, dtype=np.uint64)) | np.uint64(1)

    def describe(self) -> str:
        return f"a hash of up to {self.size} bytes of text, as one of {self.alphabet[1]:,} numbers"

    def parameters(self) -> dict[str, int]:
        return {"hashes": HASHES, "row_count": self.rows, **self.oracle.parameters()}

    def thresholds(self) -> dict[str, Any]:
        return self.oracle.thresholds()

    def privatize(self, values: Floats, draws: Draws) -> Ints:
        rows = draws.integers(np.array([self.rows]))[:, 0]
        digests, text = np.zeros(len(values), np.uint64), values.astype(np.uint64)
        for place, own in enumerate(text.T):
            is_taken = (own > 0) & (place < self.lengths[rows])
            digests = np.where(is_taken, extended(digests, own), digests)
        reports = self.oracle.privatize(self.buckets(digests, rows)[:, None], draws)
        return np.column_stack([rows, reports])

    def debias(self, reports: Ints) -> Floats:
        """Estimate the indicator of each bucket, within the report's own row."""
        supports = self.oracle.supports(reports[:, 1:], np.arange(self.oracle.points))
        return self.oracle.debias_shares(supports)

    def buckets(self, digests: Words, rows: Ints | int) -> Ints:
        half = np.uint64(32)
        hashes = (digests * self._multipliers[rows]) >> half
        return np.asarray((hashes * np.uint64(self.oracle.points)) >> half).view(np.int64)


def extended(digests: Words, next_bytes: Words) -> Words:
    """The digests of texts that are one byte longer. The empty text's is 0."""
    return split_mix(digests + next_bytes)

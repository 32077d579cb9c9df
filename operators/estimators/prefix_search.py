"""Finds the common texts in noisy tables of their prefixes' hashes, a byte at a time.

A beam holds the prefixes that are likeliest to be common, by the rows of their length and shorter.
Each is then measured as a whole text by the rows that the search has not yet used. So the noise
that helped to choose it cannot also confirm it.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Words
from ..privacy.mechanisms.prefixes import HASHES, Prefixes, extended

BEAM = 4096
FAINT = 2.0  # The share that the search is tuned for, in standard errors of one length's rows.
SURPRISE = 6.0  # A next byte this unlikely, beside the beam's last place, is not even tried.


class Candidates(NamedTuple):
    """The texts of one length that the search finds likeliest to be common."""

    texts: Ints
    """A row of bytes for each text."""
    digests: Words
    log_weights: Floats
    """The logarithm of each text's share of the belief, among those of its length."""
    rows: Ints
    """The rows of the mechanism that have had no part in choosing these texts."""


def search(mechanism: Prefixes, shares: Floats) -> Iterator[Candidates]:
    """The candidates of each length in turn, given each row's estimate of each bucket's share."""
    texts, digests, scores = np.zeros((1, 0), np.int64), np.zeros(1, np.uint64), np.zeros(1)
    for length in range(1, mechanism.size + 1):
        rows = np.arange(HASHES * max(length - 2, 0), HASHES * (length - 1))
        priors = _next_byte_priors()[_context(texts)] + scores[:, None]
        parents, last = np.nonzero(
            priors > (scores.min() - SURPRISE if len(scores) == BEAM else -np.inf)
        )
        children = extended(digests[parents], last.astype(np.uint64))
        evidence = priors[parents, last]
        for row, table in zip(rows.tolist(), _log_likelihood_ratios(shares[rows]), strict=True):
            evidence += table[mechanism.buckets(children, row)]
        best = np.argpartition(-evidence, min(BEAM, len(evidence)) - 1)[:BEAM]
        texts, digests = np.column_stack([texts[parents[best]], last[best]]), children[best]
        scores = -np.logaddexp(0, -evidence[best])  # From odds to a chance, which is at most 1.
        whole = _pending_bytes(texts) == 0
        weights = scores[whole] - np.logaddexp.reduce(scores[whole], initial=-np.inf)
        yield Candidates(texts[whole], digests[whole], weights, measuring_rows(mechanism, length))


def measuring_rows(mechanism: Prefixes, length: int) -> Ints:
    """The rows that have the whole of a text of this length, and no part in finding it."""
    return np.arange(HASHES * (length - 1), mechanism.rows)


def _log_likelihood_ratios(shares: Floats) -> Floats:
    """Each bucket's evidence for a faint prefix against none.

    Buckets are capped, or any that met a very common prefix in one row would pass for common
    itself.
    """
    if not len(shares):
        return shares
    low, middle, high = np.quantile(shares, [0.16, 0.5, 0.84])
    capped = np.minimum(shares, max(middle + 2 * (high - low), np.quantile(shares, 0.98)))
    standard = (capped - capped.mean()) / (capped.std() or 1.0)
    faint = FAINT / np.sqrt(len(shares))
    return np.asarray(faint * standard - faint**2 / 2)


AFTER_LETTER, AFTER_OTHER, AFTER_WIDE, WITHIN_CHARACTER = range(4)


def _context(texts: Ints) -> Ints:
    if not texts.shape[1]:
        return np.full(len(texts), AFTER_OTHER)
    last = texts[:, -1]
    is_letter = (ord("a") <= last | 32) & (last | 32 <= ord("z"))
    context = np.where(last >= 0x80, AFTER_WIDE, np.where(is_letter, AFTER_LETTER, AFTER_OTHER))
    return np.where(_pending_bytes(texts) > 0, WITHIN_CHARACTER, context)


def _pending_bytes(texts: Ints) -> Ints:
    """How many bytes each text's last character still lacks, in UTF-8."""
    pending = np.zeros(len(texts), np.int64)
    for byte in texts.T[-4:]:
        announced = np.digitize(byte, [0xC0, 0xE0, 0xF0])
        pending = np.where((byte & 0xC0) == 0x80, np.maximum(pending - 1, 0), announced)
    return pending


@cache
def _next_byte_priors() -> Floats:
    """The next byte's log prior, by context. It knows UTF-8 and that letters follow letters."""
    lower, upper, digits = (range(ord(a), ord(z) + 1) for a, z in ("az", "AZ", "09"))
    marks = sorted({*range(32, 127)} - {*lower, *upper, *digits})
    classes = lower, upper, digits, marks, (9, 10, 13), range(0xC2, 0xF5), range(0x80, 0xC0)
    chances = {
        AFTER_LETTER: (0.78, 0.06, 0.03, 0.1, 0.001, 0.029, 0),
        AFTER_OTHER: (0.45, 0.15, 0.15, 0.15, 0.001, 0.099, 0),
        AFTER_WIDE: (0.2, 0.02, 0.02, 0.06, 0.001, 0.699, 0),
        WITHIN_CHARACTER: (0, 0, 0, 0, 0, 0, 1),
    }
    priors = np.full((len(chances), 256), -np.inf)
    for context, own in chances.items():
        for members, chance in zip(classes, own, strict=True):
            priors[context, list(members)] = np.log(chance / len(members)) if chance else -np.inf
    return priors

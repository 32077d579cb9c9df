"""A random codebook: send which of K public directions lies near a vector in the unit ball."""

import math
from functools import cache
from typing import Any

import numpy as np
import scipy

from ...arrays import Bools, Floats, Ints, Words
from ...draws import Draws
from .mechanism import Blanketed, blanket_threshold, favour, favoured_average_level

SEEDS = 2**32
PAIR_COUNTS = tuple(2**power for power in range(10))
TOLERATED_VARIANCE = 1.01  # Over that of the largest codebook. A client's work is in proportion.
VALUES_AT_ONCE = 2**16


class Codebook(Blanketed):
    """The mechanism for a vector in the unit ball that sends one of some random directions.

    It rounds x to plus or minus x / |x|, and favours the j directions best aligned with that.

    A report is the seed of the codebook and an index in it. The directions come in opposite pairs.
    The seed is a draw of its own, so it says nothing of the private ones.
    """

    name, shape = "codebook", "ball"

    def __init__(self, epsilon: float, size: int) -> None:
        super().__init__(epsilon, size)
        gains = {pairs: _gains(epsilon, size, pairs) for pairs in PAIR_COUNTS}
        enough = gains[PAIR_COUNTS[-1]].max() / math.sqrt(TOLERATED_VARIANCE)
        self.pairs = next(pairs for pairs in PAIR_COUNTS if gains[pairs].max() >= enough)
        self.favoured = int(np.argmax(gains[self.pairs])) + 1
        self.gain, share = float(gains[self.pairs].max()), self.favoured / (2 * self.pairs)
        self.blanket = blanket_threshold(epsilon, share)
        self.alphabet = (SEEDS, 2 * self.pairs)
        self.variance, self.max_magnitude = self.gain**-2, 1 / self.gain
        self.average_level = favoured_average_level(epsilon, share)

    def describe(self) -> str:
        return f"sends one of {2 * self.pairs:,} random directions, likelier among the nearest"

    def parameters(self) -> dict[str, int]:
        return {"pairs": self.pairs, "favoured": self.favoured}

    def thresholds(self) -> dict[str, Any]:
        return {"blanket": self.blanket}

    def privatize(self, values: Floats, draws: Draws, forced: Bools | bool = False) -> Ints:
        seeds = draws.integers(np.array([self.alphabet[0]]))[:, 0]
        lengths = np.linalg.norm(values, axis=1, keepdims=True)
        turned = ~draws.happens((1 + np.minimum(lengths, 1)) / 2)[:, 0]
        blanket = (draws.below(self.blanket) | forced)[:, 0]
        anywhere, rank = draws.integers(np.array([2 * self.pairs, self.favoured])).T
        indices, informative = anywhere.copy(), np.flatnonzero(~blanket)
        step = max(1, VALUES_AT_ONCE // (self.pairs * self.size))
        for rows in np.split(informative, range(step, len(informative), step)):
            codebooks = directions(seeds[rows, None], np.arange(self.pairs), self.size)
            alignments = (codebooks @ values[rows, :, None])[..., 0]
            each = np.arange(len(rows))
            pair = np.argsort(-abs(alignments), axis=1, kind="stable")[each, rank[rows]]
            indices[rows] = 2 * pair + ((alignments[each, pair] < 0) ^ turned[rows])
        return np.column_stack([seeds, indices])

    def debias(self, reports: Ints) -> Floats:
        pair, opposite = np.divmod(reports[:, 1], 2)
        lengths = np.where(opposite, -1.0, 1.0) / self.gain
        return np.asarray(directions(reports[:, 0], pair, self.size) * lengths[:, None])


def directions(seeds: Ints, pairs: Ints, size: int) -> Floats:
    """Uniform unit vectors: normal quantiles of SplitMix64, which can jump to any position."""
    start = (seeds.astype(np.uint64) << np.uint64(32)) + (pairs * size).astype(np.uint64)
    mixed = split_mix(start[..., None] + np.arange(1, size + 1, dtype=np.uint64))
    normals = scipy.special.ndtri(((mixed >> np.uint64(12)) + 0.5) / 2.0**52)
    return np.asarray(normals / np.sqrt(np.einsum("...i,...i", normals, normals))[..., None])


def split_mix(positions: Words) -> Words:
    mixed = positions * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def _gains(epsilon: float, size: int, pairs: int) -> Floats:
    """The expected alignment of a report with its unit vector, for each j."""
    j = np.arange(1, pairs + 1)
    extra = j * (favour(epsilon) - 1)
    return np.asarray(extra / (2 * pairs + extra) * np.cumsum(_ranked_alignments(size, pairs)) / j)


@cache
def _ranked_alignments(size: int, pairs: int) -> Floats:
    """The means of |cos| between a fixed direction and `pairs` random ones, largest first.

    The j-th largest exceeds sin(a) when at least j do, so its mean is an integral over a.
    """
    nodes, weights = scipy.special.roots_legendre(256)
    widest = min(math.pi / 2, 10 / math.sqrt(size))
    angles = (nodes + 1) * widest / 2
    beyond = scipy.special.betainc((size - 1) / 2, 0.5, np.cos(angles) ** 2)
    exceeds = scipy.special.bdtrc(np.arange(pairs)[:, None], pairs, beyond)
    return np.asarray(exceeds @ (np.cos(angles) * weights * widest / 2))

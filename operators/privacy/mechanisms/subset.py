"""Subset selection: send w of the k categories, likelier than by chance to hold the true one."""

import math
from typing import Any

import numpy as np

from ...arrays import Bools, Floats, Ints
from ...draws import WORD_VALUES, Draws
from .mechanism import Mechanism, favour, favoured_average_level, floyd


class Subset(Mechanism):
    """Subset selection: the mechanism for one of k categories that names w of them.

    The true category is in with chance p = w e^epsilon / (w e^epsilon + k - w), and any other with
    q = (w - p) / (k - 1). With w = 1 this is k-ary randomized response.
    """

    name, shape = "subset", "category"

    def __init__(self, epsilon: float, size: int) -> None:
        super().__init__(epsilon, size)
        ideal = max(1.0, size / (favour(epsilon) + 1))
        self.members = w = min(math.floor(ideal), math.ceil(ideal), key=self._variance)
        self.miss_threshold = math.ceil(self._miss_chance(w) * WORD_VALUES)
        self.true_chance, self.other_chance = self._chances(w)
        self.contrast = self.true_chance - self.other_chance
        self.alphabet, self.variance = (size,) * w, self._variance(w)
        self.max_magnitude = (1 - self.other_chance) / self.contrast
        overlap = w * (w - 1) / (size * (size - 1))
        self.average_level = favoured_average_level(epsilon, w / size, overlap)

    def describe(self) -> str:
        return (
            f"names {self.members:,} of {self.size:,} categories, "
            f"with the true one in {self.true_chance:.1%} of reports"
        )

    def parameters(self) -> dict[str, int]:
        return {"members": self.members}

    def thresholds(self) -> dict[str, Any]:
        return {"miss": self.miss_threshold}

    def privatize(self, values: Floats, draws: Draws) -> Ints:
        truth, others = values.astype(np.int16), self.size - 1
        misses = draws.below(self.miss_threshold)[:, 0]
        candidates = draws.integers(np.arange(others - self.members, others) + 1).astype(np.int16)
        candidates[~misses, 0] = others  # Without its first step, Floyd's sample has one fewer.
        chosen = floyd(candidates, others)
        hits = ~misses
        chosen += chosen >= truth
        chosen[hits, 0] = truth[hits, 0]
        report = chosen.astype(np.int32)  # NumPy sorts 16 bits quickly on few processors.
        report.sort(axis=1)  # The order of choice would give the truth away.
        return np.asarray(report)

    def could_send(self, reports: Ints) -> Bools:
        return super().could_send(reports) & np.asarray((np.diff(reports) > 0).all(axis=1))

    def debias(self, reports: Ints) -> Floats:
        named = np.zeros((len(reports), self.size))
        np.put_along_axis(named, reports, 1.0, axis=1)
        return self.debias_shares(named)

    def debias_shares(self, shares: Floats) -> Floats:
        """Estimate the categories' shares, from the share of reports that name each."""
        return (shares - self.other_chance) / self.contrast

    def covariance(self, shares: Floats) -> Floats:
        """The covariance of a debiased report, where the categories have these shares."""
        covariance = self.covariances(shares[:, None], shares)
        np.fill_diagonal(covariance, self.variances(shares))
        return covariance

    def variances(self, shares: Floats) -> Floats:
        chances = self.other_chance + self.contrast * shares
        return chances * (1 - chances) / self.contrast**2

    def covariances(self, shares: Floats, others: Floats) -> Floats:
        """Those of two different categories, which have these shares."""
        w, k = self.members, self.size
        with_truth = self.true_chance * (w - 1) / (k - 1)  # That it names the truth and one other.
        two_others = (w - 1) * (w - 2 * self.true_chance) / max((k - 1) * (k - 2), 1)
        both = two_others + (shares + others) * (with_truth - two_others)
        first, second = (self.other_chance + self.contrast * own for own in (shares, others))
        return np.asarray((both - first * second) / self.contrast**2)

    def _miss_chance(self, w: int) -> float:
        return (self.size - w) / (w * favour(self.epsilon) + self.size - w)

    def _chances(self, w: int) -> tuple[float, float]:
        miss = self._miss_chance(w)
        return 1 - miss, (w - 1 + miss) / (self.size - 1)

    def _variance(self, w: int) -> float:
        p, q = self._chances(w)
        return (p * (1 - p) + (self.size - 1) * q * (1 - q)) / (p - q) ** 2

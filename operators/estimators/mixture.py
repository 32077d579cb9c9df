"""What bits at moving centres say of a whole stream whose partitions hold unlike values.

The whole's distribution function is F = sum of w_k F_k, where w_k is partition k's share of the
events. Adding up the partitions' counts at a centre estimates it only if each was asked there in
proportion to w_k, which a backlog undoes. So each F_k is estimated from its own partition.

A table has a row (centre, reports, ones) for each centre, in order. Here the chance of a one must
rise with the centre.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy

from ..arrays import Floats, Ints
from ..encoders.score_binarizer import GRID_STEPS
from ..privacy.mechanisms.randomized_response import RandomizedResponse

FALSE_ALARM = 1e-3  # The chance for a test. It costs only a wider interval.
FALSE_LEVELS = 0.02  # More, since levels that differ unseen would bias the sum.
BANDS = 16  # Of centres, each with an equal share of the reports.
NEAREST_SHARES = 0.7 ** np.arange(14)[:, None]  # Of a partition's reports on one side of a centre.
FEWEST_REPORTS = 32  # In a row whose scatter is about normal.
ROW_SHARE = 1 / 3  # Of an epoch's reports, at most.


class Mixture:
    """The tables of several partitions, each weighed by its number of reports."""

    def __init__(self, tables: Sequence[Ints], mechanism: RandomizedResponse) -> None:
        self.tables, self.mechanism = tables, mechanism
        self.centres = np.unique(np.concatenate([table[:, 0] for table in tables]))
        self._reports, self._ones = np.zeros((2, len(tables), len(self.centres)))
        for row, table in enumerate(tables):
            places = np.searchsorted(self.centres, table[:, 0])
            self._reports[row, places], self._ones[row, places] = table[:, 1:].T
        self.n = int(self._reports.sum())
        self._weights = self._reports.sum(axis=1) / self.n
        self._lowest, self._highest = mechanism.report_chance(np.array([0.0, 1.0]))

    def is_proportional(self) -> bool:
        """Whether the partitions share each band of centres by chance, as clients' reports do."""
        reports = self._reports.sum(axis=0)
        bands = (BANDS * (np.cumsum(reports) - reports / 2) / self.n).astype(np.int64)
        seen = np.add.reduceat(self._reports, np.unique(bands, return_index=True)[1], axis=1)
        expected = np.outer(self._weights, seen.sum(axis=0))
        degrees = max(1, (seen.shape[0] - 1) * (seen.shape[1] - 1))
        deviance = 2 * scipy.special.xlogy(seen, seen / expected).sum()
        return bool(deviance < scipy.special.chdtri(degrees, FALSE_ALARM))

    def is_unlike(self, chances: Floats | None = None) -> bool:
        """Whether the partitions stray from one curve: in their levels, or by a likelihood ratio,
        in any way. That curve has a model's `chances` of a one at the centres, or only rises."""
        reports, ones = self._reports.sum(axis=0), self._ones.sum(axis=0)
        common = self._rising(reports, ones) if chances is None else chances
        excesses = self._ones.sum(axis=1) - self._reports @ common
        of_levels = excesses**2 @ (1 / (self._reports @ (common * (1 - common)) + 1 / 4))
        degrees = sum(len(np.unique(fit)) for fit in self._fits)
        degrees -= len(np.unique(common)) if chances is None else 1
        fits = zip(self.tables, self._fits, strict=True)
        apart = sum(_log_likelihood(table[:, 1], table[:, 2], fit) for table, fit in fits)
        deviance = 2 * (apart - _log_likelihood(reports, ones, common))
        count = len(self.tables)
        limits = scipy.special.chdtri([count - 1, max(degrees, count)], [FALSE_LEVELS, FALSE_ALARM])
        return bool((np.array([of_levels, deviance]) > limits).any())

    def design_effect(self) -> float:
        """From the scatter of each partition's rows about its curve, if that is more than chance.

        A row has only a share of the events of its time, and so shows that share of the excess.
        """
        squares, shares = [], []
        for weight, table, fit in zip(self._weights, self.tables, self._fits, strict=True):
            reports, ones, full = table[:, 1], table[:, 2], table[:, 1] >= FEWEST_REPORTS
            variances = reports * fit * (1 - fit) + 1 / 4  # One more, lest a rare bit count much.
            squares += ((ones - reports * fit) ** 2 / variances)[full].tolist()
            shares += [weight * ROW_SHARE] * int(full.sum())
        if not squares or sum(squares) < scipy.special.chdtri(len(squares), FALSE_ALARM):
            return 1.0
        return float(1 + (sum(squares) - len(squares)) / sum(shares))

    def balanced(self, sizes: Sequence[float] = ()) -> Floats:
        """The sum of the tables, as if every partition had had its share of each row.

        A partition's own curve stands in for the reports that it lacks, or has too many of. Its
        share is by its reports, or by `sizes`.
        """
        reports, ones = self._reports.sum(axis=0), self._ones.sum(axis=0)
        weights = np.divide(sizes, sum(sizes)) if sizes else self._weights
        lacking = np.outer(weights, reports) - self._reports
        for own, table, fit in zip(lacking, self.tables, self._fits, strict=True):
            knots = np.concatenate([[-1], table[:, 0], [GRID_STEPS + 1]])
            ones += own * np.interp(self.centres, knots, [self._lowest, *fit, self._highest])
        return np.column_stack([self.centres, reports, ones.clip(0, reports)])

    def interval(self, levels: Floats, width: float) -> tuple[int, int]:
        """The last centre at which F is below its level by `width` standard errors, and the first
        at which it is above. It assumes only that each F_k rises, so it is honest with ties, and
        wide where a partition was never asked."""
        chances, reports, ones = self.mechanism.report_chance(levels), self._reports, self._ones
        is_low = self._upper_bounds(reports, ones, width) < chances
        of_zeros = self._upper_bounds(reports[:, ::-1], (reports - ones)[:, ::-1], width)
        is_high = of_zeros[::-1] < 1 - chances
        ends = self.centres[is_low].max(initial=0), self.centres[is_high].min(initial=GRID_STEPS)
        return int(min(ends)), int(max(ends))

    def _upper_bounds(self, reports: Floats, ones: Floats, width: float) -> Floats:
        """Of the chance of a one at each centre, from the nearest reports at or after it."""
        means, squares, variances = np.zeros((3, len(NEAREST_SHARES), len(self.centres)))
        for weight, *own in zip(self._weights, reports, ones, strict=True):
            asked, agreed = (np.append(0, np.cumsum(counts)) for counts in own)
            left = asked[-1] - asked[:-1]
            taken = np.maximum(NEAREST_SHARES * left, 1)
            found = np.interp(asked[:-1] + taken, asked, agreed) - agreed[:-1]
            mean = np.where(left > 0, found / taken, self._highest)
            likely = (found + width**2 / 2) / (taken + width**2)  # As Agresti and Coull do.
            means, squares = means + weight * mean, squares + weight * mean**2
            variances += weight**2 * (left > 0) * likely * (1 - likely) / taken
        variances += (squares - means**2).clip(0) / self.n  # The weights are random too.
        # The smaller a share, the more such sets of reports there are, and any one may mislead.
        widths = np.sqrt(width**2 - 2 * np.log(NEAREST_SHARES))
        return np.asarray((means + widths * np.sqrt(variances)).min(axis=0))

    @cached_property
    def _fits(self) -> list[Floats]:
        return [self._rising(*table[:, 1:].T.astype(np.float64)) for table in self.tables]

    def _rising(self, reports: Floats, ones: Floats) -> Floats:
        fit = scipy.optimize.isotonic_regression(ones / reports, weights=reports).x
        return np.asarray(fit.clip(self._lowest, self._highest))


def _log_likelihood(reports: Floats | Ints, ones: Floats | Ints, chances: Floats) -> float:
    xlogy = scipy.special.xlogy
    return float((xlogy(ones, chances) + xlogy(reports - ones, 1 - chances)).sum())

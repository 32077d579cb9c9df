"""The exact chance of every report, found by running a mechanism down every path of its choices."""

import itertools
import math
from collections import Counter
from fractions import Fraction

import numpy as np

WORDS = 2**64


class EveryPath:
    """Stands in for `Draws`. Each event takes one path, and counts the words that lead down it."""

    def __init__(self, paths):
        self.paths, self.options = paths, []
        self.counts = np.ones(len(paths), object)

    def of(self, rows):
        return SomeRows(self, rows)

    def below(self, threshold, width=1):
        return self._columns([[WORDS - threshold, threshold]] * width) == 1

    def happens(self, chances):
        def words(chance):
            true = min(max(math.ceil(Fraction(chance) * 2**53), 0), 2**53) << 11
            return [WORDS - true, true]

        return np.column_stack([self._varying(column, words) for column in chances.T]) == 1

    def integers(self, counts):
        return self._columns(
            [[WORDS // n + (i < WORDS % n) for i in range(n)] for n in counts.tolist()]
        )

    def pick(self, thresholds, rows=None):
        def words(row):
            return [b - a for a, b in itertools.pairwise([0, *thresholds[row].tolist(), WORDS])]

        possible = self.counts > 0  # No word leads down the other paths, whose rows may not exist.
        return self._varying(np.where(possible, 0 if rows is None else rows, 0), words)

    def _columns(self, tables):
        same = np.zeros(len(self.paths), int)
        return np.column_stack([self._varying(same, lambda _, t=t: t) for t in tables])

    def _varying(self, keys, words):
        distinct, rows = np.unique(keys, return_inverse=True)
        table = np.array([words(key) for key in distinct.tolist()], object)
        rehearsing = not self.paths.shape[1]
        taken = np.zeros(1, int) if rehearsing else self.paths[:, len(self.options)].copy()
        self.options.append(table.shape[1])
        self.counts *= table[rows, taken]
        return taken


class SomeRows:
    """The other events make each choice too, and it is thrown away."""

    def __init__(self, draws, rows):
        self.draws, self.rows = draws, rows

    def happens(self, chances):
        padded = np.zeros((len(self.rows), chances.shape[1]))
        padded[self.rows] = chances
        return self.draws.happens(padded)[self.rows]

    def __getattr__(self, name):
        return lambda *arguments: getattr(self.draws, name)(*arguments)[self.rows]


def chances(mechanism, value):
    value = np.array([value], float)
    mechanism.privatize(value, rehearsal := EveryPath(np.zeros((1, 0), int)))
    draws = EveryPath(np.indices(rehearsal.options).reshape(len(rehearsal.options), -1).T)
    reports = mechanism.privatize(value.repeat(len(draws.paths), axis=0), draws)
    totals = Counter()
    for report, count in zip(map(tuple, reports.tolist()), draws.counts, strict=True):
        totals[report] += count
    whole = WORDS ** len(draws.options)
    assert totals.total() == whole
    return {report: Fraction(count, whole) for report, count in totals.items() if count}


def worst_ratio(tables):
    """Between the chances of one report under two values."""
    rows = [[table.get(report, 0) for table in tables] for report in set().union(*tables)]
    return max(max(row) / min(row) if min(row) else math.inf for row in rows)


def exp_from_below(epsilon):
    """For the stricter of the decimal and the float."""
    x = min(Fraction(epsilon), Fraction(str(epsilon)))
    return sum(x**k / math.factorial(k) for k in range(150))

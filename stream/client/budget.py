"""Holds a person to a number of reports, or an epsilon, in a period."""

import math
import time
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from ..pipeline.sampling import ROUNDING
from .ledger import Entries, Ledger


@dataclass(frozen=True)
class Budget:
    """A limit on one person's reports, or on the epsilon that they spend.

    At most `reports`, and at most `epsilon`, in any stretch of `period`, or without one, ever.
    It replaces the usual limit, and can only tighten one that the pipeline file states.

    >>> from hushstream.stream.client import Client
    >>> from hushstream.stream import parse_pipeline
    >>> pipeline = parse_pipeline('''
    ...     name = "survey"
    ...     operators.report = { type = "privatizer", input = "smokes", epsilon = 1.0 }
    ...     operators.smokers = { type = "proportion", input = "report" }
    ... ''')
    >>> budget, ledger = Budget(2, timedelta(days=1)), {}
    >>> client = Client(pipeline, budget=budget)
    >>> [client.report({"smokes": True}, ledger) is not None for _ in range(3)]
    [True, True, False]
    >>> Budget(period=timedelta(days=1), epsilon=3.0).remaining_epsilon(ledger)
    1.0
    >>> budget.remaining(ledger)
    0
    """

    reports: int | None = None
    period: timedelta | None = None
    epsilon: float | None = None

    def __post_init__(self) -> None:
        has_limit = self.reports is not None or self.epsilon is None
        if has_limit and (not isinstance(self.reports, int) or self.reports < 1):
            raise ValueError("reports must be a whole number, at least 1")
        if self.epsilon is not None and not 0 < self.epsilon < math.inf:
            raise ValueError("epsilon must be above 0")
        if not (self.period is None or isinstance(self.period, timedelta)):
            raise TypeError("period must be a timedelta, or None")
        if self.period is not None and self.period <= timedelta(0):
            raise ValueError("period must be longer than 0")

    def remaining(self, ledger: Ledger) -> float:
        """How many reports are left."""
        return max(0, (self.reports or math.inf) - len(self._counting(Entries.of(ledger)).sent))

    def remaining_epsilon(self, ledger: Ledger) -> float:
        """The epsilon that is left, which is 0 while the ledger lacks that of some report."""
        spent = _spent(self._counting(Entries.of(ledger)), math.inf)
        return math.inf if self.epsilon is None else max(0.0, self.epsilon - spent)

    def most_reports(self, epsilon: float) -> float:
        """In a stretch of its period, where each costs `epsilon`."""
        affordable = (self.epsilon + ROUNDING) // epsilon if self.epsilon and epsilon else math.inf
        return min(self.reports or math.inf, affordable)

    def spend(self, entries: Entries, epsilon: float) -> bool:
        """Enter a report, if there is room for it. One that has no recorded cost is as dear."""
        self._counting(entries)
        if len(entries.sent) >= (self.reports or math.inf):
            return False
        if _spent(entries, epsilon) + epsilon > (self.epsilon or math.inf) + ROUNDING:
            return False
        if epsilon or self.reports:
            entries.sent.append(now := time.time())
            entries.epsilons.append((now, epsilon))
        return True

    def _counting(self, entries: Entries) -> Entries:
        """Drop entries from before the period. Future ones count, in case the clock went back."""
        cutoff = time.time() - self.period.total_seconds() if self.period else -math.inf
        entries.sent = [moment for moment in entries.sent if not moment <= cutoff]
        entries.epsilons = [entry for entry in entries.epsilons if not entry[0] <= cutoff]
        return entries


def _spent(entries: Entries, unrecorded: float) -> float:
    unknown = Counter(entries.sent) - Counter(moment for moment, _ in entries.epsilons)
    return math.fsum([*(cost for _, cost in entries.epsilons), *[unrecorded] * unknown.total()])

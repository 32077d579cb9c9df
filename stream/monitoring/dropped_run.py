"""Notices when [input] where has stopped letting events through."""

from ..engine.results import Results

MISSED_EVENTS = 100  # Far beyond chance, as the events that a filter drops often come together.


class DroppedRun:
    """The latest events that `where` has dropped in a row, as far as this process has seen."""

    def __init__(self) -> None:
        self.length = 0
        self.is_suspect = False
        """Whether many of them would have passed, at the share that passed before."""
        self._passed = self._dropped_before = 0

    def follow(self, results: Results) -> None:
        changes = sum(results.changes_ignored.values())
        dropped = results.filtered - results.over_limit - changes
        passed = results.events - results.rejected - changes - dropped
        if passed != self._passed:
            self._passed, self._dropped_before = passed, dropped if passed else 0
        share = (passed + 1) / (passed + 1 + self._dropped_before)
        self.length = dropped - self._dropped_before
        self.is_suspect = share * self.length >= MISSED_EVENTS

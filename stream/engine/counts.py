"""What became of a stream's events before any estimator saw them."""

from msgspec import Struct, field

from hushstream.operators.codes import SkipCause


class Counts(Struct):
    """One partition's counts of the events that it has read, and of those that it has dropped."""

    parsed: int = 0
    filtered: int = 0
    expired: int = 0
    rejected: dict[str, int] = field(default_factory=dict)
    """By reason."""
    unusable: dict[str, int] = field(default_factory=dict)
    """By field: values that were missing or of the wrong type, and had no default."""
    unusable_reports: dict[str, dict[str, int]] = field(default_factory=dict)
    """By privatizer and fault."""
    started_late: list[str] = field(default_factory=list)
    """Estimators that were added or reset after the first event."""
    changes_ignored: dict[str, int] = field(default_factory=dict)
    """Of the filtered events, Debezium's that are no new rows, by kind."""
    only_true: dict[str, int] = field(default_factory=dict)
    """By exposed field, how often it was true, or -1 once it has been anything else."""
    repeats: int = 0
    """Of the parsed envelopes, those whose id had come before."""
    unknown_reports: int = 0
    """From privatizers that the pipeline lacks."""
    over_limit: int = 0
    """Of the filtered events, those whose person had reached [privacy] reports."""
    skipped: dict[SkipCause, int] = field(default_factory=dict)
    """By cause, the events that [privacy] person or crowd has kept from every estimator."""
    misplaced: dict[int, int] = field(default_factory=dict)
    """By window, for the newest: those of them that were outside their person's partition."""

    def skip(self, cause: SkipCause, events: int) -> None:
        if events:
            self.skipped[cause] = self.skipped.get(cause, 0) + events

    @property
    def read(self) -> int:
        """The messages or rows, with those that were rejected or repeated."""
        return self.parsed + sum(self.rejected.values())

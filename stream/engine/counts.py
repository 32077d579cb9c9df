"""What became of a stream's events before any estimator saw them."""

from collections.abc import Container, Iterable

import numpy as np
from msgspec import Struct, field

from hushstream.operators.arrays import Bools, has_nan
from hushstream.operators.contract import Field

from ..decoding.batch import UNKNOWN_REPORTS, Batch, Fault
from ..pipeline.columns import missing
from ..pipeline.slicing.filtering import CHANGE, CHANGES


class Counts(Struct):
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

    @property
    def read(self) -> int:
        """The messages or rows, with those that were rejected or repeated."""
        return self.parsed + sum(self.rejected.values())

    def add_repeats(self, count: int) -> None:
        self.parsed += count
        self.repeats += count

    def add(self, batch: Batch, wanted: Batch, needed: Container[Field]) -> None:
        """`wanted` has the batch's events that pass the filter."""
        self.parsed += batch.size
        self.filtered += batch.size - wanted.size
        for rejection in batch.rejections:
            _add(self.rejected, rejection.reason.value, 1)
        if UNKNOWN_REPORTS in batch.columns:
            self.unknown_reports += int(batch.columns[UNKNOWN_REPORTS].sum())
        if CHANGE in batch.columns:
            for kind, name in list(enumerate(CHANGES))[CHANGES.index("update") :]:
                if count := int(np.count_nonzero(batch.columns[CHANGE] == kind)):
                    _add(self.changes_ignored, name, count)
        by_name: dict[str, Bools] = {}
        for source, values in wanted.columns.items():
            if source.default is None and source in needed and has_nan(values):
                by_name[source.name] = by_name.get(source.name, False) | missing(values)
        for name, rows in by_name.items():
            if count := int(np.count_nonzero(rows)):
                _add(self.unusable, name, count)
        for privatizer, sent in (wanted.reports or {}).items():
            for fault, count in zip(Fault, np.bincount(sent.faults)[1:].tolist(), strict=False):
                if count:
                    _add(self.unusable_reports.setdefault(privatizer, {}), str(fault.cause), count)

    def note_answers(self, batch: Batch, exposed: Iterable[Field]) -> None:
        for source in exposed if batch.size else ():
            earlier = self.only_true.get(source.name, 0)
            if earlier >= 0 and source.kind in ("yes_no", "number") and not source.length:
                usable = batch.columns[source][~np.isnan(batch.columns[source])]
                self.only_true[source.name] = earlier + len(usable) if (usable == 1).all() else -1


def _add(counts: dict[str, int], key: str, count: int) -> None:
    counts[key] = counts.get(key, 0) + count

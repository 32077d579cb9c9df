"""A write-ahead log of reports, so that an event that is read again is not noised again.

An aborted transaction can still be read, and each new version of a report would spend epsilon once
more. So reports go to the state topic first, outside any transaction, before anything that depends
on them is written. Whoever reads those events next uses the logged reports, and keeps
to the questions that were asked.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import accumulate, count

import numpy as np
from msgspec import Struct

from hushstream.operators.arrays import Floats, Ints
from hushstream.operators.contract import Column
from hushstream.operators.sealing import seal, unseal

from ..decoding.batch import NOT_ASKED, Batch, Reports
from ..kafka.interface import is_same_topic
from ..pipeline import Pipeline
from .records import Key

RECORD_BYTES = 60_000  # Any state topic takes this much.
MOST_REPEATS = 1000
NO_REPORT, NO_QUESTION = -1, -2


class LoggedReports(Struct):
    """A record of one privatizer's reports, for the events from offset `first` to `last`."""

    topic_id: str
    settings: str
    first: int
    last: int
    gaps: Ints
    """From each event's offset to the next one's."""
    values: Ints
    """A row of NO_REPORT had no answer, and one of NO_QUESTION was not asked."""
    centres: Ints | None

    def offsets(self) -> Ints:
        return np.cumsum(np.append(self.first, self.gaps), dtype=np.int64)


class LogHistory:
    """What the state topic has shown of one partition's log."""

    def __init__(self) -> None:
        self.pending: dict[bytes, tuple[str, LoggedReports]] = {}
        """By key, with the privatizer's name."""
        self.versions = 1
        """The most that any one report has had."""
        self.ends: dict[tuple[str, str], int] = {}
        """By privatizer and topic id, the last offset that was logged."""
        self._repeats: list[tuple[str, int, int]] = []

    def take(self, key: bytes, name: str, value: bytes | None) -> None:
        if value is None:
            self.pending.pop(key, None)
            return
        logged = unseal(value, LoggedReports)
        self.pending[key], stream = (name, logged), (name, logged.topic_id)
        # Only a worker that has not noticed losing its partition logs an event that was logged.
        if logged.first <= (end := self.ends.get(stream, -1)):
            self._repeats.append((name, logged.first, min(logged.last, end)))
            del self._repeats[:-MOST_REPEATS]
            spans = [(first, last) for own, first, last in self._repeats if own == name]
            steps = sorted([(a, 1) for a, _ in spans] + [(b + 1, -1) for _, b in spans])
            self.versions = max(self.versions, 1 + max(accumulate(step for _, step in steps)))
        self.ends[stream] = max(end, logged.last)


class ReportLog:
    """One partition's log of reports, as its owner reads and writes it."""

    def __init__(self, pipeline: Pipeline, number: int, topic_id: str, history: LogHistory) -> None:
        self._settings, self._number, self._topic_id = (
            pipeline.fingerprints.reports,
            number,
            topic_id,
        )
        self._history, self._logged = history, dict(history.pending)
        self._new: dict[str, list[tuple[Ints, Column]]] = {}
        self._ends = dict(history.ends)
        self.new_bytes = 0

    @property
    def versions(self) -> int:
        return self._history.versions

    def recall(self, offsets: Ints) -> dict[str, Reports]:
        """By privatizer, the reports that are logged for these events. The others have a fault."""
        found: dict[str, Reports] = {}
        for name, logged in self._logged.values() if len(offsets) else ():
            overlaps = logged.first <= offsets[-1] and offsets[0] <= logged.last
            if (
                overlaps
                and self._is_of_this_topic(logged)
                and logged.settings == self._settings.get(name)
            ):
                if name not in found:
                    found[name] = Reports.missing(len(offsets), logged.values.shape[1])
                _, rows, places = np.intersect1d(offsets, logged.offsets(), True, True)
                values, centres, faults = found[name]
                values[rows] = np.where(logged.values[places] < 0, np.nan, logged.values[places])
                centres[rows] = 0 if logged.centres is None else logged.centres[places]
                faults[rows] = np.where(logged.values[places, 0] == NO_QUESTION, NOT_ASKED, 0)
        return found

    def add(self, events: Batch, reports: Mapping[str, Column]) -> None:
        """Take the reports that were used for these events, to log those that are new."""
        assert events.offsets is not None
        for name, column in reports.items():
            recalled = (events.logged_reports or {}).get(name)
            asked = events.asked[name] if events.asked else np.ones(events.size, np.bool_)
            if events.asked:
                column = column._replace(
                    values=np.where(asked[:, None], column.values, NO_QUESTION)
                )
            rows: Ints | slice = slice(None)
            if recalled:
                rows = np.flatnonzero(
                    np.where(recalled.faults == NOT_ASKED, asked, recalled.faults)
                )
            if len(offsets := events.offsets[rows]):
                self._new.setdefault(name, []).append((offsets, new := column.rows(rows)))
                self.new_bytes += new.values.size

    def is_overtaken(self) -> bool:
        """Whether another worker has logged events that this one has not."""
        return any(end > self._ends.get(stream, -1) for stream, end in self._history.ends.items())

    def take_new(self) -> Mapping[bytes, bytes]:
        records, new, self._new, self.new_bytes = {}, self._new, {}, 0
        for name, parts in new.items():
            # Keys are used again, so that compaction leaves few tombstones.
            keys = (Key(self._number, name, (), None, "reports", index) for index in count())
            unused = (key for key in map(Key.encode, keys) if key not in self._logged)
            for logged, key in zip(self._pieces(name, parts), unused, strict=False):
                self._logged[key], records[key] = (name, logged), seal(logged)
                stream = name, self._topic_id
                self._ends[stream] = max(self._ends.get(stream, -1), logged.last)
        return records

    def take_spent(self, offset: int) -> list[bytes]:
        """The keys of the records that a commit at this offset makes needless."""
        spent = [
            key
            for key, (_, logged) in self._logged.items()
            if logged.last < offset or not self._is_of_this_topic(logged)
        ]
        for key in spent:
            del self._logged[key]
        return spent

    def _is_of_this_topic(self, logged: LoggedReports) -> bool:
        return is_same_topic(logged.topic_id, self._topic_id)

    def _pieces(self, name: str, parts: list[tuple[Ints, Column]]) -> Iterator[LoggedReports]:
        offsets = np.concatenate([own for own, _ in parts])
        order = np.argsort(offsets, kind="stable")
        offsets, (values, centres) = offsets[order], Column.join([c for _, c in parts]).rows(order)
        codes, gaps = (
            _narrow(np.where(np.isnan(values), NO_REPORT, values)),
            _narrow(np.diff(offsets)),
        )
        size = max(
            1, RECORD_BYTES // (codes[:1].nbytes + gaps.itemsize + 8 * (centres is not None))
        )
        for start in range(0, len(offsets), size):
            rows = slice(start, stop := min(start + size, len(offsets)))
            yield LoggedReports(
                self._topic_id,
                self._settings[name],
                int(offsets[start]),
                int(offsets[stop - 1]),
                gaps[start : stop - 1],
                codes[rows],
                None if centres is None else centres[rows],
            )


def _narrow(numbers: Floats | Ints) -> Ints:
    return numbers.astype(np.min_scalar_type(-1 - int(numbers.max(initial=0))))

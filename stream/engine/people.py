"""[privacy] person: remembers who was counted in each period, and lets no one past the limit.

In one process, all partitions share one `People`. Under Kafka each has its own, and takes only the
people whose home it is.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct

from hushstream.operators.arrays import Bools, Floats, Ints, Words, tally
from hushstream.operators.clusters import BUCKETS
from hushstream.operators.codes import SkipCause
from hushstream.operators.sealing import seal, unseal

from ..decoding.batch import Batch
from ..kafka.homes import Homes
from ..pipeline import Pipeline
from ..pipeline.columns import missing
from ..pipeline.slicing.windows import Windows
from .counts import Counts
from .pseudonyms import Pseudonyms
from .recent_ids import CHUNK
from .runs import Runs, joined, within


class Register(Struct):
    """What a snapshot's header says of the people who were counted."""

    salt: bytes
    check: bytes
    """Of the key, and of the settings that say who is one person and when a period begins."""
    homes: Homes | None = None
    counted: int = 0
    forgotten: Runs = []
    """Periods whose hashes were dropped. They take no more events."""
    moved: Runs = []
    """Periods that had people under other homes, whom other partitions must look for here."""

    def fits(self, pipeline: Pipeline) -> bool:
        return self.check == Pseudonyms(self.salt).check(pipeline.limit.meaning)


class Counted(Struct):
    """The record of a run of counted events: each one's hash, sorted, so that no order shows."""

    periods: Ints
    counts: Ints
    """Of each period's hashes."""
    hashes: Words

    @classmethod
    def of(cls, periods: Ints, hashes: Words) -> Counted:
        order = np.argsort(hashes)
        order = order[np.argsort(periods[order], kind="stable")]
        return cls(*np.unique(periods, return_counts=True), hashes[order])

    @property
    def each_period(self) -> Ints:
        return np.repeat(self.periods, self.counts)


class People:
    """Applies the pipeline's limit to raw events, by a keyed hash of each person and period."""

    def __init__(self, pipeline: Pipeline, salt: bytes) -> None:
        self._pipeline, self._limit = pipeline, pipeline.limit
        self.others: Sequence[People] = ()
        """Those of other partitions, some of whose people may have moved here."""
        self._start(salt)

    def load(self, register: Register, chunks: dict[int, bytes]) -> None:
        self.register, self._pseudonyms = register, Pseudonyms(register.salt)
        self.chunks = chunks
        """Chunk n has the counted events from number n * CHUNK on, as a sealed `Counted`."""
        self._index: Index | None = None

    def move(self, homes: Homes, salt: bytes) -> bool:
        """Take up the homes and the salt that all partitions are to have. False if it has them."""
        if (self.register.homes, self.register.salt) == (homes, salt):
            return False
        if self.register.salt != salt:
            assert not self.register.counted
            self._start(salt)
        held = ((n, n) for own in self._unsealed().values() for n in own.periods.tolist())
        self.register.homes, self.register.moved = homes, joined([*held, *self.register.forgotten])
        return True

    def limit(self, batch: Batch, counts: Counts) -> Batch:
        """The stage that keeps the events within the limit. Clients' envelopes pass untouched."""
        if batch.reports is not None or not batch.size:
            return batch
        batch, periods, hashes = self.identify(batch, counts)
        is_kept, start = np.zeros(batch.size, np.bool_), 0
        while start < batch.size:
            start += self._admit(periods[start:], hashes[start:], is_kept[start:], counts)
        return batch.only(is_kept)

    def identify(self, batch: Batch, counts: Counts) -> tuple[Batch, Ints, Words]:
        """The events that have a person and a period, without their ids; those periods; and the
        hash of each person in that period."""
        person, calendar, homes = self._limit.person, self._limit.periods, self.register.homes
        assert person
        batch = _skipping(batch, missing(batch.columns[person]), SkipCause.NO_PERSON, counts)
        if homes:
            is_away = homes.of(batch.columns[person]) != batch.partition
            if (windows := self._pipeline.slicing.windows) and is_away.any():
                _count_misplaced(windows, batch.columns[windows.field][is_away], counts)
            batch = _skipping(batch, is_away, SkipCause.WRONG_PARTITION, counts)
        if calendar:
            is_timeless, name = np.isnan(batch.columns[calendar.field]), calendar.field.name
            batch = _skipping(batch, is_timeless, SkipCause.NO_TIME, counts)
            if timeless := int(is_timeless.sum()):
                counts.unusable[name] = counts.unusable.get(name, 0) + timeless
        columns = dict(batch.columns)
        periods = np.zeros(batch.size, np.int64)
        periods = calendar.numbers(columns[calendar.field]) if calendar else periods
        hashes, lasting = self._pseudonyms.of(columns.pop(person), periods)
        cohorts: Floats | None = (lasting % BUCKETS).astype(np.float64)
        batch = replace(
            batch,
            columns=columns,
            limited=np.ones(batch.size, np.bool_),
            cohorts=cohorts if self._pipeline.has_cohorts else None,
            pseudonyms=lasting // BUCKETS,
        )
        return batch, periods, hashes

    def _start(self, salt: bytes) -> None:
        self.load(Register(salt, Pseudonyms(salt).check(self._limit.meaning)), {})

    def _admit(self, periods: Ints, hashes: Words, is_kept: Bools, counts: Counts) -> int:
        """Judge events up to the next review, which falls at a fixed count. Returns how many."""
        register, order = self.register, np.argsort(hashes, kind="stable")
        ordered, is_old = hashes[order], within(register.forgotten, periods)
        spent = np.arange(len(order)) - np.searchsorted(ordered, ordered) + self._spent(ordered)
        for other in self.others:
            if (has_moved := within(other.register.moved, periods)).any():
                spent += other._spent(ordered)
                is_old |= has_moved & within(other.register.forgotten, periods)
        is_kept[order] = spent < self._limit.reports
        is_kept &= ~is_old
        chunks = math.ceil(self._pipeline.input.remembered_ids / CHUNK)
        room = chunks * CHUNK - register.counted % (chunks * CHUNK)
        rows = np.flatnonzero(is_kept)[:room]
        judged = int(rows[-1]) + 1 if len(rows) == room else len(order)
        counts.skip(SkipCause.OLD_PERIOD, old := int(is_old[:judged].sum()))
        counts.over_limit += (over := judged - len(rows) - old)
        counts.filtered += over
        self._append(periods[rows], hashes[rows])
        if len(rows) == room:
            self._review(register.counted // CHUNK - chunks)
        return judged

    def _spent(self, ordered: Words) -> Ints:
        if self._index is None:
            self._index = Index()
            for own in self._unsealed().values():
                self._index.add(own.hashes)
        return self._index.count(ordered)

    def _append(self, periods: Ints, hashes: Words) -> None:
        assert self._index
        self._index.add(hashes)
        while len(hashes):
            number, filled = divmod(self.register.counted, CHUNK)
            new = min(CHUNK - filled, len(hashes))
            parts = [(periods[:new], hashes[:new])]
            if filled:
                last = unseal(self.chunks[number], Counted)
                parts.append((last.each_period, last.hashes))
            self.chunks[number] = seal(Counted.of(*map(np.concatenate, zip(*parts, strict=True))))
            periods, hashes = periods[new:], hashes[new:]
            self.register.counted += new

    def _review(self, first: int) -> None:
        """Forget each period that has no event in the chunks from `first` on, and lies well before
        their median. So neither stray times nor events in no order close one that is in use."""
        chunks = self._unsealed()
        recent = np.concatenate([own.each_period for n, own in chunks.items() if n >= first])
        held = np.concatenate([own.periods for own in chunks.values()])
        over = np.setdiff1d(held[held < np.median(recent) - self._limit.kept_periods], recent)
        if not len(over):
            return
        register, self._index = self.register, None
        register.forgotten = joined([*register.forgotten, *((n, n) for n in over.tolist())])
        for number, own in chunks.items():
            stays = np.repeat(~within(register.forgotten, own.periods), own.counts)
            if not stays.any():
                del self.chunks[number]
            elif not stays.all():
                self.chunks[number] = seal(Counted.of(own.each_period[stays], own.hashes[stays]))

    def _unsealed(self) -> dict[int, Counted]:
        return {number: unseal(sealed, Counted) for number, sealed in self.chunks.items()}


class Index:
    """A multiset of hashes, as sorted arrays of which each is under half as long as the last."""

    def __init__(self) -> None:
        self._levels: list[Words] = []

    def add(self, hashes: Words) -> None:
        hashes = np.sort(hashes)
        while self._levels and len(self._levels[-1]) <= 2 * len(hashes):
            hashes = np.sort(np.concatenate([self._levels.pop(), hashes]), kind="stable")
        self._levels += [hashes] * bool(len(hashes))

    def count(self, ordered: Words) -> Ints:
        found = np.zeros(len(ordered), np.int64)
        for level in self._levels:
            firsts = np.searchsorted(level, ordered)
            rows = np.flatnonzero(level.take(firsts, mode="clip") == ordered)
            found[rows] += np.searchsorted(level, ordered[rows], "right") - firsts[rows]
        return found


def _count_misplaced(windows: Windows, times: Floats, counts: Counts) -> None:
    found = Counter(counts.misplaced) + Counter(tally(windows.numbers(times[~np.isnan(times)])))
    counts.misplaced = dict(sorted(found.items())[-windows.most_held :])


def _skipping(batch: Batch, unwanted: Bools, cause: SkipCause, counts: Counts) -> Batch:
    counts.skip(cause, int(unwanted.sum()))
    return batch.only(~unwanted)

"""Notices that a stream has changed, and where, from a bounded number of sums over its blocks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import pairwise
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..arrays import Edges, Floats, Ints, slices
from ..clusters import Sums
from ..contract import Column, DriftTest, Estimator
from ..findings import Change
from ..protocols import Steers, TakesOlderReports

FIRST_LENGTH, MOST_BLOCKS, LEAST_BLOCKS = 32, 64, 16
ALLOWANCE = 0.25  # In standard errors of one block, as is the threshold.
THRESHOLD, SLIDING_THRESHOLD = 15.0, 19.0  # Blocks that slide are tested far more often.
STEERING_MARGIN = 3.0  # An estimator that steers moves its own signals.
MOST_CHANGES = 4
FURTHER_CHANGE = 5.0  # In standard errors of the difference between the two sides.
SAME_PLACE = 0.05  # Partitions' changes within this share of the stream are one.


class BlockSums(Struct):
    """A stream's sums in blocks of `length` events, for the tests of drift and dependence.

    The last block is still filling. When there are too many, neighbours merge, so that they span
    the whole stream. For an estimator that forgets, the oldest go once it no longer remembers them.
    """

    blocks: Floats
    """A row has the block's summary, and then its counts of older reports, once there are any."""
    length: int = FIRST_LENGTH
    filled: int = 0
    times: Floats | None = None
    """The time of each block's first event, in seconds since 1970, where events have a time."""

    @classmethod
    def empty(cls) -> BlockSums:
        return cls(np.zeros((0, 0)))

    def add(
        self, estimator: Estimator[Any], columns: Sequence[Column], times: Floats | None = None
    ) -> int:
        """Add events to the blocks, and return how many of them were usable."""
        size = len(columns[0].values)
        return add_to_blocks(estimator, [self], columns, times, [0, size]) if size else 0

    def _make_room(self, test: DriftTest, size: int, times: Floats | None) -> range:
        """Merge or drop blocks, as that many more events will have done.

        Returns where each block then starts among those events. The older ones start before 0.
        """
        held = range(-self.events_from(0), 0, self.length)
        starts = range(held.start, size, self.length)

        def time_of(start: int) -> float:
            if start < 0:
                return float(self._all_times()[held.index(start)])
            return math.nan if times is None else float(times[start])

        while size - starts.start >= MOST_BLOCKS * starts.step:
            spans_the_memory = starts.step * MOST_BLOCKS >= test.memory
            if not spans_the_memory and math.isfinite(test.memory_seconds):
                first, last = (starts[block - 1 : block + 2] for block in (1, MOST_BLOCKS - 2))
                seconds = _median_time(map(time_of, last)) - _median_time(map(time_of, first))
                spans_the_memory = seconds >= test.memory_seconds
            starts = starts[1:] if spans_the_memory else starts[::2]
        if (starts.start, starts.step) != (held.start, held.step):
            kept = [held.index(start) for start in range(starts.start, 0, starts.step)]
            self.blocks = np.add.reduceat(self.blocks, kept) if kept else self.blocks[:0]
            self.times = None if self.times is None else self.times[kept]
        self.length, self.filled = starts.step, (size - starts.start) % starts.step
        return starts

    def _extend(self, summaries: Floats, starts: range, times: Floats | None) -> None:
        """Take the summaries of the blocks that `_make_room` has laid out, and of any events
        before the first new one. Those complete the last block, unless it was dropped."""
        new = starts[len(self.blocks) :]
        if (wider := summaries.shape[1] - self.blocks.shape[1]) > 0:
            self.blocks = _widened(self.blocks, wider)
        elif wider:
            summaries = _widened(summaries, -wider)
        if len(summaries) > len(new) and len(self.blocks):
            self.blocks[-1] += summaries[0]
        if new:
            if times is not None or self.times is not None:
                firsts = np.full(len(new), np.nan) if times is None else times[new[0] :: new.step]
                self.times = np.concatenate([self._all_times(), firsts])
            self.blocks = np.concatenate([self.blocks, summaries[-len(new) :]])

    def as_if_upgraded(self, estimator: Estimator[Any], state: Any) -> BlockSums:
        """The sums to expect, had all the reports been made under today's privatizer."""
        size = estimator.drift_test.size
        if not isinstance(estimator, TakesOlderReports) or self.blocks.shape[1] <= size:
            return self
        sums, older = np.split(self.blocks, [size], axis=1)
        seen = np.flatnonzero(older.any(axis=0))
        gains = older[:, seen] @ estimator.upgrade_gains(state, seen + 1) if len(seen) else 0.0
        return replace(self, blocks=sums + gains)

    def time_at(self, block: int) -> float:
        """A block's time: the median with its neighbours', lest one wrong clock set it."""
        return _median_time(self._all_times()[max(block - 1, 0) : block + 2].tolist())

    def events_from(self, block: int) -> int:
        return (len(self.blocks) - block) * self.length - -self.filled % self.length

    def _all_times(self) -> Floats:
        return np.full(len(self.blocks), np.nan) if self.times is None else self.times

    def for_dependence(self, test: DriftTest) -> Sums:
        """The blocks after those in which the estimator settled, if they have all of its sums."""
        if not len(blocks := self.blocks[self.settled_at(test) :]):
            return Sums.of_rows(np.zeros((0, 1)))
        return Sums.of_rows(blocks[~np.isnan(blocks[:, -1])])

    def settled_at(self, test: DriftTest) -> int:
        full = len(self.blocks) - bool(self.filled)
        return math.ceil(max(test.settling / self.length, test.settling_share * full))


def add_to_blocks(
    estimator: Estimator[Any],
    streams: Sequence[BlockSums],
    columns: Sequence[Column],
    times: Floats | None,
    edges: Edges,
) -> int:
    """Add to each stream its own part of the events, and return how many of all were usable.

    All their blocks are summarised in one call, at the length that they end up with.
    """
    test, layouts, cuts, firsts = estimator.drift_test, [], list[int](), [0]
    for stream, (start, stop) in zip(streams, pairwise(edges), strict=True):
        own_times = None if times is None else times[start:stop]
        starts = stream._make_room(test, stop - start, own_times)
        first_cut = starts.start if starts.start > 0 else starts.start % starts.step or starts.step
        cuts += [start, *range(start + first_cut, stop, starts.step)]
        firsts.append(len(cuts))
        layouts.append((starts, own_times))
    summaries = estimator.summarise_parts(columns, cuts := [*cuts, edges[-1]])
    has_older = isinstance(estimator, TakesOlderReports) and len(estimator.count_older(columns))
    for stream, layout, (first, last) in zip(streams, layouts, pairwise(firsts), strict=True):
        own = summaries[first:last]
        if has_older:
            own = np.hstack([own, _older(estimator, columns, cuts[first : last + 1])])
        stream._extend(own, *layout)
    return int(summaries[:, 0].sum())


def _older(estimator: Estimator[Any], columns: Sequence[Column], edges: Edges) -> Floats:
    assert isinstance(estimator, TakesOlderReports)
    counts = [estimator.count_older([own.rows(rows) for own in columns]) for rows in slices(edges)]
    return np.array([np.pad(own, (0, max(map(len, counts)) - len(own))) for own in counts])


def _widened(rows: Floats, more: int) -> Floats:
    return np.concatenate([rows, np.zeros((len(rows), more))], axis=1)


def _median_time(times: Iterable[float]) -> float:
    return median_low([time for time in times if not math.isnan(time)] or [math.nan])


def most_block_sums_bytes(test: DriftTest) -> int:
    return 8 * MOST_BLOCKS * (test.size + 1)


class Signals(NamedTuple):
    """The series that are watched for drift, in standard errors of one block, and their blocks."""

    values: Floats
    blocks: Ints


def changes(
    estimator: Estimator[Any], streams: Sequence[tuple[BlockSums, int]], zone: tzinfo = UTC
) -> list[Change]:
    """Where the Page-Hinkley test finds a change in any signal of any stream. Each stream
    comes with its number of events, and a change is placed among all of theirs together."""
    test = estimator.drift_test
    signals = [_standardised(test, sums) for sums, _ in streams]
    threshold = SLIDING_THRESHOLD if min(test.memory, test.memory_seconds) < math.inf else THRESHOLD
    threshold += STEERING_MARGIN * isinstance(estimator, Steers)
    threshold += math.log(sum(len(own.values) for own in signals) or 1) / (2 * ALLOWANCE)
    places = []
    for (sums, events), own in zip(streams, signals, strict=True):
        if len(drifting := own.values[page_hinkley(own.values) > threshold]):
            blocks = own.blocks[_splits(drifting)].tolist()
            places += [(1 - sums.events_from(b) / events, sums.time_at(b)) for b in blocks]
    if places and len(streams) > 1:  # A quiet stream's blocks do not age by themselves.
        tested = (sums for sums, _ in streams if len(sums.blocks) >= LEAST_BLOCKS)
        now = np.fmax.reduce([sums.time_at(len(sums.blocks) - 1) for sums in tested])
        places = [place for place in places if not now - place[1] > test.memory_seconds]
    events = sum(events for _, events in streams)
    return [
        Change(
            round(share * events),
            None if math.isnan(time) else datetime.fromtimestamp(time // 1, zone).isoformat(),
        )
        for share, time in _distinct(places, SAME_PLACE * (len(streams) > 1))
    ]


def _splits(signals: Floats) -> list[int]:
    """Binary segmentation: cut where the two sides differ most, and again while they clearly do."""
    ends = [0, signals.shape[1]]
    while len(ends) < MOST_CHANGES + 2:
        gaps = np.zeros(signals.shape)
        for start, stop in pairwise(ends):
            part, before = signals[:, start:stop], np.arange(1, stop - start)
            climbs = np.cumsum(part - part.mean(axis=1, keepdims=True), axis=1)[:, :-1]
            gaps[:, start + 1 : stop] = climbs**2 / (before * (1 - before / (stop - start)))
        best = int(gaps.sum(axis=0).argmax())
        if len(ends) > 2 and gaps[:, best].max() < FURTHER_CHANGE**2:
            break
        ends = sorted([*ends, best])
    # A change within a block cuts on both sides of it.
    return [cut for earlier, cut in pairwise(ends[:-1]) if cut > earlier + 1 or not earlier]


def _distinct(places: list[tuple[float, float]], apart: float) -> list[tuple[float, float]]:
    """The middle one of each run of close places; of the longest runs, if there are many."""
    runs: list[list[tuple[float, float]]] = []
    for place in sorted(places):
        if not runs or place[0] - runs[-1][0][0] > 2 * apart:
            runs.append([])
        runs[-1].append(place)
    longest = sorted(runs, key=len, reverse=True)[:MOST_CHANGES]
    return sorted(run[len(run) // 2] for run in longest)


def _standardised(test: DriftTest, stream: BlockSums) -> Signals:
    numbers = np.arange(stream.settled_at(test), len(stream.blocks) - bool(stream.filled))
    if len(numbers) >= LEAST_BLOCKS:
        numbers = numbers[stream.blocks[numbers, 0] > 0]
    if len(numbers) < LEAST_BLOCKS:
        return Signals(np.zeros((0, 0)), numbers)
    blocks = stream.blocks[numbers]
    counts = blocks[:, :1]
    signals = test.signals(blocks[:, 1:] / counts)
    gaps = (signals - counts[:, 0] @ signals / counts.sum()) * np.sqrt(counts / counts.mean())
    # Steps between neighbours measure the noise, and a lasting change hardly adds to them.
    # The first counts twice, so that a rare event adds as much in the first block as in any other.
    steps = np.diff(gaps, axis=0, prepend=gaps[1:2])
    noise = np.sqrt((steps**2).mean(axis=0) / 2) * (1 + 1 / math.sqrt(len(gaps)))
    varying = noise > 1e-9 * np.abs(signals).max(axis=0)
    return Signals((gaps[:, varying] / noise[varying]).T, numbers)


def page_hinkley(signals: Floats) -> Floats:
    """The furthest that each signal's summed deviations from its running mean have climbed or
    fallen over any stretch, less ALLOWANCE for each step. A signal lies along the last axis."""
    deviations = signals - signals.cumsum(axis=-1) / np.arange(1, signals.shape[-1] + 1)
    sums = np.cumsum([deviations - ALLOWANCE, -deviations - ALLOWANCE], axis=-1)
    return np.asarray((sums - np.minimum.accumulate(sums, axis=-1)).max((0, -1), initial=0.0))

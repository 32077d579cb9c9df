"""Decodes Kafka's record batches whole, which kafka-python would parse one record at a time.

The client still checks each batch's CRC, drops aborted transactions and control records, unpacks
any compression and keeps the position. It only takes each batch for a single record. All use of
its internals is here, so pyproject.toml allows only the minor version that was tested.

The format is at https://kafka.apache.org/documentation/#recordbatch.
"""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from kafka import KafkaConsumer, errors
from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch
from kafka.record.util import decode_varint

from hushstream.operators.arrays import Ints

from .interface import Messages

LONGEST_VARINT = 10


def poll_whole_batches(consumer: KafkaConsumer) -> None:
    """From now on, what this consumer polls from a partition is to be given to `messages_in`."""
    assert consumer._fetcher.PartitionRecords is Fetcher.PartitionRecords
    consumer._fetcher.PartitionRecords = _Fetch


def messages_in(polled: Sequence[tuple[int, Any]]) -> Messages:
    start, records = polled[0][0], [record for _, record in polled]
    if all(type(record.value) is _Batch for record in records):
        try:
            columns = _Columns([record.value for record in records])
        except (IndexError, ValueError):
            raise errors.CorruptRecordError("a record batch is malformed") from None
        rows = range(np.searchsorted(columns.offsets, start), len(columns.offsets))
        return Messages.of(rows, columns.read, len(columns.data))
    # The formats from before Kafka 0.11 are left to the client's parser.
    parsed = (r.value.parsed() if type(r.value) is _Batch else [r] for r in records)
    records = [record for own in parsed for record in own if record.offset >= start]
    size = sum(len(record.value or b"") for record in records)
    return Messages.of(records, lambda name, own: [*map(attrgetter(name), own)], size)


class _Batch(DefaultRecordBatch):  # type: ignore[misc]
    """A batch whose only record has the batch itself as its value."""

    __slots__ = ()

    def __iter__(self) -> Iterator[DefaultRecord]:
        self._maybe_uncompress()
        yield DefaultRecord(len(self._buffer), self.last_offset, -1, 0, None, self, [])

    def __len__(self) -> int:
        return 1

    def data(self) -> memoryview:
        return memoryview(self._buffer)[self._pos :]

    def parsed(self) -> Iterator[DefaultRecord]:
        return iter(self.__next__, None)


class _Batches(NamedTuple):
    """The batches that one fetch has for one partition."""

    records: Any

    def next_batch(self) -> Any:
        batch = self.records.next_batch()
        if type(batch) is DefaultRecordBatch and not batch.is_control_batch:
            batch.__class__ = _Batch
        return batch


class _Taken(list[tuple[int, Any]]):
    """Batches, each with the offset that was asked for, which may lie within it.

    Its length counts their messages, so that `max_poll_records` holds.
    """

    messages = 0

    def __len__(self) -> int:
        return self.messages


class _Fetch(Fetcher.PartitionRecords):  # type: ignore[misc]
    """The client's reader of one partition's fetch, given batches in place of records."""

    def __init__(self, offset: int, partition: Any, records: Any, **settings: Any) -> None:
        super().__init__(offset, partition, _Batches(records), **settings)

    def take(self, most: int) -> _Taken:
        taken = _Taken()
        for record in self.record_iterator:
            taken.append((self.fetch_offset, record))
            taken.messages += getattr(record.value, "records_count", 1)
            if taken.messages >= most:
                break
        else:
            self.drain()
        return taken


class _Columns:
    """Where the parts of each record lie in some batches. A length of -1 stands for null."""

    def __init__(self, batches: Sequence[_Batch]) -> None:
        self.data = b"".join(parts := [batch.data() for batch in batches])
        self._bytes = np.frombuffer(self.data, np.uint8)
        headers = np.array([*map(_HEADER, batches)], np.int64)
        counts, sizes = headers[:, 0], [*map(len, parts)]
        bounds = np.array(_bounds_of_records(self.data, int(counts.sum())))
        if not np.array_equal(bounds[np.cumsum(counts)], np.cumsum(sizes)):
            raise ValueError
        base_offset, first_time, last_time, is_brokers_time = np.repeat(headers[:, 1:].T, counts, 1)

        _, at = self._varints(bounds[:-1])
        time_delta, at = self._varints(at + 1)  # After a byte of attributes.
        offset_delta, at = self._varints(at)
        self.offsets = base_offset + offset_delta
        self._timestamps = np.where(is_brokers_time, last_time, first_time + time_delta)
        self._spans = {}
        for name in ("key", "value"):
            lengths, at = self._spans[name] = self._varints(at)
            at = at + np.maximum(lengths, 0)
        self._header_counts, self._header_starts = self._varints(at)
        if (self._header_starts > bounds[1:]).any() or (self._header_counts < 0).any():
            raise ValueError

    def read(self, name: str, rows: range) -> list[Any]:
        own, data = slice(rows.start, rows.stop), self.data
        if name in ("offset", "timestamp"):
            return [*(self.offsets if name == "offset" else self._timestamps)[own].tolist()]
        if name == "headers":
            counts, starts = self._header_counts[own].tolist(), self._header_starts[own].tolist()
            return [*map(self._headers, counts, starts)] if any(counts) else [[]] * len(counts)
        lengths, starts = (column[own] for column in self._spans[name])
        spans = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        return [data[start:end] if end >= start else None for start, end in spans]

    def _varints(self, places: Ints) -> tuple[Ints, Ints]:
        """The zigzag-coded number at each place, and the place after it."""
        last = self._bytes[places]
        codes, ends = (last & 127).astype(np.uint64), places + 1
        for shift in range(7, 7 * LONGEST_VARINT, 7):
            if not (goes_on := last > 127).any():
                break
            last = self._bytes[ends * goes_on] * goes_on
            codes |= (last & 127).astype(np.uint64) << shift
            ends += goes_on
        return (codes >> 1).view(np.int64) ^ -(codes & 1).view(np.int64), ends

    def _headers(self, count: int, at: int) -> list[tuple[str, bytes | None]]:
        parts: list[Any] = []
        for _ in range(2 * count):
            length, start = decode_varint(self.data, at)
            at = start + max(length, 0)
            parts.append(self.data[start:at] if length >= 0 else None)
        names = (name.decode(errors="replace") for name in parts[::2])
        return [*zip(names, parts[1::2], strict=True)]


_HEADER = attrgetter(
    "records_count", "base_offset", "first_timestamp", "max_timestamp", "timestamp_type"
)


def _bounds_of_records(data: bytes, count: int) -> list[int]:
    """Each record begins with its length, so only this step has to take them one at a time."""
    bounds, at = [0], 0
    for _ in range(count):
        if (low := data[at]) < 128:
            at += 1 + (low >> 1)
        elif (high := data[at + 1]) < 128:
            at += (low >> 1) + (high << 6) - 62  # Less the flag in `low`, and plus these two bytes.
        else:
            at = sum(decode_varint(data, at))
        bounds.append(at)
    return bounds

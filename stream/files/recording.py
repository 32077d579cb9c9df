"""A recording: a topic's messages with their partitions and offsets, as JSON Lines."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, filterfalse, groupby, islice
from typing import IO, Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from ..decoding.batch import DEFAULT_BATCH_SIZE, LONGEST_MESSAGE, Batch, Reason, Rejection
from ..decoding.envelopes import EnvelopeDecoder
from ..decoding.formats import Schema, SchemaId, Schemas
from ..decoding.messages import MessageDecoder, schema_id
from ..errors import InputError
from .json_lines import EXAMPLES, require_fields
from .lines import LineReader
from .reader import bounded_size

T = TypeVar("T")

RECORDING_VERSION = 2  # The first had no schemas.
SIGNATURE = b'{"hushstream_recording":'
LONGEST_LINE = 7 * LONGEST_MESSAGE  # JSON may take six bytes to escape one.
HELD_MESSAGES = 2**18  # To keep partitions abreast. Kafka gives about a megabyte of each in turn.
FIRST_ROUND, ROUND_SHARE = 256, 1 / 32  # In messages, and as a share of those before.


class Opening(Struct):
    """The first line of a recording: the version of its format, and its topic."""

    hushstream_recording: int
    topic: str = ""


class Entry(Struct, omit_defaults=True):
    """One recorded Kafka message: as `text` or `base64`, or just why it was `rejected`."""

    partition: Annotated[int, Meta(ge=0, lt=2**20)]
    offset: int
    timestamp: int
    text: str | None = None
    base64: bytes | None = None
    rejected: Reason | None = None

    @classmethod
    def of(cls, partition: int, offset: int, timestamp: int, content: bytes | Reason) -> Entry:
        if isinstance(content, Reason):
            return cls(partition, offset, timestamp, rejected=content)
        try:
            return cls(partition, offset, timestamp, text=content.decode())
        except UnicodeDecodeError:
            return cls(partition, offset, timestamp, base64=content)

    @property
    def content(self) -> bytes | Reason:
        return self.rejected or self.base64 or (self.text or "").encode()


class SchemaLine(Struct):
    """A registry's schema in a recording, written before the first message that has its id."""

    id: SchemaId
    schema: Schema


class Closing(Struct):
    """The last line of a recording: its count of messages, which shows that it is whole."""

    messages: int


def write_recording(
    file: IO[bytes], topic: str, entries: Iterable[Entry], schemas: Schemas | None = None
) -> int:
    encode, count, written = msgspec.json.Encoder().encode, 0, set[SchemaId]()
    file.write(encode(Opening(RECORDING_VERSION if schemas else 1, topic)) + b"\n")
    for entry in entries:
        number = schema_id(content) if isinstance(content := entry.content, bytes) else None
        if schemas and number is not None and number not in written:
            if schema := schemas(number):
                file.write(encode(SchemaLine(number, schema)) + b"\n")
                written.add(number)
            else:
                entry = replace(entry, text=None, base64=None, rejected=Reason.UNKNOWN_SCHEMA)
        file.write(encode(entry) + b"\n")
        count += 1
    file.write(encode(Closing(count)) + b"\n")
    return count


def _partitions(entries: Iterable[Entry]) -> dict[int, list[Entry]]:
    by_partition = defaultdict(list)
    for entry in entries:
        by_partition[entry.partition].append(entry)
    return by_partition


def _abreast(entries: Iterator[Entry], size: int) -> Iterator[list[Entry]]:
    """Blocks of up to `size`, in growing rounds. Each round has the same share of every partition's
    messages among those that are held. The order does not depend on `size`."""
    done = 0
    while held := _partitions(islice(entries, HELD_MESSAGES)).values():
        start, count = 0, sum(map(len, held))
        while start < count:
            stop = min(count, start + max(FIRST_ROUND, math.ceil(ROUND_SHARE * (done + start))))
            for own in held:
                turn = own[len(own) * start // count : len(own) * stop // count]
                yield from (turn[at : at + size] for at in range(0, len(turn), size))
            start = stop
        done += count


class Recording:
    """Reads a recording of a Kafka topic, in batches of one partition each.

    With `abreast`, partitions take turns, so that each is about as far along as the others.
    """

    def __init__(
        self,
        stream: IO[bytes],
        name: str,
        decoder: Callable[[Schemas | None], MessageDecoder] | EnvelopeDecoder,
        abreast: bool = False,
    ) -> None:
        self.name, self._schemas = name, dict[SchemaId, Schema]()
        self._lines = LineReader(stream, name, LONGEST_LINE)
        opening = self._read(next(self._lines.upcoming()), Opening)
        self._lines.take(1)
        if not 1 <= (version := opening.hushstream_recording) <= RECORDING_VERSION:
            raise InputError(f"{name}: this recording is from a newer hushstream; upgrade it")
        self.topic, schemas = opening.topic, self._schemas.get if version > 1 else None
        self.decoder = decoder if isinstance(decoder, EnvelopeDecoder) else decoder(schemas)
        fields = self.decoder.fields if isinstance(self.decoder, MessageDecoder) else ()
        # Where people are counted, the order across partitions says which event was first.
        self._keeps_order = any(field.kind == "id" for field in fields)
        self._is_abreast = abreast and not self._keeps_order

    def batches(self, size: int) -> Iterator[Batch]:
        examples, blocks = (
            list[bytes](),
            self._entries(size := bounded_size(size, self.decoder.width)),
        )
        for entries in _abreast(chain.from_iterable(blocks), size) if self._is_abreast else blocks:
            for number, own in self._by_partition(entries):
                messages, offsets = [e.content for e in own], [e.offset for e in own]
                source = f"{self.topic}/{number}"
                batch = self.decoder.decode(messages, offsets, source, "offset", number)
                if isinstance(self.decoder, MessageDecoder):
                    self.decoder.bare_times.check(self.name)
                parsed = (messages[place] for place in batch.places()[: EXAMPLES - len(examples)])
                examples += (message for message in parsed if isinstance(message, bytes))
                if len(times := {entry.offset: entry.timestamp for entry in own}) < len(own):
                    raise InputError(f"{self.name}: lines were added to this recording")
                yield batch.stamped([*times.values()])
        if examples:
            require_fields(self.name, self.decoder, examples)

    def messages(self) -> Iterator[bytes | Rejection]:
        for entry in chain.from_iterable(self._entries(DEFAULT_BATCH_SIZE)):
            if isinstance(content := entry.content, Reason):
                yield Rejection(f"{self.topic}/{entry.partition}", "offset", entry.offset, content)
            else:
                yield content

    def partitions(self) -> Iterator[int]:
        for entries in self._entries(DEFAULT_BATCH_SIZE):
            yield from {entry.partition for entry in entries}

    def _by_partition(self, entries: list[Entry]) -> Iterable[tuple[int, list[Entry]]]:
        if self._keeps_order:
            return ((number, [*own]) for number, own in groupby(entries, lambda e: e.partition))
        return _partitions(entries).items()

    def _entries(self, size: int) -> Iterator[list[Entry]]:
        decode, count, closing = msgspec.json.Decoder(Entry).decode, 0, None
        altered = f"{self.name}: lines were added to this recording, or taken from it"
        for lines in self._lines.blocks(size):
            entries = []
            for line in filterfalse(bytes.isspace, lines):
                if closing:
                    raise InputError(altered)
                try:
                    entries.append(decode(line))
                except (ValueError, RecursionError):
                    if line.startswith(b'{"id":'):
                        found = self._read(line, SchemaLine)
                        self._schemas[found.id] = found.schema
                    else:
                        closing = self._read(line, Closing)
            yield entries
            count += len(entries)
        if not closing:
            raise InputError(f"{self.name}: this recording is cut off or damaged")
        if closing.messages != count:
            raise InputError(altered)

    def _read(self, line: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(line, type=kind)
        except (ValueError, RecursionError):
            raise InputError(f"{self.name}: this recording is cut off or damaged") from None

"""JSON objects: one on each line, or all in one array."""

import io
import json
import os
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import IO, NamedTuple

from ..decoding.batch import DEFAULT_BATCH_SIZE, LONGEST_MESSAGE, Batch, Rejection
from ..decoding.envelopes import EnvelopeDecoder
from ..decoding.json_format import parse_leniently
from ..decoding.messages import MessageDecoder
from ..errors import InputError
from .lines import LineReader
from .processes import map_in_processes
from .reader import bounded_size, field_names, missing_columns, sendable

LARGEST_ARRAY = 10**8  # Bytes. It is read whole.
EXAMPLES = 100  # The first messages, which are kept to explain a missing field.
SHORTEST_SPAN = 2**20  # Bytes that a process decodes at a time.


class JsonLines:
    """Reads a JSON Lines file, or a JSON array of objects.

    With `jobs` over 1, the stream must be a plain file, which that many processes share. It
    need not have the `optional` fields.
    """

    def __init__(
        self,
        stream: IO[bytes],
        name: str,
        decoder: MessageDecoder | EnvelopeDecoder,
        is_array: bool = False,
        jobs: int = 1,
        optional: Set[str] = frozenset(),
    ) -> None:
        self._optional, self.has_events = optional, False
        self.name, self.decoder, self._unit = name, decoder, "item" if is_array else "line"
        self.lines = LineReader(_as_lines(stream, name) if is_array else stream, name)
        self._stream, self._jobs, self._examples = stream, jobs, list[bytes]()

    def batches(self, size: int) -> Iterator[Batch]:
        for batch in self.decoded(size):
            if isinstance(self.decoder, MessageDecoder):
                self.decoder.bare_times.check(self.name)
            yield batch
            # The first event settles how times are read, so it comes before any other process.
            if batch.size and not self.has_events and self._jobs > 1:
                yield from self._decoded_in_processes(size)
            self.has_events |= batch.size > 0
        if self.has_events:
            self.require_all_but(self._optional)

    def require_all_but(self, optional: Set[str]) -> None:
        if self.decoder.absent - optional:
            self.decoder.absent -= optional
            require_fields(self.name, self.decoder, self._examples)

    def messages(self) -> Iterator[bytes | Rejection]:
        lines = chain.from_iterable(self.lines.blocks(DEFAULT_BATCH_SIZE))
        for number, line in enumerate(lines, 1):
            if not line.isspace():
                yield sendable(line.rstrip(b"\r\n"), self.name, number)

    def decoded(self, size: int) -> Iterator[Batch]:
        for block in self.lines.blocks(bounded_size(size, self.decoder.width)):
            after = self.lines.lines_taken + 1
            lines: Sequence[bytes] = block
            numbers: Sequence[int] = range(after - len(lines), after)
            if (block.data[block.bounds[:-1]] <= ord(" ")).any():  # Some may be blank.
                numbers = [n for n, line in zip(numbers, lines, strict=True) if not line.isspace()]
                lines = [line for line in lines if not line.isspace()]
            if block.lengths.max(initial=0) > LONGEST_MESSAGE:  # Endings do not count.
                lines = [line.removesuffix(b"\n").removesuffix(b"\r") for line in lines]
            self._examples += lines[: EXAMPLES - len(self._examples)]
            yield self.decoder.decode(lines, numbers, self.name, self._unit)

    def _decoded_in_processes(self, size: int) -> Iterator[Batch]:
        """Decode in other processes while they can. This one reads on, and raises any error."""
        self.lines.rewind()
        position, file = self._stream.tell(), self._stream.fileno()
        spans = _spans(self._stream, max(SHORTEST_SPAN, position * 9 // 10))  # Just under a batch.
        decode = partial(_decode_span, file, self.name, self.decoder, size)
        for part in map_in_processes(decode, spans, self._jobs, file):
            before = self.lines.lines_taken
            for batch in part.batches:
                moved = [r._replace(position=before + r.position) for r in batch.rejections]
                yield replace(batch, rejections=moved)
            self.decoder.absent &= part.absent
            self.lines.lines_taken, position = before + part.line_count, part.end
        self._stream.seek(position)


class DecodedSpan(NamedTuple):
    """The events that another process decoded from one range of a JSON Lines file."""

    batches: list[Batch]
    line_count: int
    end: int
    absent: set[str]


def _spans(stream: IO[bytes], length: int) -> Iterator[range]:
    """Ranges of whole lines, up to the first that would end in a line that is too long."""
    while True:
        start = stream.tell()
        stream.seek(start + length)
        if not stream.readline(LONGEST_MESSAGE).endswith(b"\n"):
            return
        yield range(start, stream.tell())


def _decode_span(
    file: int, name: str, decoder: MessageDecoder | EnvelopeDecoder, size: int, span: range
) -> DecodedSpan:
    reader = JsonLines(io.BytesIO(os.pread(file, len(span), span.start)), name, decoder)
    batches = list(reader.decoded(size))
    return DecodedSpan(batches, reader.lines.lines_taken, span.stop, decoder.absent)


def require_fields(
    name: str, decoder: MessageDecoder | EnvelopeDecoder, examples: list[bytes]
) -> None:
    """Refuse a file in which no message had some field."""
    if isinstance(decoder, MessageDecoder) and decoder.absent:
        needed, first = field_names(decoder.fields), parse_leniently(examples[0])
        unread = [key for key in first if key not in needed] if isinstance(first, dict) else []
        decoder.check_envelope(name, examples)
        raise missing_columns(name, [field for field in needed if field in decoder.absent], unread)


def _as_lines(stream: IO[bytes], name: str) -> IO[bytes]:
    if len(text := stream.read(LARGEST_ARRAY + 1)) > LARGEST_ARRAY:
        raise InputError(f"{name}: a JSON array may have 100 MB; write one object on each line")
    try:
        lines = [json.dumps(item, separators=(",", ":")) for item in json.loads(text)]
    except (ValueError, RecursionError) as error:
        place = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"{name}: this JSON array is cut off or malformed{place}") from None
    return io.BytesIO("\n".join(lines).encode())

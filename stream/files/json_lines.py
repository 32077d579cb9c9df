"""JSON objects: one on each line, or all in one array."""

import io
import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import IO, NamedTuple

from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch, Rejection
from ..decoding.envelopes import EnvelopeDecoder
from ..decoding.json_format import parse_leniently
from ..decoding.messages import MessageDecoder
from ..errors import InputError
from .processes import map_in_processes
from .reader import Lines, field_names, in_chunks, missing_columns, sendable

LARGEST_ARRAY = 10**8  # Bytes. It is read whole.


class Chunk(NamedTuple):
    first_number: int
    lines: list[bytes]


class JsonLines:
    """The lines are decoded in this process, or in `jobs` others."""

    def __init__(
        self,
        stream: IO[bytes],
        name: str,
        decoder: MessageDecoder | EnvelopeDecoder,
        is_array: bool = False,
        jobs: int = 1,
    ) -> None:
        self.name, self.decoder, self._unit = name, decoder, "item" if is_array else "line"
        self.lines, self._jobs = Lines(_as_lines(stream, name) if is_array else stream, name), jobs

    def batches(self, size: int) -> Iterator[Batch]:
        decode = partial(_decode, self.decoder, self.name, self._unit)
        chunks, first_line = self._chunks(size), b""
        # The first event settles how times are read, so it comes before any other process.
        for chunk in chunks:
            first_line = first_line or next(filter(bytes.strip, chunk.lines), b"")
            yield (batch := decode(chunk)[0])
            if batch.size:
                break
        else:
            return
        jobs = self._jobs
        for batch, absent in (
            map_in_processes(decode, chunks, jobs) if jobs > 1 else map(decode, chunks)
        ):
            self.decoder.absent &= absent
            yield batch
        require_fields(self.name, self.decoder, first_line)

    def messages(self) -> Iterator[bytes | Rejection]:
        lines = chain.from_iterable(iter(partial(self.lines.take, DEFAULT_BATCH_SIZE), []))
        for number, line in enumerate(lines, 1):
            if not line.isspace():
                yield sendable(line.rstrip(b"\r\n"), self.name, number)

    def _chunks(self, size: int) -> Iterator[Chunk]:
        number = 1
        for lines in in_chunks(self.lines.take, size, self.decoder.width, self.lines):
            yield Chunk(number, lines)
            number += len(lines)


def _decode(
    decoder: MessageDecoder | EnvelopeDecoder, name: str, unit: str, chunk: Chunk
) -> tuple[Batch, set[str]]:
    """With the fields that this decoder has yet to see."""
    lines = chunk.lines
    numbers: Sequence[int] = range(chunk.first_number, chunk.first_number + len(lines))
    if any(map(bytes.isspace, lines)):
        numbers = [n for n, line in zip(numbers, lines, strict=True) if not line.isspace()]
        lines = [line for line in lines if not line.isspace()]
    return decoder.decode(lines, numbers, name, unit), decoder.absent


def require_fields(name: str, decoder: MessageDecoder | EnvelopeDecoder, example: bytes) -> None:
    """Refuse a file in which no message had some field."""
    if isinstance(decoder, MessageDecoder) and decoder.absent:
        needed, first = field_names(decoder.fields), parse_leniently(example)
        unread = [key for key in first if key not in needed] if isinstance(first, dict) else []
        if {"hushstream", "reports"} <= set(unread):
            raise InputError(f"{name}: these are reports, not events; use --privatized")
        if {"op", "after"} <= set(unread) and not decoder.envelope:
            raise InputError(f'{name}: these are change events; set [input] envelope = "debezium"')
        raise missing_columns(name, [field for field in needed if field in decoder.absent], unread)


def _as_lines(stream: IO[bytes], name: str) -> IO[bytes]:
    if len(text := stream.read(LARGEST_ARRAY + 1)) > LARGEST_ARRAY:
        raise InputError(f"{name}: a JSON array may have 100 MB; write one object on each line")
    try:
        lines = [json.dumps(item, separators=(",", ":")) for item in json.loads(text)]
    except (ValueError, RecursionError) as error:
        place = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"{name}: this JSON array is cut off or malformed{place}") from None
    return io.BufferedReader(io.BytesIO("\n".join(lines).encode()))

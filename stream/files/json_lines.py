"""JSON Lines: one object on each line."""

from collections.abc import Iterator, Sequence
from typing import IO

from hushstream.operators.contract import Field

from ..decoding.batch import Batch, Rejection
from ..decoding.messages import MessageDecoder, parse_leniently
from .reader import field_names, in_chunks, missing_columns, numbered_lines, sendable


class JsonLines:
    def __init__(self, stream: IO[bytes], name: str, fields: Sequence[Field]) -> None:
        self.name, self.fields = name, fields
        self.lines = (
            (number, line.rstrip(b"\r\n"))
            for number, line in numbered_lines(stream, name)
            if not line.isspace()
        )

    def batches(self, size: int) -> Iterator[Batch]:
        decoder = MessageDecoder(self.fields)
        first_line, parsed = b"", 0
        for lines in in_chunks(self.lines, size, sum(field.length or 1 for field in self.fields)):
            batch = decoder.decode(lines, self.name, "line")
            first_line, parsed = first_line or lines[0][1], parsed + batch.size
            yield batch
        needed = field_names(self.fields)
        if parsed and (absent := [name for name in needed if name in decoder.absent]):
            first = parse_leniently(first_line)
            unread = [key for key in first if key not in needed] if isinstance(first, dict) else []
            raise missing_columns(self.name, absent, unread)

    def messages(self) -> Iterator[bytes | Rejection]:
        return (sendable(line, self.name, number) for number, line in self.lines)

"""JSON Lines: one object on each line."""

from collections.abc import Iterator, Sequence
from typing import IO

from hushstream.operators.contract import Field
from hushstream.operators.errors import nearest

from ..decoding.batch import LONGEST_MESSAGE, Batch, Reason, Rejection
from ..decoding.messages import MessageDecoder, parse_leniently
from .reader import field_names, in_chunks, missing_columns, numbered_lines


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
        first_line = b""
        for lines in in_chunks(self.lines, size, len(self.fields)):
            first_line = first_line or lines[0][1]
            yield decoder.decode(lines, self.name, "line")
        # Events may lack a field, but one that all lack beside a near spelling is a slip.
        first, needed = parse_leniently(first_line), field_names(self.fields)
        unread = [key for key in first if key not in needed] if isinstance(first, dict) else []
        if slips := [name for name in needed if name in decoder.absent and nearest(name, unread)]:
            raise missing_columns(self.name, slips, unread)

    def messages(self) -> Iterator[bytes | Rejection]:
        for number, line in self.lines:
            too_long = len(line) > LONGEST_MESSAGE
            yield Rejection(self.name, "line", number, Reason.TOO_LONG) if too_long else line

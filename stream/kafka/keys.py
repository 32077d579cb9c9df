"""Gives each message the id of its person as its key."""

from collections.abc import Iterator
from itertools import islice

from hushstream.operators.contract import Field

from ..decoding.formats import Schemas
from ..decoding.messages import MessageDecoder
from ..pipeline.sections import InputSection
from .producer import Keyed


def keyed(
    messages: Iterator[bytes],
    person: Field,
    settings: InputSection,
    schemas: Schemas | None,
    at_once: int,
) -> Iterator[bytes | Keyed]:
    """One that names no person stays as it is."""
    text = Field(person.name, "label", is_id=True)
    decoder = MessageDecoder([person, text], settings, schemas)
    while block := [*islice(messages, at_once)]:
        batch = decoder.decode(block, range(len(block)), "", "")
        rows = {place: row for row, place in enumerate(batch.places().tolist())}
        ids, texts = batch.columns[person], batch.columns[text].tolist()
        for place, message in enumerate(block):
            row = rows.get(place)
            is_named = row is not None and ids[row, 0] > 0
            yield Keyed(message, texts[row].encode(), ids[row][None]) if is_named else message

"""A token is any text as a few floats: a hash of it, and then its first bytes, to name it by."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .arrays import Floats

BYTES_PER_FLOAT, NAME_FLOATS = 6, 4
TOKEN_WIDTH, LONGEST_NAME = 1 + NAME_FLOATS, BYTES_PER_FLOAT * NAME_FLOATS
CUT = 0xFF  # The last byte of a name that was too long. It is no part of any UTF-8.
LISTS = (list, tuple, np.ndarray)


class Items(float):
    """The tokens of a list, which stand in place of the hash in a column of objects.

    As a number it is a hash of the whole, and negative if some of that could not be used.
    """

    tokens: Floats


def with_lists(
    rows: Floats,
    lists: Mapping[int, Sequence[str | None]],
    tokens_of: Callable[[list[str]], Floats],
) -> Floats:
    """Some tokens, with `Items` in the rows that are lists. None is an item that is unusable."""
    distinct = [[*filter(None, dict.fromkeys(texts))] for texts in lists.values()]
    tokens, rows, start = (
        tokens_of([t for texts in distinct for t in texts]),
        rows.astype(object),
        0,
    )
    for (row, texts), own in zip(lists.items(), distinct, strict=True):
        rows[row, 0] = items = Items(-rows[row, 0] if None in texts else rows[row, 0])
        items.tokens, start = tokens[start : start + len(own)], start + len(own)
    return rows


def token_name(floats: Floats) -> str:
    """The text that names a token, from the floats that follow its hash."""
    name = floats.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :BYTES_PER_FLOAT].tobytes()
    return name.replace(b"\0", b"").decode(errors="ignore") + "…" * (name[-1] == CUT)

"""A token is any text as a few floats: a hash of it, and then its first bytes, to name it by."""

import numpy as np

from .arrays import Floats

BYTES_PER_FLOAT, NAME_FLOATS = 6, 4
TOKEN_WIDTH, LONGEST_NAME = 1 + NAME_FLOATS, BYTES_PER_FLOAT * NAME_FLOATS
CUT = 0xFF  # The last byte of a name that was too long. It is no part of any UTF-8.


def token_name(floats: Floats) -> str:
    """The text that names a token, from the floats that follow its hash."""
    name = floats.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :BYTES_PER_FLOAT].tobytes()
    return name.replace(b"\0", b"").decode(errors="ignore") + "…" * (name[-1] == CUT)

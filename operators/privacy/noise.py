"""The only source of privacy noise: AES-256 in counter mode, addressed by event ordinal."""

from __future__ import annotations

import hashlib
import os
import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from ..arrays import Words

WORDS_PER_BLOCK = 2


class Noise:
    """The random 64-bit words of one privatizer on one partition.

    The same noise on two different values would show their difference. So the key is never
    stored, and is drawn anew in a forked process, in a copy, and whenever an ordinal comes round
    again. A `seed` gives all of that up, to make experiments repeatable.
    """

    def __init__(self, seed: int | None = None, stream: str = "") -> None:
        self._seed = seed
        self._stream = stream
        self._next_ordinal = 0
        self._draw_key()

    def words(self, first_ordinal: int, events: int) -> Words:
        """One word for each of `events` events, starting at `first_ordinal`."""
        if first_ordinal < self._next_ordinal or os.getpid() != self._process:
            self._draw_key()
        self._next_ordinal = first_ordinal + events
        block, offset = divmod(first_ordinal, WORDS_PER_BLOCK)
        cipher = Cipher(algorithms.AES(self._key), modes.CTR(block.to_bytes(16, "big")))
        keystream = cipher.encryptor().update(bytes(8 * (offset + events)))
        return np.frombuffer(keystream, dtype="<u8")[offset:]

    def _draw_key(self) -> None:
        if self._seed is None:
            self._key = secrets.token_bytes(32)
        else:
            self._key = hashlib.sha256(f"{self._seed}/{self._stream}".encode()).digest()
        self._process = os.getpid()

    def __reduce__(self) -> tuple[type[Noise], tuple[int | None, str]]:
        return Noise, (self._seed, self._stream)

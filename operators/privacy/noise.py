"""The only source of privacy noise: AES-256 in counter mode, addressed by event ordinal."""

from __future__ import annotations

import hashlib
import os
import secrets
from functools import cache
from itertools import count

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from ..arrays import Words
from ..draws import Draws

WORDS_PER_BLOCK = 2


class Noise:
    """The randomness of one privatizer on one partition.

    The same noise on two different values would show their difference. So the key is never
    stored, and is drawn anew in a forked process, in a copy, and whenever an ordinal comes round
    again. A `seed` gives all of that up, to make experiments repeatable.
    """

    def __init__(self, seed: int | None = None, stream: str = "") -> None:
        self._seed = seed
        self._stream = stream
        self._next_ordinal = 0
        self._draw_key()

    def draws(self, first_ordinal: int, events: int) -> Draws:
        """The draws of these events. In each choice's lane of the counter, their place is fixed."""
        if first_ordinal < self._next_ordinal or os.getpid() != self._process:
            self._draw_key()
        self._next_ordinal = first_ordinal + events
        key, lanes = algorithms.AES(self._key), count()

        def words(width: int) -> Words:
            block, offset = divmod(first_ordinal * width, WORDS_PER_BLOCK)
            counter = next(lanes).to_bytes(2) + width.to_bytes(4) + block.to_bytes(10)
            encryptor = Cipher(key, modes.CTR(counter)).encryptor()
            length = 8 * (offset + events * width)
            # The cipher asks for room for one more block.
            keystream = np.empty(length + 8 * WORDS_PER_BLOCK, np.uint8)
            encryptor.update_into(_zeros(length.bit_length())[:length], keystream.data)
            return keystream[8 * offset : length].view("<u8").reshape(events, width)

        return Draws(words)

    def _draw_key(self) -> None:
        if self._seed is None:
            self._key = secrets.token_bytes(32)
        else:
            self._key = hashlib.sha256(f"{self._seed}/{self._stream}".encode()).digest()
        self._process = os.getpid()

    def __reduce__(self) -> tuple[type[Noise], tuple[int | None, str]]:
        return Noise, (self._seed, self._stream)


@cache
def _zeros(bits: int) -> memoryview:
    """Zeros to encrypt into the keystream. New ones would cost as much as encrypting them."""
    return memoryview(bytes(2**bits))

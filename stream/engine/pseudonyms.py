"""The keyed hashes that stand for people, where the service applies [privacy] person."""

import hashlib
import os
import secrets

import msgspec
import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from hushstream.operators.arrays import Floats, Ints, Words

from ..errors import HushstreamError

SECRET_VARIABLE = "HUSHSTREAM_PERSON_SECRET"
SHORTEST_SECRET = 32


def new_salt(seed: int | None) -> bytes:
    return secrets.token_bytes(32) if seed is None else hashlib.sha256(b"%d" % seed).digest()


class Pseudonyms:
    """Hashes ids with AES-256, under a key made from a salt and the environment's secret.

    The salt is saved with the state, so that a restart knows the same people. The secret is not.
    """

    def __init__(self, salt: bytes) -> None:
        secret = os.environ.get(SECRET_VARIABLE, "").strip()
        if 0 < len(secret) < SHORTEST_SECRET:
            raise HushstreamError(
                f"{SECRET_VARIABLE} needs at least {SHORTEST_SECRET} random characters, "
                "as `openssl rand -hex 32` gives"
            )
        self._key = hashlib.blake2b(os.fsencode(secret), key=salt, digest_size=32).digest()

    def check(self, settings: object) -> bytes:
        """A hash of the settings that also changes with the key."""
        encoded = msgspec.json.encode(settings, order="sorted")
        return hashlib.blake2b(encoded, key=self._key, digest_size=16).digest()

    def of(self, ids: Floats, periods: Ints) -> tuple[Words, Words]:
        """Each person's hash for that period, and an unrelated one for all periods."""
        parts = ids.astype(np.uint64).T
        hidden, lasting = self._encrypted(parts[0], parts[1] << np.uint64(32) | parts[2])
        return self._encrypted(hidden, periods.astype(np.uint64))[0], lasting

    def _encrypted(self, *halves: Words) -> Words:
        blocks = np.column_stack(halves).astype("<u8").tobytes()
        encryptor = Cipher(algorithms.AES(self._key), modes.ECB()).encryptor()
        return np.frombuffer(encryptor.update(blocks), "<u8").reshape(-1, 2).T

"""Reads a person's or a unit's id as a row of hashes, so that its text goes no further.

The hashes have no key, so they are never stored. Two are those by which Kafka's producers choose a
partition, and the three together tell any two ids apart.
"""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hushstream.operators.arrays import Floats, Ints
from hushstream.operators.optimizers.compiled.compiling import compiled

from .tokens import buffers_of, tokens_of

LOW = 0xFFFFFFFF
CRC_TABLE = np.array([zlib.crc32(bytes([byte]), LOW) ^ LOW for byte in range(256)], np.int64)
MURMUR_SEED, MURMUR_FACTOR = 0x9747B28C, 0x5BD1E995


def read_ids(texts: Any, spelling: Callable[[bytes], str]) -> Floats:
    """From an Arrow array with no nulls. `spelling` gives a text's usual spelling."""
    texts = texts if pa.types.is_large_binary(texts.type) else texts.cast(pa.large_string())
    tokens, is_odd = tokens_of(texts := texts.cast(pa.large_binary()), False)
    if is_odd.any():
        usual = [spelling(text).encode() for text in texts.filter(is_odd).to_pylist()]
        texts = pc.replace_with_mask(texts, pa.array(is_odd), pa.array(usual, pa.large_binary()))
        tokens, _ = tokens_of(texts, False)
    ids = np.repeat(tokens[:, :1], 3, axis=1)
    if len(ids):
        _fill(*buffers_of(texts), CRC_TABLE, ids)
    return ids


@compiled
def _fill(starts: Ints, data: NDArray[np.uint8], crc_table: Ints, ids: Floats) -> None:
    """Write each text's murmur2, as Kafka's Java client has it, and its CRC-32."""
    for row in range(len(ids)):
        first, end = starts[row], starts[row + 1]
        if first == end:
            continue
        murmur, crc, word = MURMUR_SEED ^ (end - first), LOW, 0
        for at in range(end - first):
            byte: Any = np.int64(data[first + at])
            crc = crc_table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
            word |= byte << (8 * (at % 4))
            if at % 4 == 3:
                word = word * MURMUR_FACTOR & LOW
                word = (word ^ (word >> 24)) * MURMUR_FACTOR & LOW
                murmur, word = (murmur * MURMUR_FACTOR & LOW) ^ word, 0
        if (end - first) % 4:
            murmur = (murmur ^ word) * MURMUR_FACTOR & LOW
        murmur = (murmur ^ (murmur >> 13)) * MURMUR_FACTOR & LOW
        ids[row, 1], ids[row, 2] = (murmur ^ (murmur >> 15)) & (LOW >> 1), crc ^ LOW

"""The partition to which a producer sends a message whose key is a person's id."""

import numpy as np
from msgspec import Struct

from hushstream.operators.arrays import Floats, Ints

from ..pipeline.sections import Partitioner

HASH_PLACES = {"murmur2": 1, "crc32": 2}  # In an id's row (decoding/ids.py).


class Homes(Struct, frozen=True):
    """How people are dealt to a topic's partitions. Only in their home do their events count."""

    partitioner: Partitioner
    partitions: int

    def of(self, ids: Floats) -> Ints:
        return ids[:, HASH_PLACES[self.partitioner]].astype(np.int64) % self.partitions

"""Chooses the hashed features whose names a sparse fit keeps."""

import numpy as np

from ...arrays import Floats, Ints, Words
from .compiling import compiled


@compiled
def elect(
    hashes: Words, sizes: Floats, shift: int, holders: Words, standing: Floats, won_by: Ints
) -> None:
    """Choose the features whose names are kept.

    Each place among the `holders` goes to the heaviest slot that maps to it, and within that slot
    to the commonest feature, by Boyer and Moore's majority vote. `standing` has the holder's size
    and votes. `won_by` is filled with the entries that took a place.
    """
    for at in range(len(hashes)):
        own = hashes[at]
        if own == 0 or sizes[at] < 0:
            continue
        slot = own >> np.uint64(shift)
        place = np.int64(slot) & (len(holders) - 1)
        if holders[place] >> np.uint64(shift) == slot and holders[place] != 0:
            standing[place, 0] = sizes[at]
            standing[place, 1] += 1 if holders[place] == own else -1
            if standing[place, 1] > 0:
                continue
        elif sizes[at] <= standing[place, 0]:
            continue
        holders[place], standing[place, 0], standing[place, 1], won_by[place] = (
            own,
            sizes[at],
            1,
            at,
        )

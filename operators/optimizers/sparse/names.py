"""The names of a sparse fit's heaviest hashed features, for which their slots have no room."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ...arrays import Floats, Ints, Words
from ...encoders.hashed import LONGEST_CROSS, Entries, Hashed
from ...tokens import NAME_FLOATS

MOST_NAMES = 2**13


class Names(Struct):
    """A table of named features. Many slots share each of its places, and the heaviest holds it."""

    holders: Words
    standing: Floats
    terms: Ints
    floats: Floats

    @classmethod
    def empty(cls, bits: int) -> Names:
        size = min(MOST_NAMES, 1 << bits)
        holders, floats = np.zeros(size, np.uint64), np.zeros((size, LONGEST_CROSS * NAME_FLOATS))
        return cls(holders, np.full((size, 2), -1.0), np.zeros(size, np.int64), floats)

    @staticmethod
    def most_bytes(bits: int) -> int:
        return min(MOST_NAMES, 1 << bits) * 8 * (4 + LONGEST_CROSS * NAME_FLOATS)

    def update(self, entries: Entries, sizes: Floats, bits: int) -> None:
        """Name those of these entries that win a place, by the sizes of their weights."""
        from ..compiled.sparse_names import elect

        won_by = np.full(len(self.holders), -1)
        elect(entries.hashes.ravel(), sizes, 64 - bits, self.holders, self.standing, won_by)
        self.terms[won], floats = entries.named(won_by[won := won_by >= 0])
        self.floats[won] = floats.reshape(-1, self.floats.shape[1])

    def migrate(self, old: Hashed, new: Hashed) -> Ints:
        """Renumber the terms, and forget those that have gone. Returns their features' slots."""
        terms = [*new.terms]
        renumbered = [terms.index(term) if term in terms else -1 for term in old.terms]
        places = np.array(renumbered)[self.terms]
        gone = (places < 0) & (self.holders != 0)
        slots: Ints = (self.holders[gone] >> np.uint64(64 - new.bits)).astype(np.int64)
        self.terms, self.holders[gone], self.standing[gone] = places.clip(0), 0, -1.0
        return slots


def name_of(slot: int, tables: Sequence[Names], hashed: Hashed) -> str:
    """The name of a hashed slot's heaviest feature in any partition's table, or else its number."""
    place, shift = slot % len(tables[0].holders), 64 - hashed.bits
    kept = [
        table for table in tables if (own := int(table.holders[place])) and own >> shift == slot
    ]
    if not kept:
        return f"slot {slot}"
    names = max(kept, key=lambda names: names.standing[place, 1])
    return hashed.name(int(names.terms[place]), names.floats[place])


def compile_kernel() -> None:
    from ..compiled.sparse_names import elect

    names = Names.empty(0)
    elect(names.holders, np.ones(1), 1, names.holders, names.standing, names.terms)

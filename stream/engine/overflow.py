"""Finds, among the groups that had no room, those that turn out large."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

import numpy as np
from msgspec import Struct, field

from hushstream.operators.arrays import Ints

from ..pipeline.slicing.groups import Group

FEWEST_EVENTS = 8
# A group must be this many times as large as one that has a place, so equals never swap.
MARGIN = 2
FEWEST_COUNTERS, MOST_COUNTERS = 256, 4096


class Overflow(Struct):
    """One window's counts of the groups that found no room, by which the large ones get a place."""

    counts: dict[int, int] = field(default_factory=dict)
    """Misra and Gries's summary: by a hash of the group, at least how many events it has had."""
    threshold: int = FEWEST_EVENTS
    """The count at which a group is compared with those that have a place."""
    dropped: int = 0
    """The events of groups that lost their place."""

    def count(self, rows: Mapping[Group, Ints], limit: int) -> tuple[Group, int] | None:
        """Count the events in their order, up to the first whose group has reached the threshold.
        Returns that group and row."""
        groups, keys = list(rows), list(map(_key, rows))
        everyone = np.concatenate([*rows.values()])
        order = np.argsort(everyone)
        owners = np.repeat(np.arange(len(groups)), [len(own) for own in rows.values()])[order]
        counts, most = self.counts, min(max(2 * limit, FEWEST_COUNTERS), MOST_COUNTERS)
        for owner, row in zip(owners.tolist(), everyone[order].tolist(), strict=True):
            if (count := counts.get(key := keys[owner], 0)) >= self.threshold:
                return groups[owner], row
            if count or len(counts) < most:
                counts[key] = count + 1
            else:
                counts = self.counts = {k: n - 1 for k, n in counts.items() if n > 1}
        return None

    def admits(self, group: Group, smallest: int) -> bool:
        """`smallest` is the size of the least of the groups that are shown."""
        if (count := self.counts[_key(group)]) >= MARGIN * smallest:
            return True
        self.threshold = max(MARGIN * smallest, count + 1 + count // 4)
        return False

    def take(self, group: Group) -> int:
        """The events that it has missed, which are taken to be at least one."""
        return self.counts.pop(_key(group), 1)


def _key(group: Group) -> int:
    return int.from_bytes(hashlib.blake2b(repr(group).encode(), digest_size=4).digest())

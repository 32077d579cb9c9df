"""At least how many people are behind some events, for [input] min_group_size.

Each event sets one bit of a small map, by a hash of its sender. A person always sets the same bit,
so the set bits never outnumber the people, and partitions merge by a logical or.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from hushstream.operators.arrays import Bools, Floats, Ints
from hushstream.operators.clusters import BUCKETS

from ..decoding.batch import Batch
from ..pipeline import Pipeline
from ..pipeline.sizes import headcount_bits


class Bitmap(Struct, frozen=True):
    """The bits that some events have set, and how many events those were."""

    bits: bytes
    events: int

    @classmethod
    def of(cls, counts: Floats | Ints) -> Bitmap:
        return cls(np.packbits(counts > 0).tobytes(), int(counts.sum()))

    @property
    def people(self) -> int:
        return int.from_bytes(self.bits).bit_count()

    def __or__(self, other: Bitmap) -> Bitmap:
        bits = int.from_bytes(self.bits) | int.from_bytes(other.bits)
        return Bitmap(bits.to_bytes(len(self.bits)), self.events + other.events)


Headcount = dict[str, Bitmap]
"""By the kind of hash. One person may be in several, so they are never added up."""


class Marks(NamedTuple):
    """Each event's bit in a map of this size, or NaN."""

    places: Floats
    size: int


def marks_of(pipeline: Pipeline, batch: Batch) -> dict[str, Marks]:
    """By the finest kinds of hash that the events have."""
    size, unit = headcount_bits(pipeline), pipeline.slicing.unit
    if not size:
        return {}
    if batch.pseudonyms is not None:
        return {f"person/{size}": Marks((batch.pseudonyms % size).astype(np.float64), size)}
    if pipeline.unit_ids and (ids := batch.columns.get(pipeline.unit_ids)) is not None:
        return {f"unit/{pipeline.unit_ids.name}/{size}": Marks(ids[:, 1] % size, size)}
    marks = {} if batch.cohorts is None else {"cohort": Marks(batch.cohorts, BUCKETS)}
    if unit and unit in batch.columns:
        marks[f"bucket/{unit.name}"] = Marks(batch.columns[unit], BUCKETS)
    return marks


def counted(earlier: Headcount, marks: Mapping[str, Marks], rows: Bools | slice) -> Headcount:
    """With these rows of the events too."""
    new = {}
    for kind, (places, size) in marks.items():
        if len(known := places[rows][~np.isnan(places[rows])]):
            new[kind] = Bitmap.of(np.bincount(known.astype(np.int64), minlength=size))
    return merged([earlier, new])


def merged(headcounts: Iterable[Headcount]) -> Headcount:
    total: Headcount = {}
    for headcount in headcounts:
        total |= {
            kind: total[kind] | own if kind in total else own for kind, own in headcount.items()
        }
    return dict(sorted(total.items()))


def fewest_people(
    pipeline: Pipeline,
    headcounts: Sequence[Headcount],
    events: int,
    limited: int,
    window: int | None,
) -> int:
    """Behind some `events` of one window, of which at least `limited` were under the limit."""
    bitmaps = merged(headcounts).values()
    people = max((bitmap.people for bitmap in bitmaps), default=0)
    if not (pipeline.limit.person or pipeline.slicing.unit):
        # An event that has no mark is a person, unless a limit says how many one may have sent.
        people += max(0, events - max(limited, sum(bitmap.events for bitmap in bitmaps)))
    most = pipeline.limit.most_reports(pipeline.slicing.windows, window)
    people = max(people, math.ceil(limited / most))
    if most < math.inf and limited >= events:
        return people
    # A full map can count no further. That takes about five times as many people as it has bits.
    return max([people, *(own.events for own in bitmaps if own.people == 8 * len(own.bits))])

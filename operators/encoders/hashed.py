"""The hashed encoder: a feature for every value of some fields, and for their combinations."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta

from ..arrays import Floats, Words
from ..contract import Column, Context, Field, Settings, Transform, Wiring
from ..errors import SettingError, refuse_repeats
from ..tokens import NAME_FLOATS, TOKEN_WIDTH, token_name

LONGEST_CROSS = 3
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

Crossed = Annotated[tuple[str, ...], Meta(min_length=2, max_length=LONGEST_CROSS)]


class HashedSettings(Settings, frozen=True, tag="hashed"):
    """The keys of a `hashed` operator."""

    inputs: Annotated[tuple[str, ...], Meta(max_length=500)] = ()
    crosses: Annotated[tuple[Crossed, ...], Meta(max_length=500)] = ()
    bits: Annotated[int, Meta(ge=4, le=24)] = 20

    def build(self, wiring: Wiring) -> Hashed:
        refuse_repeats("inputs", self.inputs)
        refuse_repeats("crosses", [" & ".join(sorted(cross)) for cross in self.crosses])
        if not (terms := [*((name,) for name in self.inputs), *self.crosses]):
            raise SettingError("inputs", "is missing")
        names, case = dict.fromkeys(name for term in terms for name in term), wiring.ignore_case
        fields = (Field(name, "token", default=0.0, ignore_case=case) for name in names)
        return Hashed([wiring.field("inputs", field) for field in fields], terms, self.bits)


class Hashed(Transform):
    """Encodes the values of fields, and of their crosses, as hashed features of a sparse fit.

    Its column is its fields' tokens, side by side. A *term* is a field or a cross, and gives an
    event one feature, or none if a value is missing.
    """

    is_sparse = True

    def __init__(self, fields: list[Field], terms: Sequence[tuple[str, ...]], bits: int) -> None:
        self.inputs, self.terms, self.bits = tuple(fields), terms, bits
        starts = {field.name: TOKEN_WIDTH * place for place, field in enumerate(fields)}
        self._starts = [[starts[name] for name in term] for term in terms]
        digests = (hashlib.sha256("\0".join(term).encode()).digest() for term in terms)
        self._seeds = [np.uint64(int.from_bytes(digest[:8])) for digest in digests]
        padded = np.array([(own * LONGEST_CROSS)[:LONGEST_CROSS] for own in self._starts])
        self.name_columns = (padded[..., None] + 1 + np.arange(NAME_FLOATS)).reshape(len(terms), -1)
        """For each term, the columns that `name` needs."""

    @property
    def width(self) -> int:
        return TOKEN_WIDTH * len(self.inputs)

    def describe(self) -> str:
        return f"{len(self.terms)} fields and crosses, hashed to {2**self.bits:,} features"

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        return Column(np.hstack([column.values for column in columns]))

    def hashes(self, tokens: Floats) -> Words:
        """Each event's hash for each term, or 0 if it lacks that. The high bits are the best."""
        own = tokens[:, ::TOKEN_WIDTH].T.astype(np.int64, order="C").view(np.uint64)
        hashes = np.empty((len(self.terms), len(tokens)), np.uint64)
        for row, seed, starts in zip(hashes, self._seeds, self._starts, strict=True):
            mixed, parts = seed, own[np.floor_divide(starts, TOKEN_WIDTH)]
            for part in parts:
                mixed = (mixed ^ (mixed >> np.uint64(29)) ^ part) * MULTIPLIER
            row[:] = mixed * parts.all(axis=0)
        return np.ascontiguousarray(hashes.T)

    def name(self, term: int, name_floats: Floats) -> str:
        values = map(token_name, name_floats.reshape(LONGEST_CROSS, NAME_FLOATS))
        return " & ".join(map("{}={}".format, self.terms[term], values))

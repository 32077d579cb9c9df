"""The hashed encoder: a feature for every value of some fields, and for their combinations."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from ..arrays import Bools, Floats, Ints, Words, as_floats
from ..contract import Column, Context, Field, Settings, Transform, Wiring
from ..errors import SettingError, refuse_repeats
from ..tokens import NAME_FLOATS, TOKEN_WIDTH, Items, token_name

LONGEST_CROSS = 3
MOST_FROM_LISTS = 500  # Features of one event. All the events of a batch get room for as many.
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


class Entries(NamedTuple):
    """Some events' hashed features."""

    hashes: Words
    """A row for each event, with 0 for no feature. The high bits are the best."""
    named: Callable[[Ints], tuple[Ints, Floats]]
    """From places in the flattened hashes, their terms and the floats that name them."""


class Hashed(Transform):
    """Encodes the values of fields, and of their crosses, as hashed features of a sparse fit.

    Its column is its fields' tokens, side by side. A *term* is a field or a cross, and gives an
    event one feature, or none if a value is missing. Each item of a list is a value.
    """

    is_sparse = True

    def __init__(self, fields: list[Field], terms: Sequence[tuple[str, ...]], bits: int) -> None:
        self.inputs, self.terms, self.bits = tuple(fields), terms, bits
        places = {field.name: place for place, field in enumerate(fields)}
        self._places = [[places[name] for name in term] for term in terms]
        digests = (hashlib.sha256("\0".join(term).encode()).digest() for term in terms)
        self._seeds = [np.uint64(int.from_bytes(digest[:8])) for digest in digests]
        self._padded = np.array([(own * LONGEST_CROSS)[:LONGEST_CROSS] for own in self._places])

    @property
    def width(self) -> int:
        return TOKEN_WIDTH * len(self.inputs)

    def describe(self) -> str:
        return f"{len(self.terms)} fields and crosses, hashed to {2**self.bits:,} features"

    def apply(self, columns: Sequence[Column], context: Context) -> Column:
        return Column(np.hstack([column.values for column in columns]))

    def entries(self, tokens: Floats) -> Entries:
        if tokens.dtype == object:
            return self._entries_of_lists(tokens)
        own = tokens[:, ::TOKEN_WIDTH].T.astype(np.int64, order="C").view(np.uint64)
        hashes = np.empty((len(self.terms), len(tokens)), np.uint64)
        for row, seed, places in zip(hashes, self._seeds, self._places, strict=True):
            row[:] = _mixed(seed, own[places])

        def named(at: Ints) -> tuple[Ints, Floats]:
            events, terms = np.divmod(at, len(self.terms))
            columns = TOKEN_WIDTH * self._padded[terms, :, None] + 1 + np.arange(NAME_FLOATS)
            return terms, tokens[events[:, None, None], columns]

        return Entries(np.ascontiguousarray(hashes.T), named)

    def unusable(self, events: Mapping[Field, Floats]) -> dict[Field, Bools]:
        """By field, the events in which some of it gives no feature, though it is there."""
        fields = [f for f in self.inputs if isinstance(f, Field) and f in events]
        if len(fields) < len(self.inputs) or all(events[f].dtype != object for f in fields):
            return {}
        heads = np.array([events[field][:, 0] for field in fields])
        return dict(zip(fields, (as_floats(heads) < 0) | self._counts(heads)[1], strict=True))

    def _counts(self, heads: Floats) -> tuple[Ints, Bools]:
        """For each field and event, the values that are used, and if it has a list that is not."""
        counts = np.array(
            [[len(v.tokens) if type(v) is Items else v > 0 for v in own] for own in heads.tolist()],
            np.int64,
        )
        each = np.array([counts[places].prod(axis=0) for places in self._places])
        is_left_out = (counts > 1) & (each.sum(axis=0, where=each > 1) > MOST_FROM_LISTS)
        return np.where(is_left_out, 0, counts), is_left_out

    def _entries_of_lists(self, tokens: Floats) -> Entries:
        """Each event's features are at the start of its row, in the order of their terms."""
        heads = tokens[:, ::TOKEN_WIDTH].T
        counts, _ = self._counts(heads)
        values = [as_floats(tokens).reshape(-1, TOKEN_WIDTH)]
        firsts, size = np.arange(heads.size).reshape(len(tokens), len(heads)).T, heads.size
        for (place, event), head in np.ndenumerate(heads):
            if isinstance(head, Items):
                values.append(head.tokens)
                firsts[place, event], size = size, size + len(head.tokens)
        table, each = np.vstack(values), np.array([counts[p].prod(axis=0) for p in self._places])
        own, ends = table[:, 0].astype(np.int64).view(np.uint64), each.cumsum(axis=0)
        hashes = np.zeros((len(tokens), ends[-1].max(initial=len(self.terms))), np.uint64)

        def rows_of(terms: Ints, events: Ints, ranks: Ints) -> Ints:
            """In the table, of the values of these combinations. A rank's digits choose them."""
            rows = []
            for places in self._padded[terms].T:
                ranks, digits = np.divmod(ranks, counts[places, events])
                rows.append(firsts[places, events] + digits)
            return np.array(rows)

        for term, (seed, places) in enumerate(zip(self._seeds, self._places, strict=True)):
            events = np.repeat(np.arange(len(tokens)), each[term])
            ranks = np.arange(len(events)) - (each[term].cumsum() - each[term])[events]
            rows = rows_of(np.full(len(events), term), events, ranks)[: len(places)]
            hashes[events, (ends[term] - each[term])[events] + ranks] = _mixed(seed, own[rows])

        def named(at: Ints) -> tuple[Ints, Floats]:
            events, places = np.divmod(at, hashes.shape[1])
            terms = (ends[:, events] <= places).sum(axis=0)
            ranks = places - (ends - each)[terms, events]
            return terms, table[rows_of(terms, events, ranks).T, 1:]

        return Entries(hashes, named)

    def name(self, term: int, name_floats: Floats) -> str:
        values = map(token_name, name_floats.reshape(LONGEST_CROSS, NAME_FLOATS))
        return " & ".join(map("{}={}".format, self.terms[term], values))


def _mixed(seed: np.uint64, parts: Words) -> Words:
    """One hash from those of a term's values, which have a row each. 0 if any is missing."""
    mixed = seed
    for part in parts:
        mixed = (mixed ^ (mixed >> np.uint64(29)) ^ part) * MULTIPLIER
    return np.asarray(mixed * parts.all(axis=0))

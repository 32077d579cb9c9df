"""Keeps a compacted topic equal to some entries of the results, with a record for each.

Notes of what it holds are saved with the state, in the same transaction as the records. So a
worker that takes over writes only the windows that have changed, and can delete what has gone.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import product

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import replace

from hushstream.operators.sealing import seal, unseal

from ..engine.results import Result, Window
from ..state.run_state import RunState

Change = tuple[bytes, bytes | None]
"""A record's key, and its value or else None, which deletes it."""

Span = tuple[str, str]
"""A window's start and end, which are empty for no window."""


class Version(Struct, frozen=True):
    """The note of a window whose entries were all written."""

    digest: bytes = b""
    is_final: bool = False


class Keys(Struct, frozen=True):
    """The note of the groups, as JSON, and the methods of which a window may have records."""

    groups: list[bytes] = []
    methods: list[tuple[str, str | None]] = []

    @classmethod
    def of(cls, entries: Sequence[Result], *others: Keys) -> Keys:
        groups = {msgspec.json.encode(entry.group) for entry in entries}
        methods = {(entry.operator, entry.method) for entry in entries}
        return cls(
            sorted(groups.union(*(own.groups for own in others))),
            sorted(methods.union(*(own.methods for own in others)), key=str),
        )


class EntryRecords:
    """Finds the records that bring one topic up to date with a window's entries."""

    def __init__(self, state: RunState, topic: str) -> None:
        self._notes, self._pipeline, self._topic = state.written, state.pipeline.name, topic
        self._digests: dict[Span, dict[bytes, bytes]] = {}
        """Of the records that this worker knows, so that a late event rewrites only its own."""

    @property
    def spans(self) -> set[Span]:
        """The windows that have records, and are not forgotten."""
        return {(start, end) for topic, start, end, _ in self._notes if topic == self._topic}

    def version(self, span: Span) -> Version:
        sealed = self._notes.get((self._topic, *span, "version"))
        return unseal(sealed, Version) if sealed else Version()

    def changes(self, span: Span, entries: Sequence[Result]) -> Iterator[Change]:
        """Its notes hold at every step, so the records may be spread over several commits."""
        values = {
            self._key(span, msgspec.json.encode(entry.group), entry.operator, entry.method): (
                msgspec.json.encode(replace(entry, packed_weights=UNSET))
            )
            for entry in entries
        }
        digests = {key: blake2b(value, digest_size=16).digest() for key, value in values.items()}
        is_final = any(entry.window and entry.window.final for entry in entries)
        version = Version(blake2b(b"".join(digests.values()), digest_size=16).digest(), is_final)
        known, self._digests[span] = self._digests.get(span, {}), digests
        if version == self.version(span):
            return
        sealed = self._notes.get((self._topic, *span, "keys"))
        old = unseal(sealed, Keys) if sealed else Keys()
        self._note(span, Keys.of(entries, old), Version())
        for group, method in product(old.groups, old.methods):
            if (key := self._key(span, group, *method)) not in values:
                yield key, None
        yield from ((key, own) for key, own in values.items() if known.get(key) != digests[key])
        self._note(span, Keys.of(entries), version)

    def forget(self, span: Span) -> None:
        """Its records stay in the topic."""
        self._digests.pop(span, None)
        for kind in ("keys", "version"):
            self._notes.pop((self._topic, *span, kind), None)

    def _note(self, span: Span, keys: Keys, version: Version) -> None:
        self._notes[self._topic, *span, "keys"] = seal(keys)
        self._notes[self._topic, *span, "version"] = seal(version)

    def _key(self, span: Span, group: bytes, operator: str, method: str | None) -> bytes:
        key = {"pipeline": self._pipeline, "window": span[0] or None, "group": msgspec.Raw(group)}
        return msgspec.json.encode(key | {"operator": operator, "method": method})


def span_of(window: Window | None) -> Span:
    return (window.start, window.end) if window else ("", "")


def by_window(entries: Iterable[Result]) -> dict[Window | None, list[Result]]:
    found: dict[Window | None, list[Result]] = {}
    for entry in entries:
        found.setdefault(entry.window, []).append(entry)
    return found

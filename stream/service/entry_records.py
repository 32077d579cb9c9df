"""Keeps a compacted topic equal to some entries of the results, with a record for each.

Notes of what it holds are saved with the state, in the same transaction as the records. So a
worker that takes over writes only the windows that have changed, and can delete what has gone.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import product

import msgspec
from msgspec import Struct

from hushstream.operators.sealing import seal, unseal

from ..engine.results import Result, Window
from ..state.edits import Version
from ..state.run_state import RunState

Change = tuple[bytes, bytes | None]
"""A record's key, and its value or else None, which deletes it."""

Span = tuple[str, str]
"""A window's start and end, which are empty for no window."""


class Keys(Struct, frozen=True):
    """The note of the groups, as JSON, and the methods of which a window may have records."""

    groups: list[bytes] = []
    methods: list[tuple[str, str | None]] = []

    @classmethod
    def of(cls, entries: Sequence[Result]) -> Keys:
        groups = {msgspec.json.encode(entry.group) for entry in entries}
        methods = {(entry.operator, entry.method) for entry in entries}
        return cls(sorted(groups), sorted(methods, key=str))


class EntryRecords:
    """Finds the records that bring one topic up to date with a window's entries."""

    def __init__(self, state: RunState, topic: str) -> None:
        self._notes, self._pipeline, self._topic = state.written, state.pipeline.name, topic
        self._fingerprints = state.pipeline.fingerprints
        self._digests: dict[Span, dict[bytes, bytes]] = {}
        """Of the records that this worker knows, so that a late event rewrites only its own."""

    @property
    def spans(self) -> set[Span]:
        """The windows that have records, and are not forgotten."""
        return {(start, end) for topic, start, end, _ in self._notes if topic == self._topic}

    def version(self, span: Span) -> Version:
        sealed = self._notes.get((self._topic, *span, "version"))
        return unseal(sealed, Version) if sealed else Version()

    def outdated(self, span: Span) -> set[str]:
        """The estimators that have been reset or removed since they made its records."""
        noted = self.version(span).fingerprints
        return {name for name, core in noted.items() if not self._fingerprints.fits(name, core)}

    def changes(
        self, span: Span, entries: Sequence[Result], untouched: Collection[str] = ()
    ) -> Iterator[Change]:
        """Its notes hold at every step, so the records may be spread over several commits.

        The records of the `untouched` estimators stay as they are.
        """
        entries = [entry for entry in entries if entry.operator not in untouched]
        values = {
            self._key(span, msgspec.json.encode(entry.group), entry.operator, entry.method): (
                msgspec.json.encode(entry.without_model())
            )
            for entry in entries
        }
        digests = {key: blake2b(value, digest_size=16).digest() for key, value in values.items()}
        digest, last = (
            blake2b(b"".join(digests.values()), digest_size=16).digest(),
            self.version(span),
        )
        known, self._digests[span] = self._digests.get(span, {}), digests
        sealed = self._notes.get((self._topic, *span, "keys"))
        cores = {
            entry.operator: self._fingerprints.states[entry.operator].core for entry in entries
        }
        cores |= {name: last.fingerprints[name] for name in untouched}
        if digest != last.digest:
            old = unseal(sealed, Keys) if sealed else Keys()
            self._note(span, "version", Version(fingerprints=cores))
            for group, method in product(old.groups, old.methods):
                if (
                    method[0] not in untouched
                    and (key := self._key(span, group, *method)) not in values
                ):
                    yield key, None
            self._note(span, "keys", Keys.of(entries))
        first = len(values) - last.remaining if digest == last.digest else 0
        for place, key in enumerate([*values][first:], first + 1):
            if known.get(key) != digests[key]:
                self._note(span, "version", Version(digest, len(values) - place, cores))
                yield key, values[key]
        self._note(span, "version", Version(digest, 0, cores))

    def forget(self, span: Span) -> None:
        """Its records stay in the topic."""
        self._digests.pop(span, None)
        for kind in ("keys", "version"):
            self._notes.pop((self._topic, *span, kind), None)

    def _note(self, span: Span, kind: str, note: Keys | Version) -> None:
        self._notes[self._topic, *span, kind] = seal(note)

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

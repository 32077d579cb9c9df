"""What goes to `results_topic`: the document, or its entries one by one once it is large."""

from __future__ import annotations

import time
from collections.abc import Iterator

import msgspec
from msgspec.structs import asdict, replace

from ..engine.results import Results
from ..state.run_state import RunState
from .entry_records import Change, EntryRecords, by_window, span_of
from .topics import Output

LARGEST_DOCUMENT = 2**20
BYTES_PER_SECOND, LONGEST_PAUSE_SECONDS = 12_000, 30


class ResultsWriter:
    """Writes the results whenever they have changed, and less often the larger they are."""

    def __init__(self, state: RunState, topic: Output) -> None:
        self.topic, self._entries = topic, EntryRecords(state, topic.name)
        self._written: Results | None = None
        self._due = 0.0

    def changes(self, results: Results, is_last: bool) -> Iterator[Change]:
        if not (results.events and (is_last or time.monotonic() >= self._due)):
            return
        # Commit times change even while no event comes.
        if (timeless := replace(results, partitions=())) == self._written:
            return
        self._written, size, started = timeless, 0, time.monotonic()
        for key, value in self._records(results.without_weights()):
            size += len(value or b"")
            yield key, value
        self._due = started + min(size / BYTES_PER_SECOND, LONGEST_PAUSE_SECONDS)

    def _records(self, results: Results) -> Iterator[Change]:
        key, document = results.pipeline.encode(), msgspec.json.encode(results)
        is_whole = len(key) + len(document) <= min(LARGEST_DOCUMENT, self.topic.most_bytes)
        windows = {} if is_whole else by_window(results.results)
        for span in self._entries.spans - set(map(span_of, windows)):
            yield from self._entries.changes(span, [])
            self._entries.forget(span)
        for window, entries in windows.items():
            yield from self._entries.changes(span_of(window), entries)
        if not is_whole:
            counts = {name: own for name, own in asdict(results).items() if name != "results"}
            document = msgspec.json.encode(counts | {"entries": len(results.results)})
        yield key, document

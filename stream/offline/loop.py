"""Feeds batches to a run, and tells those who watch it."""

import time
from collections.abc import Iterable, Sequence
from typing import Protocol

from ..decoding.batch import Batch
from ..state.run import Run


class Observer(Protocol):
    """Something that is told of each batch that a run is fed, such as a progress bar."""

    def observe(self, batch: Batch, seconds: float) -> None:
        """Called after each batch, and with an empty one while a source is waiting."""


def feed_all(batches: Iterable[Batch], run: Run, observers: Sequence[Observer] = ()) -> None:
    for batch in batches:
        started = time.perf_counter()
        if batch.size or batch.rejections:
            run.feed(batch)
        seconds = time.perf_counter() - started
        for observer in observers:
            observer.observe(batch, seconds)

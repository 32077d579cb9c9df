"""The last ten minutes of one process's pace."""

import time
from typing import NamedTuple

SAMPLE_SECONDS, MOST_SAMPLES = 2.0, 300
SILENT_SECONDS = 8.0  # With no sample for this long, nothing is known of the pace.
SMOOTHING = 3  # Samples over which a rate is taken, as commits come in steps.


class Sample(NamedTuple):
    """The counts, lag and rates of a stream at one moment. A rate is None after a silence."""

    seconds: float
    events: int
    unused: int
    lag: int | None
    event_rate: float | None = None
    unused_rate: float | None = None


class Pace:
    """The recent samples of how fast one process counts events."""

    def __init__(self) -> None:
        self.samples: tuple[Sample, ...] = ()
        """It is replaced whole, for other threads to read."""
        self._unbroken = 0

    def is_due(self) -> bool:
        return not self.samples or abs(time.time() - self.samples[-1].seconds) >= SAMPLE_SECONDS

    def silence(self) -> float:
        """For how many seconds there has been no sample, or 0 if that is as usual."""
        seconds = time.time() - self.samples[-1].seconds if self.samples else 0.0
        return seconds * (seconds > SILENT_SECONDS)

    def interrupt(self) -> None:
        """Mark a break in the stream, which no rate is to span."""
        self._unbroken = 0

    def add(self, events: int, unused: int, lag: int | None) -> None:
        if self.silence():
            self.interrupt()
        sample = Sample(round(time.time(), 3), events, unused, lag)
        if self._unbroken:
            old = self.samples[-min(self._unbroken, SMOOTHING)]
            if (seconds := sample.seconds - old.seconds) > 0:
                counts = events - old.events, unused - old.unused
                sample = Sample(*sample[:4], *(round(max(0, n) / seconds, 1) for n in counts))
        self.samples = (*self.samples[1 - MOST_SAMPLES :], sample)
        self._unbroken += 1

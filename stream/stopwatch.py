"""Times a repeated task, so that it can be given a bounded share of the work."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopwatch:
    """Remembers how long a task took, the last two times that it ran."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._last_two = clock, deque([0.0, 0.0], maxlen=2)

    @contextmanager
    def timing(self) -> Iterator[None]:
        started = self._clock()
        yield
        self._last_two.append(self._clock() - started)

    @property
    def usual_seconds(self) -> float:
        """The lesser of the last two times, as one slow one may be an import or a connection."""
        return min(self._last_two)

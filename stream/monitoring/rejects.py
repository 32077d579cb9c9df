"""Says where rejected messages were, never what they held."""

import logging
import time
from typing import IO

from ..decoding.batch import Batch, Rejection

log = logging.getLogger("hushstream")

LINES_PER_MINUTE = 10


class RejectLog:
    """Logs a few rejections a minute, and writes every one to `file` as a line of JSON."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self.file = file
        self.count = 0
        self._minute_ends, self._logged = 0.0, 0

    def observe(self, batch: Batch, seconds: float) -> None:
        for rejection in batch.rejections:
            self.record(rejection)

    def write(self, rejection: Rejection) -> None:
        if self.file:
            self.file.write(rejection.to_json() + b"\n")

    def record(self, rejection: Rejection) -> None:
        source, unit, position, reason = rejection
        self.count += 1
        self.write(rejection)
        if time.monotonic() >= self._minute_ends:
            self._minute_ends, self._logged = time.monotonic() + 60, 0
        self._logged += 1
        if self._logged <= LINES_PER_MINUTE:
            log.warning("rejected %s, %s %d: %s", source, unit, position, reason)
        elif self._logged == LINES_PER_MINUTE + 1:
            log.warning("further rejections in this minute are counted but not logged")

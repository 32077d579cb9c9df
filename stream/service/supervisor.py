"""Keeps a worker going through outages."""

import logging
import random
from contextlib import closing
from threading import Event

from ..kafka.interface import Outage
from ..kafka.transactions import Refused
from .process import Process
from .worker import Worker

log = logging.getLogger("hushstream")

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 15.0


class Supervisor:
    """Runs a worker, and replaces it after each outage of Kafka.

    It connects as it is made, and any failure of that is final: it is most likely a wrong setting.
    """

    def __init__(self, process: Process) -> None:
        self.process = process
        self._worker: Worker | None = Worker(process)

    def run(self, stop: Event) -> bool:
        """Work until `stop` is set. Returns whether the results count all that was committed."""
        pause, refusals = FIRST_PAUSE, 0
        while self._worker or not stop.is_set():
            try:
                worker, self._worker = self._worker or self._reconnect(), None
                with closing(worker):
                    while not stop.is_set():
                        worker.step()
                        if worker.is_sound:
                            pause, refusals = FIRST_PAUSE, 0
                    return worker.finish()
            except (Outage, Refused) as error:
                # A topic's settings may have changed, and a new worker reads them again.
                if (refusals := refusals + isinstance(error, Refused)) > 1:
                    raise
                self.process.status.trouble = str(error)
                log.warning(
                    "%s%s", error, "" if stop.is_set() else f"; trying again in {pause:g} s"
                )
                stop.wait(pause * random.uniform(0.8, 1.2))
                pause = min(2 * pause, LONGEST_PAUSE)
        return False

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _reconnect(self) -> Worker:
        worker = Worker(self.process)
        log.info("connected to Kafka again")
        return worker

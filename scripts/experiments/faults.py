"""Three workers on six partitions, under load and faults. Is each event counted once?"""

from __future__ import annotations

import argparse
import itertools
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from kafka import KafkaProducer

from local_kafka import QUICK, Broker, free_port

from .fleet import (
    CLIENTS,
    Service,
    clinic_events,
    clinic_pipeline,
    create_topic,
    largest_gap,
    wait_for,
)

PARTITIONS, WORKERS, EVENTS_PER_SECOND = 6, 3, 1000
FAULTS = ("kill", "pause", "join", "leave", "restart_broker", "kill")
SEEDED = ("--insecure-seed", 1)


class Outcome(NamedTuple):
    sent: int
    counted: list[int]
    """By each worker at the end."""
    gap: float
    """From the results of an undisturbed run."""
    faults: Counter[str]
    recoveries: dict[str, list[float]]
    """Seconds from a worker's end until every partition has committed again."""
    stops: list[float]


class Trial:
    def __init__(self, folder: Path, session: float, stack: ExitStack, seed: int) -> None:
        self.folder, self.session, self.stack = folder, session, stack
        self.random, self.stops = random.Random(seed), list[float]()
        self.recoveries: dict[str, list[float]] = {"kill": [], "leave": []}
        self.broker = stack.enter_context(Broker(folder, free_port(), QUICK if session < 6 else ""))
        create_topic(self.broker.address, "events", PARTITIONS)
        self.keys = f"session_timeout_seconds = {session}"
        place = self.broker.address, "events"
        self.pipelines = itertools.cycle(
            clinic_pipeline(folder / f"{name}.toml", *place, f'{self.keys}\nclient = "{name}"')
            for name in CLIENTS
        )
        self.workers: list[Service] = []
        self._refill()

    def start(self, pipeline: Path) -> Service:
        return self.stack.enter_context(closing(Service(pipeline, *SEEDED)))

    def feed(self, stop: threading.Event) -> int:
        events, sent = clinic_events(), []
        with closing(KafkaProducer(bootstrap_servers=self.broker.address, linger_ms=20)) as sender:
            while not stop.wait(0.1):
                for number in range(EVENTS_PER_SECOND // 10):
                    sent.append(sender.send("events", next(events), partition=number % PARTITIONS))
            return sum(1 for future in sent if future.get(120))

    def settle(self) -> float:
        """Wait until every partition has committed anew, and return how long that took."""
        started = time.time()

        def all_moved() -> bool:
            parts = self.workers[0].results().get("partitions", [])
            return sum(part["committed_at"] > started for part in parts) == PARTITIONS

        wait_for(all_moved, "every partition to move")
        return time.time() - started

    def kill(self) -> None:
        self._victim().close()
        self.recoveries["kill"].append(self.settle())
        self._refill()

    def leave(self) -> None:
        victim, started = self._victim(), time.time()
        self.stops.append(victim.stop())
        self.settle()
        self.recoveries["leave"].append(time.time() - started)
        self._refill()

    def pause(self) -> None:
        """It wakes before or after its partitions have moved on."""
        victim = self._victim()
        victim.process.send_signal(signal.SIGSTOP)
        time.sleep(self.session + self.random.uniform(0.5, 4))
        victim.process.send_signal(signal.SIGCONT)
        self.workers.append(victim)

    def join(self) -> None:
        self.workers.append(self.start(next(self.pipelines)))

    def restart_broker(self) -> None:
        for worker in self.workers:  # One that cannot connect at its start gives up.
            wait_for(lambda w=worker: "listening" in w.log.read_text(), "a worker to start")
        if self.random.random() < 0.5:
            self.broker.process.kill()
        self.broker.__exit__()
        self.broker.__enter__()

    def undisturbed(self, events: int) -> dict[str, object]:
        keys = f'{self.keys}\ngroup = "calm"\nstate_topic = "calm"'
        pipeline = clinic_pipeline(self.folder / "calm.toml", self.broker.address, "events", keys)
        return self.start(pipeline).reach(events, 600)

    def _victim(self) -> Service:
        for worker in self.workers:
            wait_for(lambda w=worker: "reading partitions" in w.log.read_text(), "a worker to join")
        self.settle()
        time.sleep(self.random.uniform(0, 1))  # To any point between two commits.
        return self.workers.pop(self.random.randrange(len(self.workers)))

    def _refill(self) -> None:
        while len(self.workers) < WORKERS:
            self.join()


def measure(folder: Path, count: int, session: float, seed: int = 0) -> Outcome:
    with ExitStack() as stack:
        trial, stop = Trial(folder, session, stack, seed), threading.Event()
        feeding = stack.enter_context(ThreadPoolExecutor(1)).submit(trial.feed, stop)
        stack.callback(stop.set)
        faults = [FAULTS[index % len(FAULTS)] for index in range(count)]
        trial.random.shuffle(faults)
        trial.settle()
        for fault in faults:
            getattr(trial, fault)()
        stop.set()
        sent = feeding.result()
        finals = [worker.reach(sent) for worker in trial.workers]
        calm = trial.undisturbed(sent)
        counted = [worker.results()["events"] for worker in trial.workers]
        gap = max(largest_gap(final, calm) for final in finals)
        return Outcome(sent, counted, gap, Counter(faults), trial.recoveries, trial.stops)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=36)
    parser.add_argument("--session", type=float, default=10, help="the session timeout, in seconds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="keep the logs in this new folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        found = measure(
            arguments.keep or Path(scratch), arguments.faults, arguments.session, arguments.seed
        )
    print(f"faults: {dict(found.faults)}\nsent {found.sent:,}; counted {found.counted}")
    print(f"largest gap from an undisturbed run: {found.gap:.1e}")
    for name, seconds in {**found.recoveries, "SIGTERM to exit": found.stops}.items():
        print(f"{name}: median {statistics.median(seconds):.1f} s, most {max(seconds):.1f} s")
    sys.exit(set(found.counted) != {found.sent} or found.gap > 1e-9)


if __name__ == "__main__":
    main()

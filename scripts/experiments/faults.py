"""Three workers on six partitions, under load and faults. Is each event counted once, and
does it have one report?"""

from __future__ import annotations

import argparse
import itertools
import json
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
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError

from local_kafka import QUICK, Broker, Cluster, free_port

from .fleet import (
    CLIENTS,
    Service,
    clinic_events,
    clinic_pipeline,
    create_topic,
    largest_gap,
    read_topic,
    wait_for,
)

PARTITIONS, WORKERS, EVENTS_PER_SECOND = 6, 3, 1000
FAULTS = ("kill", "pause", "join", "leave", "restart_broker", "kill")
CLUSTER_FAULTS = ("kill_leader", "kill_coordinator")
SEEDED = ("--insecure-seed", 1)
OUTPUTS = "".join(f'{kind}_topic = "{kind}"\n' for kind in ("results", "reports", "rejects"))
BAD_ONE_IN = 500


class Outcome(NamedTuple):
    sent: int
    counted: list[int]
    """By each worker at the end."""
    gap: float
    """From the results of an undisturbed run."""
    unreported: int
    """Events that do not have exactly one committed report, or one rejection."""
    versions: int
    """The most different reports of one event, those of aborted transactions included."""
    faults: Counter[str]
    recoveries: dict[str, list[float]]
    """Seconds from a worker's end until every partition has committed again."""
    stops: list[float]


class Trial:
    def __init__(
        self, folder: Path, session: float, stack: ExitStack, seed: int, brokers: int, seeded: bool
    ) -> None:
        self.folder, self.session, self.stack = folder, session, stack
        self.options = SEEDED if seeded else ()
        self.random, self.stops = random.Random(seed), list[float]()
        self.recoveries: dict[str, list[float]] = {"kill": [], "leave": []}
        ports = [free_port() for _ in range(brokers)]
        self.cluster = stack.enter_context(Cluster(folder, ports, QUICK if session < 6 else ""))
        self.address = self.cluster.address
        create_topic(self.address, "events", PARTITIONS)
        self.keys = f"session_timeout_seconds = {session}"
        place = self.address, "events"
        self.pipelines = itertools.cycle(
            clinic_pipeline(
                folder / f"{name}.toml", *place, f'{OUTPUTS}{self.keys}\nclient = "{name}"'
            )
            for name in CLIENTS
        )
        self.workers: list[Service] = []
        self._refill()

    def start(self, pipeline: Path) -> Service:
        return self.stack.enter_context(closing(Service(pipeline, *self.options)))

    def feed(self, stop: threading.Event) -> int:
        """Each event has its own timestamp, which its report keeps."""
        events, sent, first = clinic_events(), [], round(1000 * time.time())
        with closing(KafkaProducer(bootstrap_servers=self.address, linger_ms=20)) as sender:
            while not stop.wait(0.1):
                for _ in range(EVENTS_PER_SECOND // 10):
                    number = len(sent)
                    value = next(events) if (number + 1) % BAD_ONE_IN else b"?"
                    place = {"partition": number % PARTITIONS, "timestamp_ms": first + number}
                    sent.append(sender.send("events", value, **place))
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
        self._restart(self.random.choice(self.cluster.brokers), self.random.random() < 0.5)

    def kill_leader(self) -> None:
        topic = self.random.choice(["events", "reports", "hushstream.events.state"])
        self._restart(self._leader_of(topic), kill=True)

    def kill_coordinator(self) -> None:
        """Its topic has one partition, so its leader coordinates every transaction."""
        self._restart(self._leader_of("__transaction_state"), kill=True)

    def audit(self, sent: int) -> tuple[int, int]:
        """`Outcome.unreported` and `Outcome.versions`."""
        committed = Counter(record.timestamp for record in read_topic(self.address, "reports"))
        committed.update(record.key for record in read_topic(self.address, "rejects"))
        written = read_topic(self.address, "reports", "read_uncommitted")
        different = {(record.timestamp, hash(record.value)) for record in written}
        versions = Counter(timestamp for timestamp, _ in different)
        repeated = sum(count > 1 for count in committed.values())
        return abs(sent - len(committed)) + repeated, max(versions.values())

    def last_published(self) -> int:
        *_, last = read_topic(self.address, "results")
        return json.loads(last.value)["events"]

    def undisturbed(self, events: int) -> dict[str, Any]:
        keys = f'{self.keys}\ngroup = "calm"\nstate_topic = "calm"'
        pipeline = clinic_pipeline(self.folder / "calm.toml", self.address, "events", keys)
        return self.start(pipeline).reach(events, 600)

    def _restart(self, broker: Broker, kill: bool) -> None:
        for worker in self.workers:  # One that cannot connect at its start gives up.
            wait_for(lambda w=worker: "listening" in w.log.read_text(), "a worker to start")
        time.sleep(self.random.uniform(0, 1))
        if kill:
            broker.process.kill()
        broker.__exit__()
        broker.__enter__()
        wait_for(self._is_replicated, "every replica to catch up")
        self.settle()

    def _partitions(self) -> dict[str, list[dict[str, Any]]]:
        with closing(KafkaAdminClient(bootstrap_servers=self.address)) as admin:
            return {topic["name"]: topic["partitions"] for topic in admin.describe_topics()}

    def _leader_of(self, topic: str) -> Broker:
        return self.cluster.brokers[self.random.choice(self._partitions()[topic])["leader_id"] - 1]

    def _is_replicated(self) -> bool:
        try:
            partitions = itertools.chain(*self._partitions().values())
        except KafkaError:
            return False
        return all(len(own["isr_nodes"]) == len(own["replica_nodes"]) for own in partitions)

    def _victim(self) -> Service:
        for worker in self.workers:
            wait_for(lambda w=worker: "reading partitions" in w.log.read_text(), "a worker to join")
        self.settle()
        time.sleep(self.random.uniform(0, 1))  # To any point between two commits.
        return self.workers.pop(self.random.randrange(len(self.workers)))

    def _refill(self) -> None:
        while len(self.workers) < WORKERS:
            self.join()


def measure(
    folder: Path, count: int, session: float, seed: int = 0, brokers: int = 1, seeded: bool = True
) -> Outcome:
    """Only seeded noise can equal an undisturbed run's, and only secure noise can show versions."""
    with ExitStack() as stack:
        trial, stop = Trial(folder, session, stack, seed, brokers, seeded), threading.Event()
        feeding = stack.enter_context(ThreadPoolExecutor(1)).submit(trial.feed, stop)
        stack.callback(stop.set)
        kinds = FAULTS + CLUSTER_FAULTS * (brokers > 1)
        faults = [kinds[index % len(kinds)] for index in range(count)]
        trial.random.shuffle(faults)
        trial.settle()
        for number, fault in enumerate(faults, 1):
            print(f"{number}: {fault}", file=sys.stderr, flush=True)
            getattr(trial, fault)()
        stop.set()
        sent = feeding.result()
        finals = [worker.reach(sent) for worker in trial.workers]
        calm = trial.undisturbed(sent)
        counted = [worker.results()["events"] for worker in trial.workers]
        wait_for(lambda: trial.last_published() >= sent, "the last results")
        for document in calm, *finals:  # The centres of `wait` depend on timing.
            repeatable = (own for own in document["results"] if own["operator"] != "wait")
            document["results"] = [own for own in repeatable if seeded or not own["epsilon"]]
        gap = max(largest_gap(final["results"], calm["results"]) for final in finals)
        audited = trial.audit(sent)
        return Outcome(sent, counted, gap, *audited, Counter(faults), trial.recoveries, trial.stops)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--brokers", type=int, default=3)
    parser.add_argument("--session", type=float, default=10, help="the session timeout, in seconds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="keep the logs in this new folder")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        found = measure(folder, given.faults, given.session, given.seed, given.brokers, False)
    print(f"faults: {dict(found.faults)}\nsent {found.sent:,}; counted {found.counted}")
    print(f"largest gap of the fit from an undisturbed run's: {found.gap:.1e}")
    print(f"events without exactly one committed report or rejection: {found.unreported}")
    print(f"most versions of a report, aborted ones included: {found.versions}")
    for name, seconds in {**found.recoveries, "SIGTERM to exit": found.stops}.items():
        print(f"{name}: median {statistics.median(seconds):.1f} s, most {max(seconds):.1f} s")
    is_exact = set(found.counted) == {found.sent} and found.gap < 1e-9 and not found.unreported
    sys.exit(not is_exact or found.versions > 2)


if __name__ == "__main__":
    main()

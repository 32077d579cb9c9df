"""The faults that a service must survive, on real brokers and workers."""

from __future__ import annotations

import itertools
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from local_kafka import QUICK, Broker, Cluster, free_port

from .fleet import CLIENTS, Service, clinic_pipeline, create_topic, wait_for

T = TypeVar("T")

PARTITIONS, WORKERS = 6, 3
FAULTS = ("kill", "pause", "join", "leave", "restart_broker", "kill")
CLUSTER_FAULTS = ("kill_leader", "kill_coordinator")


class Trial:
    """Brokers and three workers on the topic `events`, with a method for each fault."""

    def __init__(
        self, folder: Path, session: float, stack: ExitStack, seed: int, brokers: int
    ) -> None:
        self.folder, self.session, self.stack = folder, session, stack
        self.random, self.stops = random.Random(seed), list[float]()
        self.recoveries: dict[str, list[float]] = {"kill": [], "leave": []}
        ports = [free_port() for _ in range(brokers)]
        self.cluster = stack.enter_context(Cluster(folder, ports, QUICK if session < 6 else ""))
        self.address, self.partitions = self.cluster.address, PARTITIONS
        create_topic(self.address, "events", PARTITIONS)
        self.workers: list[Service] = []

    def pipeline(self, name: str, keys: str, text: str = "") -> Path:
        keys = f"session_timeout_seconds = {self.session}\n{keys}"
        return clinic_pipeline(self.folder / f"{name}.toml", self.address, "events", keys, text)

    def serve(self, keys: str, text: str, *options: object) -> None:
        """Start the workers, on each Kafka client in turn. `keys` go on from [kafka]."""
        paths = (self.pipeline(name, f'client = "{name}"\n{keys}', text) for name in CLIENTS)
        self.options, self.pipelines = options, itertools.cycle(paths)
        self._refill()

    def start(self, pipeline: Path) -> Service:
        return self.stack.enter_context(closing(Service(pipeline, *self.options)))

    def disturb(
        self, feed: Callable[[Event], T], kinds: Sequence[str], count: int
    ) -> tuple[T, Counter[str]]:
        """Make `count` faults in random order, while `feed` runs. Returns its result too."""
        faults, stop = [kinds[index % len(kinds)] for index in range(count)], Event()
        self.random.shuffle(faults)
        feeding = self.stack.enter_context(ThreadPoolExecutor(1)).submit(feed, stop)
        self.stack.callback(stop.set)
        self.settle()
        for number, fault in enumerate(faults, 1):
            print(f"{number}: {fault}", file=sys.stderr, flush=True)
            getattr(self, fault)()
        stop.set()
        return feeding.result(), Counter(faults)

    def settle(self) -> float:
        """Wait until every partition has committed anew, and return how long that took."""
        started = time.time()

        def all_moved() -> bool:
            parts = self.workers[0].results().get("partitions", [])
            return sum(part["committed_at"] > started for part in parts) == self.partitions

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
        # Kafka 4.3 can leave a transaction hanging if a partition's only replica is killed.
        kill = self.random.random() < 0.5 and len(self.cluster.brokers) > 1
        self._restart(self.random.choice(self.cluster.brokers), kill)

    def backlog(self) -> None:
        """Every worker dies, and new ones start once events have piled up."""
        while self.workers:
            self.workers.pop().close()
        time.sleep(self.random.uniform(1, 3) * self.session)
        self._refill()
        self.settle()

    def grow(self) -> None:
        with closing(KafkaAdminClient(bootstrap_servers=self.address)) as admin:
            admin.create_partitions({"events": self.partitions + 1})
        self.partitions += 1
        self.settle()

    def kill_leader(self) -> None:
        topic = self.random.choice(sorted(t for t in self._partitions() if not t.startswith("_")))
        self._restart(self._leader_of(topic), kill=True)

    def kill_coordinator(self) -> None:
        """Its topic has one partition, so its leader coordinates every transaction."""
        self._restart(self._leader_of("__transaction_state"), kill=True)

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

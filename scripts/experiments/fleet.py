"""Real workers and a feeder on a local broker, for the experiments that run the service."""

from __future__ import annotations

import csv
import itertools
import json
import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition

import example_data
from local_kafka import free_port

T = TypeVar("T")

CLIENTS = ["kafka-python", "confluent-kafka"]
COMMAND = str(Path(sys.executable).with_name("hushstream"))
CLINIC = Path(__file__).parents[2] / "deploy" / "pipelines" / "clinic.toml"
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def clinic_pipeline(path: Path, broker: str, topic: str, keys: str = "", text: str = "") -> Path:
    """The clinic example or `text`, named after its topic, with more `keys` for [kafka]."""
    operators = (text or CLINIC.read_text()).partition("[operators.")
    kafka = f'[kafka]\nbrokers = "{broker}"\ntopic = "{topic}"\n{keys}\n'
    path.write_text(f'name = "{topic}"\n{kafka}{operators[1]}{operators[2]}')
    return path


def clinic_events() -> Iterator[bytes]:
    rows = csv.DictReader(example_data.clinic())
    return itertools.cycle(json.dumps({k: float(v) for k, v in r.items()}).encode() for r in rows)


def create_topic(broker: str, topic: str, partitions: int, **configs: str) -> None:
    with closing(KafkaAdminClient(bootstrap_servers=broker)) as admin:
        wanted = {topic: {"num_partitions": partitions, "configs": configs}}
        admin.create_topics(wanted, wait_for_metadata=True)


def read_topic(broker: str, topic: str, isolation: str = "read_committed") -> Iterator[Any]:
    settings = {"auto_offset_reset": "earliest", "isolation_level": isolation}
    with closing(KafkaConsumer(bootstrap_servers=broker, **settings)) as reader:
        reader.assign([TopicPartition(topic, n) for n in reader.partitions_for_topic(topic)])
        ends = reader.end_offsets(reader.assignment())
        while any(reader.position(part) < end for part, end in ends.items()):
            yield from itertools.chain(*reader.poll(100).values())


def wait_for(outcome: Callable[[], T], what: str, seconds: float = 120) -> T:
    deadline = time.monotonic() + seconds
    while not (found := outcome()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(0.05)
    return found


class Service:
    """One `serve` process. Its log goes to a file beside its pipeline."""

    def __init__(
        self, pipeline: Path, *options: object, launch: Callable[..., Any] = subprocess.Popen
    ) -> None:
        port = free_port()
        self.url, self.log = f"http://127.0.0.1:{port}", pipeline.with_name(f"worker-{port}.log")
        command = [COMMAND, "serve", pipeline, "--listen", f"127.0.0.1:{port}", *map(str, options)]
        with self.log.open("wb") as log:
            self.process = launch(command, stdout=log, stderr=log)

    def results(self) -> dict[str, Any]:
        """Empty until it listens."""
        if self.process.poll() is not None:
            raise RuntimeError(f"a worker ended:\n{self.log.read_text()}")
        try:
            with HTTP.open(f"{self.url}/results", timeout=10) as response:
                return json.load(response)
        except OSError:
            return {}

    def metric(self, name: str) -> float:
        with HTTP.open(f"{self.url}/metrics") as response:
            return float(re.search(rf"^{name}\S* (.*)", response.read().decode(), re.M)[1])

    def reach(self, events: int, seconds: float = 120) -> dict[str, Any]:
        wait_for(lambda: self.results().get("events", -1) >= events, f"{events} events", seconds)
        return self.results()

    def stop(self) -> float:
        """By SIGTERM. Returns the seconds that it took."""
        started = time.monotonic()
        self.process.terminate()
        if self.process.wait(30):
            raise RuntimeError(f"a worker failed:\n{self.log.read_text()}")
        return time.monotonic() - started

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def largest_gap(one: Any, other: Any) -> float:
    """Between two results documents, relative where a number exceeds 1. Commit times may differ."""
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        return max((largest_gap(one[k], other[k]) for k in one if k != "partitions"), default=0.0)
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return max(map(largest_gap, one, other), default=0.0)
    if isinstance(one, float) and isinstance(other, float):
        return abs(one - other) / max(abs(one), 1)
    return 0.0 if one == other else float("inf")

"""The fault experiment on clients' reports, with collectors, windows, backlogs and growth."""

from __future__ import annotations

import itertools
import json
import random
import subprocess
import time
import urllib.request
from collections import Counter
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from http.client import HTTPException
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from kafka import KafkaProducer

from hushstream.stream.client import Client
from local_kafka import free_port

from .fleet import COMMAND, HTTP, largest_gap, read_topic, wait_for
from .trial import CLUSTER_FAULTS, FAULTS, Trial

OWN_FAULTS = ("backlog", "grow", "kill_collector")
WINDOW_SECONDS, GRACE_WINDOWS, GROUPS = 60, 2, "abc"
BATCH, BATCHES_PER_WINDOW, PAUSE_SECONDS = 100, 2, 0.2
INPUT = f"""
[input]
time = "at"
window = "{WINDOW_SECONDS}s"
grace = "{GRACE_WINDOWS * WINDOW_SECONDS}s"
keep_windows = 4
group_by = ["country"]

[privacy]
reports = "unlimited"
"""
OPERATORS = """
[operators.report]
type = "privatizer"
input = "smokes"
epsilon = 1.0

[operators.smokers]
type = "proportion"
input = "report"
"""

Place = tuple[int, str]
"""A window's start, in seconds, and a group."""


class Outcome(NamedTuple):
    acknowledged: int
    counted: list[int]
    """By each worker at the end."""
    repeats: int
    finals: int
    """The records that were marked final."""
    miscounted: int
    """Of those, the ones that do not count just the reports that came in time."""
    gap: float
    """Of any final record from an undisturbed run's."""
    faults: Counter[str]


class CollectedTrial(Trial):
    """A trial in which two collectors take the reports. Event time runs fast, from a week ago."""

    def open_collectors(self) -> None:
        self._path = self.pipeline("collector", INPUT, OPERATORS)
        self._ports, self._collectors = [free_port(), free_port()], dict[int, Any]()
        for port in self._ports:
            self._open(port)

    def kill_collector(self) -> None:
        process = self._collectors[port := self.random.choice(self._ports)]
        time.sleep(self.random.uniform(0, 1))
        process.kill()
        process.wait()
        self._open(port)

    def feed(self, stop: Event) -> tuple[int, Counter[Place]]:
        """Returns how many reports were acknowledged, and by place those that came in time.

        A tenth are a window late, and the last of each batch is past its grace. Every fifth batch
        goes to both collectors. One more report goes straight to each partition.
        """
        client, chance = Client(self._path, expose=["at", "country"]), random.Random(0)
        first = (int(time.time()) // WINDOW_SECONDS - 10_000) * WINDOW_SECONDS
        sent, in_time = 0, Counter[Place]()

        def report(window: int, delay: int) -> str:
            at, group = first + WINDOW_SECONDS * max(window - delay, 0), chance.choice(GROUPS)
            in_time[at, group] += min(delay, window) <= GRACE_WINDOWS
            return str(
                client.report({"at": at, "country": group, "smokes": chance.random() < 0.3}, {})
            )

        options = {"bootstrap_servers": self.address, "metadata_max_age_ms": 1000}
        with closing(KafkaProducer(**options)) as sender:
            for batch in itertools.takewhile(
                lambda _: not stop.wait(PAUSE_SECONDS), itertools.count()
            ):
                window = batch // BATCHES_PER_WINDOW
                delays = [int(chance.random() < 0.1) for _ in range(BATCH - 1)]
                lines = [report(window, own) for own in [*delays, 6 * (window > 6)]]
                for turn in range(1 + (batch % 5 == 0)):
                    self._deliver("\n".join(lines).encode(), batch + turn)
                numbers = sender.partitions_for("events")
                direct = [
                    sender.send("events", report(window, 0).encode(), partition=n) for n in numbers
                ]
                sent += len(lines) + sum(1 for future in direct if future.get(120))
        return sent, +in_time

    def _deliver(self, body: bytes, turn: int) -> None:
        """Try the collectors in turn, until one acknowledges it."""
        ports = itertools.islice(itertools.cycle(self._ports), turn % 2, None)

        def is_acknowledged() -> bool:
            with suppress(OSError, HTTPException):
                request = urllib.request.Request(f"http://127.0.0.1:{next(ports)}/reports", body)
                with HTTP.open(request, timeout=30):
                    return True
            return False

        wait_for(is_acknowledged, "a collector")

    def _open(self, port: int) -> None:
        log = self.folder / f"collector-{port}.log"
        command = [COMMAND, "collect", self._path, "--listen", f"127.0.0.1:{port}", "--rate", "1e6"]
        with log.open("wb") as file:
            process = self.stack.enter_context(subprocess.Popen(command, stdout=file, stderr=file))
        self.stack.callback(process.kill)
        self._collectors[port] = process
        wait_for(lambda: "taking" in log.read_text(), "a collector to start")

    def finals(self, topic: str) -> list[tuple[Place, Any]]:
        """Every record that was ever marked final."""
        entries = (json.loads(record.value) for record in read_topic(self.address, topic))
        return [(_place(entry), entry) for entry in entries if entry["window"]["final"]]


def _place(entry: Any) -> Place:
    start = datetime.fromisoformat(entry["window"]["start"])
    return round(start.timestamp()), entry["group"]["country"]


def measure(folder: Path, count: int, session: float, seed: int = 0, brokers: int = 1) -> Outcome:
    with ExitStack() as stack:
        trial = CollectedTrial(folder, session, stack, seed, brokers)
        trial.serve(f'windows_topic = "windows"\n{INPUT}', OPERATORS, "--privatized")
        trial.open_collectors()
        kinds = OWN_FAULTS + FAULTS + CLUSTER_FAULTS * (brokers > 1)
        (sent, in_time), faults = trial.disturb(trial.feed, kinds, count)
        keys = f'group = "calm"\nstate_topic = "calm"\nwindows_topic = "calm.windows"\n{INPUT}'
        for worker in trial.start(trial.pipeline("calm", keys, OPERATORS)), *trial.workers:
            worker.reach(sent, 600)
        last = max(in_time)[0] - (GRACE_WINDOWS + 2) * WINDOW_SECONDS
        ended = {place for place in in_time if place[0] <= last}
        for topic in "windows", "calm.windows":
            wait_for(lambda t=topic: ended <= dict(trial.finals(t)).keys(), f"all of {topic}")
        finals = trial.finals("windows")
        wait_for(
            lambda: dict(finals).keys() <= dict(trial.finals("calm.windows")).keys(), "as many"
        )
        calm, results = dict(trial.finals("calm.windows")), [w.results() for w in trial.workers]
        return Outcome(
            sent,
            [own["events"] for own in results],
            results[0]["repeats"],
            len(finals),
            sum(entry["n"] != in_time[place] for place, entry in finals),
            max(largest_gap(entry, calm[place]) for place, entry in finals),
            faults,
        )


def report(found: Outcome) -> bool:
    """Print the outcome, and return whether all was right."""
    print(f"faults: {dict(found.faults)}")
    print(
        f"acknowledged {found.acknowledged:,}; counted {found.counted}; repeats {found.repeats:,}"
    )
    print(f"final records: {found.finals:,}, of which {found.miscounted} have a wrong count")
    print(f"largest gap of one from an undisturbed run's: {found.gap:.1e}")
    return set(found.counted) == {found.acknowledged} and not found.miscounted and found.gap < 1e-9

"""What one worker writes to Kafka at 100 events a second, by topic and by kind of record."""

from __future__ import annotations

import argparse
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from kafka import KafkaAdminClient

from hushstream.stream import load_pipeline
from hushstream.stream.client import Client
from hushstream.stream.kafka.producer import produce
from hushstream.stream.pipeline.sections import KafkaSection
from hushstream.stream.state.records import read_key
from local_kafka import Broker, free_port

from .fleet import CLIENTS, Service, clinic_pipeline, read_topic, wait_for
from .monte_carlo import print_table

EVENTS_PER_SECOND, GROUPS, HOURS = 100, 1000, 24
MOST_BYTES, MOST_STATE_BYTES = 3e6, 2e6  # In a minute.
OPERATORS = """
[operators.crash_report]
type = "privatizer"
input = "crashed"
epsilon = 1.0

[operators.crashes]
type = "proportion"
input = "crash_report"

[operators.rating_report]
type = "privatizer"
input = "rating"
range = [1, 5]
epsilon = 1.0

[operators.mean_rating]
type = "mean"
input = "rating_report"
"""
GROUPED = f'[input]\ngroup_by = ["shop"]\nmax_groups = {GROUPS}\n'
WINDOWED = f'{GROUPED}time = "at"\nwindow = "1h"\nkeep_windows = {HOURS}\n'


class Case(NamedTuple):
    """A pipeline's [input] table, its topics, and the events that it has counted at the start."""

    input: str
    partitions: int
    backlog: int
    outputs: tuple[str, ...] = ()
    privatized: bool = False


CASES = {
    "windows": Case(WINDOWED, 3, 48_000, ("results", "windows")),
    "envelopes": Case("", 24, 24_000, privatized=True),
    "raw events": Case("", 24, 24_000),
    "new groups": Case(GROUPED, 3, 20_000),
    "old groups": Case(GROUPED, 1, 1_000_000),
}


class Written(NamedTuple):
    """Bytes in a minute."""

    topics: dict[str, float]
    """By kind of topic, as the broker stores them, with batches' headers and commit markers."""
    records: dict[str, float]
    """By kind of record in the state topic: keys and values, before compression."""


def measure(
    broker: str,
    folder: Path,
    case: Case,
    seconds: float,
    client: str = CLIENTS[0],
    launch: Callable[..., Any] = subprocess.Popen,
) -> Written:
    name = f"writes-{uuid.uuid4().hex[:8]}"
    topics = {"state": f"hushstream.{name}.state"} | {own: f"{name}.{own}" for own in case.outputs}
    keys = "".join(f'{own}_topic = "{topics[own]}"\n' for own in case.outputs)
    keys += f'client = "{client}"\n{case.input}'
    path = clinic_pipeline(folder / "writes.toml", broker, name, keys, OPERATORS)
    kafka, messages = KafkaSection(name, broker), _messages(path, case)
    produce(kafka, itertools.islice(messages, case.backlog), case.partitions)
    options = ["--privatized"] * case.privatized
    with (
        closing(Service(path, *options, launch=launch)) as service,
        closing(KafkaAdminClient(bootstrap_servers=broker)) as admin,
    ):

        def has_committed(events: int) -> bool:
            assert service.process.poll() is None, service.log.read_text()
            (offsets,) = admin.list_group_offsets(f"hushstream.{name}").values()
            return sum(own.offset for own in offsets.values()) >= events

        # A new broker cannot list a group's offsets until the worker has joined.
        wait_for(lambda: "reading partitions" in service.log.read_text(), "the worker")
        wait_for(lambda: has_committed(case.backlog), "the backlog", 1800)
        service.reach(case.backlog, 600)
        time.sleep(2)  # For the commit that publishes the backlog's results.
        before, started = _sizes(admin, topics), time.time()
        events = case.backlog + produce(kafka, _paced(messages, seconds), None)
        # All that these events cause is charged to their seconds, so a slow worker gains nothing.
        wait_for(lambda: has_committed(events), "the last commit")
        after, ended = _sizes(admin, topics), time.time()
    records, minutes = Counter[str](), seconds / 60
    for record in read_topic(broker, topics["state"]):
        if started <= record.timestamp / 1000 <= ended:
            key = read_key(record.key)
            kind = "header" if key.operator is None else key.kind
            records[kind] += len(record.key) + len(record.value or b"")
    return Written(
        {kind: (after[kind] - before[kind]) / minutes for kind in topics},
        {kind: size / minutes for kind, size in records.most_common()},
    )


def _messages(pipeline: Path, case: Case) -> Iterator[bytes]:
    """The backlog spans the windows, and what follows it falls in the last."""
    draws, last = random.Random(1), (time.time() // 3600 - 1) * 3600
    client = Client(load_pipeline(pipeline)) if case.privatized else None
    for number in itertools.count():
        hours_ago = max(0, HOURS - 1 - number * HOURS // case.backlog)
        event = {"crashed": draws.random() < 0.3, "rating": draws.uniform(1, 5)}
        event |= {"shop": f"shop-{draws.randrange(GROUPS)}", "at": last - 3600 * hours_ago}
        yield (client.report(event, {}) if client else json.dumps(event)).encode()


def _paced(messages: Iterator[bytes], seconds: float) -> Iterator[bytes]:
    started = time.monotonic()
    for number in range(round(seconds * EVENTS_PER_SECOND)):
        time.sleep(max(0, started + number / EVENTS_PER_SECOND - time.monotonic()))
        yield next(messages)


def _sizes(admin: KafkaAdminClient, topics: dict[str, str]) -> dict[str, int]:
    (found,) = admin.describe_log_dirs([*topics.values()])
    sizes = {
        topic["name"]: sum(partition["partition_size"] for partition in topic["partitions"])
        for folder in found["log_dirs"]
        for topic in folder["topics"]
    }
    return {kind: sizes[name] for kind, name in topics.items()}


def _listed(sizes: dict[str, float]) -> str:
    return ", ".join(f"{kind} {size / 1e6:.2f}" for kind, size in sizes.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="all by default")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--client", choices=CLIENTS, default=CLIENTS[0])
    options, totals = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch, Broker(Path(scratch), free_port()) as broker:

        def row(name: str) -> list[str]:
            case = CASES[name]
            found = measure(broker.address, Path(scratch), case, options.seconds, options.client)
            totals.append(sum(found.topics.values()))
            return [name, f"{totals[-1] / 1e6:.2f}", _listed(found.topics), _listed(found.records)]

        headings = ["Case", "MB a minute", "By topic", "The state's records, uncompressed"]
        print_table(headings, map(row, options.case or CASES))
    sys.exit(max(totals) > MOST_BYTES)


if __name__ == "__main__":
    main()

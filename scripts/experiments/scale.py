"""One worker with a wide `newton`: many groups under many dashboards, and a slow stream."""

from __future__ import annotations

import argparse
import itertools
import json
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from kafka import KafkaProducer

from hushstream.stream.kafka.producer import produce
from hushstream.stream.pipeline.sections import KafkaSection
from local_kafka import Broker, free_port

from .fleet import CLIENTS, HTTP, Service, clinic_pipeline, read_topic, wait_for

Loop = Callable[[threading.Event], None]
"""It runs until the event is set."""

FEATURES, DASHBOARDS = 200, 20
FIT = """[operators.fit]
type = "optimizer"
loss = "squared"
target = "y"
features = ["x"]
methods = ["newton"]
"""


def events(groups: int) -> Iterator[bytes]:
    random = np.random.default_rng()
    for number in itertools.count():
        x = random.normal(size=FEATURES).round(3)
        event = {"g": number % groups, "x": x.tolist(), "y": x[0] + random.normal()}
        yield json.dumps(event).encode()


def prepared(folder: Path, broker: str, client: str, groups: int, each: int) -> Path:
    """A pipeline whose topic already holds this many events of each group."""
    topic = f"groups{groups}"
    produce(KafkaSection(topic, broker), itertools.islice(events(groups), groups * each), 1)
    keys = f'client = "{client}"\n[input]\narrays = {{ x = {FEATURES} }}\n'
    keys += 'group_by = ["g"]' * (groups > 1)
    return clinic_pipeline(folder / f"{topic}.toml", broker, topic, keys, FIT)


@contextmanager
def running(*loops: Loop) -> Iterator[None]:
    stop = threading.Event()
    with ThreadPoolExecutor(len(loops)) as pool:
        futures = [pool.submit(loop, stop) for loop in loops]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()


def feeder(broker: str, groups: int, per_second: int) -> Loop:
    def loop(stop: threading.Event) -> None:
        source = events(groups)
        with closing(KafkaProducer(bootstrap_servers=broker)) as sender:
            while not stop.wait(0.2):
                for event in itertools.islice(source, per_second // 5):
                    sender.send(f"groups{groups}", event)

    return loop


def dashboard(url: str) -> Loop:
    """It asks as the page does."""

    def loop(stop: threading.Event) -> None:
        headers = {"Accept-Encoding": "gzip"}
        while not stop.wait(1):
            HTTP.open(f"{url}/pulse").close()
            request = urllib.request.Request(f"{url}/view", headers=headers)
            with suppress(urllib.error.HTTPError), HTTP.open(request) as reply:  # Not modified.
                headers["If-None-Match"] = reply.headers["ETag"]
                reply.read()

    return loop


def answers(url: str) -> bool:
    with suppress(OSError), HTTP.open(url):
        return True
    return False


def counted(service: Service, events: int) -> None:
    wait_for(lambda: answers(f"{service.url}/readyz"), "readiness", 1800)
    wait_for(lambda: service.metric("hushstream_events_total") >= events, "the results", 1800)


def lag(service: Service) -> int:
    """In events. /metrics has it too, but takes seconds to list so many estimates."""
    with HTTP.open(f"{service.url}/pulse") as reply:
        return sum(behind for *_, behind, _ in json.load(reply)["partitions"])


def state_since(broker: str, groups: int, since: float) -> list[tuple[bytes, float, int]]:
    """The key, time and size of each record."""
    records = read_topic(broker, f"hushstream.groups{groups}.state")
    found = ((r.key, r.timestamp / 1000, len(r.key) + len(r.value or b"")) for r in records)
    return [record for record in found if record[1] >= since]


def many_groups(folder: Path, broker: str, client: str, groups: int, seconds: float) -> None:
    pipeline = prepared(folder, broker, client, groups, each := 250)
    with closing(Service(pipeline)) as service:
        counted(service, groups * each)
        service.stop()
    started = time.time()
    with closing(Service(pipeline)) as service:
        wait_for(lambda: answers(f"{service.url}/healthz"), "liveness")
        print(f"{groups} groups: /healthz after {time.time() - started:.1f} s")
        counted(service, groups * each)
        print(f"results after {time.time() - started:.0f} s")
        with running(feeder(broker, groups, 100), *[dashboard(service.url)] * DASHBOARDS):
            time.sleep(5)
            started, behind = time.time(), []
            while (ended := time.time()) < started + seconds:
                behind.append(lag(service) / 100)
                time.sleep(1)
        print(f"memory: {service.metric('process_resident_memory_bytes') / 1e9:.1f} GB")
    commits = [at for key, at, _ in state_since(broker, groups, started) if key == b"[0]"]
    gaps = np.diff([started, *(at for at in commits if at < ended), ended])
    print(f"between commits: median {np.median(gaps):.2f} s, most {gaps.max():.2f} s")
    print(f"results behind: median {np.median(behind):.0f} s, most {max(behind):.0f} s")


def slow_stream(folder: Path, broker: str, client: str, seconds: float, copies: int) -> None:
    pipeline = prepared(folder, broker, client, 1, each := 5000)
    with closing(Service(pipeline)) as service:
        counted(service, each)
        started = time.time()
        with running(feeder(broker, 1, 5)):
            time.sleep(seconds)
        usual = peak_memory(service)
        service.stop()
    written = sum(size for *_, size in state_since(broker, 1, started))
    print(f"five events a second: {written / seconds / 1e3:.1f} kB/s of state")

    # Its own history, over and over, stands for a long one that was never compacted.
    history = list(read_topic(broker, topic := "hushstream.groups1.state"))
    with closing(KafkaProducer(bootstrap_servers=broker, max_request_size=2**23)) as sender:
        for _ in range(copies):
            for record in history:
                sender.send(topic, record.value, record.key)
            sender.flush()
    size = copies * sum(len(record.value or b"") for record in history)
    started = time.time()
    with closing(Service(pipeline)) as service:
        counted(service, each)
        print(f"loading {size / 1e9:.1f} GB took {time.time() - started:.0f} s")
        print(f"most memory: {peak_memory(service):.0f} MB; usually {usual:.0f} MB")


def peak_memory(service: Service) -> float:
    """In megabytes, on Linux."""
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["groups", "slow"])
    parser.add_argument("--client", choices=CLIENTS, default=CLIENTS[0])
    parser.add_argument("--groups", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--copies", type=int, default=300, help="of the slow stream's history")
    given = parser.parse_args()
    uncompacted = "log.cleaner.backoff.ms=86400000"
    with (
        tempfile.TemporaryDirectory() as scratch,
        Broker(folder := Path(scratch), free_port(), uncompacted) as broker,
    ):
        if given.part == "groups":
            many_groups(folder, broker.address, given.client, given.groups, given.seconds)
        else:
            slow_stream(folder, broker.address, given.client, given.seconds, given.copies)


if __name__ == "__main__":
    main()

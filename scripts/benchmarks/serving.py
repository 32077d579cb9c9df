"""`serve` on a real broker, which runs on this machine too."""

import itertools
import json
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

import numpy as np

from experiments.fleet import CLIENTS, HTTP, Service, clinic_pipeline, create_topic, wait_for
from experiments.monte_carlo import print_table
from local_kafka import Broker, free_port

from . import data, shop
from .racing import Bench, Race, entry, pace, print_races
from .shop_peers import RiverJob, river_model

PARTITIONS, BACKLOG, SECONDS = 4, 8_000_000, 4
SHOP_EVENTS = 2_000_000
PACE, TICK_SECONDS = 50_000, 0.01
PREDICTING_PACE = 10_000
QUIX = "quixstreams==3.28.1"


class Feeder:
    def __init__(self, broker: str, encode: Callable = data.messages, **settings: Any) -> None:
        from confluent_kafka import Producer

        self.topic = f"events-{uuid.uuid4().hex[:8]}"
        create_topic(broker, self.topic, PARTITIONS)
        self.producer = Producer({"bootstrap.servers": broker, "log_level": 0, **settings})
        self.messages = itertools.cycle(list(encode(data.columns(200_000))))

    def send(self, count: int) -> None:
        for partition in range(PARTITIONS):
            for message in itertools.islice(self.messages, count // PARTITIONS):
                self.producer.produce(self.topic, message, partition=partition)
        self.producer.poll(0)

    def fill(self, count: int) -> None:
        for _ in range(count // 50_000):
            self.send(50_000)
            self.producer.flush()


@contextmanager
def services(
    folder: Path,
    broker: str,
    topic: str,
    client: str,
    count: int = 1,
    keys: str = "",
    text: str = "",
) -> Iterator[list]:
    """Of a new pipeline, once each is reading."""
    name = uuid.uuid4().hex
    keys = f'client = "{client}"\ngroup = "{name}"\nstate_topic = "{name}"\n{keys}'
    path = clinic_pipeline(folder / f"{name}.toml", broker, topic, keys, text or data.chain())
    with ExitStack() as stack:
        started = [stack.enter_context(closing(Service(path))) for _ in range(count)]
        share = f"reading partitions {', '.join(['.'] * (PARTITIONS // count))}\n\\Z"
        wait_for(lambda: all(re.search(share, s.log.read_text()) for s in started), "partitions")
        yield started


def ours(folder: Path, broker: str, topic: str, client: str, keys: str = "") -> Iterator[float]:
    """Between two commits, by their own times. The first result, which imports much, is before."""

    def latest(service: Service, events: int = 1) -> tuple[int, float]:
        results = service.reach(events)
        return results["events"], max(part["committed_at"] for part in results["partitions"])

    while True:
        with services(folder, broker, topic, client, keys=keys) as (service,):
            first = latest(service, latest(service)[0] + 100_000)
            time.sleep(SECONDS)
            last = latest(service)
        assert last[0] < BACKLOG, "the backlog ran out"
        yield (last[0] - first[0]) / (last[1] - first[1])


def bare_polling(broker: str, topic: str) -> Iterator[float]:
    from kafka import KafkaConsumer, TopicPartition

    settings = {"isolation_level": "read_committed", "max_poll_records": 10_000}
    consumer = KafkaConsumer(bootstrap_servers=broker, metrics_enabled=False, **settings)
    consumer.assign([TopicPartition(topic, number) for number in range(PARTITIONS)])
    while True:
        consumer.seek_to_beginning()
        wait_for(lambda: consumer.poll(100), "messages")
        count, started = 0, time.perf_counter()
        while (seconds := time.perf_counter() - started) < SECONDS:
            count += sum(map(len, consumer.poll(100).values()))
        yield count / seconds


def bare_consuming(broker: str, topic: str, events: int = 2_000_000) -> Iterator[float]:
    from confluent_kafka import Consumer, TopicPartition

    settings = {"group.id": "idle", "check.crcs": True, "fetch.queue.backoff.ms": 10}
    while True:
        with closing(Consumer({"bootstrap.servers": broker, **settings})) as consumer:
            consumer.assign([TopicPartition(topic, number, 0) for number in range(PARTITIONS)])
            consumer.consume(1)
            started = time.perf_counter()
            count = sum(len(consumer.consume(10_000)) for _ in range(events // 10_000))
            seconds = time.perf_counter() - started
        yield count / seconds


def quix_streams(folder: Path, broker: str, topic: str, is_shop: bool = False) -> Iterator[float]:
    """At least once, and without saving its model."""
    from quixstreams import Application

    def run(events: int = 100_000) -> float:
        model, job, times = river_model(), RiverJob(), []

        def learn(event: dict[str, float]) -> None:
            if is_shop:
                job.learn(event)
            else:
                model.learn_one({name: event[name] for name in data.FEATURES}, event["mdvis"])
            times.append(time.perf_counter())

        keys = {"auto_offset_reset": "earliest", "state_dir": folder, "loglevel": "ERROR"}
        app = Application(broker, consumer_group=uuid.uuid4().hex, **keys)
        app.dataframe(app.topic(topic)).update(learn)
        app.run(count=events, collect=False)
        return len(times) / (times[-1] - times[0])

    return iter(run, None)


@contextmanager
def registry() -> Iterator[str]:
    """Yields the keys for a stand-in that has one schema."""
    answer = json.dumps({"schema": json.dumps(data.avro_schema(data.columns(1)))}).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(answer)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f'schema_registry.url = "http://127.0.0.1:{server.server_port}"'
        server.shutdown()


def main(bench: Bench) -> None:
    with Broker(bench.folder, free_port()) as broker, registry() as keys:
        (feeder := Feeder(broker.address)).fill(BACKLOG)
        (binary := Feeder(broker.address, data.avro_messages)).fill(BACKLOG)
        place = broker.address, feeder.topic
        python, bare, confluent, avro, idle, quix = bench.medians(
            entry(ours, bench.folder, *place, CLIENTS[0]),
            entry(bare_polling, *place),
            entry(ours, bench.folder, *place, CLIENTS[1]),
            entry(ours, bench.folder, broker.address, binary.topic, CLIENTS[1], keys),
            entry(bare_consuming, *place),
            entry(quix_streams, bench.folder, *place, needs=QUIX),
        )
    print_races(
        [
            Race("`serve`, kafka-python", python, "that client, idle", bare),
            Race("`serve`, kafka-python", python, "Quix Streams and River", quix),
            Race("`serve`, confluent-kafka", confluent, "that client, idle", idle),
            Race("`serve`, confluent-kafka", confluent, "Quix Streams and River", quix),
            Race("`serve`, confluent-kafka, Avro", avro, "Quix Streams and River, on JSON", quix),
        ]
    )


def our_shop(folder: Path, broker: str, topic: str, client: str) -> Iterator[float]:
    """From being given its partitions until the results have the whole backlog."""
    keys = "\n".join(["[input]", shop.WINDOWS, shop.GROUPS]).replace("input.", "")
    while True:
        with services(folder, broker, topic, client, 1, keys, shop.OPERATORS) as (service,):
            started = time.perf_counter()
            wait_for(lambda: _counted(service) == SHOP_EVENTS, "the backlog", 600)
            seconds = time.perf_counter() - started
        yield SHOP_EVENTS / seconds


def _counted(service: Service) -> int:
    """From the smallest document that has it, so that asking costs the worker little."""
    with HTTP.open(f"{service.url}/pulse") as reply:
        return sum(offset for _, offset, *_ in json.load(reply)["partitions"])


def headline(bench: Bench) -> None:
    """Events have no key, so each partition has a share of every site."""
    with Broker(bench.folder, free_port()) as broker:
        feeder = Feeder(broker.address)
        feeder.messages = data.messages(shop.columns(SHOP_EVENTS))
        feeder.fill(SHOP_EVENTS)
        place = bench.folder, broker.address, feeder.topic
        *rates, quix = bench.medians(
            *(entry(our_shop, *place, client) for client in CLIENTS),
            entry(quix_streams, *place, True, needs=QUIX),
        )
    named = zip(CLIENTS, rates, strict=True)
    print_races(
        Race(f"Kafka, {name}", rate, "Quix Streams and River", quix) for name, rate in named
    )


def workers(bench: Bench) -> None:
    """A backlog appears all at once, when its transaction commits."""

    def cost(broker: str, client: str, count: int) -> str:
        events = 3_000_000 if client == "confluent-kafka" else 1_000_000
        feeder = Feeder(broker, **{"transactional.id": "feeder"})
        feeder.producer.init_transactions()
        feeder.producer.begin_transaction()
        feeder.fill(events)
        with services(bench.folder, broker, feeder.topic, client, count) as started:
            before = sum(service.metric("process_cpu_seconds_total") for service in started)
            feeder.producer.commit_transaction()
            started[0].reach(events)
            after = sum(service.metric("process_cpu_seconds_total") for service in started)
        return f"{1e6 * (after - before) / events:.1f}"

    with Broker(bench.folder, free_port()) as broker:
        rows = ([c, *(cost(broker.address, c, n) for n in (1, 2, 4))] for c in CLIENTS)
        print_table(["CPU µs an event", "1 worker", "2", "4"], rows)


def latency(bench: Bench) -> None:
    """From sending the nth event until /metrics counts n."""

    def delays(broker: str, client: str, seconds: int = 20) -> list[str]:
        feeder, step, sent, seen = Feeder(broker), round(PACE * TICK_SECONDS), [], [(0.0, 0.0)]

        def feed() -> None:
            for due in time.monotonic() + np.arange(0, seconds, TICK_SECONDS):
                time.sleep(max(0.0, due - time.monotonic()))
                sent.append(due)
                feeder.send(step)
            feeder.producer.flush()

        with services(bench.folder, broker, feeder.topic, client) as (service,):
            (feeding := Thread(target=feed)).start()
            while feeding.is_alive() or seen[-1][0] < step * len(sent):
                time.sleep(0.05)
                seen.append((service.metric("hushstream_events_total"), time.monotonic()))
        counts, times = np.transpose(seen)
        waits = times[np.searchsorted(counts, step * np.arange(1, len(sent) + 1))] - sent
        return [f"{wait:.2f}" for wait in np.percentile(waits, [50, 99])]

    with Broker(bench.folder, free_port()) as broker:
        rows = ([client, *delays(broker.address, client)] for client in CLIENTS)
        print_table([f"Seconds, at {pace(PACE)} events/s", "Median", "99th percentile"], rows)


def predicting(bench: Bench) -> None:
    """POST /predict with one row, a hundred times a second, while the worker consumes."""

    def delays(broker: str, client: str, seconds: int = 10) -> list[str]:
        feeder, waits = Feeder(broker), []

        def feed() -> None:
            for due in time.monotonic() + np.arange(0, seconds, TICK_SECONDS):
                time.sleep(max(0.0, due - time.monotonic()))
                feeder.send(round(PREDICTING_PACE * TICK_SECONDS))

        feeder.fill(50_000)
        with services(bench.folder, broker, feeder.topic, client) as (service,):
            service.reach(50_000)
            row, connection = next(feeder.messages), HTTPConnection(service.url.partition("//")[2])
            (feeding := Thread(target=feed)).start()
            while feeding.is_alive():
                started = time.perf_counter()
                connection.request("POST", "/predict", row)
                assert json.load(connection.getresponse())
                waits.append(1000 * (time.perf_counter() - started))
                time.sleep(0.01)
        return [f"{wait:.1f}" for wait in np.percentile(waits, [50, 99])]

    with Broker(bench.folder, free_port()) as broker:
        rows = ([client, *delays(broker.address, client)] for client in CLIENTS)
        heading = f"Milliseconds, at {pace(PREDICTING_PACE)} events/s"
        print_table([heading, "Median", "99th percentile"], rows)

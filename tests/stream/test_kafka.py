import gc
import json
import signal
import subprocess
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaProducer

import local_kafka
from example_data import WAIT_RATE
from hushstream.stream import HushstreamError
from hushstream.stream.kafka import producer
from hushstream.stream.pipeline.sections import KafkaSection
from support import CLINIC, get, hushstream, metric, results_after, service

TRUE_SHARE = 1560 / 20190
EVENT = json.dumps(
    dict.fromkeys(["mdvis", "lncoins", "idp", "lpi", "physlm", "disea", "hlthf", "wait_minutes"], 1)
).encode()


@pytest.fixture
def topic(broker, tmp_path, request):
    """A new topic of one partition, and the clinic pipeline reading it."""
    name, pipeline = request.node.name[:60].replace("[", "-").rstrip("]"), tmp_path / "clinic.toml"
    pipeline.write_text(CLINIC.read_text().replace('topic = "visits"', f'topic = "{name}"'))
    with closing(KafkaAdminClient(bootstrap_servers=broker)) as admin:
        admin.create_topics({name: {"num_partitions": 1}}, wait_for_metadata=True)
    return name, pipeline


def send(broker, topic, messages, partition=0, **options):
    with closing(KafkaProducer(bootstrap_servers=broker, **options)) as sender:
        for message in messages:
            sender.send(topic, message, key=b"k", partition=partition).get(30)


@pytest.fixture(scope="module")
def scrape(broker, clinic_csv):
    produced = hushstream("produce", CLINIC, clinic_csv, "--brokers", broker, "--partitions", 3)
    assert produced.stderr == "sent 20,190 events to 'visits'\n"
    with service("serve", CLINIC, "--brokers", broker, "--insecure-seed", 1) as (_, url):
        results_after(url, 20190)
        assert get(f"{url}/healthz") == "ok\n"
        return get(f"{url}/metrics")


def test_the_rand_rows_on_three_partitions_reach_the_metrics(scrape):
    assert metric(scrape, "events_total") == [20190]
    assert len(metric(scrape, "consumer_lag")) == 3
    for operator, truth in (("unwell", TRUE_SHARE), ("wait", WAIT_RATE)):
        (lower,), (upper,) = (
            metric(scrape, f"estimate_{end}", operator=operator) for end in ("lower", "upper")
        )
        assert 0.5 * truth < lower < truth < upper < 1.5 * truth
    for method in ("newton", "rda", "dual_averaging"):
        assert metric(scrape, "constraint_active", method=method) == [1, 1, 1, 0, 0]
    assert metric(scrape, "estimate", method="newton", parameter="disea") == [
        pytest.approx(0.1238, abs=1e-4)
    ]


def test_promtool_accepts_the_scrape(scrape, promtool):
    done = subprocess.run(
        [promtool, "check", "metrics"], input=scrape, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_bad_messages_are_counted_and_the_stream_goes_on(broker, topic):
    name, pipeline = topic
    bad = [None, b'{"hlthf": "CANARY', b"\xffCANARY", b'["CANARY"]']
    with service("serve", pipeline, "--brokers", broker) as (process, url):
        send(broker, name, [EVENT, *bad, b'{"hlthf": "CANARY"}', EVENT])
        results = results_after(url, 7)
        shown = get(f"{url}/metrics")
        process.send_signal(signal.SIGTERM)
        assert process.wait(5) == 0
        log = process.stdout.read()
    assert results["rejected"] == sum(metric(shown, "rejected_total")) == 4
    assert all((result["n"], result["skipped"]) == (2, 1) for result in results["results"])
    assert f"rejected {name}/0, offset 1: tombstone" in log
    assert "CANARY" not in log + shown + json.dumps(results)


def test_compressed_batches_and_added_partitions_are_read(broker, topic):
    name, pipeline = topic
    with service("serve", pipeline, "--brokers", broker) as (_, url):
        for codec in ("gzip", "snappy", "lz4", "zstd"):
            send(broker, name, [EVENT], compression_type=codec)
        results_after(url, 4)
        with closing(KafkaAdminClient(bootstrap_servers=broker)) as admin:
            admin.create_partitions({name: 2})
        send(broker, name, [EVENT], partition=1)
        assert results_after(url, 5)["events"] == 5


@pytest.mark.parametrize("command", ["serve", "produce"])
def test_a_missing_topic_is_one_line(broker, command, clinic_csv, tmp_path):
    pipeline = tmp_path / "clinic.toml"
    pipeline.write_text(CLINIC.read_text().replace('topic = "visits"', 'topic = "absent"'))
    done = hushstream(
        command, pipeline, *[clinic_csv] * (command == "produce"), "--brokers", broker
    )
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: Kafka at {broker} has no topic 'absent'")
    assert done.stderr.count("\n") == 1


def test_an_absent_broker_is_one_line():
    done = hushstream("serve", CLINIC, "--brokers", f"127.0.0.1:{local_kafka.free_port()}")
    assert done.returncode == 1
    assert done.stderr.startswith("error: cannot reach Kafka at 127.0.0.1:")
    assert done.stderr.count("\n") == 1


@pytest.mark.usefixtures("broker")  # For its skip. This test needs a broker that it may stop.
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_produce_gives_up_when_the_broker_goes_and_says_what_was_sent(tmp_path, monkeypatch):
    monkeypatch.setattr(producer, "GIVE_UP_SECONDS", 3)
    monkeypatch.setattr(producer, "MOST_UNCONFIRMED", 10)
    with local_kafka.Broker(tmp_path, local_kafka.free_port()) as doomed:

        def messages():
            yield from [EVENT] * 10
            doomed.process.kill()
            doomed.process.wait()
            yield EVENT

        with pytest.raises(HushstreamError, match="at least the first 10 events were sent"):
            producer.produce(KafkaSection("events", doomed.address), messages(), 1)
    gc.collect()

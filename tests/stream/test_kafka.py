import gc
import json
import signal
import subprocess
import sys
import time
from contextlib import closing

import pytest

import local_kafka
from example_data import WAIT_RATE
from experiments.fleet import wait_for
from hushstream.stream import HushstreamError, load_pipeline
from hushstream.stream.kafka import clients, producer
from hushstream.stream.kafka.cluster import Cluster
from hushstream.stream.pipeline.sections import KafkaSection
from support import (
    CLINIC,
    assert_same,
    get,
    hushstream,
    metric,
    results_after,
    service,
    service_process,
)
from topics import events, replayed

TRUE_SHARE = 1560 / 20190


@pytest.fixture(scope="module")
def scrape(broker, clinic_csv):
    produced = hushstream("produce", CLINIC, clinic_csv, "--brokers", broker, "--partitions", 3)
    assert produced.stderr == "sent 20,190 events to 'visits'\n"
    # The rows are sorted, and the file's own share is the truth.
    (pipeline := clinic_csv.with_suffix(".toml")).write_text(
        "input.independent = true\n" + CLINIC.read_text()
    )
    with service("serve", pipeline, "--brokers", broker, "--insecure-seed", 1) as url:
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


def test_bad_messages_and_aborted_transactions_neither_stall_nor_count(topic):
    bad = [None, b'{"hlthf": "CANARY', b"\xffCANARY", b'["CANARY"]', b'{"a":' * 100_000]
    good = [*events(20), b'{"hlthf": "CANARY"}']
    topic.send([good[0], *bad])
    topic.transact(events(5), commit=False)
    topic.transact(good[1:], commit=True)
    topic.transact(events(5), commit=False)
    pipeline = topic.pipeline(f'rejects_topic = "{topic.name}.rejects"')
    with service_process("serve", pipeline, "--insecure-seed", 1) as (process, url):
        results = results_after(url, 26)
        wait_for(lambda: metric(get(f"{url}/metrics"), "consumer_lag") == [0, 0], "no lag")
        shown = get(f"{url}/metrics")
        process.send_signal(signal.SIGTERM)
        assert process.wait(5) == 0
        log = process.stdout.read()
    assert results["rejected"] == sum(metric(shown, "rejected_total")) == len(bad)
    expected = replayed(pipeline, {0: good})["results"]  # With `served`, which /results leaves out.
    assert_same(
        results["results"], [{k: v for k, v in r.items() if k != "served"} for r in expected]
    )
    assert topic.group_offsets() == topic.ends()
    assert f"rejected {topic.name}/0, offset 1: tombstone" in log
    rejects = [json.loads(record.value) for record in topic.read(f"{topic.name}.rejects")]
    assert [(reject["offset"], reject["reason"]) for reject in rejects] == list(
        enumerate(["tombstone", "bad_json", "bad_utf8", "not_an_object", "too_deep"], 1)
    )
    stored = repr(topic.read(topic.state) + rejects)
    assert "CANARY" not in log + shown + json.dumps(results) + stored


@pytest.mark.slow
def test_compressed_batches_and_added_partitions_are_read(topic):
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        topic.send(events(50), compression_type=codec)
    with service("serve", topic.pipeline()) as url:
        results_after(url, 200)
        with topic.admin() as admin:
            admin.create_partitions({topic.name: 3})
        topic.send(events(1), partition=2)
        assert results_after(url, 201)["events"] == 201


@pytest.mark.slow
def test_a_join_that_ends_between_two_polls_is_not_lost(topic):
    def is_assigned(*partitions):
        time.sleep(0.3)
        member.poll(0.001)
        return member.assignment and member.assignment.partitions == partitions

    kafka = load_pipeline(topic.pipeline()).kafka
    with closing(clients.client(kafka).member(kafka)) as member:
        wait_for(lambda: is_assigned(0, 1), "the first join", 60)
        with topic.admin() as admin:
            admin.create_partitions({topic.name: 3})
        wait_for(lambda: is_assigned(0, 1, 2), "the join for the added partition", 60)
    with closing(Cluster(kafka)) as cluster:
        assert not cluster.has_members(topic.group)


@pytest.mark.slow
def test_sigterm_commits_and_a_restart_reads_nothing_twice(topic):
    pipeline = topic.pipeline(f'results_topic = "{topic.name}.results"', commit_seconds=60)
    topic.send(events(300))
    with service_process("serve", pipeline) as (process, url):
        wait_for(lambda: metric(get(f"{url}/metrics"), "batch_duration_seconds_count"), "a batch")
        assert json.loads(get(f"{url}/results"))["events"] == 0  # Read, but not committed.
        process.send_signal(signal.SIGTERM)
        assert process.wait(5) == 0
    published = json.loads(topic.read(f"{topic.name}.results")[-1].value)
    with service("serve", pipeline) as url:
        assert json.loads(get(f"{url}/results")) == published
        assert published["events"] == 300
        assert published["privacy"]["holds"]
        assert len(metric(get(f"{url}/metrics"), "last_commit_timestamp_seconds")) == 2


@pytest.mark.parametrize("command", ["serve", "produce"])
def test_a_missing_topic_is_one_line(broker, command, clinic_csv, tmp_path):
    pipeline = tmp_path / "clinic.toml"
    pipeline.write_text(CLINIC.read_text().replace('topic = "visits"', 'topic = "absent"'))
    more = [clinic_csv] if command == "produce" else ["--listen", "127.0.0.1:0"]
    done = hushstream(command, pipeline, *more, "--brokers", broker, status=1)
    assert done.stderr.startswith(f"error: Kafka at {broker} has no topic 'absent'")
    assert done.stderr.count("\n") == 1


def test_an_absent_broker_is_one_line():
    absent = f"127.0.0.1:{local_kafka.free_port()}"
    done = hushstream("serve", CLINIC, "--brokers", absent, "--listen", "127.0.0.1:0", status=1)
    assert done.stderr.startswith("error: cannot reach Kafka at 127.0.0.1:")
    assert "Connection refused" in done.stderr
    assert done.stderr.count("\n") == 1


def test_the_fast_client_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    monkeypatch.delitem(sys.modules, "hushstream.stream.kafka.with_confluent", raising=False)
    monkeypatch.delattr("hushstream.stream.kafka.with_confluent", raising=False)
    with pytest.raises(HushstreamError, match=r"kafka.client: .*install 'hushstream\[fast\]'"):
        clients.client(KafkaSection(topic="visits", client="confluent-kafka"))


@pytest.mark.slow
@pytest.mark.usefixtures("broker")  # For its skip. This test needs a broker that it may stop.
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_produce_gives_up_when_the_broker_goes_and_says_what_was_sent(
    tmp_path, monkeypatch, client
):
    monkeypatch.setattr(producer, "GIVE_UP_SECONDS", 3)
    monkeypatch.setattr(producer, "MOST_UNCONFIRMED", 10)
    with local_kafka.Broker(tmp_path, local_kafka.free_port()) as doomed:

        def messages():
            yield from events(10)
            doomed.process.kill()
            doomed.process.wait()
            yield from events(1)

        with pytest.raises(HushstreamError, match="at least the first 10 events were sent"):
            producer.produce(KafkaSection("events", doomed.address, client), messages(), 1)
    gc.collect()

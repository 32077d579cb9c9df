"""Clients, a real broker and `serve --privatized`, together."""

import csv
import json
from contextlib import closing

import numpy as np
import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from hushstream.stream.client import Client
from operator_examples import EXAMPLES
from support import TELEMETRY, get, hushstream, metric, results_after, service


def every_record(broker):
    with closing(KafkaConsumer(bootstrap_servers=broker, auto_offset_reset="earliest")) as reader:
        topics = [topic for topic in reader.topics() if "telemetry" in topic]
        parts = [TopicPartition(t, n) for t in topics for n in reader.partitions_for_topic(t)]
        reader.assign(parts)
        ends = reader.end_offsets(parts)
        while any(reader.position(part) < end for part, end in ends.items()):
            for records in reader.poll(500).values():
                yield from records


@pytest.mark.slow
def test_clients_that_follow_the_plan_give_the_answer_and_no_raw_value(broker, telemetry_csv):
    with telemetry_csv.open() as rows:
        events = [row | {"user": "CANARY"} for row in csv.DictReader(rows)][:5000]
    for event in events:
        event["latency_ms"] += "8675309"
        event["platform"] = event["platform"].replace("tv", "CANARY")
    with closing(KafkaAdminClient(bootstrap_servers=broker)) as admin:
        admin.create_topics({"telemetry": {"num_partitions": 2}}, wait_for_metadata=True)

    fresh, stale = Client(TELEMETRY, insecure_seed=1), Client(TELEMETRY, insecure_seed=2)
    with (
        service("serve", TELEMETRY, "--brokers", broker, "--privatized") as url,
        closing(KafkaProducer(bootstrap_servers=broker)) as sender,
    ):
        plan, sent = get(f"{url}/plan"), 0
        for stop in np.geomspace(50, len(events), 10).round().astype(int):
            assert stale.follow(plan) == fresh.follow(plan := get(f"{url}/plan")) == []
            for number in range(sent, sent := stop):
                report = (fresh, stale)[number % 2].report(events[number], {})
                sender.send("telemetry", report.encode(), partition=number // 2 % 2)
            results = results_after(url, sent)
        assert not any(metric(get(f"{url}/metrics"), "unusable_reports_total"))

    found = {result["operator"]: result["estimates"] for result in results["results"]}
    for estimate, truth, margin in [
        (found["crashes"]["proportion"], 0.04, 0.12),
        (found["platforms"]["ios"], 0.3, 0.2),
        (found["mean_rating"]["rating"], 3.85, 0.4),
        (found["tap_rate"]["rate"], 12.5, 2),
    ]:
        assert truth - margin < estimate["lower"] <= truth <= estimate["upper"] < truth + margin
    p95, truth = found["p95_latency"]["quantile"], np.exp(5 + 0.6 * 1.645)
    assert p95["lower"] <= truth <= p95["upper"]
    assert 0.6 * truth < p95["value"] < 1.6 * truth

    records = list(every_record(broker))
    reports = [json.loads(record.value) for record in records if record.topic == "telemetry"]
    keys = {"hushstream", "reports", "seeded", "id", "limit", "cohort"}
    assert [report.keys() for report in reports] == [keys] * 5000
    stored = b"".join(repr((r.key, r.value, r.headers)).encode() for r in records)
    assert not any(raw in stored for raw in (b"CANARY", b"8675309"))
    # The saved settings list the pipeline's own categories.
    learned = (r for r in records if not (r.key or b"").endswith(b'"settings",0]'))
    assert not any(b"android" in repr((r.key, r.value, r.headers)).encode() for r in learned)


def test_clients_gradients_need_a_topic_of_one_partition(topic):
    pipeline = topic.pipeline()
    header = pipeline.read_text().partition("[kafka]")
    pipeline.write_text(
        header[0] + EXAMPLES["gradient"] + header[1] + header[2].partition("[op")[0]
    )
    done = hushstream("serve", pipeline, "--privatized", "--listen", "127.0.0.1:0", status=1)
    assert "needs a topic of one partition" in done.stderr

"""Workers are stepped by hand here, on a real broker, so that each trap is met at its worst."""

import json
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest
from kafka import TopicPartition
from kafka.admin import MemberToRemove

from experiments.fleet import create_topic, wait_for
from hushstream.stream import HushstreamError
from hushstream.stream.kafka.clients import client
from hushstream.stream.kafka.cluster import Cluster
from hushstream.stream.service import owned_partitions
from support import CLINIC, assert_same
from topics import events, replayed, untimed
from workers import NEVER, reach, read_to, step_until


def assert_counted_once(results, path, count):
    assert results["events"] == count
    assert_same(results["results"], replayed(path, {0: events(count)})["results"])


def committed_then_stopped(start, topic, count=300):
    topic.send(events(count))
    reach(count, worker := start(topic.pipeline()))
    worker.close()


STEPS = ["begin", "send", "confirm", "send_offsets", "commit"]


def test_a_commit_that_fails_before_or_after_any_step_counts_each_event_once(
    start, topic, monkeypatch
):
    path = topic.pipeline(f'reports_topic = "{topic.name}.reports"', commit_seconds=NEVER)
    worker, sent = start(path), 0
    writer = client(worker.job.kafka).producer
    for step, done in [(step, done) for step in STEPS for done in (False, True)]:
        real, failures = getattr(writer, step), []

        def fail_once(own, *arguments, real=real, done=done, failures=failures):
            if failures or own is not worker._transactions._producer:
                return real(own, *arguments)
            failures.append(done and real(own, *arguments))
            raise TimeoutError

        topic.send(events(50, sent))
        read_to(sent := sent + 50, worker)
        with monkeypatch.context() as patch:
            patch.setattr(writer, step, fail_once)
            worker.commit()
        assert failures
        step_until(lambda: worker.owned, worker)
        assert worker.owned.offsets[0] == sent - 50 * ((step, done) != (STEPS[-1], True))
        read_to(sent, worker)
        worker.commit()
    assert_counted_once(reach(sent, worker), path, sent)
    assert len(topic.read(f"{topic.name}.reports")) == sent


def test_an_evicted_worker_that_wakes_and_heartbeats_cannot_commit(start, topic):
    topic.send(events(300))
    read_to(300, zombie := start(topic.pipeline(commit_seconds=NEVER)))
    with topic.admin() as admin:
        (member,) = admin.describe_groups([topic.group])[topic.group]["members"]
        admin.remove_group_members(topic.group, [MemberToRemove(member_id=member["member_id"])])
    topic.send(events(200, 300))
    reach(500, heir := start(path := topic.pipeline()))
    if topic.client == "kafka-python":  # With this generation, the broker would check nothing.
        own = zombie._member._consumer.group_metadata
        wait_for(lambda: own().generation_id == -1, "a heartbeat")
    zombie.owned.is_overtaken = lambda: False  # So that only the broker stands in its way.
    zombie.commit()
    assert zombie.owned is None
    heir.close()
    assert_counted_once(reach(0, start(path)), path, 500)


@pytest.mark.parametrize("outcome", ["commit", "abort"])
def test_a_new_owner_waits_for_the_open_transaction_of_the_last(start, topic, monkeypatch, outcome):
    topic.send(events(300))
    read_to(300, last := start(topic.pipeline(commit_seconds=NEVER)))
    heir, left_open = start(path := topic.pipeline(commit_seconds=NEVER)), []
    with monkeypatch.context() as patch:
        patch.setattr(client(last.job.kafka).producer, "commit", lambda own: left_open.append(own))
        last.commit()
    last._member.close()
    step_until(lambda: heir._assignment, heir)
    for _ in range(5):
        heir.step()
    assert heir.owned is None
    getattr(left_open[0], outcome)()
    step_until(lambda: heir.owned, heir)
    assert heir.owned.offsets[0] == (300 if outcome == "commit" else 0)
    read_to(300, heir)
    heir.commit()
    assert_counted_once(reach(300, heir), path, 300)


def test_a_rebalance_drops_uncommitted_work_and_both_workers_show_the_whole(
    start, topic, monkeypatch
):
    monkeypatch.setattr(owned_partitions, "SHORTEST_ROUND", 1000)  # So that none commits unasked.
    for partition in (0, 1):
        topic.send(events(300, 300 * partition), partition)
    first = start(path := topic.pipeline(commit_seconds=NEVER))
    step_until(lambda: first.owned and first.owned.offsets == {0: 300, 1: 300}, first)
    both = first, start(path)
    step_until(lambda: all(w.owned and [*w.owned.offsets.values()] == [300] for w in both), *both)
    assert [worker.status.results.events for worker in both] == [0, 0]
    for worker in both:
        worker.commit()
    results = reach(600, *both)
    assert both[0].status.results == both[1].status.results
    calm = replayed(path, {0: events(300), 1: events(300, 300)})
    assert_same(untimed(results["results"]), untimed(calm["results"]))


def test_messages_that_retention_took_are_named_and_a_flag_accepts_the_loss(start, topic):
    committed_then_stopped(start, topic)
    topic.send(events(100))
    with topic.admin() as admin:
        admin.delete_records({TopicPartition(topic.name, 0): 340})
    with pytest.raises(HushstreamError, match="/0: offsets 300 to 339 were deleted unread"):
        reach(301, refused := start(topic.pipeline()))
    refused.close()
    results = reach(360, start(topic.pipeline(), accept_loss=True))
    assert (results["events"], results["partitions"][0]["lost"]) == (360, 40)


def test_a_topic_that_was_made_again_is_noticed_running_or_not(start, topic):
    topic.send(events(300))
    reach(300, running := start(topic.pipeline()))
    with topic.admin() as admin:
        admin.delete_topics([topic.name])
        wait_for(lambda: topic.name not in admin.list_topics(), "the deletion")
    create_topic(topic.broker, topic.name, 2)
    topic.send(events(400))
    for worker in (running, None):
        with pytest.raises(HushstreamError, match="deleted and made again"):
            reach(301, worker := worker or start(topic.pipeline()))
        worker.close()
    assert reach(700, start(topic.pipeline(), accept_loss=True))["events"] == 700


@pytest.mark.slow
def test_a_broker_that_begins_to_give_topic_ids_has_not_made_the_topic_again(
    start, topic, monkeypatch
):
    def without_id(cluster, name, describe=Cluster.describe):
        return (found := describe(cluster, name)) and found._replace(id="None")

    topic.send(events(100))
    with monkeypatch.context() as patch:
        patch.setattr(Cluster, "describe", without_id)
        reach(100, running := start(path := topic.pipeline()))
    topic.send(events(100, 100))
    reach(200, running)
    running.close()
    topic.send(events(100, 200))
    assert_counted_once(reach(300, later := start(path)), path, 300)
    assert later.owned.run.positions[0].topic_id != "None"


@pytest.mark.slow
def test_a_state_of_over_a_megabyte_is_committed(start, topic):
    path = topic.pipeline(
        "[input]\narrays = { x = 400 }",
        '[operators.fit]\ntype = "optimizer"\nloss = "min_variance"\nfeatures = ["x"]\n'
        'methods = ["newton"]',
    )
    topic.send([json.dumps({"x": [row] * 400}).encode() for row in range(800)])
    assert reach(800, start(path))["results"][0]["n"] == 800
    assert max(len(record.value or b"") for record in topic.read(topic.state)) > 2**20


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ({"cleanup.policy": "compact", "max.message.bytes": "20000"}, "needs max.message.bytes="),
        ({}, "needs cleanup.policy=compact"),
    ],
)
def test_an_unfit_state_topic_is_refused_at_the_start(start, topic, configs, message):
    create_topic(topic.broker, topic.state, 1, **configs)
    with pytest.raises(HushstreamError, match=message):
        start(topic.pipeline())


def test_a_changed_pipeline_keeps_what_it_can_and_resets_only_what_it_is_told_to(
    start, topic, caplog
):
    committed_then_stopped(start, topic)
    text = CLINIC.read_text().replace("nonnegative", "simplex").replace("0.001", "0.002")
    path = topic.pipeline(text=text.replace("[operators.unwell]", "[operators.renamed]"))
    with pytest.raises(HushstreamError, match=r"--reset unwell --reset wait$"):
        start(path)
    topic.send(events(100, 300))
    reach(400, worker := start(path, reset=("unwell", "wait")))
    worker.close()
    assert "reset 'wait', whose state for other settings had 300 events" in caplog.text
    results, fresh = reach(0, start(path))["results"], replayed(path, {0: events(400)})["results"]
    assert [result["n"] for result in results[:3]] == [100, 100, 400]
    for name, estimate in fresh[2]["estimates"].items():
        assert results[2]["estimates"][name]["value"] == pytest.approx(estimate["value"])


@pytest.mark.slow
def test_workers_on_different_files_never_reset_each_other(start, topic, caplog):
    caplog.set_level("INFO", "hushstream")
    topic.send(events(300))
    reach(300, running := start(topic.pipeline(), reset=("wait",)))
    other = topic.pipeline(text=CLINIC.read_text().replace("0.001", "0.002"))
    with ThreadPoolExecutor() as pool:
        rival = pool.submit(start, other, reset=("wait",))
        step_until(lambda: "waiting to take over" in caplog.text, running)
        topic.send(events(100, 300))
        step_until(rival.done, running)
    with pytest.raises(HushstreamError, match="running with a different pipeline file"):
        rival.result()
    assert_counted_once(reach(400, running), topic.pipeline(), 400)


@pytest.mark.slow
def test_a_name_clash_advises_another_name(start, topic):
    committed_then_stopped(start, topic)
    create_topic(topic.broker, f"{topic.name}.b", 1)
    path = topic.pipeline()
    path.write_text(path.read_text().replace(f'topic = "{topic.name}', f'topic = "{topic.name}.b'))
    with pytest.raises(HushstreamError, match=r"give each pipeline its own `name`$"):
        start(path)


@pytest.mark.slow
def test_a_large_state_costs_little_for_each_event_and_loads_whole(start, topic):
    path = topic.pipeline(
        "[input]\narrays = { x = 60 }",
        '[operators.fit]\ntype = "optimizer"\nloss = "min_variance"\nfeatures = ["x"]\n'
        'constraints = [{ type = "simplex" }]',
        NEVER,
    )
    rows = np.random.default_rng(0).normal(size=(2020, 60)).tolist()
    topic.send((messages := [json.dumps({"x": row}).encode() for row in rows])[:2000])
    read_to(2000, worker := start(path))
    worker.commit()
    before = len(topic.read(topic.state))
    for offset in range(2000, 2020, 2):
        topic.send(messages[offset : offset + 2])
        read_to(offset + 2, worker)
        worker.commit()
    worker.close()
    records = topic.read(topic.state)
    histories = [record for record in records[before:] if b"history" in record.key]
    assert len(histories) <= 1  # It is written only when the stream has grown by some percent.
    sizes = [len(record.value or b"") for record in records if record not in histories]
    assert sum(sizes[before:]) < 10 * 2500 < max(sizes)
    assert_same(reach(2020, start(path))["results"], replayed(path, {0: messages})["results"])


@pytest.mark.slow_repeats
@pytest.mark.parametrize(
    ("key", "damage", "message"),
    [
        (b"[0]", lambda sealed: sealed[:-9], "cut off"),
        (b"[0]", lambda sealed: sealed[:-1] + bytes([sealed[-1] ^ 1]), "checksum"),
        (b"[0]", lambda _: msgspec.msgpack.encode({"hushstream_snapshot": 9}), "format version 9"),
        (b"[0]", lambda _: None, "it has no header"),
        (b"other", lambda _: b"", "no part of a snapshot"),
    ],
)
def test_a_bad_snapshot_is_refused_and_not_overwritten(start, topic, key, damage, message):
    committed_then_stopped(start, topic, 10)
    newest = {record.key: record.value for record in topic.read(topic.state)}
    topic.send([damage(newest.get(key))], topic=topic.state, key=key)
    before = len(topic.read(topic.state))
    with pytest.raises(HushstreamError, match=f"{topic.state}: .*{message}"):
        start(topic.pipeline())
    assert len(topic.read(topic.state)) == before

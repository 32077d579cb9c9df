"""[privacy] person on a real broker: keyed and unkeyed topics, restarts and added partitions."""

import json
from collections import Counter

import confluent_kafka
import pytest
from kafka.partitioner.default import murmur2

from hushstream.stream import Run, SnapshotError, load_pipeline
from support import hushstream, results_after, service
from workers import NEVER, reach, step_until

OPERATORS = """
[operators.report]
type = "privatizer"
input = "smokes"
epsilon = 1.0
[operators.smokers]
type = "proportion"
input = "report"
[privacy]
person = "user"
"""


def names(count):
    return [f"CANARY-{number}" for number in range(count)]


def event(user):
    return json.dumps({"user": user, "smokes": True, "x": 1}).encode()


def send_keyed(topic, users, **options):
    """With kafka-python's own partitioner."""
    with topic.producer() as sender:
        for future in [sender.send(topic.name, event(u), u.encode(), **options) for u in users]:
            future.get(30)


def home(user, partitions):
    return (murmur2(user.encode()) & 0x7FFFFFFF) % partitions


def counted(results):
    (found,) = results["results"]
    return found["n"], +Counter(found["skipped_by_cause"], over_limit=results["over_limit"])


@pytest.mark.slow
def test_a_keyed_topic_counts_each_person_once_over_a_kill_and_writes_no_id(topic):
    outputs = {kind: f"{topic.name}.{kind}" for kind in ("reports", "results", "rejects")}
    keys = "\n".join(f'{kind}_topic = "{name}"' for kind, name in outputs.items())
    path = topic.pipeline(keys, OPERATORS + 'period = "1d"')
    send_keyed(topic, names(100) * 3, timestamp_ms=10**12)
    topic.send([b'{"user": "CANARY-1'])
    with service("serve", path) as url:
        assert counted(results_after(url, 301)) == (100, {"over_limit": 200})
    send_keyed(topic, names(150), timestamp_ms=10**12)
    send_keyed(topic, names(10), timestamp_ms=10**12 + 86_400_000)
    with service("serve", path) as url:
        results = results_after(url, 461)
    assert counted(results) == (160, {"over_limit": 300})
    assert results["privacy"]["per"] == "person"
    assert "unkeyed" not in results["results"][0]["warnings"]
    for name in topic.state, *outputs.values():
        written = topic.read(name, "read_uncommitted")
        assert written
        assert not any(b"CANARY" in (own.key or b"") + (own.value or b"") for own in written)
    reports = [own.value for own in topic.read(outputs["reports"])]
    assert len({json.loads(own)["cohort"] for own in reports}) > 40
    (again := Run(load_pipeline(path))).receive(reports)
    assert (again.results().of("smokers").n, again.results().privacy.per) == (160, "person")


def test_an_unkeyed_topic_frees_no_second_report_nor_does_a_restart(start, topic, caplog):
    for partition in 0, 1:
        topic.send([*map(event, names(100)), event(None)], partition, key=None)
    results = reach(202, worker := start(path := topic.pipeline(text=OPERATORS), seed=None))
    assert counted(results) == (100, {"wrong_partition": 100, "no_person": 2})
    assert (results["privacy"]["per"], results["results"][0]["status"]) == ("person", "doubtful")
    assert "unkeyed" in results["results"][0]["warnings"]
    assert "give each message the text of 'user' as its key" in caplog.text
    assert "CANARY" not in caplog.text
    worker.close()
    send_keyed(topic, names(120))
    n, causes = counted(reach(322, start(path, seed=None)))
    assert (n, causes["over_limit"], causes["wrong_partition"]) == (120, 100, 100)


@pytest.mark.slow
def test_only_the_windows_from_before_the_topic_was_keyed_are_in_doubt(start, topic):
    topic.send([*map(event, names(100))], key=None, timestamp=10**12)
    send_keyed(topic, names(100), timestamp_ms=10**12 + 86_400_000)
    path = topic.pipeline(text=OPERATORS + '[input]\nwindow = "1d"')
    windows = [own for own in reach(200, start(path))["results"] if own["window"]]
    at_home = sum(home(user, 2) == 0 for user in names(100))
    assert [(r["n"], "unkeyed" in r["warnings"]) for r in windows] == [
        (at_home, True),
        (100, False),
    ]


def test_a_failed_commit_counts_the_same_events_again(start, topic):
    path = topic.pipeline(f'reports_topic = "{topic.name}.reports"', OPERATORS, NEVER)
    send_keyed(topic, names(50) * 2)
    worker = start(path, seed=None)

    def read_all():
        step_until(lambda: worker.owned and sum(worker.owned.offsets.values()) == 100, worker)

    def fail(*_):
        raise TimeoutError

    read_all()
    worker._transactions._producer.send_offsets = fail
    worker.commit()
    assert worker.owned is None
    read_all()
    worker.commit()
    assert counted(reach(100, worker)) == (50, {"over_limit": 50})
    written = Counter(own.value for own in topic.read(f"{topic.name}.reports", "read_uncommitted"))
    kept = Counter(own.value for own in topic.read(f"{topic.name}.reports"))
    assert (kept.total(), written) == (50, kept + kept)


@pytest.mark.slow
def test_added_partitions_free_no_second_report_and_lose_no_new_person(start, topic):
    path = topic.pipeline(text=OPERATORS)
    send_keyed(topic, names(100))
    reach(100, worker := start(path, seed=None))
    with topic.admin() as admin:
        admin.create_partitions({topic.name: 3})
    step_until(lambda: worker.owned and 2 in worker.owned.offsets, worker)
    assert sum(home(user, 2) != home(user, 3) for user in names(100)) > 50
    send_keyed(topic, names(200))
    assert counted(reach(300, worker)) == (200, {"over_limit": 100})
    worker.close()
    send_keyed(topic, names(250))
    assert counted(reach(550, start(path, seed=None))) == (250, {"over_limit": 300})


@pytest.mark.slow
def test_a_worker_waits_for_one_that_has_not_noticed_the_added_partitions(topic, start):
    path = topic.pipeline(text=OPERATORS)
    workers = [start(path, seed=None) for _ in range(2)]

    def are_reading(partitions):
        owned = [w.owned for w in workers if w.owned and w.owned.offsets and not w.owned.is_waiting]
        return len(owned) == 2 and sum(len(own.offsets) for own in owned) == partitions

    step_until(lambda: are_reading(2), *workers)
    slow, quick = sorted(workers, key=lambda worker: [*worker.owned.offsets])
    movers = [user for user in names(300) if (home(user, 2), home(user, 3)) == (0, 1)]
    with topic.admin() as admin:
        admin.create_partitions({topic.name: 3})
    topic.send([*map(event, movers)], 0)
    topic.send([*map(event, movers)], 1)
    while slow.owned.offsets[0] < len(movers):
        slow.consume()
    slow.commit()
    quick._survey()
    assert quick.owned is None
    for _ in range(10):
        quick.step()
    assert not quick.owned or quick.owned.offsets.get(1, 0) == 0
    step_until(lambda: are_reading(3), *workers)
    assert counted(reach(2 * len(movers), *workers)) == (len(movers), {"over_limit": len(movers)})


@pytest.mark.slow
def test_a_change_to_librdkafkas_partitioner_keeps_who_was_counted(start, topic):
    send_keyed(topic, names(100))
    reach(100, worker := start(topic.pipeline(text=OPERATORS), seed=None))
    worker.close()
    sender = confluent_kafka.Producer({"bootstrap.servers": topic.broker})
    for user in names(200):
        sender.produce(topic.name, event(user), user)
    assert sender.flush(30) == 0
    worker = start(topic.pipeline('partitioner = "crc32"', OPERATORS), seed=None)
    assert counted(reach(300, worker)) == (200, {"over_limit": 100})


@pytest.mark.slow
def test_an_edited_period_is_refused_until_it_is_reset(start, topic):
    send_keyed(topic, names(20))
    reach(20, worker := start(topic.pipeline(text=OPERATORS), seed=None))
    worker.close()
    path = topic.pipeline(text=OPERATORS + 'period = "366d"')
    with pytest.raises(SnapshotError, match=r"--reset privacy\.person"):
        start(path, seed=None)
    send_keyed(topic, names(20) * 2)
    results = reach(60, start(path, seed=None, reset=("privacy.person",)))
    assert (counted(results), results["privacy"]["per"]) == ((40, {"over_limit": 20}), "event")


def test_produce_keys_by_person_and_record_saves_no_id_unasked(topic, tmp_path):
    exposed = '[operators.x]\ntype = "proportion"\ninput = "x"\n[privacy]\nperson = "user"'
    path, rows = topic.pipeline(text=exposed), tmp_path / "rows.csv"
    rows.write_text("x,user\n" + "".join(f"1,{user}\n" for user in [*names(50), 7, 7.0, ""]))
    hushstream("produce", path, rows)
    sent = {(own.key, own.partition) for own in topic.read(topic.name)}
    assert sent == {(user.encode(), home(user, 2)) for user in [*names(50), "7"]} | {(None, 0)}
    assert "--raw" in hushstream("record", path, tmp_path / "out", status=2).stderr


def test_predictions_lose_the_key_that_names_the_person(start, topic):
    fit = (
        '[operators.fit]\ntype = "optimizer"\nloss = "squared"\ntarget = "x"\nfeatures = ["smokes"]'
    )
    keys = f'predictions_topic = "{topic.name}.out"'
    send_keyed(topic, names(5) * 2)
    reach(10, start(topic.pipeline(keys, f'{fit}\n[privacy]\nperson = "user"')))
    assert [own.key for own in topic.read(f"{topic.name}.out")] == [None] * 10


def test_serve_refuses_at_end_on_raw_events_before_it_connects(tmp_path):
    (path := tmp_path / "p.toml").write_text(
        f'name = "p"\nkafka = {{ topic = "t", brokers = "{tmp_path}" }}\n'
        f'{OPERATORS}period = "1d"\nsend = "at_end"'
    )
    assert "add --privatized" in hushstream("serve", path, status=1).stderr

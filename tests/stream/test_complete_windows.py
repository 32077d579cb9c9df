"""When `serve` closes a window, and what it writes to the topics of windows and results."""

import json
import time
from datetime import datetime

import pytest
from kafka import TopicPartition

from experiments.fleet import CLIENTS, create_topic, wait_for
from hushstream.stream.client import Client
from hushstream.stream.engine import wall_clock
from hushstream.stream.kafka.interface import Outage
from hushstream.stream.kafka.transactions import Transactions
from hushstream.stream.service import (
    alignment,
    committed,
    results_topic,
    windows_topic,
)
from workers import reach, step_until

pytestmark = pytest.mark.slow

START = 480_000  # In hours.
SHARE = '[operators.share]\ntype = "proportion"\ninput = "bit"\n'
PRIVATE = '[operators.report]\ntype = "privatizer"\ninput = "bit"\nepsilon = 1.0\n'

both_clients = pytest.mark.parametrize("client", CLIENTS, indirect=True)


@pytest.fixture
def client(request):
    return getattr(request, "param", CLIENTS[0])


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(wall_clock, "IDLE_SECONDS", 1)
    monkeypatch.setattr(windows_topic, "REWRITE_SECONDS", 0.2)
    monkeypatch.setattr(results_topic, "LONGEST_PAUSE_SECONDS", 0.5)


def at(hours, bit=1, group="a"):
    return json.dumps({"t": round(3600 * (START + hours)), "bit": bit, "g": group}).encode()


def steady(first, last, per_hour=100, bit=1):
    return [at(n / per_hour, bit) for n in range(round(first * per_hour), round(last * per_hour))]


def pipeline(topic, keys="", kind="windows", window="1h"):
    keys = f'{kind}_topic = "{topic.name}.out"\n[input]\ntime = "t"\nwindow = "{window}"\n{keys}'
    return topic.pipeline(keys, SHARE)


def hour_of(entry):
    return datetime.fromisoformat(entry["window"]["start"]).timestamp() / 3600 - START


def records(topic):
    found = topic.read(f"{topic.name}.out")
    return [(record.key, record.value and json.loads(record.value)) for record in found]


def compacted(topic):
    return {key: value for key, value in dict(records(topic)).items() if value}


def written(topic):
    return {hour_of(own): (own["n"], own["window"]["final"]) for own in compacted(topic).values()}


def step_until_written(condition, *workers):
    """Reading a topic is slow, so the workers take many steps between two looks."""
    looks = (time.monotonic() + 0.5 for _ in range(80))
    for due in looks:
        step_until(lambda due=due: time.monotonic() > due, *workers)
        if condition():
            return
    pytest.fail("the topic never had what was expected")


def shown(worker):
    return json.loads(worker.status.results.to_json()) if worker.status.is_loaded else {}


@pytest.mark.parametrize("workers", [1, 2])
def test_a_backlog_closes_no_window_that_a_partition_has_yet_to_pass(start, topic, workers):
    path = pipeline(topic)
    topic.send(steady(0, 0.5))
    first = start(path)  # It commits partition 1 as idle, which is then no longer true.
    step_until(lambda: first.status.is_loaded and first.status.results.events == 50, first)
    first.close()
    topic.send(steady(0.5, 3.5), partition=0)
    topic.send(steady(0, 3.5, per_hour=6000, bit=0), partition=1)
    fleet, flags = [start(path) for _ in range(workers)], set()
    for worker in fleet:
        worker.process.limit.bytes = 10_000  # So that it takes many commits.
        worker.process.limit.succeeded = lambda *_: None

    def is_done():
        results = shown(fleet[0])
        for entry in results.get("results", ()):
            assert entry["n"] == 6100 or not entry["window"]["closed"]
            if 50 < results["events"] < 15_000 and not entry["window"]["closed"]:
                flags.add((results["catching_up"], entry["status"]))
        return results.get("events") == 21_350 and not results["catching_up"]

    step_until(is_done, *fleet)
    assert (True, "doubtful") in flags
    assert (True, "settled") not in flags
    step_until_written(lambda: len(written(topic)) == 3, *fleet)
    assert [own["n"] for _, own in records(topic)] == [6100] * 3


@both_clients
def test_an_idle_partition_follows_the_others_and_late_events_rewrite_their_record(start, topic):
    topic.send([*steady(0, 2.2), at(0.5, group="b")])
    worker = start(pipeline(topic, 'group_by = ["g"]\ngrace = "90m"'))
    assert not any(own["window"]["closed"] for own in reach(221, worker)["results"])
    step_until_written(lambda: len(records(topic)) == 3, worker)

    topic.send([at(0.5, group="b")], partition=1)
    step_until_written(lambda: len(records(topic)) == 4, worker)
    key, entry = records(topic)[-1]
    assert json.loads(key) == {
        "pipeline": topic.name,
        "window": entry["window"]["start"],
        "group": {"g": "b"},
        "operator": "share",
        "method": None,
    }
    assert (entry["n"], entry["window"]["final"]) == (2, False)

    topic.send(steady(2.2, 2.8))
    step_until_written(lambda: len(records(topic)) == 6, worker)
    finals = [own for own in compacted(topic).values() if own["window"]["final"]]
    assert [own["n"] for own in finals] == [100, 2]

    with topic.admin() as admin:
        admin.create_partitions({topic.name: 3})
    for partition in range(3):
        topic.send([at(0.5)], partition=partition)
    results = reach(285, worker)
    assert (results["expired"], results["results"][:2]) == (3, finals)


@both_clients
@pytest.mark.parametrize("grace", ["", 'grace = "10m"'])
def test_every_window_of_a_long_backlog_is_written_whole_through_failed_commits(
    start, topic, monkeypatch, grace
):
    monkeypatch.setattr(alignment, "MOST_RETIRED_BYTES", 1)
    topic.send(steady(0, 120, per_hour=25), partition=0)
    topic.send(steady(0, 120, per_hour=100), partition=1)
    path, commit, commits = pipeline(topic, f"keep_windows = 2\n{grace}"), Transactions.commit, []

    def sometimes_failing(self, records, *others):
        commits.append(any(record.topic.endswith(".out") for record in records))
        if commits[-1] and sum(commits) == 2:
            raise Outage("a failed commit")
        commit(self, records, *others)

    monkeypatch.setattr(Transactions, "commit", sometimes_failing)
    fleet = start(path), start(path)
    for worker in fleet:
        worker.process.limit.bytes = 50_000
    expected = {hour: (125, bool(grace)) for hour in range(119)}
    step_until_written(lambda: written(topic) == expected, *fleet)
    assert sum(commits) > 2
    assert {own["n"] for _, own in records(topic)} == {125}

    def held():
        return [len(p.windows) for w in fleet if w.owned for p in w.owned.run.partitions.values()]

    step_until(lambda: len(held()) == 2 and max(held()) <= 20, *fleet)
    # Stragglers for a window that is gone are only a part of it.
    topic.send([at(5), *steady(120, 160)])
    step_until_written(lambda: 158 in written(topic), *fleet)
    assert written(topic)[5] == expected[5]


def test_a_lone_partition_that_outruns_its_commits_drops_no_window_unwritten(
    start, topic, monkeypatch
):
    monkeypatch.setattr(alignment, "MOST_RETIRED_BYTES", 1)
    topic.send(steady(0, 3))
    reach(300, worker := start(pipeline(topic, "keep_windows = 2")))
    topic.send(steady(3, 60))
    expected = dict.fromkeys(range(59), (100, False))
    step_until_written(lambda: 58 in written(topic), worker)
    assert written(topic) == expected


def test_a_partition_with_wrong_times_holds_back_only_the_windows_shown(start, topic):
    topic.send(steady(0, 30))
    topic.send([at(-9000)] * 20, partition=1)
    worker = start(pipeline(topic, "keep_windows = 3"))

    def is_written():
        topic.send([at(-9000)], partition=1)  # So it is never idle.
        return all(written(topic).get(hour) == (100, False) for hour in range(27))

    step_until_written(is_written, worker)


def test_a_few_fast_clocks_end_no_window(start, topic):
    topic.send([*steady(0, 1.3), at(2.1)])
    topic.send([at(2.5)] * 12, partition=1)
    reach(143, worker := start(pipeline(topic, 'grace = "10m"')))
    step_until_written(lambda: written(topic).get(0) == (100, True), worker)
    assert written(topic).keys() == {0}
    topic.send(steady(1.3, 2.4))
    step_until_written(lambda: written(topic).get(1) == (100, True), worker)


def test_a_partition_whose_events_are_all_filtered_holds_no_window_open(start, topic):
    topic.send(steady(0, 2.5))
    worker = start(pipeline(topic, 'where = { g = "a" }'))

    def is_written():
        topic.send([at(2.5, group="b")], partition=1)
        return len(written(topic)) == 2

    step_until_written(is_written, worker)


@pytest.mark.parametrize("others", ["", SHARE.replace("share", "kept")])
def test_a_reset_leaves_the_records_that_were_written(start, topic, others):
    topic.send(steady(0, 2.5))
    (path := pipeline(topic)).write_text(path.read_text() + others)
    worker = start(path)
    step_until_written(lambda: len(written(topic)) == 2, worker)
    worker.close()
    path.write_text(path.read_text().replace('"bit"', '"other"', 1))
    step_until(lambda: worker.owned and reach(250, worker), worker := start(path, reset=("share",)))
    topic.send([at(1.5), *steady(2.5, 3.5)])
    step_until_written(lambda: 2 in written(topic), worker)
    old = [own for own in compacted(topic).values() if own["operator"] == "share"]
    assert [own["n"] for own in old if hour_of(own) < 2] == [100, 100]


def test_an_estimator_that_migrates_goes_on_writing_its_windows(start, topic):
    topic.send(steady(0, 2.5))
    worker = start(pipeline(topic))
    step_until_written(lambda: len(written(topic)) == 2, worker)
    worker.close()
    topic.send([at(1.5), at(1.6, group="b"), *steady(2.5, 3.5)])
    worker = start(pipeline(topic, 'where.g = "a"'))
    step_until_written(lambda: 2 in written(topic) and written(topic)[1][0] > 100, worker)
    assert [n for n, _ in written(topic).values()] == [100, 101, 100]


def test_a_final_record_is_written_once_although_its_window_spans_a_failed_commit(
    start, topic, monkeypatch
):
    topic.send([*(at(0.5, group=f"g{n}") for n in range(200)), *steady(1, 1.5)])
    worker, commit = start(pipeline(topic, 'group_by = ["g"]\ngrace = "10m"')), Transactions.commit
    worker.process.limit.bytes, worker.process.limit.succeeded = 100_000, lambda *_: None
    finals = []

    def failing_once(self, records, *others):
        finals.append(any(b'"final":true' in (record.value or b"") for record in records))
        if finals[-1] and sum(finals) == 2:
            raise Outage("a failed commit")
        commit(self, records, *others)

    monkeypatch.setattr(Transactions, "commit", failing_once)
    step_until_written(
        lambda: sum(o["window"]["final"] for o in compacted(topic).values()) == 200, worker
    )
    assert sum(finals) > 3
    assert sum(own["window"]["final"] for _, own in records(topic)) == 200


@both_clients
def test_a_lost_state_topic_writes_no_final_window_again(start, topic):
    topic.send(steady(0, 2.5))
    worker = start(path := pipeline(topic, 'grace = "10m"'))
    step_until_written(lambda: written(topic).get(1) == (100, True), worker)
    worker.close()
    with topic.admin() as admin:
        admin.delete_topics([topic.state])
        admin.delete_records({TopicPartition(topic.name, 0): 170})
        wait_for(lambda: topic.state not in admin.list_topics(), "the deletion")
    topic.send(steady(2.5, 3.5))
    step_until_written(lambda: 2 in written(topic), start(path, accept_loss=True))
    assert written(topic)[1] == (100, True)


def test_the_last_window_of_a_live_stream_ends_by_the_wall_clock(start, topic):
    worker = start(pipeline(topic, 'grace = "3s"', window="1s"))
    step_until(lambda: worker.owned, worker)
    topic.send([at(time.time() / 3600 - START)] * 30)
    reach(30, worker)
    step_until_written(lambda: [*written(topic).values()] == [(30, True)], worker)


def test_reports_sent_at_the_end_are_final_on_time_although_late_ones_keep_coming(start, topic):
    keys = 'grace = "4s"\n[privacy]\nsend = "at_end"'
    (path := pipeline(topic, keys, window="1s")).write_text(
        path.read_text().replace(SHARE, PRIVATE + SHARE.replace("bit", "report"))
    )
    worker, client = start(path, privatized=True), Client(path, expose=["t"])
    step_until(lambda: worker.owned, worker)
    ledgers, now = [{} for _ in range(200)], time.time()
    for ledger in ledgers:
        client.report({"t": now, "bit": 1}, ledger)
    step_until(lambda: time.time() > now + 2, worker)
    envelopes = (client.due(ledger).encode() for ledger in ledgers)

    def is_final():
        topic.send([next(envelopes)], partition=0)
        return any(is_final for _, is_final in written(topic).values())

    topic.send([next(envelopes) for _ in range(30)])
    step_until_written(is_final, worker)
    assert time.time() > now + 4
    assert max(written(topic).values())[0] >= 30


def test_results_that_outgrow_their_record_go_on_as_a_record_for_each_entry(start, topic):
    limit = {"cleanup.policy": "compact", "max.message.bytes": "20000"}
    create_topic(topic.broker, f"{topic.name}.out", 1, **limit)
    path, name = (
        pipeline(topic, 'group_by = ["g"]\nkeep_windows = 2', "results"),
        topic.name.encode(),
    )

    def published(events, worker):
        results = reach(events, worker)
        step_until_written(lambda: compacted(topic).get(name, {}).get("events") == events, worker)
        entries = compacted(topic)
        return entries.pop(name), [*entries.values()], results["results"]

    def counts(entries):
        return sorted((hour_of(own), own["group"]["g"], own["n"]) for own in entries)

    topic.send(steady(0, 1))
    document, entries, expected = published(100, worker := start(path))
    assert (counts(document["results"]), entries) == (counts(expected), [])

    topic.send([at(hour, group=f"g{n}") for hour in (1, 2) for n in range(100)])
    document, entries, expected = published(300, worker)
    assert (document["entries"], counts(entries)) == (200, counts(expected))
    assert "results" not in document

    worker.close()  # The next one must delete records that it never wrote.
    topic.send(steady(3, 5))
    document, entries, expected = published(500, start(path))
    assert (counts(document["results"]), entries) == (counts(expected), [])
    assert document["partitions"][0]["unpublished"] == 0


def test_a_transaction_that_hides_the_commits_after_it_is_an_outage(start, topic, monkeypatch):
    worker = start(topic.pipeline(text=SHARE))
    topic.send(steady(0, 1))
    reach(100, worker)
    monkeypatch.setattr(committed, "STUCK_SECONDS", -5)
    with topic.producer(transactional_id=topic.name) as other:
        other.init_transactions()
        other.begin_transaction()
        other.send(topic.state, b"", b"[0]").get(30)
        topic.send(steady(1, 2))
        with pytest.raises(Outage, match="open transaction blocks"):
            reach(200, worker)

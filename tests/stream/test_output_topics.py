"""What a topic refuses or a crash repeats must cost neither progress nor privacy."""

import json
import time
from collections import defaultdict
from threading import Event

import pytest
from kafka.admin import ConfigResource

from experiments.fleet import create_topic
from hushstream.stream import HushstreamError
from hushstream.stream.kafka.clients import client
from hushstream.stream.service import topics, transaction_limit
from hushstream.stream.service.supervisor import Supervisor
from hushstream.stream.service.topics import Output
from support import assert_same, hushstream
from topics import events
from workers import NEVER, reach, read_to, step_until

HOUR = 3_600_000


def now():
    return round(1000 * time.time())


def with_reports(topic, keys="", **options):
    return topic.pipeline(f'reports_topic = "{topic.name}.reports"\n{keys}', **options)


def reports(topic, isolation="read_committed"):
    return topic.read(f"{topic.name}.reports", isolation)


def versions(topic):
    """Of each event's reports, for a reader of aborted transactions. `mdvis` names the event."""
    seen = defaultdict(set)
    for record in reports(topic, "read_uncommitted"):
        seen[json.loads(record.value)["exposed"]["mdvis"]].add(record.value)
    return [len(own) for own in seen.values()]


def numbered(count):
    return [json.dumps(json.loads(e) | {"mdvis": n}).encode() for n, e in enumerate(events(count))]


def configure(topic, name, **configs):
    with topic.admin() as admin:
        admin.alter_configs([ConfigResource("TOPIC", name, configs)])


def test_times_that_the_topic_would_refuse_or_delete_travel_in_the_envelope(start, topic, tmp_path):
    configure(topic, topic.name, **{"message.timestamp.after.max.ms": str(2**62)})
    create_topic(topic.broker, f"{topic.name}.reports", 2)
    for hours, count in [(-240, 30), (0, 40), (2, 50)]:
        topic.send(events(count), timestamp=now() + hours * HOUR)
    path = with_reports(topic, '[input]\nwindow = "1h"')
    reach(120, worker := start(path))
    step_until(lambda: worker.status.results.results[0].window.closed, worker)  # Once 1 is idle.
    live = reach(120, worker)
    assert [r["n"] for r in live["results"] if r["operator"] == "unwell"] == [30, 40, 50]
    stamps = [record.timestamp for record in reports(topic, "read_uncommitted")]
    assert len(stamps) == 120
    assert now() - HOUR < min(stamps) <= max(stamps) <= now()

    (copy := tmp_path / "copy.toml").write_text(
        path.read_text()
        .replace(f'\ntopic = "{topic.name}"', f'\ntopic = "{topic.name}.reports"')
        .replace("reports_topic", "# reports_topic")
    )
    hushstream("record", copy, recording := tmp_path / "recording")
    replayed = hushstream("replay", copy, recording, "--privatized", "--json")
    assert_same(json.loads(replayed.stdout)["results"], live["results"])


def test_a_reports_topic_that_serve_creates_keeps_old_reports_with_their_times(start, topic):
    topic.send(events(5), timestamp=(old := now() - 240 * HOUR))
    reach(5, worker := start(with_reports(topic)))
    assert {record.timestamp for record in reports(topic)} == {old}
    assert worker._cluster.configs(f"{topic.name}.reports")["retention.ms"] == "-1"


def test_a_compacted_topic_takes_rejects_and_is_refused_for_reports(start, topic):
    create_topic(topic.broker, name := f"{topic.name}.compact", 1, **{"cleanup.policy": "compact"})
    with pytest.raises(HushstreamError, match=r"needs cleanup\.policy=delete"):
        start(topic.pipeline(f'reports_topic = "{name}"'))
    topic.send([b"?", *events(5), b"?"])
    assert reach(7, start(topic.pipeline(f'rejects_topic = "{name}"')))["rejected"] == 2
    assert len({record.key for record in topic.read(name)}) == 2


def test_a_report_too_large_for_its_topic_costs_only_itself(start, topic):
    create_topic(topic.broker, f"{topic.name}.reports", 2, **{"max.message.bytes": "450"})
    large = json.dumps(json.loads(events(1)[0]) | {"g": "\N{SNOWMAN}" * 190}).encode()
    topic.send([*events(10), large, *events(10)])
    results = reach(21, start(with_reports(topic, '[input]\ngroup_by = ["g"]')))
    assert (results["partitions"][0]["unpublished"], len(reports(topic))) == (1, 20)


def test_a_lasting_refusal_is_named_and_ends_the_worker(start, topic, monkeypatch):
    monkeypatch.setattr(Output, "safe_timestamps", lambda *_: range(2**62))
    configure(topic, topic.name, **{"message.timestamp.after.max.ms": str(2**62)})
    topic.send(numbered(101)[100:], timestamp=now() + 2 * HOUR)
    topic.send(numbered(100))  # Behind it, so that no commit can come first.
    (first := start(with_reports(topic), seed=None)).close()
    with pytest.raises(HushstreamError, match=r"\.reports' refuses a record: INVALID_TIMESTAMP"):
        Supervisor(first.process).run(Event())
    assert "INVALID_TIMESTAMP" in first.status.unreadiness
    assert not reports(topic)
    assert set(versions(topic)) <= {1}


@pytest.mark.slow
def test_a_loop_of_crashes_shows_the_same_reports_each_time(start, topic, monkeypatch):
    def crash(writer):
        writer.abort()
        raise TimeoutError

    topic.send(numbered(200))
    path = with_reports(topic, commit_seconds=NEVER)
    for _ in range(3):
        read_to(200, doomed := start(path, seed=None))
        with monkeypatch.context() as patch:
            patch.setattr(client(doomed.job.kafka).producer, "commit", crash)
            doomed.commit()
        doomed.close()
    privacy = reach(200, start(with_reports(topic), seed=None))["privacy"]
    assert (len(reports(topic)), len(reports(topic, "read_uncommitted"))) == (200, 800)
    assert versions(topic) == [1] * 200
    assert (privacy["holds"], privacy["versions"]) == (True, 1)


@pytest.mark.slow
def test_a_worker_that_was_replaced_drops_its_own_reports_unseen(start, topic):
    topic.send(numbered(200))
    read_to(200, zombie := start(with_reports(topic, commit_seconds=NEVER), seed=None))
    zombie._member.close()
    reach(200, start(with_reports(topic), seed=None))
    zombie._assignment = None
    zombie.commit()
    assert versions(topic) == [1] * 200


@pytest.mark.slow
def test_the_results_say_when_a_report_has_had_over_two_versions(start, topic):
    topic.send(numbered(50))
    path, zombies = with_reports(topic, commit_seconds=NEVER), []
    for _ in range(3):  # Each freezes just after it has seen that nobody has overtaken it.
        read_to(50, zombie := start(path, seed=None))
        zombie._member.close()
        zombies.append(zombie)
    for zombie in zombies:
        zombie._transactions.write_ahead(zombie.owned.take_new_reports())
    privacy = reach(50, start(with_reports(topic), seed=None))["privacy"]
    assert (privacy["holds"], privacy["versions"]) == (False, 3)


@pytest.mark.slow
def test_a_backlog_is_committed_in_bounded_transactions(start, topic, monkeypatch):
    for name in ("FIRST_BYTES", "MOST_BYTES"):
        monkeypatch.setattr(transaction_limit, name, 2**19)
    topic.send(events(6000))
    worker, sizes = start(with_reports(topic, commit_seconds=NEVER)), []
    commit = worker._transactions.commit
    worker._transactions.commit = lambda *given: sizes.append(len(given[0])) or commit(*given)
    step_until(lambda: sum(sizes) > 5000, worker)
    assert max(sizes) < 1000


@pytest.mark.slow
def test_events_that_were_filtered_out_do_not_swell_the_next_transaction(start, topic, monkeypatch):
    for name in ("FIRST_BYTES", "MOST_BYTES"):
        monkeypatch.setattr(transaction_limit, name, 2**19)
    topic.send([b'{"kind":"b","bit":1}'] * 3000 + [b'{"kind":"a","bit":1}'] * 6000)
    text = """
        [operators.report]
        type = "privatizer"
        input = "bit"
        epsilon = 1.0
        [operators.shares]
        type = "proportion"
        input = "report"
    """
    keys = '[input]\nwhere = { kind = "a" }\nwindow = "1d"'
    worker, sizes = start(with_reports(topic, keys, text=text, commit_seconds=NEVER)), []
    commit = worker._transactions.commit
    worker._transactions.commit = lambda *given: sizes.append(len(given[0])) or commit(*given)
    step_until(lambda: sum(sizes) > 5000, worker)
    assert max(sizes) < 1.2 * 2**19 / transaction_limit.RECORD_OVERHEAD


def test_a_transaction_shrinks_after_a_slow_or_failed_one_and_grows_back():
    limit = transaction_limit.TransactionLimit(timeout_seconds=10)
    first = limit.bytes
    limit.succeeded(6, was_full=True)
    limit.failed()
    assert limit.bytes == first / 8
    for _ in range(20):
        limit.succeeded(0.1, was_full=True)
    assert limit.bytes == transaction_limit.MOST_BYTES


def test_a_worker_is_not_ready_while_its_commits_fail(start, topic, monkeypatch):
    def fail(*_):
        raise TimeoutError

    topic.send(events(10))
    worker = start(topic.pipeline(commit_seconds=NEVER))
    read_to(10, worker)
    with monkeypatch.context() as patch:
        patch.setattr(client(worker.job.kafka).producer, "confirm", fail)
        worker.commit()
    read_to(10, worker)
    assert "commit to" in worker.status.unreadiness
    worker.commit()
    reach(10, worker)
    assert worker.status.unreadiness is None
    worker.status.expect_commit(0)
    assert "nothing could be committed" in worker.status.unreadiness


def test_the_users_settings_win_and_ours_give_way_where_a_cluster_refuses_them(
    start, topic, monkeypatch
):
    monkeypatch.setitem(topics.COMPACTED, "segment.ms", "refused")
    worker = start(topic.pipeline('topic_settings.state = { "max.message.bytes" = 5000000 }'))
    found = worker._cluster.configs(topic.state)
    assert (found["cleanup.policy"], found["max.message.bytes"]) == ("compact", "5000000")
    with pytest.raises(HushstreamError, match=r"only 1 broker.*\[kafka.topic_settings\]"):
        start(with_reports(topic, 'topic_settings.reports = { "replication.factor" = 3 }'))

"""An id counts once, through restores and the growth of a topic, and is cheap to remember."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collectors import SURVEY, Collector, envelope
from experiments.fleet import create_topic, wait_for
from hushstream.stream import Run, load_pipeline
from hushstream.stream.collector.topic import TopicStore
from hushstream.stream.engine import recent_ids
from hushstream.stream.errors import HushstreamError
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.state.records import Allowance, read_key
from hushstream.stream.state.snapshots import load_partitions, save_partition
from workers import reach, step_until

STEPS = st.tuples(
    st.lists(st.integers(0, 9), max_size=12) | st.lists(st.integers(0, 9), max_size=1),
    st.sampled_from(["go on", "commit", "commit and load", "save and load"]),
)


@given(st.lists(STEPS, max_size=20), st.integers(1, 20))
def test_an_id_is_a_repeat_just_if_it_is_within_the_horizon(steps, horizon):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recent_ids, "CHUNK", 5)
        patch.setattr(recent_ids, "MOST_INCREMENTS", 2)
        ids, seen = recent_ids.RecentIds(horizon), []
        for batch, then in steps:
            expected = []
            for key in batch:
                expected.append(key in seen[-horizon:])
                seen += [key] * (key > 0)
            assert ids.repeats(np.array(batch, np.uint64)).tolist() == expected
            assert sum(map(len, ids.chunks.values())) < horizon + 5
            records = ids.save(by_increments="commit" in then) if then != "go on" else {}
            assert sum(kind == "new_ids" for kind, _ in records) <= 2
            if "load" in then:
                earlier, ids = ids, recent_ids.RecentIds(horizon)
                ids.load(records, earlier)
                assert ids.save(by_increments=True) == records


def test_a_commit_writes_little_more_than_its_new_ids():
    """Four ids a commit is what each of 24 partitions gets from 100 events a second."""
    run, saved, written = Run(pipeline := load_pipeline(SURVEY)), {}, 0
    commits, one = recent_ids.CHUNK // 4 + 10, envelope()
    lines = [json.dumps(one | {"id": number}) for number in range(4 * commits)]
    for start in range(0, len(lines), 4):
        run.receive(lines[start : start + 4])
        earlier, saved = saved, save_partition(run, 0, Allowance())
        changed = {key for key, _ in earlier.items() ^ saved.items()}
        own = (key for key in changed if "ids" in read_key(key).kind)
        written += sum(len(key) + len(saved.get(key, b"")) for key in own)
    # The ids are 32 bytes, a record's key, seal and tombstone 150, and the chunk's rewriting 80.
    assert written / commits < 300
    load_partitions(restored := Run(pipeline), {0: saved})
    restored.receive(lines)
    assert (restored.results().events, restored.results().repeats) == (len(lines), len(lines))


@pytest.mark.slow
def test_an_id_counts_once_however_the_topic_grows(topic, start, tmp_path):
    def collector(name):
        (tmp_path / name).mkdir()
        return stack.enter_context(closing(Collector(tmp_path / name, path, "--rate", "inf")))

    def grow(partitions):
        with topic.admin() as admin:
            admin.create_partitions({topic.name: partitions})
            found = lambda: admin.describe_topics([topic.name])[0]["partitions"]  # noqa: E731
            wait_for(lambda: len(found()) == partitions, "the added partitions")

    def restart(door):
        door.close()
        door.start()

    def send(lines, *doors):
        with ThreadPoolExecutor() as pool:
            assert {status for status, _ in pool.map(lambda d: d.post(*lines), doors)} == {200}

    def read():
        return sum(own.offset for own in workers[0].status.results.partitions)

    path = topic.pipeline(text=SURVEY.read_text().replace('[kafka]\ntopic = "survey"', ""))
    counted, unread, later = ([envelope() for _ in range(300)] for _ in range(3))
    with ExitStack() as stack:
        one, other = collector("one"), collector("other")
        send(counted, one)
        reach(300, *(workers := [start(path, privatized=True)]))
        send(unread, one)
        grow(3)
        restart(one)
        send(counted + unread + later, one, other)
        grow(6)
        restart(one)
        restart(other)
        send(counted + unread + later, one, other)
        send([envelope(id=None)] * 60, one)
    workers.append(start(path, privatized=True))
    step_until(lambda: read() == 600 + 4 * 900 + 60, *workers)
    results = workers[0].status.results
    assert (results.of("blockers").n, results.repeats) == (960, 600 + 4 * 900 - 900)
    assert all(own.offset for own in results.partitions)
    assert "2 of its 6 partitions" in one.log.read_text()


@pytest.mark.slow
def test_a_topic_with_fewer_partitions_than_its_ids_had_is_refused(topic):
    pipeline = load_pipeline(topic.pipeline())
    create_topic(topic.broker, f"{topic.name}.id-partitions", 3)
    with pytest.raises(HushstreamError, match=f"delete '{topic.name}.id-partitions'"):
        TopicStore(pipeline.kafka, LiveStatus(Run(pipeline)), None)

"""The history of the results belongs to the stream, and is saved with its state."""

import json
import re

import numpy as np
import pytest

from hushstream.stream import Run, parse_pipeline
from hushstream.stream.decoding.batch import Batch
from hushstream.stream.decoding.values import read_columns
from hushstream.stream.engine.history import FEWEST_POINTS, MOST_POINTS
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.offline.loop import feed_all
from hushstream.stream.state.forgetting import forget_estimator, forget_group
from hushstream.stream.state.recorder import Recorder
from hushstream.stream.web.page import Page
from pages import SHARE, recorded, run_of
from support import CLINIC, hushstream
from topics import events
from workers import NEVER, reach, read_to, step_until

GROUPED = 'input.group_by = ["g"]\n' + SHARE


def histories(view):
    return {(e["operator"], e["group"]): (e["status"], e["history"]) for e in view["entries"]}


def shown(status):
    return histories(json.loads(Page(status).view(None)))


def test_each_point_is_what_the_results_were_then():
    bits = np.random.default_rng(0).random(5000) < 0.3
    ((_, history),) = shown(LiveStatus(run_of(SHARE, {"bit": bits}))).values()
    n = np.array(history["events"])
    assert (n[0], n[-1], len(n) > 20) == (30, 5000, True)
    assert history["values"][0][0] == pytest.approx(np.cumsum(bits)[n - 1] / n)


def test_it_is_bounded_and_keeps_the_start_and_the_middle():
    run = run_of(SHARE, {"bit": [1]})
    while (events := run.results().events) < 3_000_000:
        run.update({"bit": np.ones(events // 20 + 1)})
        run.history.add(run.results())
    (series,) = run.history.series.values()
    assert (len(series.n), series.n[0], series.n[-1]) == (MOST_POINTS, 10, events)
    assert (series.n[1:] / series.n[:-1]).max() < 1.25
    assert len(series.thinned(0).n) == FEWEST_POINTS


def test_a_resumed_checkpoint_shows_the_same_curves(clinic_csv, tmp_path):
    command, pages = ("replay", CLINIC, clinic_csv, "--checkpoint", tmp_path / "state"), []
    hushstream(*command)
    for _ in range(2):
        hushstream(*command, "--html", out := tmp_path / "out.html")
        pages.append(
            histories(json.loads(re.search(r'json">(.*?)</script>', out.read_text())[1])[1])
        )
    assert pages[0] == pages[1]
    changes = pages[0]["visits", ""][1]["changes"][3]
    assert len(changes) > 15
    assert changes[-1] > changes[-2] > 1000


@pytest.mark.slow
def test_a_backlog_leaves_a_curve_that_every_worker_has_and_a_restart_keeps(topic, start):
    for partition in (0, 1):
        topic.send(events(1500, 1500 * partition), partition)
    first = start(path := topic.pipeline())
    reach(3000, first)
    before = shown(first.status)
    assert before["unwell", ""][1]["events"][0] == 30
    assert all(len(history["events"]) > 10 for _, history in before.values())
    reach(3000, later := start(path))
    assert shown(later.status) == before


def test_what_is_forgotten_or_reset_leaves_the_history():
    run = run_of(GROUPED, {"g": ["a", "b"] * 200, "bit": [1] * 400})
    other = parse_pipeline(f'name = "test"\n{GROUPED}'.replace('"bit"', '"bit", default = true'))
    assert not Run.restore(other, run.save(), reset=["share"]).history.series
    forget_group(run, ("a",))
    assert [*Run.restore(run.pipeline, run.save()).history.series] == [("share", ("b",))]
    forget_estimator(run, "share")
    assert not Run.restore(run.pipeline, run.save()).history.series


def test_no_point_rests_on_fewer_events_than_a_group_may_show():
    run = run_of(f"input.min_group_size = 50\n{GROUPED}", {"g": ["a"] * 10, "bit": [1] * 10})
    recorded(run, {"g": ["a"] * 99 * 5 + ["rare"] * 20, "bit": [1] * 515})
    assert [*run.history.series] == [("share", ("a",))]
    run.update({"g": ["a"], "bit": [0]})
    stricter = parse_pipeline(f'name = "test"\ninput.min_group_size = 200\n{GROUPED}')
    for own, step in (run, 50), (Run.restore(stricter, run.save()), 200):
        points = shown(LiveStatus(own))["share", "a"][1]["events"]
        assert (points[-1], len(points) > 1) == (506, True)
        assert np.diff(points, prepend=0).min() >= step


def test_results_that_lag_behind_a_restored_history_do_not_cut_it():
    early = (run := run_of(SHARE, {"bit": [1] * 100})).results()
    restored = Run.restore(run.pipeline, recorded(run, {"bit": [1] * 5000}).save()).history
    restored.add(early)
    assert restored.series["share", ()].n[-1] > 3000


@pytest.mark.slow
def test_a_backlog_on_two_partitions_is_followed_in_the_order_of_time(topic, start):
    for partition in (0, 1):
        topic.send([b'{"bit":0}'] * 6000 + [b'{"bit":1}'] * 6000, partition)
    text = '[operators.share]\ntype = "proportion"\ninput = "bit"'
    reach(24_000, worker := start(topic.pipeline(text=text)))
    ((_, history),) = shown(worker.status).values()
    n = np.array(history["events"])
    assert history["values"][0][0] == pytest.approx(np.maximum(0, 1 - 12_000 / n), abs=0.03)


def test_live_events_leave_the_same_history_when_their_marks_are_read_later():
    bits, chores, series = np.random.default_rng(0).random(2000) < 0.3, [], []
    for put_off in None, chores.append:
        recorder = Recorder(run := run_of(SHARE, {"bit": [1]}), 0, put_off)
        batch = Batch.of(read_columns(run.pipeline.fields, {"bit": bits}))
        feed_all(recorder.marked([batch]), run, [recorder])
        assert bool(run.history.series) != bool(put_off)
        for chore in chores:
            chore()
        recorder.add_late_readings()
        series.append(run.history.series["share", ()])
    assert series[0].n.tolist() == series[1].n.tolist() == [30, 61, 123, 247, 495, 991, 1983]
    assert series[0].values.tolist() == series[1].values.tolist()


def test_a_burst_of_live_events_leaves_a_curve(topic, start):
    text = '[operators.share]\ntype = "proportion"\ninput = "bit"'
    worker = start(topic.pipeline(text=text, commit_seconds=NEVER))
    read_to(0, worker)
    worker.commit()
    topic.send([b'{"bit":1}'] * 1000)
    read_to(1000, worker)
    assert not worker.owned.run.history.series
    step_until(lambda: worker.commit() or worker.status.history, worker)
    # Another thread reads the marks, one by one.
    step_until(lambda: worker.commit() or worker.status.history["share", ()].n[-1] > 400, worker)
    assert worker.status.history["share", ()].n[:5].tolist() == [30, 61, 123, 247, 495]


def test_live_events_are_read_only_as_they_double():
    run = run_of(SHARE, {"bit": [1] * 100})
    recorder, batch = (
        Recorder(run, backlog=100),
        Batch.of(read_columns(run.pipeline.fields, {"bit": [1] * 2000})),
    )
    feed_all(recorder.marked([batch]), run, [recorder])
    n = run.history.series["share", ()].n
    growth, is_live = n[1:] / n[:-1], n[:-1] >= 200
    assert growth[is_live] == pytest.approx([2, 2, 2], abs=0.01)
    assert growth[~is_live].max() < 1.4

"""`grace` and final windows. Times are in hours from START, and a true hour has 300 events."""

import json
import time
from contextlib import closing
from datetime import datetime

import msgspec
import numpy as np
import pytest

from hushstream.stream import PipelineError, Run, parse_pipeline, replay
from hushstream.stream.client import Client
from hushstream.stream.collector.journal import Journal
from hushstream.stream.decoding.batch import Batch
from hushstream.stream.decoding.envelopes import Envelope, EnvelopeDecoder
from hushstream.stream.decoding.values import read_columns
from hushstream.stream.engine import wall_clock
from support import assert_adds_up, hushstream

START, FAR = 480_000, 10**5
TEXT = """
name = "test"
input = {{ time = "t", window = "1h", {keys} }}
operators.share = {{ type = "proportion", input = "bit" }}
"""


def steady(first, last):
    return np.arange(300 * first, 300 * last) / 300


def pipeline(keys='grace = "30m"'):
    return parse_pipeline(TEXT.format(keys=keys))


def events_at(hours):
    return {"t": 3600 * START + np.round(3600 * np.array(hours)), "bit": np.ones(len(hours))}


def run_of(*partitions, **options):
    run = Run(pipeline(**options))
    for number, hours in enumerate(partitions):
        run.update(events_at(hours), partition=number)
    return run


def windows(results):
    assert_adds_up(results)
    return {
        datetime.fromisoformat(r.window.start).timestamp() / 3600 - START: (r.n, r.window.final)
        for r in results.results
    }


def test_a_late_event_counts_until_the_grace_is_over_and_then_expires():
    run = run_of(np.append(steady(0, 1.4), 0.5))
    assert windows(run.results()) == {0: (301, False), 1: (120, False)}
    run.update(events_at(steady(1.4, 1.6)))
    assert windows(run.results()) == {0: (301, True), 1: (180, False)}
    run = Run.restore(run.pipeline, run.save())
    run.update(events_at([0.5] * 100))
    assert windows(results := run.results()) == {0: (301, True), 1: (180, False)}
    assert results.expired == 100


def test_a_burst_far_ahead_costs_no_later_window_an_event():
    hours = np.concatenate([steady(0, 2.2), [3.5, 4.5], steady(2.2, 2.5), [FAR] * 250])
    found = windows(run_of(np.append(hours, steady(2.5, 14))).results())
    assert [found[hour] for hour in (3, 4, 5)] == [(301, True), (301, True), (300, True)]


def test_traffic_that_falls_after_a_spike_moves_the_time_and_loses_nothing():
    hours = np.concatenate([np.arange(3000) / 3000, 1 + np.arange(400) / 4])
    found = windows(run_of(hours, keys='grace = "30m", keep_windows = 200').results())
    assert max(found) > 80
    assert {n for hour, (n, _) in found.items() if hour} == {4}


def test_a_final_window_stays_final_once_grace_is_removed():
    run = Run.restore(pipeline("keep_windows = 24"), run_of(steady(0, 2)).save())
    run.update(events_at([0.5] * 5))
    assert windows(run.results())[0] == (300, True)


def test_a_window_is_final_only_once_every_partition_is_past_its_grace():
    run = run_of(steady(0, 3), steady(0, 1.2))
    assert windows(run.results())[0] == (600, False)
    run.update(events_at(np.append(0.5, steady(1.2, 2))), partition=1)
    assert windows(run.results()) == {0: (601, True), 1: (600, False), 2: (300, False)}


@pytest.mark.parametrize("wrong", [FAR, 3, 1.99])
def test_scattered_wrong_times_end_no_window_early(wrong):
    hours = np.insert(np.append(steady(0, 1.4), 0.5), np.arange(20, 420, 10), wrong)
    assert windows(run_of(hours).results())[0] == (301, False)


def test_a_stream_that_begins_with_wrong_times_comes_back():
    found = windows(run_of(np.append([FAR] * 24, steady(0, 4))).results())
    assert [found[hour] for hour in (1, 2, 3)] == [(300, True), (300, True), (300, False)]


@pytest.mark.parametrize("seed", range(3))
def test_no_batch_size_shows_and_a_final_window_never_changes(seed):
    random = np.random.default_rng(seed)
    hours = steady(0, 12) - random.exponential(0.4, 3600)
    hours[random.integers(0, 3600, 40)] += 50
    hours[2000:2300] += FAR
    whole, in_parts, finals = run_of(hours), Run(pipeline()), {}
    for part in np.split(hours, np.unique(random.integers(1, len(hours), 60))):
        in_parts.update(events_at(part))
        for hour, (n, is_final) in windows(in_parts.results()).items():
            assert finals.get(hour, (n, is_final)) == (n, is_final)
            finals |= {hour: (n, True)} if is_final else {}
    assert len(finals) > 6
    assert whole.results().expired > 500
    assert in_parts.results().to_json() == whole.results().to_json()


def test_times_that_clients_have_rounded_are_refined_by_kafkas():
    run, hours = Run(pipeline()), steady(0, 1.6)
    batch = Batch.of(read_columns(run.pipeline.fields, events_at(np.floor(hours))), 0)
    run.feed(batch.stamped(1000 * events_at(hours)["t"]))
    assert windows(run.results()) == {0: (300, True), 1: (180, False)}


def test_a_replay_ends_with_final_windows_unless_a_checkpoint_may_take_more(tmp_path):
    (path := tmp_path / "p.toml").write_text(TEXT.format(keys='grace = "30m"'))
    rows = "".join(f"{t:.0f},1\n" for t in events_at(steady(0, 2))["t"])
    (data := tmp_path / "in.csv").write_text(f"t,bit\n{rows}")

    def flags(*options):
        found = json.loads(hushstream("replay", path, data, "--json", *options).stdout)["results"]
        return [(own["window"]["closed"], own["window"]["final"]) for own in found]

    assert flags() == [(True, True)] * 2
    assert flags("--checkpoint", tmp_path / "saved") == [(True, True), (False, False)]
    assert windows(replay(pipeline(), data)) == {0: (300, True), 1: (300, True)}
    assert windows(replay(pipeline("keep_windows = 9"), data)) == {0: (300, False), 1: (300, False)}


@pytest.mark.parametrize("age", [0, 86_400])
def test_a_silent_collector_ends_a_grace_by_the_wall_clock_unless_it_was_loading_the_past(
    tmp_path, monkeypatch, age
):
    now, own = time.time(), pipeline()
    lines = [Client(own, expose=["t", "bit"]).report({"t": now - age, "bit": 1}).encode()]
    with closing(Journal(tmp_path / "saved", Run(own), ())) as journal:
        batch = EnvelopeDecoder(own).decode(lines, [0], "", "")
        journal.write([msgspec.json.decode(lines[0], type=Envelope)], batch)
        journal.tend()
        monkeypatch.setattr(wall_clock, "IDLE_SECONDS", 0)
        monkeypatch.setattr(time, "time", lambda: now + 2 * 3600)
        journal.tend()
        saved = Run.restore(own, (tmp_path / "saved").read_bytes()).results().results
    assert any(entry.window and entry.window.final for entry in saved) == (not age)


def test_windows_are_kept_for_as_long_as_their_grace():
    found = windows(run_of(np.append(steady(0, 40), 0.5), keys='grace = "2d"').results())
    assert found[0] == (301, False)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('grace = "soon"', "input.grace: must be like"),
        ('grace = "3h", keep_windows = 3', "input.keep_windows: must be at least 4"),
    ],
)
def test_settings_that_cannot_hold_are_refused(keys, message):
    with pytest.raises(PipelineError, match=message):
        pipeline(keys)


@pytest.mark.parametrize("age", [2, 30])
def test_an_event_past_its_grace_counts_once_as_out_of_window(age):
    run = run_of([*steady(0, 32), *[32.5 - age - 1] * 3])
    results = run.results()
    assert (results.out_of_window, results.of("share").n) == (3, 300)


def test_a_partition_that_slows_to_one_event_a_window_loses_none_that_are_shown():
    thin = [*steady(0, 3), *np.arange(3, 60) + 0.5]
    results = run_of(steady(0, 60), thin, keys="keep_windows = 24").results()
    assert [own.n for own in results.results] == [301] * 24


def test_a_device_that_sends_its_hours_under_a_wrong_year_ends_no_window():
    hours = np.arange(15_000) / 3000
    results = run_of(np.insert(hours, 10_500, 24 * 365 + np.arange(40))).results()
    assert (results.results[3].n, results.out_of_window) == (pytest.approx(3000, abs=1), 40)

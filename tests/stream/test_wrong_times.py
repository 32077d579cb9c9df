"""Windows, when some clocks are wrong. Times are in hours, and a true hour has 300 events."""

from datetime import datetime

import numpy as np
import pytest

from hushstream.stream import Run, parse_pipeline
from hushstream.stream.engine.retention import Retention
from support import assert_adds_up

FAR = 10**6
START = 480_000  # In 2024, since times in 1970 put every window in doubt.
TRUE = np.repeat(np.arange(24), 300)
STRAYS = {
    "one": [FAR],
    "one, a little ahead": [30],
    "a burst": [FAR] * 24,
    "a long burst": [FAR] * 250,
    "a burst of running hours": FAR + np.arange(100),
    "each of the next days": 24 * np.arange(1, 31),
    "each of the next hours": 24 + np.arange(72),
    "a burst in the past": [-FAR] * 250,
    "anywhere": np.random.default_rng(0).integers(-FAR, FAR, 300),
}


def events_at(hours):
    return {"t": 3600 * (START + np.array(hours)), "bit": np.ones(len(hours))}


def run_of(*partitions, kept=24):
    run = Run(
        parse_pipeline(f"""
        name = "test"
        input = {{ time = "t", window = "1h", keep_windows = {kept} }}
        operators.share = {{ type = "proportion", input = "bit" }}
    """)
    )
    for number, hours in enumerate(partitions):
        run.update(events_at(hours), partition=number)
    return run


def counts(run):
    """By hour. The last is the open one."""
    assert_adds_up(results := run.results())
    assert [result.window.closed for result in results.results][-2:] in ([True, False], [False])
    return {
        datetime.fromisoformat(r.window.start).timestamp() / 3600 - START: r.n
        for r in results.results
    }


def last_hours(kept, n=300):
    return dict.fromkeys(range(24 - kept, 24), n)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("kept", [1, 24])
@pytest.mark.parametrize("where", [0, 5, 3456, 7200, "scattered"])
@pytest.mark.parametrize("strays", STRAYS)
def test_a_small_share_of_wrong_times_costs_no_true_window(strays, where, kept):
    wrong = np.array(STRAYS[strays])
    if where == "scattered":
        where = np.sort(np.random.default_rng(1).integers(0, len(TRUE), len(wrong)))
    hours = np.insert(TRUE, where, wrong)
    if len(wrong) > 200 and np.all(where == len(TRUE)):  # As yet, that is just like a real gap.
        hours, more = np.append(hours, [23] * 1200), {23: 1500}
    else:
        more = {}
    assert counts(run_of(hours, kept=kept)) == last_hours(kept) | more


def test_a_burst_after_the_only_window_leaves_it_open():
    run = run_of([9] * 60 + [FAR] * 10, kept=1)
    assert counts(run) == {9: 60}
    assert (run.results().expired, run.results().out_of_window) == (10, 10)


def test_a_partition_of_nothing_but_wrong_times_does_not_set_the_time():
    assert counts(run_of(TRUE, [FAR] * 100, TRUE)) == last_hours(24, 600)


def test_a_partition_that_has_gone_quiet_holds_no_window_open():
    assert counts(run_of(TRUE[:6000], TRUE, kept=2)) == last_hours(2)


@pytest.mark.parametrize("gap", [2, 30, FAR])
def test_a_real_gap_advances_and_loses_none_of_the_events_after_it(gap):
    found = counts(run_of(np.append(TRUE, TRUE[:600] + 23 + gap), kept=3))
    assert found == {23: 300, 23 + gap: 300, 24 + gap: 300}


def test_traffic_that_falls_to_a_trickle_still_advances():
    night = np.repeat(np.arange(24, 36), 20)
    assert counts(run_of(np.append(TRUE, night), kept=3)) == dict.fromkeys([33, 34, 35], 20)


def test_a_sparse_stream_advances_with_each_event():
    hours = np.cumsum(np.random.default_rng(0).integers(40, 60, 50))
    for stop in range(10, 50):
        assert counts(run_of(hours[:stop], kept=3)) == dict.fromkeys(hours[stop - 3 : stop], 1)


@pytest.mark.parametrize("kept", [3, 24])
@pytest.mark.parametrize("order", [np.flip, np.random.default_rng(0).permutation])
def test_a_file_in_another_order_has_the_same_newest_windows(order, kept):
    assert counts(run_of(order(TRUE), kept=kept)) == last_hours(kept)


def statuses(run):
    return {(result.status, "incomplete" in result.warnings) for result in run.results().results}


def test_a_short_step_back_leaves_the_newest_windows_shown_and_whole():
    run = run_of(np.repeat([*range(60), *range(40)], 300), kept=3)
    assert counts(run) == dict.fromkeys([57, 58, 59], 300)
    assert statuses(run) == {("settled", False)}


def test_a_window_that_time_goes_back_to_is_in_doubt_if_it_was_dropped():
    first, second = np.repeat(np.arange(100), 300), np.repeat(np.arange(40), 300)
    run = run_of(np.append(first, second), kept=3)
    assert counts(run) == dict.fromkeys([37, 38, 39], 300)
    assert statuses(run) == statuses(Run.restore(run.pipeline, run.save())) == {("doubtful", True)}
    run.update(events_at(np.repeat(np.arange(40, 104), 300)))
    assert statuses(run) == {("settled", False)}


@pytest.mark.parametrize("strays", STRAYS)
def test_strays_that_were_dropped_put_no_window_in_doubt(strays):
    run = run_of(np.concatenate([TRUE, STRAYS[strays], 24 + TRUE]), kept=3)
    assert statuses(run) == {("settled", False)}


def test_the_record_of_dropped_windows_is_bounded():
    retention = run_of(np.repeat(2 * np.arange(500), 50), kept=1).partitions[0].retention
    assert len(retention.dropped) == 64
    assert all(map(retention.has_dropped, range(START, START + 900, 2)))
    assert not retention.has_dropped(START + 998)


@pytest.mark.parametrize("kind", ["late", "shuffled", "wrong", "twice"])
def test_the_clock_does_not_depend_on_the_batches(kind):
    random = np.random.default_rng(0)
    hours = np.sort(random.uniform(0, 60, 4000))
    hours = {
        "late": hours - random.exponential(1, len(hours)),
        "shuffled": random.permutation(hours),
        "wrong": np.where(random.random(len(hours)) < 0.2, 100 * random.permutation(hours), hours),
        "twice": np.append(hours, hours),
    }[kind].astype(np.int64)
    whole, in_parts = Retention(), Retention()
    turnovers, cuts = whole.admit(hours, 3), np.unique(random.integers(1, len(hours), 1000))
    assert turnovers == {
        start + row: turnover
        for start, part in zip([0, *cuts], np.split(hours, cuts), strict=True)
        for row, turnover in in_parts.admit(part, 3).items()
    }
    assert in_parts == whole

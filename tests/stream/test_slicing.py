import json
import pickle
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.fleet import wait_for
from hushstream.stream import InputError, PipelineError, Run, parse_pipeline, predict
from hushstream.stream.client import Client
from hushstream.stream.decoding.batch import Batch
from hushstream.stream.decoding.values import read_columns
from hushstream.stream.monitoring.metrics import ResultsCollector
from hushstream.stream.monitoring.status import LiveStatus
from support import (
    METHODS,
    assert_adds_up,
    assert_same,
    get,
    hushstream,
    results_after,
    service,
    values,
)

HOUR = 3600
SHARE = 'operators.share = { type = "proportion", input = "bit" }\n'
FIT = f"""operators.fit = {{ type = "optimizer", loss = "squared", target = "y", features = ["x"], methods = {METHODS}, constraints = [{{ type = "nonnegative" }}] }}
"""  # noqa: E501
PRIVATE = """
operators.side = { type = "score_binarizer", input = "secret", family = "gaussian", scale = 1, parameter_range = [-1e4, 1e4] }
operators.report = { type = "privatizer", input = "side", epsilon = 2 }
operators.level = { type = "private_mle", input = "report" }
operators.flip = { type = "privatizer", input = "answer", epsilon = 1 }
operators.rate = { type = "proportion", input = "flip" }
"""  # noqa: E501
BY_BOTH = 'group_by = ["g"]\ntotal = true\ntime = "t"\nwindow = "1h"\nkeep_windows = 3'
LEVELS = {"a": -3000, "b": 7, "c": 500}


def made(keys, operators=SHARE):
    return parse_pipeline(f'name = "test"\n{operators}\n[input]\n{keys}')


def stream(n=9000, hours=5):
    """A little out of order."""
    random = np.random.default_rng(0)
    g, x = random.choice(list(LEVELS), n), random.normal(size=n)
    return {
        "g": g,
        "t": np.linspace(0.1, hours - 0.1, n) * HOUR + random.uniform(-300, 300, n),
        "kind": random.choice(["view", "click"], n, p=[0.9, 0.1]),
        "x": x,
        "y": x * np.where(g == "a", -1, 2) + random.normal(size=n),
        "bit": random.random(n) < np.where(g == "a", 0.1, 0.6),
        "answer": g == "b",
        "secret": np.array([LEVELS[name] for name in g]) + random.normal(size=n),
    }


def rows(table, which):
    return {name: column[which] for name, column in table.items()}


def run_of(pipeline, table, partitions=1, size=10**6, restore=False):
    run = Run(pipeline, insecure_seed=0)
    for partition in range(partitions):
        own = rows(table, slice(partition, None, partitions))
        for start in range(0, len(next(iter(own.values()))), size):
            run.update(rows(own, slice(start, start + size)), partition=partition)
            run = Run.restore(pipeline, run.save(), insecure_seed=0) if restore else run
    return run


def hours_and_counts(keys, hours):
    run = Run(made(f'time = "t"\nwindow = "1h"\n{keys}'))
    run.update({"t": [HOUR * hour for hour in hours], "bit": [1] * len(hours)})
    assert_adds_up(results := run.results())
    starts = [datetime.fromisoformat(r.window.start).timestamp() for r in results.results]
    return {start / HOUR: r.n for start, r in zip(starts, results.results, strict=True)}


@pytest.mark.parametrize("partitions", [1, 3])
def test_each_group_and_window_equals_its_slice_replayed_alone(partitions):
    table, alone = stream(), made("", SHARE + FIT)
    pipeline = made(f'{BY_BOTH}\nwhere = {{ kind = "view" }}', SHARE + FIT)
    results = run_of(pipeline, table, partitions, size=1234, restore=True).results()
    viewed = table["kind"] == "view"
    assert results.filtered == (~viewed).sum()
    assert results.expired == (viewed & (table["t"] < 2 * HOUR)).sum()
    assert len(results.results) == 3 * 4 * 5
    assert_adds_up(results)
    for result in results.results[::2]:
        hour = datetime.fromisoformat(result.window.start).hour
        chosen = (
            viewed
            & (table["t"] // HOUR == hour)
            & (table["g"] == result.group.get("g", table["g"]))
        )
        run = Run(alone)
        for partition in range(partitions):
            own = chosen & (np.arange(len(chosen)) % partitions == partition)
            run.update(rows(table, own), partition=partition)
        expected = run.results().of(result.operator, result.method)
        assert (result.n, result.window.closed) == (chosen.sum(), hour < 4)
        for part in ("value", "lower", "upper"):
            np.testing.assert_allclose(values(result, part), values(expected, part), atol=1e-9)


def test_private_groups_find_their_own_answers_whatever_the_batches():
    table, pipeline = stream(), made(BY_BOTH, PRIVATE)
    results = run_of(pipeline, table).results()
    assert_same(run_of(pipeline, table, size=97, restore=True).results(), results)
    assert results.privacy.exposed == ("g", "t")
    for name, level in LEVELS.items():
        (found,) = results.of("level", group={"g": name}).estimates.values()
        assert level - 1 < found.lower < level < found.upper < level + 1
    total = results.of("rate", group={})
    parts = [results.of("rate", group={"g": name}) for name in LEVELS]
    assert total.n == sum(part.n for part in parts)
    assert values(total)[0] == pytest.approx(1 / 3, abs=0.1)
    assert not [
        result for result in results.results if result.operator == "level" and not result.group
    ]


def test_sampled_questions_and_their_skips_reach_each_group_whatever_the_batches():
    pipeline = made(f"{BY_BOTH}\n[privacy]\nepsilon = 2", PRIVATE)
    table = rows(stream(600), slice(300))
    table["answer"] = np.where(table["x"] > 1, np.nan, table["answer"])
    results = run_of(pipeline, table).results()
    assert_same(run_of(pipeline, table, size=2).results(), results)
    assert all(results.of("rate", group={"g": name}).not_asked for name in LEVELS)


@pytest.mark.parametrize("seed", [None, 0])
def test_no_two_groups_windows_or_batches_share_their_noise(seed):
    run, row = Run(made(BY_BOTH, PRIVATE), insecure_seed=seed), np.arange(400)
    table = {"g": row % 2, "t": HOUR * (row // 200), "secret": 0 * row, "answer": 0 * row}
    batch = Batch.of(read_columns(run.pipeline.fields, table))
    learned = run.learn(batch) + run.learn(batch)
    flips = np.concatenate([own.reports["flip"].values for own in learned]).reshape(8, 100)
    assert len(np.unique(flips, axis=0)) == 8


def test_a_new_window_starts_at_the_last_ones_centre_and_can_still_move():
    run, random = (
        Run(made('time = "t"\nwindow = "1h"', PRIVATE), insecure_seed=0),
        np.random.default_rng(0),
    )
    for hour, level, n, within in [(0, 777, 3000, 0.2), (1, 777, 20, 1.5), (2, -55, 3000, 0.2)]:
        run.update(
            {"t": [hour * HOUR] * n, "secret": random.normal(level, 1, n), "answer": [1] * n}
        )
        assert values(run.results().of("level"))[0] == pytest.approx(level, abs=within)


def test_clients_follow_their_own_groups_centres():
    pipeline = made('group_by = { g = ["a", "b", "c"] }', PRIVATE)
    run, client = run_of(pipeline, stream()), Client(pipeline, expose=["g"])
    client.follow(run.plan())
    for name, level in LEVELS.items():
        event = {"g": name, "secret": 0, "answer": 1}
        sent, *more = (json.loads(client.report(event, {})) for _ in range(31))
        usual = np.median([own["reports"]["report"]["centre"] for own in (sent, *more)])
        assert usual / 2**48 * 2e4 - 1e4 == pytest.approx(level, abs=0.3)
        before = run.results().of("level", group={"g": name}).n
        run.receive(json.dumps(sent))
        assert run.results().of("level", group={"g": name}).n == before + 1


def test_predictions_use_each_rows_group():
    pipeline = made('group_by = ["g"]\ntotal = true', FIT)
    found = predict(
        pipeline, run_of(pipeline, stream()).results(), {"x": [1, 1, 1], "g": ["b", "a", "new"]}
    )
    np.testing.assert_allclose(found["fit"], [2, 0, 1], atol=0.1)


@pytest.mark.parametrize(
    ("where", "passing"),
    [('v = "7"', 3), ("v = 7", 3), ("v = [7, 0.5]", 4), ("v = true", 2), ('v = ["yes", 0.5]', 2)],
)
def test_where_matches_a_value_however_it_is_written(where, passing):
    run = Run(made(f"where = {{ {where} }}"))
    run.update({"v": [7, "7", 7.0, "0.5", "yes", True, None], "bit": [1] * 7})
    assert (run.results().of("share").n, run.results().filtered) == (passing, 7 - passing)


def counts_by_group(run):
    return {r.group_label: (r.n, *r.warnings[1:]) for r in run.results().results}


def test_undeclared_and_missing_values_share_one_overflow_group():
    run = Run(made('group_by = { g = ["a", "b,c"], h = [1, 2] }'))
    run.update({"g": ["a", "b,c", "a", "z", None], "h": [1, "2", 3, 1, 1], "bit": [1] * 5})
    assert counts_by_group(run) == {"a,1": (1,), '"b,c",2': (1,), "other,other": (3,)}


def test_a_group_that_some_partition_had_no_room_for_is_partial():
    run = Run(made('group_by = ["g"]\nmax_groups = 2'))
    run.update({"g": list("aabbc"), "bit": [1] * 5}, partition=0)
    run.update({"g": list("ccca"), "bit": [1] * 4}, partition=1)
    expected = {"a": (3,), "c": (3, "partial"), "other": (3, "pooled", "too_many_groups")}
    assert counts_by_group(run) == expected


def junk_then_real(junk, real, n=3000):
    labels = [f"junk {i}" for i in range(junk)] + [*np.random.default_rng(0).choice(real, n)]
    return {"g": np.array(labels), "bit": np.ones(junk + n)}


def test_groups_that_turn_out_large_take_the_places_of_one_off_labels():
    table = junk_then_real(1000, ["FR", "DE", "US"])
    assert_adds_up(results := run_of(made('group_by = ["g"]'), table).results())
    for name in ("FR", "DE", "US"):
        result = results.of("share", group={"g": name})
        assert 0 < (table["g"] == name).sum() - result.n <= 8
        assert "partial" in result.warnings
    assert "too_many_groups" in results.of("share", group={"g": "other"}).warnings


def test_a_large_group_is_found_among_endless_one_off_labels():
    labels = np.where(np.arange(50_000) % 50 == 49, "real", np.arange(50_000).astype(str))
    run = run_of(made('group_by = ["g"]\nmax_groups = 5'), {"g": labels, "bit": np.ones(50_000)})
    assert run.results().of("share", group={"g": "real"}).n > 980


def test_groups_change_places_alike_whatever_the_batches():
    pipeline = made('group_by = ["g"]\nmax_groups = 3\ntotal = true')
    rising = [f"g{size}" for size in range(1, 16) for _ in range(int(1.6**size))]
    table = {"g": np.array(rising), "bit": np.ones(len(rising))}
    assert_adds_up(results := run_of(pipeline, table).results())
    assert_same(run_of(pipeline, table, size=13, restore=True).results(), results)
    assert results.of("share", group={"g": "g15"}).n > 200


@pytest.mark.slow
def test_a_million_distinct_values_leave_memory_and_the_series_flat():
    run, sizes = Run(made('group_by = ["g"]')), []
    for start in range(0, 10**6, 10**5):
        run.update({"g": np.arange(start, start + 10**5), "bit": np.ones(10**5)})
        if start in (0, 9 * 10**5):
            series = sum(
                len(metric.samples) for metric in ResultsCollector(LiveStatus(run)).collect()
            )
            sizes.append((series, len(pickle.dumps(run.partitions[0].windows))))
    assert sizes[1] == (sizes[0][0], pytest.approx(sizes[0][1], abs=10_000))
    assert len(run.results().results) == 1001


FAR = 10**6


@pytest.mark.parametrize(
    ("hours", "kept", "expected"),
    [
        ([0, 1, 2, 1, 3, 0], 3, {1: 2, 2: 1, 3: 1}),
        ([0] * 20 + [FAR] + [0, 1], 1, {1: 1}),
        ([0] * 20 + [1, 2, FAR], 3, {0: 20, 1: 1, 2: 1}),
        ([FAR] + [5] * 20 + [6], 2, {5: 20, 6: 1}),
        ([-FAR] + [5] * 30 + [6], 2, {5: 30, 6: 1}),
        ([hour + FAR * (i % 2) for hour in range(40) for i in range(20)], 2, {38: 10, 39: 10}),
        ([0] * 20 + [500] * 15 + [501], 3, {0: 20, 500: 15, 501: 1}),
        ([100 * hour for hour in range(30)] + [2900], 3, {2700: 1, 2800: 1, 2900: 2}),
    ],
    ids=[
        "late",
        "stray",
        "stray last",
        "stray first",
        "1856 first",
        "broken clock",
        "gap",
        "sparse",
    ],
)
def test_the_newest_windows_are_kept_and_an_absurd_time_evicts_none(hours, kept, expected):
    assert hours_and_counts(f"keep_windows = {kept}", hours) == expected


@settings(max_examples=60)
@given(st.lists(st.sampled_from([None, -FAR, 0, 1, 2, 3, 9, 30, 31, FAR]), min_size=1, max_size=60))
def test_any_times_add_up_within_bounds_and_batching_never_shows(hours):
    pipeline = made('time = "t"\nwindow = "1h"\nkeep_windows = 2')
    table = {"t": HOUR * np.array(hours, float), "bit": np.ones(len(hours))}
    whole = run_of(pipeline, table)
    assert_adds_up(whole.results())
    assert_same(run_of(pipeline, table, size=1, restore=True).results(), whole.results())
    assert len(whole.partitions[0].windows) <= pipeline.slicing.most_cells


@pytest.mark.parametrize(
    ("window", "moment", "start", "end"),
    [
        ("1d", "2031-03-30T21:59Z", "2031-03-30T00:00:00+01:00", "2031-03-31T00:00:00+02:00"),
        ("1w", "2031-10-26T22:59Z", "2031-10-20T00:00:00+02:00", "2031-10-27T00:00:00+01:00"),
        ("15m", "2031-10-26T01:20Z", "2031-10-26T02:15:00+01:00", "2031-10-26T02:30:00+01:00"),
    ],
)
def test_windows_follow_the_calendar_across_changes_of_the_clocks(window, moment, start, end):
    run = Run(made(f'time = "t"\nwindow = "{window}"\ntimezone = "Europe/Berlin"'))
    run.update({"t": [moment], "bit": [1]})
    found = run.results().of("share").window
    assert (found.start, found.end) == (start, end)


def test_metrics_show_the_open_window_and_the_newest_closed_one():
    run = run_of(made(BY_BOTH), stream())
    (estimates,) = (
        m for m in ResultsCollector(LiveStatus(run)).collect() if m.name == "hushstream_estimate"
    )
    shown = {(s.labels.get("group"), s.labels["window"]): s.value for s in estimates.samples}
    newest = [result for result in run.results().results if result.group == {"g": "a"}][-2:]
    assert len(shown) == 8
    assert [shown["a", "closed"], shown["a", "open"]] == [values(r)[0] for r in newest]


def test_kafkas_timestamps_make_the_windows_live_and_in_a_recording(topic, tmp_path):
    for hour, partition in [(0, 0), (1, 1), (1, 0), (2, 0)]:
        topic.send(
            [b'{"bit": 1, "g": "[bold]"}'] * 12, partition, timestamp=10**12 + 1000 * HOUR * hour
        )
    keys = '[input]\nwindow = "1h"\nkeep_windows = 2\ngroup_by = ["g"]'
    path = topic.pipeline(keys, '[operators.share]\ntype = "proportion"\ninput = "bit"')
    with service("serve", path) as url:
        results_after(url, 48)
        # The partition that is behind must first have been idle for a while.
        wait_for(lambda: json.loads(get(f"{url}/results?window=closed"))["results"], "a closing")
        live = results_after(url, 48)
    assert (live["expired"], [result["n"] for result in live["results"]]) == (12, [24, 12])
    hushstream("record", path, out := tmp_path / "out")
    assert_same(
        json.loads(hushstream("replay", path, out, "--json").stdout)["results"], live["results"]
    )
    start = datetime.fromtimestamp(10**9 + 2 * HOUR, UTC)
    assert f"{start:%Y-%m-%d %H}:00 UTC (open)" in (table := hushstream("replay", path, out).stdout)
    assert "[bold]" in table
    with pytest.raises(InputError, match=r"set \[input\] time"):
        Run(parse_pipeline(path.read_text())).update({"bit": [1], "g": ["a"]})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('group_by = ["secret"]', "input.group_by: reads 'secret' as it is"),
        ("where = { answer = true }", "input.where: reads 'answer' as it is"),
        ('time = "secret"\nwindow = "1h"', "input.time: reads 'secret' as it is"),
        ('group_by = ["flip"]', "'flip' is an operator"),
        ('group_by = { g = ["other"] }', "belong to the overflow group"),
        ('window = "1 hour"', 'must be like "30s"'),
        ('timezone = "UTC"', "needs `time` or `window` too"),
        ('window = "1d"\ntimezone = "Europe/Pariss"', "did you mean 'Europe/Paris'"),
        ('window = "1d"\ntime = "t"\ntime_format = "DD/MM/YYYY"', "a pattern with the whole date"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(PipelineError, match=message):
        made(keys, PRIVATE)

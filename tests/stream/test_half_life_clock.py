"""Where a half-life by time gets each event's time, and where one in events is refused."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

from hushstream.stream import (
    HushstreamError,
    InputError,
    PipelineError,
    Run,
    SnapshotError,
    load_pipeline,
    parse_pipeline,
    predict,
    replay,
    solve,
)
from hushstream.stream.client import Client
from hushstream.stream.client.manifest import manifest
from hushstream.stream.files.recording import Entry, write_recording
from support import hushstream, values
from two_clients import in_both
from workers import reach, step_until

DAY, MONDAY = 86_400, datetime(2026, 3, 2, tzinfo=UTC).timestamp()
PRIVATE = '[operators.report]\ntype = "privatizer"\ninput = "y"\nepsilon = 20\n'


def text(keys="", half_life='"7d"', private=False):
    return f"""name = "test"
input = {{ {keys} }}
{PRIVATE * private}
[operators.fit]
type = "optimizer"
loss = "squared"
target = "{"report" if private else "y"}"
features = ["x"]
methods = ["newton"]
half_life = {half_life}
"""


def drawn(count=600, end=MONDAY):
    """Four weeks of events whose slope rises, and their weighted least squares."""
    x, noise = np.random.default_rng(0).standard_normal((2, count))
    days = np.linspace(-28, 0, count)
    y = x * (1 + days / 14) + noise
    events = [json.dumps({"x": a, "y": b}).encode() for a, b in zip(x, y, strict=True)]
    stamps = np.round(1000 * (end + DAY * days)).astype(int).tolist()
    return events, stamps, np.polyfit(x, y, 1, w=2 ** (days / 14))


def test_a_recording_is_weighted_by_kafkas_timestamps(tmp_path):
    events, stamps, expected = drawn()
    entries = [Entry.of(n % 3, n, stamps[n], event) for n, event in enumerate(events)]
    with (path := tmp_path / "topic.jsonl").open("wb") as file:
        write_recording(file, "topic", [*entries, Entry.of(0, 999, -1, events[0])])
    results = replay(pipeline := parse_pipeline(text()), path)
    np.testing.assert_allclose(values(results.of("fit")), expected, atol=0.005)
    assert results.of("fit").skipped_by_cause == {"no_time": 1}
    assert predict(pipeline, results, {"x": [1]})["fit"] == pytest.approx(sum(expected), abs=0.01)


def test_a_plain_file_needs_a_time_field_and_solve_refuses_either(tmp_path):
    (path := tmp_path / "events.csv").write_text("x,y,t\n1,2,2026-03-02\n2,3,\n")
    with pytest.raises(InputError, match=r"no Kafka timestamps; set \[input\] time"):
        replay(parse_pipeline(text()), path)
    found = replay(parse_pipeline(text('time = "t"')), path).of("fit")
    assert (found.n, found.skipped_by_cause) == (1, {"no_time": 1})
    for keys in "", 'time = "t"':
        with pytest.raises(PipelineError, match="half_life: solve weighs all rows equally"):
            solve(parse_pipeline(text(keys)), path)


@pytest.mark.parametrize("keys", ["", 'time = "u"', 'time = "t", timezone = "Asia/Tokyo"'])
def test_another_clock_is_another_meaning(keys):
    run = Run(pipeline := parse_pipeline(text('time = "t"')))
    run.update({"x": [1], "y": [2], "t": [MONDAY]})
    assert Run.restore(pipeline, run.save()).results().of("fit").n == 1
    with pytest.raises(SnapshotError, match="fit"):
        Run.restore(parse_pipeline(text(keys)), run.save())


def test_state_outlives_naming_the_databases_zone():
    run = Run(parse_pipeline(text(keys := 'time = "t", timezone = "Asia/Tokyo"')))
    run.update({"x": [1], "y": [2], "t": [MONDAY]})
    upgraded = parse_pipeline(text(keys + ', database_timezone = "UTC"'))
    assert upgraded.fingerprints.states == parse_pipeline(text(keys)).fingerprints.states
    assert Run.restore(upgraded, run.save()).results().of("fit").n == 1


@pytest.mark.parametrize(
    ("keys", "half_life", "step", "noun"),
    [
        ("", "7d", DAY, "day"),
        ("", "1h", 300, "period of 5 minutes"),
        ('window = "1h"', "7d", 3600, "hour"),
        ('window = "1w"', "1d", 3 * 3600, "period of 3 hours"),
        ('window = "4h"', "1d", 3600, "hour"),  # Three hours would straddle windows.
    ],
)
def test_a_client_sends_no_finer_time_than_is_needed(keys, half_life, step, noun, tmp_path, node):
    (path := tmp_path / "pipeline.toml").write_text(text(keys, f'"{half_life}"', private=True))
    pipeline, moment = load_pipeline(path), MONDAY + 1.37 * DAY
    (envelope,) = in_both(pipeline, [(moment, {"x": 1, "y": True})], expose=["x"])
    assert envelope["timestamp"] == 1000 * (moment // step * step)
    assert (pipeline.boundary.exposed, manifest(pipeline)["time"]) == (("x",), None)
    assert f"- the {noun} of the event" in hushstream("check", path).stdout
    (run := Run(pipeline)).receive([json.dumps(envelope)])
    assert run.results().of("fit").n == 1


def test_a_time_field_must_be_exposed_and_is_rounded(node):
    pipeline = parse_pipeline(text('time = "t"', private=True))
    assert pipeline.boundary.exposed == ("x", "t")
    with pytest.raises(PipelineError, match="half_life needs 't', which has no noise"):
        Client(pipeline, expose=["x"])
    event = {"x": 1, "y": True, "t": "2026-03-03T17:45:10Z"}
    (envelope,) = in_both(pipeline, [(MONDAY, event)], expose=["x", "t"])
    assert envelope["exposed"]["t"] == MONDAY + DAY


@pytest.mark.slow
def test_serve_weighs_keyed_partitions_by_their_timestamps(topic, start):
    events, stamps, expected = drawn(end=datetime.now(UTC).timestamp())
    with topic.producer() as sender:
        for event, stamp in zip(events, stamps, strict=True):
            sender.send(topic.name, event, None, None, int(json.loads(event)["y"] > 1), stamp)
        sender.flush()
    (found,) = reach(len(events), start(topic.pipeline(text=text())))["results"]
    estimates = [own["value"] for own in found["estimates"].values()]
    np.testing.assert_allclose(estimates, expected, atol=0.005)


GRADIENTS = """
[operators.slope]
type = "gradient"
target = "y"
features = ["x"]
ranges = { x = [-3, 3] }
[operators.report]
type = "privatizer"
input = "slope"
epsilon = 1
[operators.fit]
type = "optimizer"
input = "report"
loss = "logistic"
half_life = 5000
"""


@pytest.mark.parametrize(
    ("operators", "remedy"),
    [(text(half_life=50), 'half_life = "7d"'), (GRADIENTS, r"use \[input\] window")],
    ids=["exposed", "gradients"],
)
def test_serve_refuses_a_half_life_in_events_on_several_partitions(topic, start, operators, remedy):
    with pytest.raises(HushstreamError, match=f"operators.fit.half_life: .* has 2; .*{remedy}"):
        start(topic.pipeline(text=operators))
    with topic.admin() as admin:
        assert topic.state not in admin.list_topics()


@pytest.mark.slow
def test_serve_stops_when_such_a_topic_grows(topic, start):
    with topic.admin() as admin:
        admin.create_topics(
            {(one := f"{topic.name}.one"): {"num_partitions": 1}}, wait_for_metadata=True
        )
        topic.name, events = one, drawn(20)[0]
        topic.send(events)
        reach(20, worker := start(topic.pipeline(text=text(half_life=50))))
        admin.create_partitions({one: 2})
    topic.send(events, partition=1)
    with pytest.raises(HushstreamError, match="needs a topic of one partition"):
        step_until(lambda: worker.status.results.events > 20, worker)


def test_drift_clears_although_a_partition_has_gone_quiet():
    run, random = Run(parse_pipeline(text('time = "t"', '"20s"'))), np.random.default_rng(0)

    def is_drifting(start, stop, slope, partitions):
        for partition in partitions:
            x, noise = random.standard_normal((2, len(t := MONDAY + np.arange(start, stop, 0.2))))
            run.update({"t": t, "x": x, "y": slope * x + noise}, partition=partition)
        return "drift" in run.results().of("fit").warnings

    assert not is_drifting(0, 300, 2, [0, 1])
    run.update({"t": [MONDAY + 5000], "x": [0], "y": [0]}, partition=2)  # A wrong clock.
    assert is_drifting(300, 400, 4, [0, 1])
    assert not is_drifting(400, 1000, 4, [1])


@pytest.mark.slow_repeats
@pytest.mark.parametrize("before", [50, 2000])
@pytest.mark.parametrize("after", [1, 20])
def test_a_partition_that_has_been_quiet_loses_no_event(before, after):
    pipeline = parse_pipeline(text('time = "t"', '"10m"').replace('methods = ["newton"]', ""))
    t = np.concatenate([np.arange(before), np.arange(9000), 9000 + np.arange(after)])
    x, noise = np.random.default_rng(0).standard_normal((2, len(t)))
    y, run = 2 * x + noise, Run(pipeline)
    for partition, rows in enumerate(np.split(np.arange(len(t)), [before, before + 9000])):
        run.update({"t": MONDAY + t[rows], "x": x[rows], "y": y[rows]}, partition=partition % 2)
    found, weights = run.results().of("fit"), 2 ** (t / 600)
    assert (found.n, found.skipped) == (len(t), 0)
    np.testing.assert_allclose(values(found), np.polyfit(x, y, 1, w=weights**0.5), atol=1e-6)

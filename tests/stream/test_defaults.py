"""Default settings that must agree with each other, and on every path that data can take."""

import json
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from kafka.record.default_records import DefaultRecordBatch

from hushstream.operators import OnlineOptimizer
from hushstream.stream import InputError, Run, load_pipeline, parse_pipeline, predict, replay
from hushstream.stream.client import Client
from hushstream.stream.client.manifest import manifest
from hushstream.stream.decoding.batch import Batch
from hushstream.stream.decoding.values import read_columns
from hushstream.stream.engine.nulls import unscored
from hushstream.stream.kafka import clients
from hushstream.stream.kafka.interface import Record
from hushstream.stream.monitoring.unused_events import describe_unused
from hushstream.stream.offline.predict import Predictor

START = 1_700_006_400
SHARE = """
    operators.report = { type = "privatizer", input = "bit", epsilon = 1.0 }
    operators.share = { type = "proportion", input = "report" }
"""
SCORING = 'kafka = { topic = "rows", predictions_topic = "scores" }'
FITS = {"dense": ["x"], "sparse": ["x", "ids"]}


def pipeline(text):
    return parse_pipeline(f'name = "test"\n{text}')


def fit(kind="dense", head="", keys="", loss="squared"):
    ids = 'operators.ids = { type = "hashed", inputs = ["id"], bits = 4 }' * (kind == "sparse")
    return pipeline(f"""{head}
        {ids}
        [operators.fit]
        type = "optimizer"
        loss = "{loss}"
        target = "y"
        features = {FITS[kind]}
        {keys}""")


def rows(count, seed=0, level=0.0, **others):
    x, noise = np.random.default_rng(seed).standard_normal((2, count))
    return pd.DataFrame({"x": x, "y": level + 2 * x + noise, "id": "a", **others})


def batch_of(run, frame):
    return Batch.of(read_columns(run.pipeline.fields, frame))


def scores(run, frame):
    return np.concatenate([own.predictions["fit"] for own in run.learn(batch_of(run, frame))])


@pytest.mark.parametrize("hours", [23, 48])
def test_a_crowd_is_shown_once_it_is_final_however_long_its_grace(hours):
    head = f'input = {{ time = "at", window = "1h", grace = "{hours}h" }}\n'
    run = Run(pipeline(head + 'privacy = { crowd = 20, person = "who" }' + SHARE))
    times = START + 3600 * np.arange(hours + 2).repeat(40) + 1800
    run.update({"at": times, "who": np.arange(len(times)), "bit": times % 2})
    first = run.results().results[0]  # The latest events have only just ended its grace.
    assert (first.window.start, first.window.final, first.n) == (
        "2023-11-15T00:00:00+00:00",
        True,
        40,
    )


@pytest.mark.parametrize("has_parent", [False, True])
def test_events_of_no_weight_do_not_widen_a_sparse_fits_interval(has_parent):
    widths = []
    for level in 0, 50:
        run = Run(fit("sparse", 'input.group_by = ["shop"]', 'weight = "w"'))
        run.update(rows(500 * has_parent, 3, w=1, shop="old"))
        run.update(pd.concat([rows(300, w=1), rows(100, 1, level, w=0)]).assign(shop="new"))
        ends = predict(run.pipeline, run.results(), rows(1, 2, shop="new"), interval=0.9)
        widths.append((ends["fit_upper"] - ends["fit_lower"]).item())
    assert widths[0] == pytest.approx(widths[1])
    assert 2.5 < widths[0] < 4.5  # The noise alone gives 3.3.


def changing(count):
    """The level rises by 10 after 100 events."""
    return rows(count, level=10.0 * (np.arange(count) >= 100))


def weighted_fit(frame, half_life):
    roots = 0.5 ** (np.arange(len(frame))[::-1] / half_life / 2)
    return np.polyfit(frame.x, frame.y, 1, w=roots)


@pytest.mark.parametrize("count", [200, 256])
@pytest.mark.parametrize("method", ["newton", "rda", "sgd"])
def test_a_half_life_in_events_holds_during_the_warm_up(method, count):
    frame, optimizer = changing(count), OnlineOptimizer(1, methods=[method], half_life=20)
    for start in range(0, count, 37):
        optimizer.update(frame[["x"]][start : start + 37], frame.y[start : start + 37])
    tolerance = 1e-6 if method == "newton" else 0.05
    assert optimizer.coefficients() == pytest.approx(weighted_fit(frame, 20), abs=tolerance)


def test_a_wide_fit_forgets_during_its_warm_up_too():
    features = np.random.default_rng(0).standard_normal((3000, 201))
    optimizer = OnlineOptimizer(201, methods=["rda"], half_life=300)
    optimizer.update(features, 10.0 * (np.arange(3000) < 1000))
    # The first 1,000 have 1% of the weight, and a third of it if nothing is forgotten.
    assert optimizer.coefficients()[-1] == pytest.approx(0.1, abs=0.05)


def test_scores_follow_a_half_life_during_the_warm_up():
    frame = changing(200)
    found = scores(Run(fit(head=SCORING, keys="half_life = 20")), frame)
    expected = [np.polyval(weighted_fit(frame[:n], 20), frame.x[n]) for n in range(150, 200)]
    assert found[150:] == pytest.approx(expected, abs=0.01)


def test_an_event_that_where_cannot_judge_is_counted_by_its_field(tmp_path):
    head = 'input = { where = { shop = ["a", "b"], paid = true }, group_by = ["shop"] }'
    usual = {"shop": "a", "paid": True, "x": 1, "y": 2}
    events = [{}, {"shop": ["a"]}, {"shop": {"name": "a"}}, {"paid": [True]}, {"y": None}]
    events += [{"shop": "c"}, {"shop": "c", "paid": None}]  # Their shop rules them out.
    (path := tmp_path / "a.jsonl").write_text("\n".join(json.dumps(usual | e) for e in events))
    results = replay(own := fit(head=head), path)
    assert (results.filtered, results.unusable_by_field) == (5, {"shop": 2, "paid": 1, "y": 1})
    assert [*describe_unused(own, results)] == [
        "'shop' was missing or not text in 2 events, which [input] where left out",
        "'paid' was missing or not yes or no in 1 events, which [input] where left out",
        "'fit' skipped 1 of 2 events: 'y' was missing or not a number in 1",
    ]


LOCAL = """
    input.envelope = "debezium"
    input.time = "at"
    input.window = "1d"
    input.timezone = "Asia/Shanghai"
"""
WALL_CLOCK = 1_930_420_800_000  # 2031-03-04T20:00, which in UTC is the next day in Shanghai.


def read_by(path, keys, times, folder):
    own, frame = pipeline(LOCAL + keys + SHARE), pd.DataFrame({"at": times, "bit": 1})
    file, run = folder / f"a.{path}", Run(own)
    if path == "jsonl":
        changes = ({"op": "c", "after": row} for row in frame.to_dict("records"))
        file.write_text("\n".join(map(json.dumps, changes)))
    elif path == "columns":
        run.update(frame)
    elif path == "client":
        client = Client(own, expose=["at"])
        run.receive(client.report(row, {}) for row in frame.to_dict("records"))
    else:
        getattr(frame, f"to_{path}")(file, index=False)
    results = replay(own, file) if file.exists() else run.results()
    return {str(entry.window.start)[:10]: entry.n for entry in results.results if entry.n}


@pytest.mark.parametrize("path", ["jsonl", "csv", "parquet", "columns", "client"])
def test_a_bare_count_needs_the_databases_zone_on_every_path(path, tmp_path):
    with pytest.raises(InputError, match=r"'at'.*database_timezone"):
        read_by(path, "", [WALL_CLOCK] * 3, tmp_path)
    for zone, day in ("Asia/Shanghai", "2031-03-04"), ("UTC", "2031-03-05"):
        keys = f'input.database_timezone = "{zone}"'
        assert read_by(path, keys, [WALL_CLOCK] * 3, tmp_path) == {day: 3}


@pytest.mark.parametrize("path", ["jsonl", "csv", "parquet"])
def test_a_rare_bare_count_is_skipped_in_every_file(path, tmp_path):
    times = ["2031-03-04T12:00:00Z", str(WALL_CLOCK), "2031-03-04T20:00:00"]
    assert read_by(path, "", times, tmp_path) == {"2031-03-04": 2}


def test_other_clients_get_no_manifest_without_the_databases_zone():
    with pytest.raises(InputError, match="database_timezone"):
        manifest(pipeline(LOCAL + SHARE))


@pytest.mark.parametrize("kind", FITS)
def test_a_group_with_no_fit_and_no_total_is_predicted_about_as_it_is_scored(kind):
    run = Run(fit(kind, f'input.group_by = ["shop"]\n{SCORING}'))
    run.update(pd.concat([rows(3000, shop="large"), rows(1000, 1, 4.0, shop="small")]))
    new = rows(20, 2, shop="new").assign(y=np.nan)
    found = predict(run.pipeline, run.results(), new, interval=0.9)
    # The pooled slope's standard error is 0.03, and no x is over 2.5.
    assert found["fit"] == pytest.approx(scores(run, new), abs=0.25)
    assert found["fit"] == pytest.approx(1 + 2 * new.x.to_numpy(), abs=0.25)
    assert (found["fit_lower"] < 2 * new.x - 1).all()
    assert (found["fit_upper"] > 2 * new.x + 5).all()


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize(
    ("loss", "values"), [("poisson", [1e4, 1e300, -1e300]), ("squared", [1e300, -1.7e308])]
)
def test_a_vast_prediction_is_wild_from_predict_and_on_the_topic(kind, loss, values):
    run, known = Run(fit(kind, SCORING, loss=loss)), rows(300)
    run.update(known.assign(y=np.exp(known.y / 2).round()))
    batch = batch_of(run, rows(len(values) + 1).assign(x=[*values, 1.0], y=np.nan))
    _, why = Predictor(run.pipeline, run.results(), None, None).predict(batch.columns)
    assert why == {row: {"fit": "wild: a value is far too large"} for row in range(len(values))}
    found = run.learn(batch)[0].predictions["fit"]
    assert unscored(run.pipeline, batch, found[:, None], np.ones(batch.size, bool)) == why


@pytest.mark.slow
def test_what_is_written_to_kafka_is_compressed_as_the_pipeline_says(topic, monkeypatch):
    for keys in "", 'compression = "gzip"':
        kafka = load_pipeline(topic.pipeline(keys)).kafka
        with closing(clients.client(kafka).producer(kafka)) as producer:
            producer.send(Record(topic.name, 0, None, b"a" * 1000, None))
            producer.confirm(30)
    codecs, records_of = [], DefaultRecordBatch.__iter__

    def noting_its_codec(batch):
        codecs.append(batch.compression_type)
        return records_of(batch)

    monkeypatch.setattr(DefaultRecordBatch, "__iter__", noting_its_codec)
    assert [record.value for record in topic.read(topic.name)] == [b"a" * 1000] * 2
    assert codecs == [DefaultRecordBatch.CODEC_ZSTD, DefaultRecordBatch.CODEC_GZIP]

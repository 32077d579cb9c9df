"""POST /predict, and the topic of predictions."""

import json
from contextlib import closing
from urllib.error import HTTPError

import numpy as np
import pytest

from experiments.fleet import Service
from forked import Forked
from hushstream.stream import Results, Run, load_pipeline, predict
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.web.server import listening
from operator_examples import events, feed, pipeline
from support import HTTP, get
from workers import reach

FIT = """
    [operators.ids]
    type = "hashed"
    inputs = ["id"]
    bits = 10
    [operators.sparse]
    type = "optimizer"
    loss = "squared"
    target = "y"
    features = ["ids", "x"]
    [operators.dense]
    type = "optimizer"
    loss = "squared"
    target = "y"
    features = ["x"]
    methods = ["newton"]
"""


def post(url, body):
    try:
        with HTTP.open(url, body.encode(), timeout=20) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def messages(count):
    rows = (
        {"id": n % 7, "x": n % 11} | ({"y": 2 * (n % 11)} if n % 5 else {}) for n in range(count)
    )
    return [json.dumps(row).encode() for row in rows]


@pytest.mark.parametrize("name", ["hashed", "shaped"])
def test_the_route_gives_what_predict_gives(name):
    status = LiveStatus(run := Run(pipeline(name)))
    columns = {key: events()[key][:40] for key in ("a", "b", "c", "count", "bit")}
    rows = [
        dict(zip(columns, row, strict=True)) for row in np.transpose([*columns.values()]).tolist()
    ]
    with listening("127.0.0.1", 0, status) as url:
        assert post(route := f"{url}/predict", "{}")[0] == 503
        status.publish(feed(run))
        expected = predict(run.pipeline, Results.from_json(get(f"{url}/model")), columns)["fit"]
        expected = [{"fit": None if np.isnan(x) else pytest.approx(x)} for x in expected]
        lines = "\n".join(map(json.dumps, rows))
        assert [*map(json.loads, post(route, lines)[1].splitlines())] == expected
        assert json.loads(post(route, json.dumps(rows))[1]) == expected
        assert json.loads(post(route, json.dumps(rows[0], indent=2))[1]) == expected[0]
        assert "packed_weights" not in get(f"{url}/results")
        assert post(route, '{}\n{"a": CANARY') == (400, "row 2: bad_json\n")
        assert [post(route, " " * (10**6 + 1))[0], post(f"{route}?operator=no", "{}")[0]] == [
            413,
            400,
        ]


@pytest.mark.slow
def test_through_kill_9_each_event_has_one_prediction_from_before_it_was_learned(topic):
    path, sent = topic.pipeline(f'predictions_topic = "{topic.name}.scored"', FIT), messages(30_000)
    topic.send([*sent[:1000], b"junk"])
    with closing(Service(path, launch=Forked)) as service:
        service.reach(1001)
        topic.send(sent[1000:])
    with closing(Service(path, launch=Forked)) as service:
        service.reach(30_001)
    records = topic.read(f"{topic.name}.scored")
    found = [json.loads(record.value) for record in records]
    assert [own["offset"] for own in found] == [n for n in range(30_001) if n != 1000]
    assert {record.key for record in records} == {b"CANARY"}
    assert found[0]["predictions"] == {"sparse": None, "dense": None}
    assert found[-5]["predictions"] == pytest.approx({"sparse": 18, "dense": 18}, abs=0.2)
    run, rows = Run(load_pipeline(path)), [*map(json.loads, sent[:1235])]
    run.update({key: [row.get(key) for row in rows[:-1]] for key in ("id", "x", "y")})
    expected = predict(run.pipeline, run.results(), {key: [x] for key, x in rows[-1].items()})
    assert found[1234]["predictions"]["sparse"] == pytest.approx(expected["sparse"][0], rel=1e-5)


def test_beside_a_privatizer_the_key_stays_behind(topic, start):
    text = FIT.replace('target = "y"', 'target = "report"')
    report = '[operators.report]\ntype = "privatizer"\ninput = "y"\nrange = [0, 20]\nepsilon = 4'
    path = topic.pipeline(f'predictions_topic = "{topic.name}.scored"', f"{report}\n{text}")
    topic.send(messages(50))
    reach(50, start(path))
    assert [record.key for record in topic.read(f"{topic.name}.scored")] == [None] * 50

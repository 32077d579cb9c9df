"""Prediction intervals and the reasons for nulls: in Python, from `predict` and over HTTP."""

import json
from urllib.error import HTTPError

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats

from hushstream.operators.findings import Served
from hushstream.stream import PipelineError, Results, Run, parse_pipeline, predict
from hushstream.stream.decoding.values import read_columns
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.offline.predict import Predictor
from hushstream.stream.web.server import listening
from support import HTTP, hushstream
from workers import reach

TEXT = """
    name = "test"
    [operators]
    ids = { type = "hashed", inputs = ["shop"], bits = 8 }
    dense = { type = "optimizer", loss = "squared", target = "y", features = ["price"] }
    sparse = { type = "optimizer", loss = "squared", target = "y", features = ["ids", "price"] }
    sold = { type = "optimizer", loss = "logistic", target = "sold", features = ["price"] }
"""
PIPELINE, ROW = parse_pipeline(TEXT), {"price": 1, "shop": "a"}
MISSING = "missing: 'price' is missing or unreadable"
ENDS = pytest.approx(stats.norm(2).interval(0.9), abs=0.55)
"""A 5% quantile of 256 errors has a standard error of 0.13, and its moving level adds 0.1."""


def sales(count, seed=0):
    price, noise = np.random.default_rng(seed).standard_normal((2, count))
    return {"price": price, "shop": ["a"] * count, "y": 2 * price + noise, "sold": noise > 0}


@pytest.fixture(scope="module")
def run():
    (run := Run(PIPELINE)).update(sales(3000))
    return run


@pytest.fixture(scope="module")
def ask(run):
    with listening("127.0.0.1", 0, LiveStatus(run)) as url:

        def ask(path, body=None):
            """The status, the answer, and the notes in its header."""
            try:
                with HTTP.open(url + path, body and json.dumps(body).encode(), 20) as reply:
                    return (
                        200,
                        json.load(reply),
                        json.loads(reply.headers["Hushstream-Why"] or "[]"),
                    )
            except HTTPError as error:
                return error.code, error.read().decode(), []

        yield ask


def test_python_adds_two_columns_for_each_optimizer(run):
    model = Results.from_json(run.results().to_json())
    found = predict(PIPELINE, model, {"price": [1, None], "shop": ["a", "a"]}, interval=0.9)
    for name in "dense", "sparse":
        assert (found[f"{name}_lower"][0], found[f"{name}_upper"][0]) == ENDS
        assert np.isnan([found[f"{name}_lower"][1], found["sold_upper"][0]]).all()


def test_intervals_outlive_a_restart(run):
    restored, row = Run.restore(PIPELINE, run.save()), {"price": [1], "shop": ["a"]}
    ends = [predict(PIPELINE, own.results(), row, interval=0.8) for own in (run, restored)]
    np.testing.assert_equal(*ends)


def test_the_route_gives_objects_and_says_what_has_no_interval(ask):
    _, answer, _ = ask("/predict?interval=0.9", ROW)
    assert (answer["sparse"]["lower"], answer["sparse"]["upper"]) == ENDS
    assert answer["sold"] == {"value": pytest.approx(0.5, abs=0.05), "lower": None, "upper": None}
    assert [*answer["why"]] == ["sold"]
    assert "probability" in answer["why"]["sold"]


@pytest.mark.parametrize(("is_whole", "words"), [(True, "needs 1999"), (False, "or /model")])
def test_a_model_with_too_few_errors_or_none_says_so(is_whole, words):
    (run := Run(PIPELINE)).update(sales(500))
    model = run.results() if is_whole else run.results().without_weights()
    predictor = Predictor(PIPELINE, model, "dense", None, 0.999)
    columns, why = predictor.predict(read_columns(predictor.fields, {"price": [1]}))
    assert [np.isnan(own[0]) for own in columns.values()] == [False, True, True]
    assert words in why[0]["dense"]


@pytest.mark.parametrize(
    ("path", "words"),
    [
        *((f"/predict?interval={x}", "such as 0.9") for x in ("90", "1", "0", "", "nan", "wide")),
        ("/predict?interval=0.9&operator=sold", "'sold' has no intervals"),
        ("/predict?intervall=0.9", "did you mean 'interval'?"),
        ("/results?grup=a", "did you mean 'group'?"),
        ("/model?x=1", "it takes operator, method, group, window"),
    ],
)
def test_a_wrong_query_is_refused(ask, path, words):
    status, answer, _ = ask(path, ROW if "predict" in path else None)
    assert status == 400
    assert words in answer


def test_a_null_says_why_and_adds_no_key_unless_asked(ask):
    rows = [ROW, ROW | {"price": float("nan")}, ROW | {"price": "CANARY"}]
    _, answers, notes = ask("/predict?operator=dense", rows)
    assert answers == [{"dense": pytest.approx(2, abs=0.1)}, {"dense": None}, {"dense": None}]
    assert notes == [f"row 2: dense: {MISSING}"]
    _, answers, _ = ask("/predict?operator=dense&why", rows)
    assert [own.get("why") for own in answers] == [None, *[{"dense": MISSING}] * 2]


def test_a_misspelt_field_is_told_as_such(ask):
    status, answer, _ = ask("/predict", {"prise": 1, "shop": "a"})
    assert status == 400
    assert answer.startswith("row 1: there is no field 'prise' (did you mean 'price'?)")
    _, answers, notes = ask("/predict?why", [ROW | {"prices": 1}, {"price": 1, "shöp": "a"}])
    assert [own.get("misspelt") for own in answers] == [None, {"shöp": "shop"}]
    assert notes == ["row 2: there is no field 'shöp' (did you mean 'shop'?)"]


def test_the_command_adds_columns_and_sums_up_its_blanks(run, tmp_path):
    (pipeline := tmp_path / "pipeline.toml").write_text(TEXT)
    (model := tmp_path / "model.json").write_text(run.results().to_json())
    command = "predict", pipeline, "-", "--model", model, "--operator", "sparse", "--interval", 0.9
    done = hushstream(*command, stdin="price,shop\n1,a\n1\n,a\nCANARY,a\n")
    header, first, *others = done.stdout.splitlines()
    assert (header, others) == ("sparse,sparse_lower,sparse_upper", [",,"] * 3)
    assert tuple(map(float, first.split(",")[1:])) == ENDS
    assert f"'sparse' has a blank in row 3 and 1 more: {MISSING}" in done.stderr
    assert "in row 2: rejected: it had more or fewer cells" in done.stderr
    assert "CANARY" not in done.stderr


@pytest.mark.parametrize(
    ("operators", "words"),
    [
        ('fit = { FIT, loss = "min_variance", constraints = [{ type = "simplex" }] }', "no target"),
        (
            'noisy = { type = "privatizer", input = "y", range = [0, 1], epsilon = 1 }\n'
            'fit = { FIT, loss = "squared", target = "noisy" }',
            "its target is private",
        ),
        (
            'fit = { FIT, loss = "squared", target = "y" }\n'
            'fit_upper = { FIT, loss = "quantile", q = 0.9, target = "y" }',
            "'fit_upper' appears more than once",
        ),
    ],
)
def test_intervals_that_cannot_be_are_refused(operators, words):
    operators = operators.replace("FIT", 'type = "optimizer", features = ["a", "b"]')
    pipeline = parse_pipeline(f'name = "test"\n[operators]\n{operators}')
    with pytest.raises(PipelineError, match=words):
        predict(pipeline, Run(pipeline).results(), {}, interval=0.9)


@pytest.mark.parametrize(
    ("ready", "level"),
    [
        ({"a0", "a1", "1"}, 30),
        ({"a0", "1"}, 10),
        ({"0", "1"}, 35),
        ({"b1"}, 40),
        (set(), np.nan),
    ],
)
def test_a_group_takes_its_newest_ready_fit_or_else_the_totals_or_other_groups(ready, level):
    pipeline = parse_pipeline("""
        name = "test"
        input = { group_by = ["g"], total = true, time = "t", window = "1h" }
        operators.fit = { type = "optimizer", loss = "squared", target = "y", features = ["x"] }
    """)
    x, hours = np.arange(800) % 2, np.repeat([0, 3600], 400)
    y = x + np.repeat([10, 20, 30, 40], 200)
    (run := Run(pipeline)).update({"g": np.repeat([*"abab"], 200), "t": hours, "x": x, "y": y})
    entries = (
        replace(own, served=Served(own.group_label + own.window.start[12] in ready))
        for own in run.results().results
    )
    model = replace(run.results(), results=tuple(entries))
    found = predict(pipeline, model, {"g": ["a"], "x": [0]})["fit"]
    assert found == pytest.approx([level], nan_ok=True)


@pytest.mark.slow
def test_a_null_on_the_topic_says_why(topic, start):
    fit = """
        [operators.dense]
        type = "optimizer"
        loss = "squared"
        target = "y"
        features = ["price"]
        weight = "w"
        [input]
        where = { shop = "a" }
        valid = { price = [0, 9] }
    """
    path = topic.pipeline(f'predictions_topic = "{topic.name}.scored"', fit)
    rows = [{"price": n % 7, "shop": "a", "y": n % 7 + n % 2} for n in range(1500)]
    rows += [ROW | own for own in ({"price": "CANARY"}, {"price": 10}, {"shop": "b"}, {"w": None})]
    topic.send([json.dumps({"w": 1} | row).encode() for row in rows])
    reach(len(rows), start(path))
    found = [json.loads(record.value) for record in topic.read(f"{topic.name}.scored")]
    assert all(("why" in own) == (own["predictions"]["dense"] is None) for own in found)
    reasons = [own.get("why", {"dense": ""})["dense"] for own in (found[0], *found[-4:])]
    codes = [reason.partition(":")[0] for reason in reasons]
    assert codes == ["not_ready", "missing", "out_of_range", "left_out", ""]
    assert reasons[1] == MISSING


@pytest.mark.parametrize("later", [0, 4])
def test_intervals_of_partitions_outlive_a_new_feature(later):
    """The fit that the edit begins has made none of the errors, and says nothing of them."""
    head = 'name = "t"\n[operators.fit]\ntype = "optimizer"\nloss = "squared"\ntarget = "y"\n'
    old, new = (parse_pipeline(f"{head}features = {own}") for own in (["price"], ["price", "z"]))

    def fed(run, count):
        for number in range(2):
            own = sales(count, number)
            run.update(own | {"y": own["y"] + 50, "z": 1.0 * own["sold"]}, partition=number)
        return run

    run = fed(Run.restore(new, fed(Run(old), 1000).save()), later)
    found = predict(new, run.results(), {"price": [1], "z": [0]}, interval=0.9)
    assert (found["fit_lower"][0] - 50, found["fit_upper"][0] - 50) == ENDS

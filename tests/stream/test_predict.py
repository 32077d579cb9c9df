import json

import numpy as np
import pytest
from scipy import special

from hushstream.stream import InputError, Results, Run, parse_pipeline, predict
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.web.server import listening
from support import hushstream, values

TEXT = """
    name = "test"
    [operators]
    kind = { type = "one_hot", input = "colour", categories = ["red"] }
    size = { type = "optimizer", loss = "squared", target = "y", features = ["x", "kind"] }
    large = { type = "optimizer", loss = "logistic", target = "big", features = ["x"] }
"""
PIPELINE = parse_pipeline(TEXT)
ROWS = "x,colour\n1,red\n2\n,red\n,\n\n0,blue\n"


@pytest.fixture(scope="module")
def run():
    random, run = np.random.default_rng(0), Run(PIPELINE)
    x, colour = random.standard_normal(2000), random.choice(["red", "blue"], 2000)
    y = 2 * x + 10 * (colour == "red") + 1
    run.update({"x": x, "colour": colour, "y": y, "big": x + random.logistic(size=2000) > 0})
    return run


@pytest.fixture
def pipeline_file(tmp_path):
    path = tmp_path / "pipeline.toml"
    path.write_text(TEXT)
    return path


@pytest.mark.parametrize("method", [None, "rda"])
def test_predictions_are_on_the_targets_scale_and_need_no_target(run, method):
    model = Results.from_json(run.results().to_json())
    assert model == run.results()
    predicted = predict(
        PIPELINE, model, {"x": [1, 0, None], "colour": ["red", "unlisted", "red"]}, method=method
    )
    np.testing.assert_allclose(predicted["size"], [13, 1, np.nan])
    slope, intercept = values(model.of("large", method))
    np.testing.assert_allclose(
        predicted["large"], special.expit([slope + intercept, intercept, np.nan])
    )


def test_a_model_that_does_not_fit_the_pipeline_is_refused(run):
    other = parse_pipeline(TEXT.replace('"red"', '"green"'))
    with pytest.raises(InputError, match="differ on 'kind=green'"):
        predict(other, run.results(), {})
    with pytest.raises(InputError, match="no estimate for 'size' yet"):
        predict(PIPELINE, Run(PIPELINE).results(), {})
    with pytest.raises(InputError, match="by the method 'sgd'"):
        predict(PIPELINE, run.results(), {}, method="sgd")


def test_a_model_is_refused_after_an_edit_of_an_encoder_other_than_its_default(run):
    model, row = Results.from_json(run.results().to_json()), {"x": [0], "colour": [None]}
    with pytest.raises(InputError, match="differ on the encoders of 'size'"):
        predict(parse_pipeline(TEXT.replace('"colour"', '"shade"')), model, row)
    filling = parse_pipeline(TEXT.replace('["red"]', '["red"], default = "red"'))
    assert predict(filling, model, row)["size"] == pytest.approx([11])


def test_the_command_prints_a_line_for_every_row(run, pipeline_file, tmp_path):
    model = tmp_path / "model.json"
    model.write_text(run.results().to_json())
    done = hushstream("predict", pipeline_file, "-", "--model", model, stdin=ROWS)
    header, *lines = (line.split(",") for line in done.stdout.splitlines())
    assert header == ["size", "large"]
    assert [size and round(float(size), 6) for size, _ in lines] == [13, "", "", "", 1]
    assert "3 of 5 rows lack a prediction" in done.stderr


def test_the_command_reads_a_live_model(run, pipeline_file):
    with listening("127.0.0.1", 0, LiveStatus(run)) as url:
        command = ["predict", pipeline_file, "-", "--operator", "size", "--json", "--model"]
        done = hushstream(*command, f"{url}/results", stdin=ROWS)
        wrong = hushstream(*command, f"{url}/metrics", stdin=ROWS, status=1)
    sizes = [json.loads(line)["size"] for line in done.stdout.splitlines()]
    assert sizes == [pytest.approx(13), None, None, None, pytest.approx(1)]
    assert "not a results document" in wrong.stderr


def grouped(keys, loss="squared"):
    fit = f'{{ type = "optimizer", loss = "{loss}", target = "y", features = ["x"] }}'
    return parse_pipeline(f'name = "test"\ninput = {{ {keys} }}\noperators.fit = {fit}')


def model_of(pipeline, **columns):
    """The target is the feature plus `level`."""
    x = np.arange(len(columns["level"])) % 2
    (run := Run(pipeline)).update(columns | {"x": x, "y": x + columns["level"]})
    return Results.from_json(run.results().to_json())


def test_groups_are_matched_by_their_fields_names():
    model = model_of(
        grouped('group_by = ["g", "h"], total = true'),
        g=["a"] * 200 + ["b"] * 200,
        h=["b"] * 200 + ["a"] * 200,
        level=np.repeat([10, 20], 200),
    )
    row = {"g": ["a"], "h": ["b"], "x": [0]}
    assert predict(grouped('group_by = ["h", "g"]'), model, row)["fit"] == pytest.approx([10])
    assert predict(grouped(""), model, row)["fit"] == pytest.approx([15])
    with pytest.raises(InputError, match="differ on group_by"):
        predict(grouped('group_by = ["g"]'), model, row)


def test_a_model_with_another_link_is_refused():
    model = model_of(grouped("", "poisson"), level=np.ones(200))
    with pytest.raises(InputError, match="differ on the loss"):
        predict(grouped(""), model, {"x": [0]})
    document = json.loads(model.to_json())
    for result in document["results"]:
        del result["link"]  # As in the first release.
    older = Results.from_json(json.dumps(document))
    assert predict(grouped("", "poisson"), older, {"x": [0]})["fit"] == pytest.approx([1], rel=0.01)


@pytest.mark.parametrize(("latest", "level"), [(1, 10), (60, 10), (100, 20)])
def test_without_served_a_window_predicts_once_it_has_enough_events(latest, level):
    pipeline, sizes = grouped('time = "t", window = "1h"'), [120, latest]
    model = model_of(
        pipeline, t=1.8e9 + np.repeat([0, 3600], sizes), level=np.repeat([10, 20], sizes)
    )
    assert predict(pipeline, model.without_weights(), {"x": [0]})["fit"] == pytest.approx([level])


@pytest.mark.parametrize(("labels", "level"), [([None, "a", "a"], 20), (["a", "a", None], 30)])
def test_an_unknown_group_takes_the_overflow_only_if_it_is_as_new_as_the_total(labels, level):
    pipeline = grouped('group_by = ["g"], total = true, time = "t", window = "1h"')
    model = model_of(
        pipeline,
        g=np.repeat(labels, 200),
        t=1.8e9 + np.repeat([0, 3600, 3600], 200),
        level=np.repeat([100, 10, 30], 200),
    )
    assert predict(pipeline, model, {"g": ["new"], "x": [0]})["fit"] == pytest.approx([level])


def test_the_command_passes_on_the_doubts_of_a_fit(pipeline_file, tmp_path):
    events = {"x": [1] * 9, "colour": ["red"] * 9, "y": [3] * 9, "big": [1, 0, 1] * 3}
    (run := Run(PIPELINE)).update(events)
    (model := tmp_path / "model.json").write_text(run.results().to_json())
    done = hushstream("predict", pipeline_file, "-", "--model", model, stdin=ROWS)
    assert "a fit of 'size' has the warning undetermined" in done.stderr

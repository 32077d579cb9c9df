"""What a release has saved loads for good. Never change or delete a file in tests/saved.

To save the states of new examples, run this file with tests/ on PYTHONPATH.
"""

import gzip
import json

import msgspec
import numpy as np
import pytest

from hushstream.operators import OnlineOptimizer
from hushstream.operators.catalog import OPERATORS
from hushstream.operators.interfaces.online import SavedOptimizer
from hushstream.operators.migrations import upgraded_state
from hushstream.operators.sealing import FORMAT_VERSION, encode_state, seal, unseal
from hushstream.stream import Results, Run, parse_pipeline, predict
from hushstream.stream.service.entry_records import EntryRecords
from hushstream.stream.service.resuming import Trace
from hushstream.stream.state.report_log import LogHistory, ReportLog
from hushstream.stream.state.run_state import Disclosure, Numbering, Position
from hushstream.stream.state.snapshots import load_partitions
from operator_examples import EVENTS, EXAMPLES, events, feed
from operator_examples import SAVED as FOLDER
from support import assert_holds, assert_same, values

SLICED = f"""
    input = {{ group_by = ["bit"], total = true, time = "c", window = "5s" }}
    {EXAMPLES["quantile"]}
    operators.fit = {{ type = "optimizer", loss = "squared", target = "y", features = ["b"] }}
"""
LIMITED = f"""
    input = {{ group_by = ["bit"], min_group_size = 20, time = "c" }}
    privacy = {{ person = "c2", period = "5s", reports = 3 }}
    {EXAMPLES["mean"]}
"""
HIDING = "\n".join(
    EXAMPLES[name]
    .replace("report", f"{name}_report")
    .replace("epsilon", 'missing = "hide", epsilon')
    for name in ("proportion", "quantile", "top_terms", "mean")
)
TIMED = """
    input.time = "c"
    operators.ids = { type = "hashed", inputs = ["count"], bits = 8 }
    [operators.dense]
    type = "optimizer"
    loss = "squared"
    target = "y"
    features = ["a", "b"]
    half_life = "2s"
    [operators.sparse]
    type = "optimizer"
    loss = "logistic"
    target = "bit"
    features = ["ids", "a"]
    half_life = "2s"
"""
FIT = 'type = "optimizer", loss = "squared", target = "y", methods = ["newton"]'
COUNTS = FIT.replace("squared", "poisson").replace('"y"', '"count"')
RACE = "ridge = [0, 1], half_life = [30, 500]"
UNLIKE = {
    "intervals": f'operators.fit = {{ {FIT}, features = ["a", "b"] }}',
    "count_intervals": f'operators.fit = {{ {COUNTS}, features = ["a"] }}',
    "raced": f'operators.fit = {{ {FIT}, features = ["a"], {RACE} }}',
    "sparse_raced": EXAMPLES["hashed"].replace("l1 = 0.001", "l1 = [0, 0.001]"),
    "one_step_moments": EXAMPLES["one_step"].replace("operators.fit", "operators.contrast"),
    "sampled": """
        input = { group_by = ["count"], max_groups = 2 }
        privacy.epsilon = 3.0
        operators.first = { type = "privatizer", input = "bit", epsilon = 2.0 }
        operators.second = { type = "privatizer", input = "a", range = [-2, 3], epsilon = 3.0 }
        operators.share = { type = "proportion", input = "first" }
        operators.average = { type = "mean", input = "second" }
    """,
}
"""These are saved from three partitions whose targets follow different slopes."""
ROWS = {"a": [-2, 0, 3], "b": [1, 0, 1], "count": [0, 1, 2], "bit": [0, 1, 1]}


def unpacked(path):
    return msgspec.msgpack.decode(gzip.decompress(path.read_bytes()))


SAVED = {
    f"{path.parent.name}/{path.name}": unpacked(path)
    for path in sorted(FOLDER.glob("snapshot-*/*.gz"))
}
CORRECTED = [f"snapshot-{n}/{name}.gz" for n in (2, 3) for name in ("half_life", "log_return")]


def assert_as_saved(name, results, saved):
    """Later releases may add to the results, and have mended two errors over several partitions:
    the widening for dependence, and a fit's scores. Those errors need only be near the old ones.
    A first-order method may have been corrected, which must bring it nearer to `newton`.
    The saved terms were all cut, and are now marked."""
    keys = ("operator", "method", "group", "window", "n", "skipped", "estimates")
    for new, old in zip(*(json.loads(own)["results"] for own in (results, saved)), strict=True):
        ours, theirs = ([e["value"] for e in own["estimates"].values()] for own in (new, old))
        old["window"] = old["window"] and {"final": False} | old["window"]
        if old["operator"] == "common":
            old["estimates"] = {f"{term}…": own for term, own in old["estimates"].items()}
        if new["method"] == "newton":
            newton = np.array(theirs)
        elif name in CORRECTED:
            assert np.linalg.norm(ours - newton) <= np.linalg.norm(theirs - newton) + 1e-9
            new["estimates"] = old["estimates"]
        effect = max(new["design_effect"], old.get("design_effect", 1))
        for key, ours in new["estimates"].items() if effect > 1 or new["method"] else ():
            if (theirs := old["estimates"][key])["stderr"]:
                # Scores move by about the parameters over the events of the smaller partition.
                assert abs(np.log(ours["stderr"] / theirs["stderr"])) < 0.05 + np.log(effect)
                ours |= {key: theirs[key] for key in ("stderr", "lower", "upper")}
        assert_same(*({key: own[key] for key in keys} for own in (new, old)), 1e-6)


def test_every_operator_has_a_saved_state():
    settings = [parse_pipeline(saved["pipeline"]).settings for saved in SAVED.values()]
    assert {type(keys) for own in settings for keys in own.values()} == set(OPERATORS.values())


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_state_gives_its_results_and_goes_on(name):
    saved = SAVED[name]
    run = Run.restore(parse_pipeline(saved["pipeline"], FOLDER), saved["snapshot"])
    assert_as_saved(name, run.results().to_json(), saved["results"])
    before = sum(result.n for result in run.results().results)
    for partition in (0, 1):
        feed(run, partition=partition)
    assert sum(result.n for result in run.results().results) > before + EVENTS


@pytest.mark.parametrize("name", UNLIKE)
def test_a_saved_state_gives_every_part_of_its_results(name):
    saved = SAVED[f"snapshot-3/{name}.gz"]
    run = Run.restore(parse_pipeline(saved["pipeline"], FOLDER), saved["snapshot"])
    assert_holds(json.loads(run.results().to_json()), json.loads(saved["results"]))


def predictions(pipeline, results):
    found = predict(pipeline, results, ROWS, interval=0.9)
    return {name: column.tolist() for name, column in found.items()}


@pytest.mark.parametrize("name", [name for name in SAVED if "predictions" in SAVED[name]])
def test_a_saved_state_and_its_saved_model_give_their_prediction_intervals(name):
    saved = SAVED[name]
    run = Run.restore(pipeline := parse_pipeline(saved["pipeline"]), saved["snapshot"])
    for results in run.results(), Results.from_json(saved["results"]):
        assert_same(predictions(pipeline, results), saved["predictions"], 1e-6)


def test_a_saved_crowd_keeps_its_final_window_and_shows_the_open_one_only_at_its_end():
    saved = unpacked(FOLDER / "crowd-3.gz")
    run = Run.restore(parse_pipeline(saved["pipeline"]), saved["snapshot"])
    assert_holds(json.loads(run.results().to_json()), json.loads(saved["results"]))
    final, waiting = run.results().results
    assert waiting.estimates["proportion"].value is None
    run.end()
    first, second = run.results().results
    assert (first.estimates, second.n) == (final.estimates, 150)
    assert abs((share := second.estimates["proportion"]).value - 0.5) < 4 * share.stderr


def test_the_saved_records_that_only_a_state_topic_has_load():
    """They are increments, changes, new ids, the notes of an output topic, and logged reports."""
    saved = unpacked(FOLDER / "state-topic-3.gz")
    load_partitions(run := Run(parse_pipeline(saved["pipeline"])), {0: saved["records"]})
    assert_holds(json.loads(run.results().to_json()), json.loads(saved["results"]))
    run.receive(saved["envelopes"])  # The first and the last, again.
    assert run.results().of("common").n == 310

    written = EntryRecords(run, "results")
    (span,) = written.spans
    removed = [(json.loads(key)["operator"], value) for key, value in written.changes(span, [])]
    assert sorted(removed) == [("common", None), ("dense", None), ("fit", None)]

    history = LogHistory()
    for key, value in saved["log"].items():
        history.take(key, "report", value)
    recalled = ReportLog(run.pipeline, 0, "id", history).recall(np.array([310, 311, 315]))
    assert recalled["report"].values.tolist() == saved["logged"]


def test_a_saved_position_on_kafka_and_the_text_beside_its_offset_keep_every_field():
    saved = unpacked(FOLDER / "position-3.gz")
    load_partitions(run := Run(parse_pipeline(saved["pipeline"])), {0: saved["records"]})
    shared = {
        "first": 5,
        "read_before": [70, 90],
        "published": 80,
        "final_windows": {"windows 3600": [(1, 3), (6, 6)]},
        "disclosure": Disclosure("fingerprint", since=20, final=[(1, 3)]),
    }
    own = {"lost": 4, "committed_at": 1e9, "unpublished": 2, "partitions": 6, "is_behind": True}
    numbering = Numbering(first=1, last=95, shift=-4)
    assert run.positions == {0: Position("visits", "id", 100, numbering=numbering, **shared, **own)}
    assert Trace.read(100, saved["trace"]) == Trace(100, versions=3, **shared)


def test_a_saved_state_keeps_what_it_learned_before_its_pipeline_was_edited():
    """A category and a feature were added after the first 300 events of 600."""
    saved = unpacked(FOLDER / "edited-3.gz")
    run = Run.restore(parse_pipeline(saved["pipeline"]), saved["snapshot"])
    assert_holds(json.loads(run.results().to_json()), json.loads(saved["results"]))


def restored(name, snapshot=None):
    saved = SAVED[f"snapshot-1/{name}.gz"]
    return Run.restore(parse_pipeline(saved["pipeline"], FOLDER), snapshot or saved["snapshot"])


def test_a_saved_state_knows_the_people_whom_it_has_counted():
    saved = SAVED["snapshot-3/limited.gz"]
    run = Run.restore(parse_pipeline(saved["pipeline"]), saved["snapshot"])
    assert run.results().privacy.per == "person"
    for _ in range(3):
        feed(run)
    assert run.results().over_limit == EVENTS + 10


@pytest.mark.parametrize("name", ["linear", "box", "half_life", "gradient", "private_mle"])
def test_a_state_of_format_1_is_converted_once_and_for_all(name):
    run = restored(name)
    again = restored(name, saved := run.save())
    assert_same(again.results(), run.results())
    assert again.save() == saved


@pytest.mark.parametrize("name", ["nonnegative", "box", "linear"])
def test_a_partition_of_format_1_that_had_ten_events_learns_as_a_new_one_would(name):
    old = restored(name)
    new = feed(feed(Run(old.pipeline)), stop=10, partition=1)
    for run in [old, new] * 4:
        feed(run, partition=1)
    for ours, theirs in zip(old.results().results, new.results().results, strict=True):
        assert ours.n == theirs.n
        assert np.all(abs(values(ours) - values(theirs)) <= np.max(values(theirs, "stderr")))


def test_a_first_order_fit_that_was_saved_without_a_sample_is_corrected_as_it_goes_on():
    saved = SAVED["snapshot-2/nonnegative.gz"]
    run = Run.restore(parse_pipeline(saved["pipeline"]), saved["snapshot"])
    columns = {name: np.concatenate([own] * 12) for name, own in events().items()}
    columns["y"] = columns["y"] + 2 * columns["a"] ** 2
    run.update({name: own[columns["a"].argsort()] for name, own in columns.items()}, partition=0)
    newton, *others = run.results().results
    for found in others:
        np.testing.assert_allclose(values(found), values(newton), atol=0.15)


def test_sums_of_format_1_that_the_fit_has_left_behind_are_doubted_until_they_are_outweighed():
    fit = (run := restored("box")).partitions[0].window(None).cells[()].learners["fit"].state
    plain = msgspec.msgpack.decode(encode_state(fit))
    plain["newton"]["expansion"]["wander"] = 2.0 * fit.n  # Twice what is trusted.
    spoilt, _ = upgraded_state(run.pipeline.estimators["fit"], msgspec.msgpack.encode(plain))
    assert "unsettled" not in run.results().of("fit").warnings
    fit.newton = spoilt.newton
    doubted = ["unsettled" in feed(run, stop=1000).results().of("fit").warnings for _ in range(2)]
    assert doubted == [True, False]


def test_sums_of_format_1_that_were_saved_again_still_take_a_cautious_step_and_say_so():
    optimizer = OnlineOptimizer(1, "poisson", methods=["newton"])
    optimizer.update(np.linspace(-1, 1, 1000)[:, None], np.ones(1000))
    saved = unseal(optimizer.save(), SavedOptimizer)
    newton = saved.streams[0].fit.newton
    newton.prepare()  # It then holds no event, as in format 1.
    newton.events, newton.expansion.largest = 0, np.ones(2)
    newton.expansion.gradient -= 5 * newton.expansion.hessian[0]  # A whole step would be 5.
    plain = msgspec.msgpack.decode(encode_state(saved))
    plain["streams"][0]["fit"]["newton"]["expansion"]["unsampled"] = newton.expansion.n
    result = OnlineOptimizer.restore(seal(plain)).result()
    assert 0 < result.estimates["x0"].value <= 2
    assert "unsettled" in result.warnings


if __name__ == "__main__":
    others = {"sliced": SLICED, "limited": LIMITED, "hiding": HIDING, "timed": TIMED}
    others["grace"] = SLICED.replace('"5s"', '"5s", grace = "1s"')
    for name, text in (EXAMPLES | others | UNLIKE).items():
        path = FOLDER / f"snapshot-{FORMAT_VERSION}" / f"{name}.gz"
        if not path.exists():
            run = Run(parse_pipeline(text := f'name = "test"\n{text}', FOLDER))
            if name in UNLIKE:
                for turn in range(15):
                    own = {key: column[turn::15] for key, column in events().items()}
                    run.update(own | {"y": own["y"] + turn % 3 * own["a"]}, partition=turn % 3)
            else:
                feed(feed(run), stop=10, partition=1)  # This one still warms up.
            saved = {"pipeline": text, "snapshot": run.save()}
            saved["results"] = run.results().to_json()
            if name in UNLIKE and "fit" in run.pipeline.estimators:
                saved["predictions"] = predictions(run.pipeline, run.results())
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(gzip.compress(msgspec.msgpack.encode(saved)))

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
from hushstream.stream import Run, parse_pipeline
from operator_examples import EVENTS, EXAMPLES, events, feed
from operator_examples import SAVED as FOLDER
from support import assert_same, values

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
SAVED = {
    f"{path.parent.name}/{path.name}": msgspec.msgpack.decode(gzip.decompress(path.read_bytes()))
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
    for name, text in (EXAMPLES | others).items():
        path = FOLDER / f"snapshot-{FORMAT_VERSION}" / f"{name}.gz"
        if not path.exists():
            run = feed(Run(parse_pipeline(text := f'name = "test"\n{text}', FOLDER)))
            feed(run, stop=10, partition=1)  # This one still warms up.
            saved = {"pipeline": text, "snapshot": run.save()}
            saved["results"] = run.results().to_json()
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(gzip.compress(msgspec.msgpack.encode(saved)))

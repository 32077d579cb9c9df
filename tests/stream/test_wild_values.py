"""Values that cannot be real, events that carry a coefficient, and the cause of every skip."""

import json

import numpy as np
import pytest

from experiments import wild_values
from hushstream.operators import OnlineOptimizer
from hushstream.stream import PipelineError, Run, parse_pipeline, replay, solve
from support import get, hushstream, metric, results_after, service, values

TEXT = """
    name = "test"
    {}
    [operators.fit]
    type = "optimizer"
    loss = "{}"
    target = "y"
    features = ["x"]
    constraints = [{{ type = "nonnegative" }}]
"""


def pipeline(keys="", loss="squared"):
    return parse_pipeline(TEXT.format(keys, loss))


def events(n=20_000):
    random = np.random.default_rng(0)
    x = random.standard_normal(n)
    return {"x": x, "y": 2 * x + random.standard_normal(n)}


def run_of(columns, keys="", loss="squared"):
    run = Run(pipeline(keys, loss))
    run.update(columns)
    return run


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_one_wild_value_anywhere_does_no_harm_or_warns(loss):
    counts = wild_values.measure(loss, 3000, (1e4, -1e30))
    assert counts["left out"] > 0
    assert counts["moved, with no warning"] == 0


@pytest.mark.parametrize("row", [3, 12_345])
@pytest.mark.parametrize("column", ["x", "y"])
def test_a_wild_value_is_skipped_and_named(column, row):
    columns = events()
    clean = run_of({name: np.delete(c, row) for name, c in columns.items()}).results().results
    columns[column][row] = 1e12
    for found, expected in zip(run_of(columns).results().results, clean, strict=True):
        np.testing.assert_allclose(values(found), values(expected), 1e-9)
        assert (found.skipped_by_cause, found.warnings) == ({"wild": 1}, ("wild_values",))
        assert found.status == expected.status
        assert [(o.feature, o.events, o.skipped) for o in found.outliers] == [
            (column, (row + 1,), True)
        ]


def test_an_event_that_carries_a_coefficient_is_named_and_valid_takes_it_out_afterwards():
    columns = events()
    columns["x"][9000] = -900
    run = run_of(columns)
    found = run.results().of("fit")
    assert next((o.feature, o.events, o.skipped) for o in found.outliers) == ("x", (9001,), False)
    assert found.estimates["x"].value < 0.1
    assert found.estimates["x"].upper > 2

    keys = "input.valid = { x = [-10, 10] }"
    mended, fresh = Run.restore(pipeline(keys), run.save()), run_of(columns, keys)
    for own in mended, fresh:
        own.update(events(100))
        for found in own.results().results:
            assert (found.skipped_by_cause, found.warnings) == ({"out_of_range": 1}, ())
            assert found.estimates["x"].value == pytest.approx(2, abs=0.03)
    np.testing.assert_allclose(*(values(r.results().of("fit")) for r in (mended, fresh)), 1e-6)


def test_honest_heavy_tails_lose_no_row():
    random = np.random.default_rng(0)
    gains = np.where(random.random(50_000) < 0.05, random.lognormal(8, 1.5, 50_000), 0)
    for x in gains, random.pareto(1.5, 50_000), np.sort(random.lognormal(0, 3, 50_000)):
        assert run_of({"x": x, "y": np.log1p(x)}).results().of("fit").skipped == 0


def test_a_lasting_change_of_scale_is_learned_after_all():
    columns = {name: np.append(c, 1e6 * c) for name, c in events(2000).items()}
    found = run_of(columns).results().of("fit")
    assert found.n == 4000
    assert found.estimates["x"].value == pytest.approx(2, abs=0.1)


def test_valid_applies_to_any_estimator():
    run = Run(
        parse_pipeline("""
        name = "test"
        input.valid = { temp = [-50, 60] }
        operators.is_warm = { type = "threshold", input = "temp", above = 15 }
        operators.warmth = { type = "proportion", input = "is_warm" }
    """)
    )
    run.update({"temp": [10, 20, 999, None, -50.5]})
    found = run.results().of("warmth")
    assert values(found).tolist() == [0.5]
    assert found.skipped_by_cause == {"missing": 1, "out_of_range": 2}


@pytest.mark.parametrize(
    ("valid", "words"), [("x = [2, 1]", "the lowest value, and then"), ("z = [0, 1]", "reads 'z'")]
)
def test_a_wrong_valid_range_is_refused(valid, words):
    with pytest.raises(PipelineError, match=words):
        pipeline(f"input.valid = {{ {valid} }}")


def test_every_skip_has_its_cause_in_the_results_the_summary_and_the_metrics(tmp_path):
    rows = [f"{row % 7},{row % 5}" for row in range(1000)]
    rows[500:505] = ",1", "x,1", "8,1", "1,-1", "1,1e31"
    causes = {"missing": 2, "out_of_range": 1, "negative_count": 1, "wild": 1}
    (data := tmp_path / "rows.csv").write_text("\n".join(["x,y", *rows]))
    text = TEXT.format("input.valid = { x = [0, 6] }", "poisson")
    (file := tmp_path / "pipeline.toml").write_text(text)
    for way in replay, solve:
        assert way(parse_pipeline(text), data).of("fit").skipped_by_cause == causes

    done = hushstream("replay", file, data, "--json")
    assert json.loads(done.stdout)["results"][0]["skipped_by_cause"] == causes
    for words in "not a number in 2", "outside [input] valid in 1", "negative in 1", "large in 1":
        assert words in done.stderr
    with service(
        "replay", file, data, "--events-per-second", "20000", "--resample", "10000000"
    ) as url:
        results_after(url, 10_000)
        scrape = get(f"{url}/metrics")
    by_cause = {cause: metric(scrape, "skipped_by_cause", cause=cause)[0] for cause in causes}
    assert min(by_cause.values()) > 0
    assert [sum(by_cause.values())] == metric(scrape, "skipped_total")


def test_an_optimizer_on_arrays_counts_its_skips_by_cause():
    columns, optimizer = events(1000), OnlineOptimizer(1)
    columns["x"][[400, 500]] = np.nan, 1e9
    optimizer.update(columns["x"][:, None], columns["y"])
    assert (optimizer.n, optimizer.skipped_by_cause) == (998, {"missing": 1, "wild": 1})


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_minus_one_is_no_and_true_and_false_are_numbers(tmp_path, suffix):
    rows = [
        {"x": row % 2 == 0, "y": 5 - 2 * (row % 2), "label": -1 + 2 * (row % 4 == 0)}
        for row in range(400)
    ]
    lines = ["x,y,label", *(",".join(map(str, row.values())) for row in rows)]
    (data := tmp_path / f"rows.{suffix}").write_text(
        "\n".join(lines if suffix == "csv" else map(json.dumps, rows))
    )
    results = replay(
        parse_pipeline(
            TEXT.format("", "squared") + '[operators.share]\ntype = "proportion"\ninput = "label"'
        ),
        data,
    )
    assert values(results.of("share")).tolist() == [0.25]
    np.testing.assert_allclose(values(results.of("fit")), [2, 3])

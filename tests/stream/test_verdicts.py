"""Verdicts and their words: empty categories, terms, open quantiles, positions and advice."""

import csv
import io
import json
import math

import numpy as np
import pytest
from rich.console import Console

from hushstream.operators.advice import Situation, explained
from hushstream.operators.codes import WarningCode
from hushstream.operators.findings import Change, Finding, Outlier, notes_on
from hushstream.stream import Results, Run, parse_pipeline
from hushstream.stream.monitoring.situation import situation_of
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.monitoring.tables import results_view
from hushstream.stream.state.run_state import Position
from hushstream.stream.web.page.view import Choice, View
from hushstream.stream.web.server import listening
from pages import opened, rows, saved
from support import get, hushstream, metric, results_after, service

COMPARED = 'input = { group_by = ["g"], compare = { g = "A" } }\n'
TERMS = """
    operators.sent = { type = "privatizer", input = "w", epsilon = 5.0, text = 4 }
    operators.found = { type = "top_terms", input = "sent", k = 2 }
"""
BINS = """
    operators.bin = { type = "bins", input = "x", edges = [1, 2, 3] }
    operators.sent = { type = "privatizer", input = "bin", epsilon = 3.0 }
    operators.found = { type = "distribution", input = "sent", quantiles = [0.1, 0.5, 0.9] }
"""
CROSS = """
    operators.both = { type = "cross", inputs = ["k", "y"], categories.k = ["a", "b", "unused"] }
    operators.sent = { type = "privatizer", input = "both", epsilon = 2.0 }
    operators.found = { type = "crosstab", input = "sent" }
"""
SHARE = 'operators.found = { type = "proportion", input = "y" }'
FIT = (
    'operators.found = {{ type = "optimizer", loss = "squared", target = "y", features = ["x"]{} }}'
)


def run_of(text, columns, seed=0):
    run = Run(parse_pipeline(f'name = "test"\n{text}'), insecure_seed=seed)
    run.update(columns)
    return run


def printed(results):
    Console(file=(text := io.StringIO()), width=200).print(results_view(results))
    return " ".join(text.getvalue().split())


def page_of(run, choice=None):
    return View(run.pipeline, run.read(), {}).document(choice)


def crossed(n, kinds=("a", "b")):
    random = np.random.default_rng(0)
    columns = {"k": random.choice(kinds, n), "y": random.integers(0, 2, n)}
    return run_of(CROSS, columns).results().of("found")


def test_empty_rows_do_not_keep_a_cross_table_from_settling():
    found = crossed(100_000)
    assert (found.status, found.warnings, found.too_wide) == ("settled", (), ())
    assert found.estimates["y=yes | k=unused"].value is None


def test_a_cross_table_still_waits_for_rows_that_have_events():
    rare = crossed(100_000, ["a"] * 48 + ["b"] * 2)
    assert (rare.status, rare.too_wide) == ("too_wide", ("y=no | k=b", "y=yes | k=b"))
    assert (crossed(20).status, crossed(20).warnings) == ("too_wide", ("undetermined",))


@pytest.mark.parametrize("unused", [3, 5000])
def test_empty_categories_bring_no_warning_and_all_are_compared(unused, tmp_path):
    (names := tmp_path / "names.txt").write_text("\n".join(["a", "b", *map(str, range(unused))]))
    text = f"""
    operators.p = {{ type = "privatizer", input = "k", epsilon = 4, categories_file = '{names}' }}
    operators.found = {{ type = "histogram", input = "p" }}
    """
    columns = {"g": ["A", "B"] * 20_000, "k": ["a", "b"] * 20_000}
    found = run_of(COMPARED + text, columns).results().of("found", group={"g": "B"})
    assert min(own.value for own in found.estimates.values()) < 0
    assert (found.status, found.warnings) == ("settled", ())
    decided = {n: d.verdict for n, d in found.differences.items() if d.verdict != "undecided"}
    assert decided == {"a": "lower", "b": "higher"}


def test_a_warning_names_its_estimate_everywhere():
    text = """
        operators.sent = { type = "privatizer", input = ["a", "b"], epsilon = 1, range = [0, 1] }
        operators.found = { type = "mean", input = "sent" }
    """
    runs = (run_of(text, {"a": [0.5] * 2000, "b": [1] * 2000}, seed) for seed in range(20))
    run = next(own for own in runs if own.results().of("found").warnings)
    results, page = Results.from_json(run.results().to_json()), page_of(run)
    assert results.of("found").warned_estimates == {"at_range_edge": ("b",)}
    assert "an end of its range: 'b'" in printed(results)
    assert page["entries"][0]["notes"][0][1].endswith("its range: 'b'")
    assert [own.places for own in page["notices"] if own.operator] == [[("", None, "'b'")]]


def test_a_quantile_beyond_the_edges_has_one_end_and_no_value():
    x = np.random.default_rng(0).uniform(0, 4, 60_000)
    run = run_of(COMPARED + BINS, {"g": ["A", "B"] * 30_000, "x": x})
    results = run.results()
    found = results.of("found", group={"g": "B"})
    ends = {name: (e.value, e.lower, e.upper) for name, e in found.estimates.items()}
    assert (ends["p10"], ends["p90"]) == ((None, None, 1), (None, 3, None))
    assert ends["p50"][0] == pytest.approx(2, abs=0.1)
    assert (found.status, found.too_wide) == ("too_wide", ("p10", "p90"))
    assert found.warned_estimates == {"at_range_edge": ("p10", "p90")}
    assert found.width_note() == "the range is too short to place 'p10', 'p90'"
    assert found.differences["p90"].value is None
    assert "p10 under 1 up to 1" in printed(results)
    assert "p90 over 3 3 or more (too wide) at_range_edge" in printed(results)
    assert "<td>over 3</td>" in found._repr_html_()
    row = next(r for r in csv.DictReader(io.StringIO(results.to_csv())) if r["parameter"] == "p90")
    assert (row["value"], row["lower"], row["upper"]) == ("", "3.0", "")
    with listening("127.0.0.1", 0, LiveStatus(run)) as url:
        scrape = get(f"{url}/metrics")
    assert metric(scrape, "estimate", parameter="p90") == []
    assert metric(scrape, "estimate_lower", parameter="p90") == [3, 3]


def test_a_steered_quantile_past_its_range_is_said_to_be_over_it():
    keys = 'input = "x", family = "quantile", q = 0.5, parameter_range = [0, 10]'
    text = f"""
        operators.bit = {{ type = "score_binarizer", {keys} }}
        operators.sent = {{ type = "privatizer", input = "bit", epsilon = 3.0 }}
        operators.found = {{ type = "quantile", input = "sent" }}
    """
    results = run_of(text, {"x": [50.0] * 5000}).results()
    assert results.of("found").estimates["quantile"].value == 10
    assert "quantile over " in printed(results)


SHARES = {
    "A": {"sun": 0.5, "fog": 0.3, "ice": 0.2},
    "B": {"sun": 0.3, "ice": 0.7},
    "C": {"hail": 1.0},
}


def weather(settings=COMPARED, seed=0, n=10_000):
    random = np.random.default_rng(seed)
    words = [random.choice([*own], n, p=[*own.values()]) for own in SHARES.values()]
    return run_of(
        settings + TERMS, {"g": np.repeat([*SHARES], n), "w": np.concatenate(words)}, seed
    )


@pytest.fixture(scope="module")
def terms():
    return weather()


@pytest.mark.slow
def test_every_group_has_the_share_and_the_difference_of_a_term_that_another_lists(terms):
    results = terms.results()
    assert "selections" not in results.to_json()
    assert Results.from_json(results.to_json()) == results
    for group, truth in SHARES.items():
        found = results.of("found", group={"g": group})
        assert len(found.estimates) <= 2
        known = {name.rstrip("…"): e for name, e in (found.estimates | found.unlisted).items()}
        assert known.keys() == {"sun", "fog", "ice", "hail"}
        for name, own in known.items():
            assert own.lower <= truth.get(name, 0) <= own.upper < own.lower + 0.15
        for name, own in (found.differences or {}).items():
            gap = truth.get(term := name.rstrip("…"), 0) - SHARES["A"].get(term, 0)
            assert own.lower <= gap <= own.upper
            assert own.verdict == ("higher" if gap > 0 else "lower")
    assert {*results.of("found", group={"g": "B"}).differences} == {"sun", "fog", "ice"}
    table = results.to_frame().set_index(["group", "parameter"])
    assert table.verdict["B", "fog"] == "lower"
    entries = page_of(terms, Choice("A", None, "found", "fog"))["entries"]
    assert all("fog" in [name for name, *_ in entry["estimates"]] for entry in entries)


@pytest.mark.slow
def test_a_saved_page_compares_a_term_that_a_group_does_not_list(browser, tmp_path):
    run = weather('input.group_by = ["g"]\n')
    with opened(browser, saved(run, tmp_path) + "#group=A&estimate=fog") as page:
        shown = rows(page.locator("#comparison table").first)
    assert len(shown) >= len(SHARES)
    assert all(any(" to " in cell for cell in row) for row in shown)


def test_a_withheld_group_gets_no_share_of_a_term():
    settings = 'input = { group_by = ["g"], min_group_size = 100 }\n'
    results = run_of(
        settings + TERMS, {"g": ["A"] * 5000 + ["B"] * 50, "w": ["sun"] * 5050}
    ).results()
    (withheld,) = (own for own in results.results if own.status == "withheld")
    assert not withheld.estimates
    assert not withheld.unlisted


def test_a_group_of_few_reports_does_not_rule_a_term_out():
    """Of 150 reports, so few are about the whole term that often none shows it."""
    columns = {"g": ["A"] * 5000 + ["B"] * 150, "w": ["hail"] * 5000 + (["hail"] + ["x"] * 9) * 15}
    found = run_of(COMPARED + TERMS, columns).results().of("found", group={"g": "B"})
    own = found.estimate_of("hail…")
    assert own.lower <= 0.1 <= own.upper
    assert math.isfinite(own.width)


def test_several_changes_are_told_in_one_phrase():
    found = Finding(n=9000, estimates={}).changed([Change(64), Change(416), Change(4608)])
    assert notes_on([found])[0][1].endswith("after an estimated 64, 416 and 4,608 of its events")


def test_a_change_is_said_to_be_an_estimate_in_a_zone():
    words = Change(1200, "2031-03-05T09:30:12-03:00").describe()
    assert words == "after an estimated 1,200 of its events, around 2031-03-05 09:30 UTC-3"
    text = 'input = { time = "t", window = "1d", timezone = "Asia/Kolkata" }\n' + SHARE
    run = run_of(text, {"t": ["2031-03-05T09:00"], "y": [1]})
    assert "2031-03-05 UTC+5:30 (open)" in printed(run.results())


def test_numbers_follow_offsets_and_never_repeat():
    position = Position("visits", "", 0)
    assert [*position.numbered(np.array([900, 901, 905]), read=40)] == [41, 42, 46]
    assert [*position.numbered(np.array([907]), read=43)] == [48]
    assert position.located(Outlier("x", (42, 48))).offsets == (901, 907)
    assert not position.located(Outlier("x", (40,))).offsets  # From a state that kept no offsets.
    assert [*position.numbered(np.array([0, 1]), read=44)] == [49, 50]  # The topic was made again.
    assert position.located(Outlier("x", (50,))).offsets == (1,)


def with_a_wild_value(n, place):
    x = np.random.default_rng(0).standard_normal((n, 2))
    return [{"x": 1e30 if i == place else a, "y": a + b} for i, (a, b) in enumerate(x.tolist())]


@pytest.mark.slow
def test_an_outlier_in_a_file_is_named_by_its_row(tmp_path):
    (pipeline := tmp_path / "fit.toml").write_text('name = "test"\n' + FIT.format(""))
    lines = ["broken", *map(json.dumps, with_a_wild_value(1000, 700))]
    (events := tmp_path / "events.jsonl").write_text("\n".join(lines))
    for command in "replay", "solve":
        assert "row 702" in hushstream(command, pipeline, events).stdout
    assert (
        "of the random order"
        in hushstream("replay", pipeline, events, "--shuffle", "--seed", 1).stdout
    )


@pytest.mark.slow
def test_an_outlier_on_kafka_is_named_by_its_partition_and_offset(topic):
    messages = [json.dumps(own).encode() for own in with_a_wild_value(1000, 700)]
    topic.transact(messages[:5], commit=False)
    topic.transact(messages[:400], commit=True)
    topic.transact(messages[400:], commit=True)
    (wild,) = (own for own in topic.read(topic.name) if own.value == messages[700])
    assert wild.offset > 705
    path = topic.pipeline()
    kafka = path.read_text()[path.read_text().index("[kafka]") :].split("\n[")[0]
    path.write_text(f'name = "{topic.name}"\n{FIT.format("")}\n{kafka}')
    with service("serve", path) as url:
        found = Results.from_json(json.dumps(results_after(url, 1000))).of("found")
    assert f"in offset {wild.offset} of partition {wild.partition}," in notes_on([found])[-1][1]


WINDOWS, FILES = 'input = { time = "t", window = "1d" }\n', Situation.FILES


@pytest.mark.parametrize(
    ("text", "command", "code", "advice"),
    [
        (SHARE, Situation.UNKNOWN, "drift", "set [input] window"),
        (SHARE, FILES, "drift", "set [input] time and window"),
        (WINDOWS + SHARE, FILES, "drift", "shorten [input] window"),
        (
            WINDOWS + FIT.format(""),
            FILES,
            "drift",
            "shorten [input] window, or give it a half_life",
        ),
        (
            FIT.format(", half_life = 900"),
            Situation.UNKNOWN,
            "drift",
            "set [input] window, or shorten its half_life",
        ),
        (
            FIT.format(""),
            FILES | Situation.SOLVE,
            "drift",
            "use `replay`, with [input] window or a half_life",
        ),
        (FIT.format(""), FILES, "unsettled", "use `solve`"),
        (FIT.format(""), Situation.UNKNOWN, "unsettled", ""),
        (WINDOWS + FIT.format(""), FILES, "unsettled", ""),
        (WINDOWS + SHARE, Situation.UNKNOWN, "incomplete", "raise [input] keep_windows"),
        (
            FIT.format(', methods = ["sgd"]'),
            FILES,
            "small_sample",
            "add newton to its methods, and rely on that",
        ),
    ],
)
def test_advice_fits_the_pipeline_and_the_command(text, command, code, advice):
    situation = situation_of(parse_pipeline(f'name = "test"\n{text}'), "found", command)
    words = explained(code := WarningCode(code), situation)
    assert words.removeprefix(code.words).removeprefix("; ") == advice

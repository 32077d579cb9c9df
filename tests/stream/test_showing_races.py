"""A race and its leader: in the terminal, a notebook, CSV, the metrics and the page."""

import csv
import io
import math

import numpy as np
import pytest
from msgspec.structs import replace
from rich.console import Console

from hushstream.operators.findings import Candidate
from hushstream.stream.engine.served_models import LazyResults
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.monitoring.tables import results_view
from hushstream.stream.web.server import listening
from pages import card, opened, rows, run_of, saved
from support import get, metric


def race_of(half_lives, keys=""):
    """A slope that keeps turning, so that the shortest half-life leads."""
    x, noise = np.random.default_rng(0).standard_normal((2, 3000))
    time = np.arange(3000)
    fit = 'type = "optimizer", loss = "squared", target = "y", features = ["x"]'
    columns = {"x": x, "y": x * np.sin(time / 300) + noise / 10, "g": time % 2, "t": 1.8e9 + time}
    return run_of(
        f"input = {{ {keys} }}\noperators.fit = {{ {fit}, half_life = {half_lives} }}", columns
    )


@pytest.fixture(scope="module")
def run():
    return race_of('["none", 300, 30]')


@pytest.fixture(scope="module")
def grouped():
    return race_of('["none", "1m"]', 'group_by = ["g"], total = true, time = "t"')


def printed(results):
    Console(file=(text := io.StringIO()), width=200).print(results_view(results))
    return [" ".join(line.split()) for line in text.getvalue().splitlines()]


def test_tables_show_the_leader_and_how_far_behind_the_others_are(run):
    results = run.results()
    losses = {own.settings["half_life"]: own.loss for own in results.of("fit").race}
    none, slow, quick = losses[None], losses[300], losses[30]
    assert printed(results)[-3:] == [
        f"half_life = 30 {quick:.5g} leads",
        f"half_life = 300 {slow:.5g} {slow - quick:+.3g}",
        f"half_life = none {none:.5g} {none - quick:+.3g}",
    ]
    assert f"<td>half_life = 30</td><td>{quick:.5g}</td><td>leads</td>" in results._repr_html_()


def test_a_long_race_is_cut_and_keeps_its_leader(run):
    race = tuple(Candidate({"l1": n}, n or None) for n in range(30))
    entry = replace(run.results().of("fit"), race=race, chosen={"l1": 20})
    assert [own.candidate for own in entry.standings()][:3] == ["l1 = 20", "l1 = 1", "l1 = 2"]
    assert "the best 10 of 30" in printed(replace(run.results(), results=(entry,)))[-1]


def test_each_group_shows_its_leader(grouped):
    assert sum("half_life = 1m" in line for line in printed(grouped.results())) == 3
    table = csv.DictReader(io.StringIO(grouped.results().to_csv()))
    assert {row["chosen"] for row in table} == {"half_life = 1m"}


def test_metrics_have_every_leader_and_the_totals_race(grouped):
    results = grouped.results()
    with listening("127.0.0.1", 0, status := LiveStatus(grouped)) as url:
        scrape = get(f"{url}/metrics")
        entry = replace(results.of("fit"), chosen={"half_life": None})
        status.lazy = LazyResults(replace(results, results=(entry,)))
        assert metric(get(f"{url}/metrics"), "chosen") == [math.inf]
    assert metric(scrape, "chosen", setting="half_life") == [60] * 3
    assert metric(scrape, "race_loss") == [own.loss for own in results.of("fit", group={}).race]
    assert len(metric(scrape, "race_loss", candidate="half_life = none")) == 1


@pytest.mark.slow
def test_the_page_shows_the_race(run, browser, tmp_path):
    with opened(browser, saved(run, tmp_path)) as page:
        shown = rows(card(page, "fit").locator(".race"))
        assert "This fit uses half_life = 30." in card(page, "fit").inner_text()
    assert [row[0] for row in shown] == [f"half_life = {own}" for own in (30, 300, "none")]
    assert shown[0][1:] == [f"{min(own.loss for own in run.results().of('fit').race):.5g}", "leads"]

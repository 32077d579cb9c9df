"""A closed window that differs from an earlier one is reported, and stays as trusted as it was."""

import json
from itertools import combinations

import numpy as np
import pytest
import scipy
from playwright.sync_api import expect
from rich.console import Console

from experiments.window_changes import AMONG_100, DAY, MONDAY, one_run
from hushstream.operators.estimators.shifts import Figures, shifts
from hushstream.operators.findings import Estimate, Finding
from hushstream.stream import Results, Run, parse_pipeline
from hushstream.stream.monitoring.metrics import ResultsCollector
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.monitoring.tables import results_view
from operator_examples import EXAMPLES
from pages import SHARE, card, layout, opened, saved, tile
from workers import step_until

DAILY = 'input.time = "t"\ninput.window = "1d"\n'
CLIMB = np.linspace(0.11, 0.39, 20)
FIT = """[operators.fit]
    type = "optimizer"
    loss = "squared"
    target = "y"
    features = ["a"]
"""


def started(text):
    return Run(parse_pipeline(f'name = "test"\n{DAILY}{text}'), insecure_seed=0)


def add_day(run, day, partition=0, **columns):
    size = len(next(iter(columns.values())))
    run.update(columns | {"t": np.full(size, MONDAY + day * DAY)}, partition=partition)


def bits(rate, size=2000):
    """Spread evenly, so that a day has exactly this rate, and shows no drift or dependence."""
    return np.diff(np.floor(np.arange(size + 1) * rate + 1e-9))


def of_rates(rates, text=""):
    run = started(f"{text}\n{SHARE}")
    for day, rate in enumerate(rates):
        if rate is not None:
            add_day(run, day, bit=bits(rate))
    return run


def changes(run):
    """By day of the month, the first being the 2nd."""
    found = [own for own in run.results().results if "changed" in own.warnings]
    return {int(own.window.start[8:10]): own.changes[0] for own in found}


def test_a_step_is_reported_once_when_its_window_closes_and_casts_no_doubt():
    assert not changes(of_rates([0.15] * 3 + [0.3]))
    results = of_rates([0.15] * 3 + [0.3] * 10).results()
    assert [own.warnings for own in results.results] == [()] * 3 + [("changed",)] + [()] * 9
    assert {own.status for own in results.results} == {"settled"}
    assert json.loads(results.to_json())["results"][3]["changes"] == [
        {
            "event": 0,
            "time": "2026-03-05T00:00:00+00:00",
            "estimate": "proportion",
            "before": 0.15,
            "after": 0.3,
            "since": "2026-03-04T00:00:00+00:00",
        }
    ]
    assert Results.from_json(results.to_json()) == results


def test_a_spike_is_a_rise_and_a_fall_and_a_gap_hides_nothing():
    found = changes(of_rates([0.15, None, None, 0.3, 0.15, 0.15, 0.15]))
    assert {day: own.describe() for day, own in found.items()} == {
        5: "'proportion' rose to 0.30, from 0.15 in the window of 2026-03-02 UTC",
        6: "'proportion' fell to 0.15, from 0.30 in the window of 2026-03-05 UTC",
    }


def test_a_climb_is_reported_though_no_day_differs_from_the_last_and_expiry_moves_no_report():
    run, seen = started(f"input.keep_windows = 12\n{SHARE}"), {}
    for day, rate in enumerate(CLIMB):
        add_day(run, day, bit=bits(rate))
        now, oldest = changes(run), run.results().results[0].window.start
        seen |= {at: own for at, own in now.items() if at == day + 1}  # It has just closed.
        assert now == {at: own for at, own in seen.items() if own.since >= oldest}
    assert len(seen) > len(now) > 0
    assert all(own.after - own.before > 3 * (CLIMB[1] - CLIMB[0]) for own in seen.values())


def test_late_events_take_a_report_back_and_a_restore_or_other_partitions_change_none():
    run, split = of_rates([0.1, 0.2, 0.2]), started(SHARE)
    for partition in 0, 1:
        for day, rate in enumerate([0.1, 0.2, 0.2]):
            add_day(split, day, partition, bit=bits(rate, 1000))
    assert changes(run) == changes(split) == changes(Run.restore(run.pipeline, run.save())) != {}
    add_day(run, 0, 1, bit=bits(0.2, 20_000))
    assert not changes(run)


def test_a_window_that_drifts_is_passed_over():
    run = of_rates([0.1])
    add_day(run, 1, bit=np.concatenate([bits(0.1), bits(0.5)]))
    for day in 2, 3:
        add_day(run, day, bit=bits(0.5))
    assert run.results().results[1].status == "drifting"
    assert [(at, own.before) for at, own in changes(run).items()] == [(4, 0.1)]


def test_only_the_group_that_moved_is_reported_and_it_is_still_a_good_baseline():
    run = started(f'input.group_by = ["g"]\ninput.compare = {{ g = "a" }}\n{SHARE}')
    for day, rate in enumerate([0.15, 0.3, 0.3]):
        add_day(run, day, g=["a"] * 2000 + ["b"] * 2000, bit=np.append(bits(rate), bits(0.15)))
    warned = [(own.group_label, own.warnings) for own in run.results().results if own.warnings]
    assert warned == [("a", ("changed",))]


@pytest.mark.slow
def test_a_crowd_is_compared_only_in_what_readers_see():
    text = 'input.grace = "1h"\nprivacy = { crowd = 1000, person = "who" }\n'
    run, random = started(text + EXAMPLES["proportion"]), np.random.default_rng(0)
    for day, (mean, size) in enumerate([(-1, 3000), (2, 900), (2, 3000)]):
        add_day(run, day, a=random.normal(mean, size=size), who=np.arange(size))
    assert not changes(run)
    run.end()
    assert [(at, own.since[:10]) for at, own in changes(run).items()] == [(4, "2026-03-02")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["private_mle", "quantile", "distribution", "mean", "density", "fit", "half_life"]
)
def test_every_kind_of_estimate_is_followed(name):
    fits = {"fit": FIT, "half_life": FIT + "half_life = 300"}
    run, random = started(fits.get(name) or EXAMPLES[name]), np.random.default_rng(0)
    for day, level in enumerate([0, 0, 1.5, 1.5, 1.5]):
        a, noise = random.standard_normal((2, 3000))
        add_day(run, day, a=a + level, y=level * a + noise)
    assert [*changes(run)] == [4]
    assert sum("changed" in own.warnings for own in run.results().results) == 1


@pytest.mark.slow
def test_a_coefficient_on_its_bound_is_no_surer_than_its_events_allow():
    def found(size):
        run = started(FIT + 'constraints = [{ type = "nonnegative" }]\nmethods = ["newton"]')
        for day, (slope, n) in enumerate([(0.1, 20_000), (-0.1, size), (0, 20_000)]):
            a = np.tile([1, 1, -1, -1], n // 4)
            add_day(run, day, a=a, y=slope * a + np.tile([1, -1], n // 2))
        assert run.results().results[1].estimates["a"].value == 0
        return [(own.estimate, own.after) for own in changes(run).values()]

    assert (found(200), found(20_000)) == ([], [("a", 0)])


@pytest.mark.parametrize("sizes", [(20, 20), (30, 3000), (300, 100_000), (5000, 5000)])
def test_the_exact_chance_of_a_false_report_is_within_its_level_for_rare_outcomes(sizes):
    share, alpha = started(SHARE).pipeline.estimators["share"], 1e-6
    rate = 2 / min(sizes) if max(sizes) < 10_000 else 0.0002

    def outcomes(n):
        counts = np.arange(scipy.stats.binom.isf(1e-9, n, rate) + 1).astype(int)[:: 1 + n // 10_000]
        found = (share.read([share.state_type(n, int(ones))])[0] for ones in counts)
        chances = scipy.stats.binom.pmf(counts, n, rate)
        return [*zip(map(Figures.of, found), chances / chances.sum(), strict=True)]

    first, second = map(outcomes, sizes)
    assert sum(p * q for a, p in first for b, q in second if any(shifts([a, b], alpha))) <= alpha


def test_the_pairs_reported_are_the_narrowest_that_differ_whatever_names_they_share():
    random, alpha, n = np.random.default_rng(0), 0.01, 1000
    walk = random.normal(size=(40, 3)).cumsum(axis=0)
    days = [
        {k: v for k, v in zip("abc", row, strict=True) if random.random() < 0.8} for row in walk
    ]
    days = [day | {"still": 0.0} for day in days]

    def differ(earlier, later):
        margin = 2**0.5 * scipy.stats.t.isf(alpha / 2 / max(len(earlier), len(later)), n - 1)
        return any(abs(later[k] - earlier[k]) > margin for k in later.keys() & earlier.keys())

    pairs = [(s, t) for s, t in combinations(range(40), 2) if differ(days[s], days[t])]
    narrowest = [(s, t) for s, t in pairs if sum(s <= a and b <= t for a, b in pairs) == 1]
    estimates = ({k: Estimate(v, 1.0, v - 3, v + 3) for k, v in day.items()} for day in days)
    series = [Figures.of(Finding(n=n, estimates=own)) for own in estimates]
    assert [own[:2] for own in shifts(series, alpha)] == narrowest
    assert len(narrowest) > 3


def test_the_metrics_and_the_table_name_it():
    def metrics(run):
        samples = ResultsCollector(LiveStatus(run)).samples()
        return {(name, *labels.values()): value for name, labels, value in samples}

    fresh, older = metrics(of_rates([0.1, 0.3, 0.3])), metrics(run := of_rates([0.1] + [0.3] * 4))
    assert fresh["warning", "share", "closed", "changed"] == 1
    assert fresh["last_change_timestamp_seconds", "share", "closed"] == MONDAY + DAY
    assert not fresh["drift", "share", "closed"]
    assert older["last_window_change_timestamp_seconds", "share"] == MONDAY + DAY
    with (console := Console(width=200)).capture() as table:
        console.print(results_view(run.results()))
    assert "changed: in the window of 2026-03-03 UTC, 'proportion' rose to 0.30" in table.get()


@pytest.mark.slow
def test_a_private_rate_that_doubles_is_reported_among_100_groups():
    assert sum(one_run(AMONG_100, [0.15, 0.3], seed) for seed in range(20)) >= 19


@pytest.mark.slow
def test_the_windows_topic_has_each_window_by_itself(start, topic):
    events = [(day, bit) for day, rate in enumerate([0.1, 0.5, 0.5]) for bit in bits(rate, 500)]
    topic.send([json.dumps({"t": MONDAY + d * DAY, "bit": b}).encode() for d, b in events], 0)
    topic.send([json.dumps({"t": MONDAY + 2 * DAY, "bit": 1}).encode()] * 3, 1)
    keys = f'windows_topic = "{topic.name}.out"\n[input]\ntime = "t"\nwindow = "1d"'
    worker = start(topic.pipeline(keys, '[operators.share]\ntype = "proportion"\ninput = "bit"'))
    step_until(lambda: any(own.changes for own in worker.status.results.results), worker)
    step_until(lambda: len(topic.read(f"{topic.name}.out")) == 2, worker)
    written = [json.loads(record.value) for record in topic.read(f"{topic.name}.out")]
    assert [(own["n"], own["warnings"], own["changes"]) for own in written] == [(500, [], [])] * 2


def test_a_quantile_past_the_last_edge_is_reported_by_a_share():
    run, random = started(EXAMPLES["distribution"]), np.random.default_rng(0)
    for day, level in enumerate([-0.5, 9, 9]):
        add_day(run, day, a=random.normal(level, 0.01, 3000))
    assert changes(run)[3].estimate.startswith("<=")


@pytest.mark.slow
def test_a_climb_is_at_the_top_of_the_page_and_on_its_charts(browser, tmp_path):
    found = changes(run := of_rates(CLIMB))
    with opened(browser, saved(run, tmp_path)) as page:
        expect(tile(page, "Settled")).to_contain_text("20 of 20")
        expect(page.locator("#notices .warn")).to_contain_text(found[max(found)].describe())
        for chart in card(page, "share"), page.locator("#comparison"):
            marks = [own["x0"] for own in layout(chart)["shapes"] if "dash" in own["line"]]
            assert marks == [MONDAY + (day - 2) * DAY for day in found]
        page.locator("#notices .warn a").first.click()
        expect(card(page, "share").locator(".pill")).to_have_text("settled")
        expect(card(page, "share").locator(".notes")).to_contain_text("'proportion' rose to 0.3")


@pytest.mark.parametrize("limit", ["min_group_size = 1000", "max_groups = 2"])
def test_a_pool_is_tested_only_against_pools_of_the_same_groups(limit):
    """Group b, whose rate is high, is pooled on every other day. Only the fifth day changes."""
    run = started(f'input.group_by = ["g"]\ninput.independent = true\ninput.{limit}\n{SHARE}')
    random = np.random.default_rng(0)
    for day, rate in enumerate([0.1, 0.1, 0.1, 0.1, 0.5, 0.5]):
        add_day(run, day, g=["a", "b" if day % 2 else "c"], bit=[0, 0])  # They take the places.
        sizes = [3000, 1010 if day % 2 else 990, 800, 800, 800]
        groups = random.permutation(np.repeat(np.arange(5), sizes))
        chances = np.array([0.1, 0.9, 0.1, rate, rate])[groups]
        add_day(run, day, g=np.array([*"abcde"])[groups], bit=random.random(len(groups)) < chances)
    assert {day: own.since[:10] for day, own in changes(run).items()} == {6: "2026-03-04"}

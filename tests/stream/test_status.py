"""The verdicts: an answer's status, where its stream changed, and how the service is."""

import io
import json
import time
from datetime import datetime

import numpy as np
import pytest
from rich.console import Console

from experiments import statuses, tracking, wild_values
from hushstream.operators import OnlineOptimizer
from hushstream.operators.codes import WarningCode
from hushstream.operators.findings import Finding
from hushstream.stream import Run, parse_pipeline
from hushstream.stream.monitoring.metrics import ResultsCollector
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.monitoring.tables import results_view
from hushstream.stream.web.page import Page
from operator_examples import EXAMPLES, feed, pipeline
from pages import SHARE, run_of

START = 1_800_000_000


def view(run):
    return json.loads(Page(LiveStatus(run)).view(None))


def test_a_misspelt_warning_is_refused():
    settled = Finding(n=1000, estimates={}).judged(True)
    assert settled.warned(WarningCode.UNSETTLED).status == "doubtful"
    with pytest.raises(AttributeError):
        settled.warned("unsetled", False)
    with pytest.raises(ValueError, match="unsetled"):
        Finding(n=1000, estimates={}, warnings=("unsetled",)).judged(True)


def test_codes_are_plain_text_to_a_user():
    found = Finding(n=1000, estimates={}).warned(WarningCode.DRIFT).judged(True)
    assert repr([found.status, found.warnings]) == "['drifting', ('drift',)]"


@pytest.mark.parametrize("name", EXAMPLES)
def test_no_estimator_is_settled_early(name):
    run = Run(pipeline(name), insecure_seed=0)
    assert {result.status for result in run.results().results} == {"waiting"}
    assert {r.status for r in feed(run, stop=90).results().results} <= {
        "too_wide",
        "doubtful",
        "no_intervals",
    }


def test_a_wide_interval_is_no_answer_until_it_narrows():
    text = (
        EXAMPLES["quantile"]
        .replace("0.7", "0.95")
        .replace("-5, 9", "0, 60000")
        .replace("4.0", "2.0")
    )
    random, seen = np.random.default_rng(0), []
    run = Run(parse_pipeline(f'name = "t"\n{text}'), insecure_seed=0)
    for n in (304, 50_000):
        run.update({"a": random.lognormal(5, 0.6, n)})
        seen.append(run.results().of("location").status)
    assert seen == ["too_wide", "settled"]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(("apart", "status"), [(1, "settled"), (0.003, "too_wide")])
def test_a_fit_is_judged_in_its_own_units_and_is_not_settled_while_features_are_confounded(
    unit, apart, status
):
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 5000))
    optimizer = OnlineOptimizer(3, methods=["newton"])
    optimizer.update(np.column_stack([a, a + apart * b, unit * c]), (a + noise) / unit)
    assert optimizer.result().status == status


def test_an_entry_names_the_estimates_that_are_too_wide_wherever_it_is_shown():
    a, b, c, d, noise = np.random.default_rng(0).normal(size=(5, 5000))
    # The twins cannot be told apart. The last two are nearly as alike, but their signs are clear.
    table = {"twin": a, "other": a + 0.003 * b, "c": c, "near_c": c + 0.1 * d}
    keys = f'type = "optimizer", loss = "squared", target = "y", features = {[*table]}'
    run = run_of(f"operators.fit = {{ {keys} }}", table | {"y": a + 2 * c + 0.1 * d + noise})
    found = run.results().of("fit")
    assert (found.status, found.too_wide) == ("too_wide", ("twin", "other"))
    assert not found.estimates["c"].is_narrow()
    words = "the intervals of 'twin', 'other' are still too wide"
    (console := Console(file=io.StringIO(), width=200)).print(results_view(run.results()))
    assert words in console.file.getvalue()
    assert words in json.dumps(view(run))
    assert found._repr_html_().count("<td>yes</td>") == 2


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_entry_that_is_too_wide_names_some_estimate(name):
    for result in feed(Run(pipeline(name), insecure_seed=0), stop=300).results().results:
        assert set(result.too_wide) <= set(result.estimates)
        assert result.too_wide or result.status != "too_wide" or not result.estimates
        assert not (result.too_wide and result.status in ("settled", "tracking"))


def test_a_real_extreme_household_is_named_and_only_a_mistyped_one_casts_doubt():
    spending = statuses.of_statsmodels("engel", "foodexp")
    found, spoilt = (statuses.fitted("squared", t) for t in (spending, statuses.mistyped(spending)))
    assert (found.status, found.warnings, found.outliers[0].feature) == ("settled", (), "income")
    assert (spoilt.status, spoilt.warnings) == ("doubtful", ("outlier",))


@pytest.mark.parametrize("place", [0, 300])
def test_a_count_that_drags_a_fit_until_it_has_no_intervals_is_called_an_outlier(place):
    table = wild_values.clean_events("poisson", 20_000)
    table[place, 2] = 1e4
    for found in wild_values.fits("poisson", table):
        assert (found.status, "outlier" in found.warnings) == ("doubtful", True)


def test_an_event_that_alone_makes_a_constraint_bind_casts_doubt():
    x, noise = np.random.default_rng(0).normal(size=(2, 5000))
    y = 0.03 * x + noise
    x[2000], y[2000] = 300, -300
    optimizer = OnlineOptimizer(1, constraints=[{"type": "nonnegative"}], methods=["newton"])
    optimizer.update(x[:, None], y)
    found = optimizer.result()
    assert (found.status, found.constraints[0].verdict) == ("doubtful", "undecided")


def test_a_change_of_a_private_rate_is_placed_within_a_twentieth_of_the_stream():
    assert sum(tracking.misplacement(seed) <= 0.05 for seed in range(40)) >= 36


@pytest.mark.parametrize("partitions", [1, 4])
def test_two_changes_are_dated_though_some_clocks_are_wrong(partitions):
    random, n = np.random.default_rng(0), 80_000
    bit = random.random(n) < np.repeat([0.1, 0.4, 0.4, 0.1], n // 4)
    times = np.where(np.arange(n) // partitions == 20_480 // partitions, 4e9, START + np.arange(n))
    run = Run(
        parse_pipeline(f'name = "t"\ninput = {{ time = "t", timezone = "Asia/Tokyo" }}\n{SHARE}')
    )
    for own in range(partitions):
        run.update({"bit": bit[own::partitions], "t": times[own::partitions]}, partition=own)
    found = Run.restore(run.pipeline, run.save()).results().of("share")
    assert (found.status, found.n) == ("drifting", n)
    assert [change.event for change in found.changes] == pytest.approx([20_000, 60_000], abs=2100)
    dates = [datetime.fromisoformat(change.time) for change in found.changes]
    assert [date.timestamp() - START for date in dates] == pytest.approx([20_000, 60_000], abs=4200)
    assert dates[0].isoformat().endswith("+09:00")


def test_time_may_be_added_to_a_running_pipeline_and_an_event_needs_none():
    early = run_of(SHARE, {"bit": [0, 0, 0, 1] * 1000})
    run = Run.restore(parse_pipeline(f'name = "test"\ninput.time = "t"\n{SHARE}'), early.save())
    run.update({"bit": [0, 0, 0, 1] * 1000 + [1] * 4000, "t": [None] * 10 + [START] * 7990})
    found = run.results().of("share")
    assert (found.n, [change.time for change in found.changes]) == (
        12_000,
        ["2027-01-15T08:00:00+00:00"],
    )


def test_under_a_half_life_a_change_is_counted_from_the_start_of_the_stream():
    random, run = np.random.default_rng(0), Run(tracking.regression(500))
    for theta, n in [(tracking.BEFORE, 20_000), (tracking.AFTER, 2000)]:
        run.update(tracking.draw(random, n, theta))
    (change,) = run.results().of("fit").changes
    assert (change.event, change.time) == (pytest.approx(20_000, abs=300), None)


@pytest.mark.parametrize(
    ("keys", "unused", "remark", "cause"),
    [
        (
            'time = "t", window = "1d", keep_windows = 1',
            "945",
            "94%: 940 expired, 5 skipped",
            "keep_windows",
        ),
        ("where = { k = 7 }", "1,000", "100%: 1,000 filtered out", "[input] where"),
        ("where = { k = 1 }", "505", "50%: 500 filtered out, 5 skipped", "'bit' was missing"),
    ],
)
def test_events_that_are_not_used_are_all_counted_with_their_causes(keys, unused, remark, cause):
    days, k = np.repeat([0, 1], [940, 60]), np.arange(1000) % 2
    table = {"t": START + 86_400 * days, "k": k, "bit": [0, 0, 1, 1] * 247 + [0, 1] + [1, None] * 5}
    shown = view(run_of(f"input = {{ {keys} }}\n{SHARE}", table))
    assert shown["tiles"][-1] == ["Not used", unused, remark, "warn"]
    assert any(cause in words for words, _ in shown["causes"])
    assert bool(shown["notices"]) == (unused != "505")


def test_an_outage_shows_no_pace_and_leaves_a_gap(monkeypatch):
    now, run = [START], run_of(SHARE, {"bit": [1]})
    monkeypatch.setattr(time, "time", lambda: now[0])
    page = Page(status := LiveStatus(run))

    def pulse_after(seconds, events=0):
        now[0] += seconds
        if events:
            run.update({"bit": [1] * events})
            status.publish(run)
            status.sample_pace()
        pulse = json.loads(page.pulse())
        return pulse["events"][2], pulse["keeping_up"][1]

    status.lag = {0: 0}
    assert [pulse_after(2, 544) for _ in range(3)][-1] == ("272 a second", "yes")
    assert pulse_after(9) == ("no progress for 9 s", "not known")
    status.trouble = "Kafka is away"
    assert pulse_after(60) == ("none are being counted", "no")
    status.trouble = None
    assert [pulse_after(2, 20)[0] for _ in range(2)] == ["so far", "10 a second"]
    assert [sample.event_rate for sample in status.pace.samples] == [None, 272, 272, None, 10]


def test_the_pulse_says_when_the_results_are_behind_or_a_partition_is_left(monkeypatch):
    now, status = [START], LiveStatus(run_of(SHARE, {"bit": [1]}))
    monkeypatch.setattr(time, "time", lambda: now[0])

    def pulse_after(seconds, lag, *committing):
        now[0] += seconds
        # Partition 7 was in an earlier topic.
        status.lag, status.commit_times = lag, {7: 0} | dict.fromkeys(committing, now[0])
        status.sample_pace()
        pulse = json.loads(Page(status).pulse())
        return pulse["state"][0], pulse["alarm"]

    assert pulse_after(0, {0: 5}, 0) == ("Live", None)
    assert pulse_after(100, {0: 5, 1: 500}, 0) == ("Behind", None)
    state, alarm = pulse_after(61, {0: 5, 1: 500}, 0)
    assert state == "Stalled"
    assert "committed partition 1 for 61 s, so these figures leave out 500 messages" in alarm
    assert pulse_after(2, {0: 0, 1: 0}, 0, 1) == ("Live", None)


@pytest.mark.parametrize(("passing", "quiet", "suspect"), [(0, 99, 1), (1, 40_000, 20_000)])
def test_a_filter_is_suspect_once_a_hundred_events_should_have_passed(passing, quiet, suspect):
    run = run_of(f"input.where = {{ ok = true }}\n{SHARE}", {"ok": [], "bit": []})
    status, verdicts = LiveStatus(run), []
    for flags in [[False] * 999 + [True]] * passing + [[False] * quiet, [False] * suspect, [True]]:
        run.update({"ok": flags, "bit": [1] * len(flags)})
        status.publish(run)
        verdicts.append(status.dropped_run.is_suspect)
    assert verdicts == [False] * passing + [False, True, False]


def test_people_who_are_past_their_limit_are_no_fault_of_a_filter_and_nameless_ones_are_skips():
    text = """
        input = { time = "t", window = "1h" }
        privacy = { person = "who", reports = 1 }
        operators.report = { type = "privatizer", input = "bit", epsilon = 1 }
        operators.share = { type = "proportion", input = "report" }
    """
    status = LiveStatus(run := run_of(text, {"who": ["a"], "bit": [1], "t": [START]}))
    for who in "a", None:
        run.update({"who": [who] * 500, "bit": [1] * 500, "t": [START] * 500})
        status.publish(run)
        samples = {name: value for name, _, value in ResultsCollector(status).samples()}
        assert (samples["filtered_total"], samples["where_drops_all"]) == (500, False)
    assert samples["skipped_total"] == 500


def test_a_difference_from_a_drifting_baseline_is_in_doubt():
    text = f'input = {{ group_by = ["g"], compare = {{ g = "A" }} }}\n{SHARE}'
    chances = np.repeat([0.1, 0.25, 0.2], [85_000, 15_000, 50_000])
    bit = np.random.default_rng(0).random(len(chances)) < chances
    run = run_of(text, {"g": np.where(chances == 0.2, "B", "A"), "bit": bit})
    found = run.results().of("share", group={"g": "B"})
    assert (found.status, found.warnings) == ("doubtful", ("doubtful_baseline",))


def test_the_page_opens_on_a_full_window_and_a_group_that_is_in_it():
    text = f'input = {{ group_by = ["g"], time = "t", window = "1h" }}\n{SHARE}'
    hours = np.repeat(np.arange(5), [300, 300, 300, 20, 20])
    table = {"t": START + 3600 * hours, "g": np.where(hours == 2, "b", "a"), "bit": hours > 0}
    usual = view(run_of(text, table))["usual"]
    assert (usual["group"], usual["window"]) == ("b", "2027-01-15T10:00:00+00:00")


def test_an_estimator_that_can_use_no_event_is_not_counted_as_settled():
    text = f"{SHARE}\n{SHARE.replace('share', 'other').replace('bit', 'gone')}"
    run = run_of(text, {"bit": [0, 1] * 2500, "gone": [None] * 5000})
    assert view(run)["tiles"][0] == ["Settled", "1 of 2", "1 waiting", "warn"]

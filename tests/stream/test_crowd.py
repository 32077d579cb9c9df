"""[privacy] crowd: what readers see, and all that they must not."""

import json
from contextlib import closing
from itertools import product
from unittest.mock import patch

import msgspec
import numpy as np
import prometheus_client
import pytest
from playwright.sync_api import expect

from experiments.fleet import CLIENTS, wait_for
from hushstream.operators.privacy.shuffling import shuffled_epsilon
from hushstream.stream import Results, Run, parse_pipeline
from hushstream.stream.client.envelopes import EnvelopeWriter
from hushstream.stream.collector.backing_up import collected_snapshots, restore_collected
from hushstream.stream.collector.journal import Journal, journal_of
from hushstream.stream.decoding.batch import Batch
from hushstream.stream.decoding.envelopes import Envelope, EnvelopeDecoder
from hushstream.stream.decoding.values import read_columns
from hushstream.stream.engine import wall_clock
from hushstream.stream.errors import HushstreamError, InputError, PipelineError, SnapshotError
from hushstream.stream.files.recording import Entry, write_recording
from hushstream.stream.monitoring.metrics import ResultsCollector
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.pipeline.slicing import groups
from hushstream.stream.state.forgetting import forget_estimator, forget_group, forget_window
from hushstream.stream.web.page import Page
from operator_examples import EXAMPLES, SAVED
from pages import card, opened, saved, tile
from support import assert_adds_up, binomial_margin, hushstream, metric
from workers import reach, step_until

START = 480_000  # In hours.
HOURLY = 'input.time = "t"\ninput.window = "1h"\ninput.grace = "10m"\n'
CROWD = HOURLY + 'privacy.crowd = 100\nprivacy.person = "who"\n'
GROUPED = CROWD + 'input.group_by = ["g"]\ninput.total = true\n'
SHARE = """
operators.report = { type = "privatizer", input = "bit", epsilon = 1.0 }
operators.share = { type = "proportion", input = "report" }
"""
SECOND = """
operators.level = { type = "privatizer", input = "a", range = [-2, 3], epsilon = 1.0 }
operators.average = { type = "mean", input = "level" }
"""
SUMS = ["proportion", "histogram", "long_histogram", "top_terms", "distribution", "crosstab"]
SUMS += ["mean", "mean_in_a_ball", "density"]
one_client = pytest.mark.parametrize("client", CLIENTS[:1])


def pipeline(text):
    return parse_pipeline(f'name = "test"\n{text}', SAVED)


def people(count, hour=0.0, group="a", seed=0):
    """Each is new. Their answers drift, so any sign of their order would show."""
    random = np.random.default_rng([seed, count, round(60 * hour), *group.encode()])
    a = np.sort(random.normal(1, 1, count)).round()
    return {
        "who": [f"{group}/{seed}/{hour}/{n}" for n in range(count)],
        "t": np.full(count, 3600 * (START + hour)),
        "g": [group] * count,
        "a": a,
        "bit": a > 1,
        "pair": random.normal(size=(count, 2)),
    }


def envelopes(own, events):
    """As clients make them."""
    batch = Batch.of(read_columns(own.fields, events))
    writer = EnvelopeWriter(own, own.boundary.exposed, seeded=False)
    learned = Run(own, insecure_seed=1).learn(batch)
    return [one for part in learned for one in writer.write(part.reports, part.events)]


def run_of(text, *crowds, ended=True):
    run = Run(pipeline(text))
    for events in crowds:
        run.update(events)
    if ended:
        run.end()
    return run


def by_group(run, operator="share"):
    entries = (own for own in run.results().results if own.operator == operator and own.window)
    return {own.group_label: own for own in entries if own.window.final}


def outputs(run):
    """All that a reader can get from the run."""
    (status := LiveStatus(run)).finish(run)
    results, view = status.results, json.loads(Page(status).view(None))
    del view["instance"]
    scrape = prometheus_client.generate_latest(ResultsCollector(status))
    return results.to_json(), results.to_csv(), results._repr_html_(), status.plan, scrape, view


def has_numbers(entry):
    return any(own.value is not None for own in entry.estimates.values())


@pytest.mark.parametrize("hides", [False, True])
@pytest.mark.parametrize("example", SUMS)
def test_no_output_depends_on_the_order_batches_or_partitions_of_a_crowd(example, hides):
    text = EXAMPLES[example].replace('"privatizer",', '"privatizer", missing = "hide",', hides)
    own = pipeline(GROUPED + 'input.compare = { g = "a" }\n' + text)
    sizes = {"a": 700, "b": 300, "c": 60, "d": 50}
    sent = [one for g, n in sizes.items() for one in envelopes(own, people(n, group=g))]
    (in_order := Run(own)).receive(sent)
    shuffled, random = Run(own), np.random.default_rng(0)
    for part in np.array_split(random.permutation(len(sent)), 7):
        shuffled.receive([sent[row] for row in part], partition=int(random.integers(3)))
        shuffled = Run.restore(own, shuffled.save())
    in_order.end(), shuffled.end()
    assert outputs(shuffled) == outputs(in_order)
    results = shuffled.results()
    assert [entry.n for entry in results.results] == [1110, 700, 300, 110]
    assert not any(e.anytime or e.changes or e.design_effect > 1 for e in results.results)
    assert Results.from_json(results.to_json()) == results


@pytest.mark.parametrize("keys", ["", "privacy.epsilon = 1\n"])
def test_as_single_events_arrive_only_counts_change_until_the_window_is_final(keys):
    """Two worlds have the same people, with opposite answers and their own noise and questions."""
    text = GROUPED.replace("100", "10") + keys + SHARE + SECOND
    runs = [run_of(text, ended=False) for _ in range(2)]
    for n in range(25):
        for run, answer in zip(runs, (0, 1), strict=True):
            run.update(people(1, group="ab"[n % 2], seed=n) | {"bit": [answer], "a": [answer]})
        assert outputs(runs[0]) == outputs(runs[1])
        entries = runs[0].results().results
        assert [(e.group, e.n, e.status) for e in entries] == [({}, n + 1, "collecting")] * 2
    run.update(people(20, 1.05))
    assert {(e.window.closed, e.status) for e in run.results().results if e.n == 25} == {
        (True, "collecting")
    }
    run.update(people(20, 1.5))
    first = by_group(run)
    assert [entry.n + entry.skipped + entry.not_asked for entry in first.values()] == [25, 13, 12]
    for n, hour in enumerate([0, 1.5, 0, 0.5, 1.6, 0]):
        run.update(people(1, hour, seed=100 + n), partition=n % 3)
        assert by_group(run) == first
    assert run.results().expired == 4


def test_small_groups_are_pooled_and_no_total_gives_the_rest_away():
    large = people(400), people(150, group="b")
    run = run_of(GROUPED + SHARE, *large, people(60, group="c"), people(39, group="d"))
    found = by_group(run)
    assert [(label, own.n, own.skipped) for label, own in found.items()] == [
        *(("", 550, 99), ("a", 400, 0), ("b", 150, 0), ("other", 0, 99))
    ]
    total, a, b = (found[label].estimates["proportion"].value for label in ("", "a", "b"))
    assert 550 * total == pytest.approx(400 * a + 150 * b) or {0, 1} & {a, b}
    assert (found["other"].status, has_numbers(found["other"])) == ("withheld", False)
    # Readers see the groups too, so the total is no safer than the smallest of them.
    epsilons = [*(shuffled_epsilon(1, n, 1e-8) for n in (150, 400, 150)), None]
    assert [own.epsilon_for_readers for own in found.values()] == epsilons
    assert_adds_up(run.results())

    pooled = by_group(run_of(GROUPED + SHARE, *large, people(60, group="c"), people(40, group="d")))
    assert (pooled[""].n, pooled["other"].n, has_numbers(pooled["other"])) == (650, 100, True)
    (alone,) = by_group(run_of(CROWD + SHARE, people(99))).values()
    assert (alone.status, alone.n, has_numbers(alone)) == ("withheld", 0, False)


def test_groups_that_lose_their_place_are_in_no_total(monkeypatch):
    crowds = [people(size, group=f"g{n}") for n, size in enumerate([2] * 2 + [40] * 4)]
    crowds += [people(400, group=f"h{n}") for n in range(4)]
    monkeypatch.setattr(groups, "FEWEST_SPARE", 1)
    run = run_of(GROUPED + "input.max_groups = 2\n" + SHARE, *crowds)
    total, *parts = by_group(run).values()
    assert total.skipped > 0
    assert total.n == sum(part.n for part in parts)
    assert min(part.n for part in parts) >= 100
    assert_adds_up(run.results())


def test_only_whole_envelopes_of_one_mechanism_under_the_limit_are_counted():
    text = CROWD + SHARE + EXAMPLES["histogram"].replace("report", "kind").replace("0.1", "3")
    own = pipeline(text)
    sent = [json.loads(one) for one in envelopes(own, people(102))]
    del sent[0]["limit"], sent[1]["reports"]["kind"]
    sent[2]["reports"]["report"]["value"] = [7]
    older = envelopes(pipeline(text.replace("[1, 2, 3]", "[1, 2]")), people(5))
    (run := Run(own)).receive([*map(json.dumps, sent), *older])
    run.end()
    results = run.results()
    causes = {"outside_limit": 1, "missing": 1, "invalid": 1, "other_settings": 5}
    assert results.skip_causes("share") == causes | {"small_group": 99}
    assert not any(map(has_numbers, results.results))
    assert results.privacy.per == "person"


def test_sampled_envelopes_count_whole_and_only_under_the_same_questions():
    text = CROWD + "privacy.epsilon = 1\n" + SHARE + SECOND
    third = SHARE.replace("report", "third").replace("share", "more")
    (run := Run(pipeline(text + third))).receive(envelopes(pipeline(text), people(500)))
    run.receive(envelopes(run.pipeline, people(120, seed=1)))
    run.end()
    entry = run.results().of("share")
    assert entry.n < 100 < entry.n + entry.not_asked == 120
    assert entry.epsilon_for_readers == shuffled_epsilon(1, 120, 1e-8)
    assert run.results().skip_causes("share") == {"outside_limit": 500}


def test_envelopes_that_were_not_asked_join_no_crowd_in_which_everyone_is():
    sampling = pipeline(HOURLY + 'privacy.person = "who"\nprivacy.epsilon = 1\n' + SHARE + SECOND)
    (run := Run(pipeline(CROWD + SHARE))).receive(envelopes(sampling, people(150)))
    run.end()
    assert not any(map(has_numbers, run.results().results))
    assert run.results().skip_causes("share")["outside_limit"] > 50


def test_raw_events_count_once_for_each_person_and_only_with_every_answer():
    lacking = people(5, seed=1) | {"a": [None] * 5}
    run = run_of(CROWD + SHARE + SECOND, people(100), people(100), lacking)
    results = run.results()
    assert (results.of("share").n, results.over_limit) == (100, 100)
    assert results.skip_causes("share") == {"missing": 5}
    with pytest.raises(InputError, match=r"set \[privacy\] person"):
        run_of(HOURLY + "privacy.crowd = 100\n" + SHARE, people(100))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("privacy.crowd = 100" + SHARE, "window and grace"),
        (CROWD.replace('input.grace = "10m"', "") + SHARE, "window and grace"),
        (CROWD.replace("10m", "1h") + "input.keep_windows = 2" + SHARE, "keep_windows = 3"),
        (CROWD + 'operators.share = { type = "proportion", input = "bit" }', "a privatizer"),
        (CROWD + EXAMPLES["quantile"], "the plan of 'location'"),
        (CROWD + EXAMPLES["gradient"], "the plan of 'fit'"),
        (CROWD + EXAMPLES["private_target"], "exposed field 'a'"),
        (CROWD + SHARE.replace("1.0", '1.0, missing = "show"'), 'missing = "show"'),
        (CROWD + "privacy.reports = 2" + SHARE, "reports = 1"),
        (HOURLY + 'privacy = { crowd = 9, reports = "unlimited" }' + SHARE, "reports = 1"),
        (CROWD + 'privacy.period = "30m"' + SHARE, "holds whole windows"),
        (CROWD + 'privacy.period = "90m"' + SHARE, "holds whole windows"),
        (CROWD + 'input.unit = "home"' + SHARE, "a cohort"),
        (GROUPED + "input.min_group_size = 5" + SHARE, "min_group_size"),
        (CROWD + 'kafka = { topic = "a", reports_topic = "b" }' + SHARE, "reports_topic"),
        (CROWD.replace("100", "1000") + "privacy.delta = 1e-3" + SHARE, "below 1 / crowd"),
        ("privacy.delta = 1e-9" + SHARE, "needs `crowd`"),
    ],
)
def test_what_would_show_more_is_refused_with_the_reason(text, reason):
    with pytest.raises(PipelineError, match=reason):
        pipeline(text)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("privacy.crowd = 100\n", ""),
        ("", "privacy.crowd = 100\n"),
        ("privacy.crowd = 100\n", "privacy.crowd = 200\n"),
        ("privacy.crowd = 100\n", "privacy.crowd = 100\ninput.max_groups = 1\n"),
        ("privacy.crowd = 100\n", f"privacy.crowd = 100\n{SECOND}"),
    ],
)
def test_an_edit_that_would_divide_the_crowds_anew_keeps_none_of_them(before, after):
    text = GROUPED.replace("privacy.crowd = 100\n", "") + SHARE
    snapshot = run_of(text + before, people(300), people(150, group="b")).save()
    with pytest.raises(SnapshotError, match="--reset share"):
        Run.restore(pipeline(text + after), snapshot)
    (run := Run.restore(pipeline(text + after), snapshot, reset=["share"])).end()
    assert not any(map(has_numbers, run.results().results))


def test_a_final_window_stays_as_it_was_after_an_end_a_restart_and_a_longer_grace():
    run = run_of(CROWD + SHARE, people(150))
    first = by_group(run)
    again = Run.restore(pipeline(CROWD.replace("10m", "5h") + SHARE), run.save())
    for own in run, again:
        for partition in range(2):
            own.update(people(1, seed=1 + partition), partition=partition)
        assert by_group(own) == first


def test_a_partition_that_is_fed_after_another_joins_the_windows_that_nobody_has_read():
    unread, read = (Run(pipeline(CROWD + SHARE)) for _ in range(2))
    for partition in range(2):
        for run, hour in product([unread, read], range(3)):
            run.update(people(150, hour + 0.5, seed=partition), partition=partition)
        read.results()
    assert [own.n for own in unread.results().results] == [300, 300, 300]
    assert [own.n for own in read.results().results] == [150, 150, 300]


@pytest.mark.parametrize("option", [None, "--html", "--checkpoint"])
def test_a_recording_of_one_partition_after_another_has_whole_crowds(option, tmp_path):
    entries = (
        Entry.of(partition, 150 * hour + n, 0, msgspec.json.encode(event))
        for partition, hour, n in product(range(2), range(3), range(150))
        for event in [{"who": f"{partition}/{n}", "t": 3600 * (START + hour + 0.5), "bit": 1}]
    )
    with (recording := tmp_path / "recording").open("wb") as file:
        write_recording(file, "topic", entries)
    (path := tmp_path / "p.toml").write_text(f'name = "test"\n{CROWD}{SHARE}')
    options = (option, tmp_path / "out") if option else ()
    with patch("hushstream.stream.monitoring.status.LiveStatus.due", lambda _: True):
        done = hushstream("replay", path, recording, "--json", "--batch-size", 50, *options)
    first, second, last = Results.from_json(done.stdout).results
    assert (first.n, second.n, last.n, has_numbers(second)) == (300, 300, 300, True)


def test_a_nearly_empty_partition_holds_no_window_back_from_a_checkpoint(tmp_path):
    entries = (
        Entry.of(partition, n, 0, msgspec.json.encode(event))
        for n, (partition, hour) in enumerate([*((0, n // 150) for n in range(450)), (1, 2)])
        for event in [{"who": n, "t": 3600 * (START + hour + 0.5), "bit": 1}]
    )
    with (recording := tmp_path / "recording").open("wb") as file:
        write_recording(file, "topic", entries)
    (path := tmp_path / "p.toml").write_text(f'name = "test"\n{CROWD}{SHARE}')
    done = hushstream("replay", path, recording, "--json", "--checkpoint", tmp_path / "saved")
    assert [*map(has_numbers, Results.from_json(done.stdout).results)] == [True, True, False]


def test_a_pause_ends_no_window_for_a_partition_that_is_only_behind():
    run = run_of(CROWD + SHARE, *(people(150, hour + 0.5) for hour in range(3)), ended=False)
    for seed in 1, 2:
        run.update(people(50, 0.5, seed=seed), partition=1)
        run.pause()
    assert run.results().results[0].n == 250


def test_a_reset_that_ends_a_crowd_shows_no_label_that_it_hid():
    snapshot = run_of(GROUPED + SHARE, people(150), people(1, group="CANARY")).save()
    edited = (GROUPED + SHARE).replace("privacy.crowd = 100", "").replace('input.grace = "10m"', "")
    run = Run.restore(pipeline(edited), snapshot, reset=["share"])
    assert "CANARY" not in run.results().to_json()


def test_an_only_estimator_that_is_renamed_shows_no_window_that_had_begun():
    snapshot = run_of(CROWD + SHARE, people(150), ended=False).save()
    renamed = pipeline(CROWD + SHARE.replace("operators.share", "operators.other"))
    (run := Run.restore(renamed, snapshot, reset=["share"])).update(people(150, seed=1))
    run.end()
    assert not any(map(has_numbers, run.results().results))


def test_an_estimator_that_lacks_part_of_a_window_shows_none_of_it():
    added = 'operators.added = { type = "proportion", input = "report" }'
    early = run_of(GROUPED + SHARE, people(1), ended=False)
    run = Run.restore(pipeline(GROUPED + SHARE + added), early.save())
    for events in people(200, seed=1), people(200, group="b"), people(200, 1):
        run.update(events)
    run.end()
    entries = [own for own in run.results().results if own.operator == "added"]
    assert [*map(has_numbers, entries)] == [False] * 3 + [True] * 2
    assert entries[0].skipped_by_cause == {"started_late": 401}
    assert has_numbers(run.results().results[0])
    forget_estimator(run, "share")
    assert not any(has_numbers(own) for own in run.results().results if own.operator == "share")


def test_nothing_can_be_taken_out_of_a_crowd():
    run = run_of(GROUPED + "input.keep_windows = 3\n" + SHARE, people(300), ended=False)
    run.update(people(1, seed=1), partition=1)
    run.end()
    assert by_group(run)[""].n == 301
    with pytest.raises(HushstreamError, match="forget the whole window"):
        forget_group(run, ("a",))
    run.partitions[1].drop_window(START)  # As when its own clock is far ahead.
    (entry,) = by_group(Run.restore(run.pipeline, run.save())).values()
    assert (entry.status, entry.warnings) == ("withheld", ("changed_crowd",))
    assert not has_numbers(entry)
    forget_window(run, START)
    run.update(people(300, seed=2))
    assert not any(map(has_numbers, run.results().results))


def test_a_window_in_which_people_may_have_counted_twice_is_withheld(monkeypatch):
    early = run_of(CROWD + SHARE, people(60), ended=False)
    monkeypatch.setenv("HUSHSTREAM_PERSON_SECRET", "another secret, which is long enough")
    run = Run.restore(early.pipeline, early.save(), reset=["privacy.person"])
    run.update(people(60)), run.update(people(100, seed=1)), run.end()
    assert run.results().of("share").warnings == ("changed_crowd",)


def test_people_who_were_forgotten_are_not_shown_again_in_that_period(monkeypatch):
    early = run_of(CROWD + 'privacy.period = "1d"' + SHARE, people(100), ended=False)
    monkeypatch.setenv("HUSHSTREAM_PERSON_SECRET", "another secret, which is long enough")
    run = Run.restore(early.pipeline, early.save(), reset=["privacy.person"])
    run.update(people(100, hour=2)), run.update(people(200, hour=24)), run.end()
    assert [has_numbers(own) for own in run.results().results] == [False, False, True]


@pytest.mark.slow
def test_one_look_intervals_and_comparisons_cover_95_times_in_100():
    runs, size, random = 400, 300, np.random.default_rng(0)
    text = CROWD + f'input.keep_windows = {runs}\ninput.group_by = ["g"]\ninput.compare.g = "a"\n'
    text += """
        operators.hidden = { type = "privatizer", input = "maybe", epsilon = 3.0, missing = "hide" }
        operators.among = { type = "proportion", input = "hidden" }
        operators.kind = { type = "privatizer", input = "a", categories = [0, 1], epsilon = 2.0 }
        operators.kinds = { type = "histogram", input = "kind" }
        operators.bin = { type = "bins", input = "a", edges = [0.5, 1.5] }
        operators.binned = { type = "privatizer", input = "bin", epsilon = 2.0 }
        operators.spread = { type = "distribution", input = "binned" }
    """
    run, count = Run(pipeline(text + SHARE + SECOND), insecure_seed=0), 2 * size * runs
    a, hours = random.choice(3, count, p=[0.5, 0.3, 0.2]), np.arange(count) // (2 * size)
    events = {"who": np.arange(count), "t": 3600 * (START + hours), "g": ["a", "b"] * (count // 2)}
    maybe = np.where(random.random(count) < 0.8, a == 1, np.nan)
    run.update(events | {"a": a, "bit": a == 1, "maybe": maybe}), run.end()
    results = run.results()
    truths = {"share": 0.3, "among": 0.3, "kinds": 0.5, "spread": 0.8, "average": 0.7}
    for operator, truth in truths.items():
        entries = [own for own in results.results if own.operator == operator]
        found = [[*own.estimates.values()][-(operator == "spread")] for own in entries]
        coverage = np.mean([own.lower <= truth <= own.upper for own in found])
        assert abs(coverage - 0.95) < binomial_margin(0.95, 2 * runs), operator
        assert np.mean([own.width / own.stderr / 2 for own in found]) < 2.05
        if len(entries[0].estimates) == 1:
            gaps = [d for own in entries for d in (own.differences or {}).values()]
            coverage = np.mean([own.lower <= 0 <= own.upper for own in gaps])
            assert abs(coverage - 0.95) < binomial_margin(0.95, runs), operator


@pytest.mark.parametrize("example", ["mean", "mean_in_a_ball", "density"])
def test_sums_in_integers_give_what_floats_do(example):
    own = pipeline(CROWD + EXAMPLES[example])
    plain = pipeline(HOURLY + "input.independent = true\n" + EXAMPLES[example])
    sent, found = envelopes(own, people(500)), []
    for run in Run(own), Run(plain):
        run.receive(sent), run.end()
        found.append([(e.value, e.stderr) for e in run.results().results[0].estimates.values()])
    exact, floating = np.transpose(found, (0, 2, 1))
    assert exact[0] == pytest.approx(floating[0], abs=1e-7)
    assert exact[1] == pytest.approx(floating[1], rel=1e-4)


def test_every_statement_has_a_line_for_the_operator_and_one_for_readers(tmp_path):
    run = run_of(CROWD + SHARE, people(1000), people(50, 1.1), people(50, 2.05), ended=False)
    results, (*_, scrape, view) = run.results(), outputs(run)
    worst, own = (shuffled_epsilon(1, n, 1e-8) for n in (100, 1000))
    assert results.summary_lines()[1:3] == [
        "against the operator, if clients add the noise: epsilon 1 per person in 1h",
        f"against readers: epsilon at most {worst}, at delta 1e-08",
    ]
    assert view["promises"] == [results.privacy.promise, results.privacy.promise_to_readers]
    assert metric(scrape.decode(), "privacy_epsilon_for_readers", crowd="100") == [worst]
    assert metric(scrape.decode(), "epsilon_for_readers", window="closed") == [own]
    assert results.of("share").epsilon_for_readers == own
    (path := tmp_path / "pipeline.toml").write_text(f'name = "test"\n{CROWD}{SHARE}')
    said = " ".join(hushstream("check", path).stdout.split())
    assert all(promise in said for promise in view["promises"])
    run.void_privacy()
    assert "void" in run.results().privacy.promise_to_readers


def test_check_forecasts_for_a_number_of_people(tmp_path):
    text = f"{CROWD}privacy.epsilon = 4\n{SHARE}{SECOND}".replace("1.0", "4.0")
    (path := tmp_path / "pipeline.toml").write_text(f'name = "test"\n{text}')

    def check(*options):
        return " ".join(hushstream("check", path, *options).stdout.split())

    said = check("--people", 100_000)
    assert f"share 50,000 share ±{1.96 / (2 * np.tanh(2)) / 50_000**0.5:.3g}" in said
    assert "Against the operator, epsilon is 4 for each person" in said
    assert f"Against readers, it is {shuffled_epsilon(4, 100_000, 1e-8)}" in said
    assert "may cost epsilon 7.38" in said
    assert "may cost epsilon 4." in check("--people", 100_000, "--epsilon-for-readers", 0.151)
    assert "Readers see nothing" in check("--people", 99)
    assert "epsilon average level" not in said
    assert "epsilon average level" in check("--average-level")


@pytest.mark.slow
def test_the_page_shows_the_last_final_window_and_both_promises(browser, tmp_path):
    run = run_of(GROUPED + SHARE, people(1000), people(900, 1.05), ended=False)
    run.update(people(900, 1.5))
    with opened(browser, saved(run, tmp_path)) as page:
        expect(tile(page, "Privacy from the operator")).to_contain_text("ε = 1")
        expect(tile(page, "Privacy from readers")).to_contain_text("crowds of 100")
        expect(page.locator("#promises p")).to_have_count(2)
        expect(card(page, "share")).to_contain_text(
            f"{shuffled_epsilon(1, 1000, 1e-8)} against readers"
        )
        page.locator("#windows select").select_option(index=0)
        expect(card(page, "share").locator(".pill")).to_have_text("collecting")
        expect(card(page, "share").locator(".headline")).to_be_hidden()


def test_a_collector_that_has_lost_reports_shows_no_window_a_second_time(tmp_path):
    own, path = pipeline(CROWD + SHARE), tmp_path / "state"

    def collected(*crowds):
        """The first window's entry, from a collector that then dies."""
        journal, decoder = Journal(path, Run(own), ()), EnvelopeDecoder(own)
        for events in crowds:
            sent = [msgspec.json.decode(one, type=Envelope) for one in envelopes(own, events)]
            journal.write(sent, decoder.read(sent))
        wait_for(journal.status.due, "a refresh")
        journal.tend(), journal._file.close()
        return journal.status.results.results[0]

    collected(people(150))
    backup = collected_snapshots(path, own)
    first = collected(people(1, seed=1), people(150, 1.5))
    assert (first.n, has_numbers(first)) == (151, True)
    journal_of(path).unlink()
    assert collected(people(150, 1.6)) == first
    restore_collected(path, own, backup, may_replace=True)
    again = collected(people(150, 1.7))
    assert (again.n, again.warnings, has_numbers(again)) == (150, ("changed_crowd",), False)


class Service:
    """A crowd on a topic of envelopes."""

    def __init__(self, topic, start):
        self.topic, self._start, self.sent = topic, start, 0
        self.backup, self.out = topic.folder / "backup", f"{topic.name}.out"
        self.edit("crowd = 100")

    def edit(self, keys):
        keys = f'windows_topic = "{self.out}"\n[privacy]\n{keys}\n[input]\n'
        keys += HOURLY.replace("input.", "")
        self.path = self.topic.pipeline(keys, "none")
        self.path.write_text(f"{self.path.read_text()}[operators]{SHARE.replace('operators.', '')}")

    def send(self, count, hour):
        self.topic.send(envelopes(pipeline(CROWD + SHARE), people(count, hour, seed=self.sent)))
        self.sent += count

    def finals(self, count, events=None, **options):
        """The entries of the final windows, once there are so many."""

        def found():
            return [own for own in worker.status.results.results if own.window and own.window.final]

        with closing(self._start(self.path, seed=None, privatized=True, **options)) as worker:
            reach(self.sent if events is None else events, worker)
            step_until(lambda: len(found()) >= count, worker)
            worker.commit(is_last=True)
            return found()

    def lose_state(self):
        with self.topic.admin() as admin:
            admin.delete_topics([self.topic.state])
            wait_for(lambda: self.topic.state not in admin.list_topics(), "the deletion")


@pytest.fixture
def service(topic, start, monkeypatch):
    monkeypatch.setattr(wall_clock, "IDLE_SECONDS", 0.5)
    return Service(topic, start)


@pytest.mark.slow
@one_client
def test_a_restored_or_lost_state_shows_no_window_a_second_time(service):
    service.send(150, 0), service.send(150, 1.5)
    (first,) = service.finals(1)
    hushstream("backup", service.path, service.backup)
    service.send(150, 2.5)
    assert [*map(has_numbers, shown := service.finals(2))] == [True, True]

    hushstream("restore", service.path, service.backup, "--replace")
    service.send(150, 3.5)
    kept, again, new = service.finals(3)
    assert (kept, again.warnings, has_numbers(again)) == (first, ("changed_crowd",), False)
    assert (new.n, has_numbers(new)) == (150, True)

    service.lose_state()
    service.send(150, 4.5)
    assert [*map(has_numbers, last := service.finals(4))] == [False, False, False, True]
    written = [json.loads(record.value) for record in service.topic.read(service.out)]
    assert written == json.loads(msgspec.json.encode([*shown, new, last[-1]]))


@pytest.mark.slow
@one_client
def test_events_that_were_shown_without_a_crowd_never_join_one(service):
    service.edit("")
    service.send(150, 0)
    service.finals(0)
    service.edit("crowd = 100")
    service.send(120, 0), service.send(150, 1.5)
    service.lose_state()
    (entry,) = service.finals(1, events=270)
    assert (entry.n, has_numbers(entry)) == (120, True)

"""The Python client keeps the limit for each person, and the results say what was kept."""

import json
import re
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial
from uuid import UUID

import numpy as np
import pytest

from experiments import people
from hushstream.stream import InputError, PipelineError, Run, parse_pipeline
from hushstream.stream.client import Budget, Client
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.web.server import listening
from support import binomial_margin, get, hushstream, metric

DAY = 86_400
MONDAY = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
WEEKLY = 'privacy.period = "1w"'
YES = {"answer": True}


def text(keys="", privatizer="", estimator="proportion", epsilon=1):
    return f"""
        name = "p"
        {keys}
        [operators.report]
        type = "privatizer"
        input = "answer"
        epsilon = {epsilon}
        {privatizer}
        [operators.fit]
        type = "{estimator}"
        input = "report"
    """


def survey(*keys, **more):
    return parse_pipeline(text(*keys, **more))


def received(pipeline, envelopes):
    (run := Run(pipeline)).receive([*filter(None, envelopes)])
    return run


@pytest.fixture
def on_day(monkeypatch):
    """Sets the clock, in days from a Monday's start."""
    return lambda days: monkeypatch.setattr(time, "time", lambda: MONDAY + days * DAY)


def sent_on(days, on_day, client, ledger):
    """The days on which an event was reported. The ledger is stored and read each time."""
    sent = []
    for day in days:
        on_day(day)
        own = json.loads(json.dumps(ledger))
        sent += [day] * bool(client.report(YES, own))
        ledger.update(own)
    return sent


def test_fifty_events_of_one_person_give_one_report_and_move_the_estimate_as_one():
    client, ledger = Client(pipeline := survey()), {}
    sent = [client.report(YES, ledger) for _ in range(50)]
    assert [*map(bool, sent)] == [True] + [False] * 49
    results = received(pipeline, sent).results()
    assert (results.of("fit").n, results.privacy.per) == (1, "person")
    assert (results.privacy.epsilon_per_person, results.privacy.period) == (1, None)


def test_without_a_ledger_the_error_names_both_remedies():
    with pytest.raises(TypeError, match=r'ledger.*reports = "unlimited"'):
        Client(survey()).report(YES)
    client = Client(pipeline := survey('privacy.reports = "unlimited"'))
    privacy = received(pipeline, [client.report(YES), client.report(YES)]).results().privacy
    assert (privacy.per, privacy.epsilon_per_person, privacy.outside_limit) == ("event", None, 2)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (WEEKLY, [0.5, 7, 14.5, -1]),
        ('input.window = "1w"', [0.5, 7, 14.5, -1]),
        (f"{WEEKLY}\nprivacy.reports = 2", [0.5, 1, 7, 14.5, -1, 8]),
        (f'{WEEKLY}\ninput.timezone = "Asia/Tokyo"', [0.5, 6.9, 14.5, -1]),
        ('input.window = "1d"\nprivacy.period = "1w"', [0.5, 7, 14.5, -1]),
    ],
)
def test_periods_are_aligned_and_setting_the_clock_back_frees_none(keys, expected, on_day):
    days = [0.5, 1, 6.9, 7, 14.5, 0.7, -1, 8, 9]
    assert sent_on(days, on_day, Client(survey(keys)), {}) == expected


def test_a_ledger_stays_small_and_periods_that_it_has_dropped_stay_spent(on_day):
    client, ledger = Client(survey('privacy.period = "1d"')), {}
    assert len(sent_on(range(100), on_day, client, ledger)) == 100
    assert len(json.dumps(ledger)) < 1000
    assert sent_on([*range(100), 100], on_day, client, ledger) == [100]


def test_one_wrong_clock_far_ahead_does_not_silence_a_person(on_day):
    assert sent_on([0, 9000, 7, 14], on_day, Client(survey(WEEKLY)), {}) == [0, 9000, 7, 14]


def test_silence_does_not_show_who_changed_their_answer():
    client = Client(survey(), budget=Budget(epsilon=2))
    for answers in [True] * 3, [True, False, True]:
        ledger = {}
        assert [bool(client.report({"answer": a}, ledger)) for a in answers] == [True, True, False]


def test_memoize_is_refused_with_its_replacement():
    with pytest.raises(PipelineError, match=r"report.memoize.*Delete the key.*`period`"):
        survey("", "memoize = true")


@pytest.mark.parametrize(
    "old",
    [
        {"hushstream_budget": 1, "sent": [], "cohort": 3, "secret": "ab" * 32},
        {"hushstream_budget": 1, "sent": [1.5], "secret": "ab" * 32, "paid": ["cd" * 12]},
    ],
)
def test_a_ledger_that_was_memoized_has_spent_its_report_and_loses_its_secret(old):
    assert Client(survey()).report(YES, dict(old)) is None
    assert Client(survey(WEEKLY)).report(YES, old)
    assert not {"secret", "paid"} & old.keys()
    assert Client(survey()).report(YES, old) is None


def test_a_budget_replaces_the_usual_limit_and_only_tightens_a_stated_one(on_day):
    days, twice_a_day = [0, 0.1, 0.2, 2, 7], Budget(2, timedelta(days=1))
    assert sent_on(days, on_day, Client(survey(), budget=twice_a_day), {}) == [0, 0.1, 2, 7]
    assert sent_on(days, on_day, Client(survey(WEEKLY), budget=twice_a_day), {}) == [0, 7]
    assert sent_on(days, on_day, Client(survey(WEEKLY), budget=Budget(1)), {}) == [0]
    sent = Client(survey(), budget=twice_a_day).report(YES, {})
    assert received(survey(), [sent]).results().privacy.per == "event"


def test_a_budget_below_the_cost_of_an_envelope_is_refused():
    with pytest.raises(ValueError, match="below the 1 that one envelope costs"):
        Client(survey(), budget=Budget(epsilon=0.5))


def test_what_where_drops_is_neither_sent_nor_charged_and_its_field_stays_at_home():
    pipeline, ledger = survey('input.where = { kind = "buy" }'), {}
    report = partial(Client(pipeline).report, ledger=ledger)
    assert (report({"kind": "view"}), report({"kind": None}), ledger) == (None, None, {})
    assert "buy" not in (sent := report(YES | {"kind": "buy"}))
    assert received(pipeline, [sent]).results().of("fit").n == 1


def test_an_edit_of_where_loses_no_envelope_in_silence():
    def where(*kinds):
        return survey(f"input.where.kind = {[*kinds]}")

    def after(edited, *expose):
        sent = Client(where("a", "b"), expose=expose).report(YES | {"kind": "a"}, {})
        results = received(edited, [sent]).results()
        return results.of("fit").n, results.filtered, results.of("fit").skipped_by_cause

    assert after(where("b", "a")) == after(where("a", "c"), "kind") == (1, 0, {})
    assert after(where("b"), "kind") == (0, 1, {})
    assert after(where("a", "c")) == (0, 0, {"other_settings": 1})


@pytest.mark.parametrize("named", [True, False])
def test_an_envelope_shows_only_the_window_of_its_time(named, on_day):
    on_day(2.7)
    pipeline = survey('input.window = "1d"' + '\ninput.time = "at"' * named)
    sent = Client(pipeline, expose=["at"] * named).report(YES | {"at": time.time()}, {})
    shown = json.loads(sent).get("exposed", {}).get("at") or json.loads(sent)["timestamp"]
    assert shown == ("2026-03-04T00:00:00+00:00" if named else 1000 * (MONDAY + 2 * DAY))
    assert received(pipeline, [sent]).results().results[0].window.start.startswith("2026-03-04")


def test_every_envelope_has_an_id_by_which_it_counts_once():
    sent = [Client(survey()).report(YES, {}) for _ in range(2)]
    results = received(survey(), sent * 3).results()
    assert (results.events, results.repeats) == (2, 4)


def test_a_client_needs_the_fields_of_its_groups():
    with pytest.raises(PipelineError, match="group_by needs 'site'"):
        Client(pipeline := survey('input.group_by = ["site"]'))
    with pytest.raises(InputError, match="no 'site'"):
        Client(pipeline, expose="site").report(YES, {})


@pytest.mark.parametrize(
    ("privatizer", "event", "words"),
    [
        ("", {"answer": "CANARY"}, "'answer' is not yes or no"),
        ("default = false", {"answer": "CANARY"}, "'answer' is not yes or no"),
        ("", {}, 'set missing = "hide"'),
        ("", {"answer": " "}, 'set missing = "hide"'),
        ("default = false", {"anwser": "CANARY"}, "'anwser', which looks like 'answer'"),
        ('missing = "hide"', {"Answer": "CANARY"}, "'Answer', which looks like 'answer'"),
        ('missing = "hide"', YES | {"answers": 3}, "'answers', which looks like"),
    ],
)
def test_an_event_that_would_be_reported_wrongly_is_an_error_and_costs_nothing(
    privatizer, event, words
):
    with pytest.raises(InputError, match=words) as error:
        Client(survey("", privatizer)).report(event, ledger := {})
    assert ("CANARY" in str(error.value), ledger) == (False, {})


def test_only_show_lets_an_envelope_show_that_a_value_was_missing():
    def shape(privatizer, answer):
        sent = json.loads(Client(survey("", privatizer)).report({"answer": answer}, {}))
        return [len(report["value"]) for report in sent["reports"].values()]

    assert shape('missing = "hide"', None) == shape('missing = "hide"', True) != []
    assert shape('missing = "show"', None) == []


def at_end(summary):
    summarise = f'privacy.summarise.answer = "{summary}"' if summary else ""
    return f'input.window = "1w"\nprivacy.send = "at_end"\n{summarise}'


def summed_up(client, answers, on_day):
    ledger = {}
    for day, answer in enumerate(answers):
        on_day(day)
        assert client.report({"answer": answer}, ledger) is client.due(ledger) is None
        ledger = json.loads(json.dumps(ledger))
    on_day(8)
    sent = client.due(ledger)
    assert (client.due(ledger), "held" in ledger["limits"]["p"]) == (None, False)
    return sent


@pytest.mark.parametrize(
    ("summary", "expected"), [("max", 5), ("min", 1), ("sum", 9), ("mean", 3), ("last", 3)]
)
def test_at_end_sends_one_summary_in_the_window_of_its_events(summary, expected, on_day):
    edges = [0.5, 2, 4, 6, 8]
    pipeline = parse_pipeline(f"""
        name = "p"
        {at_end(summary)}
        [operators]
        bin = {{ type = "bins", input = "answer", edges = {edges} }}
        report = {{ type = "privatizer", input = "bin", epsilon = 20, missing = "show" }}
        fit = {{ type = "distribution", input = "report" }}
    """)
    sent = summed_up(Client(pipeline), [1, None, "5", 3, None], on_day)
    assert json.loads(sent)["reports"]["report"]["value"] == [np.searchsorted(edges, expected)]
    (result,) = received(pipeline, [sent]).results().results
    assert (result.n, result.window.start[:10]) == (1, "2026-03-02")


def test_values_that_were_held_under_an_earlier_setting_are_dropped():
    Client(survey(at_end("max"))).report(YES, ledger := {})
    assert "held" in ledger["limits"]["p"]
    assert Client(survey(WEEKLY)).report(YES, ledger)
    assert "held" not in ledger["limits"]["p"]


def test_a_period_that_is_already_over_waits_for_its_other_events(on_day):
    pipeline, ledger = survey(f'input.time = "at"\n{at_end("max")}', epsilon=20), {}
    client = Client(pipeline, expose=["at"])
    on_day(30)
    for answer in False, True:
        assert client.report({"answer": answer, "at": MONDAY}, ledger) is client.due(ledger) is None
    on_day(32)
    assert json.loads(client.due(ledger))["reports"]["report"]["value"] == [1]


def test_one_ledger_serves_two_pipelines(on_day):
    weekly, ledger = Client(survey(at_end("max"))), {}
    other = Client(parse_pipeline(text().replace('"p"', '"other"')))
    sent_on([1], on_day, weekly, ledger)
    assert sent_on([2, 3], on_day, other, ledger) == [2]
    on_day(9)
    assert weekly.due(ledger)


def test_a_small_group_of_limited_envelopes_is_counted_by_the_limit(on_day):
    keys = f'{WEEKLY}\ninput.group_by = ["team"]\ninput.min_group_size = 10'
    client, ledger, sent = Client(survey(f'{keys}\ninput.window = "1w"'), expose="team"), {}, []
    for week in range(12):
        on_day(7 * week)
        sent.append(client.report(YES | {"team": "CANARY"}, ledger))
    assert "CANARY" not in received(survey(keys), sent).results().to_json()


def privatized(folder, keys, rows, *options):
    (folder / "p.toml").write_text(text(keys))
    done = hushstream("privatize", folder / "p.toml", "-", *options, stdin=rows)
    return done.stdout.splitlines()


@pytest.mark.parametrize(("keys", "per"), [("", "person"), ('input.unit = "user"', "event")])
def test_privatize_takes_rows_for_people_unless_a_unit_says_otherwise(keys, per, tmp_path):
    sent = privatized(tmp_path, keys, "user,answer\n" + "ada,1\n" * 5)
    results = received(survey(keys), sent * 2).results()
    assert (results.privacy.per, results.events, results.repeats) == (per, 5, 5)


def test_privatize_gives_a_person_one_cohort_in_every_run(tmp_path):
    keys = 'input.time = "at"\nprivacy = { person = "user", period = "1d" }'
    days = ("".join(f"u{n},{MONDAY + day * DAY},1\n" for n in range(20)) for day in range(2))
    runs = (privatized(tmp_path, keys, f"user,at,answer\n{rows}") for rows in days)
    first, second = ([json.loads(line)["cohort"] for line in run] for run in runs)
    assert first == second != first[:1] * 20


def test_a_uuid_names_a_person():
    run = Run(survey('privacy.person = "user"'))
    run.update({"user": [UUID(int=1), UUID(int=2), str(UUID(int=1))], "answer": [1] * 3})
    assert (run.results().of("fit").n, run.results().over_limit) == (2, 1)


def test_a_table_of_groups_says_how_many_answered(tmp_path):
    (path := tmp_path / "p.toml").write_text(
        text('input.group_by = ["g"]', 'missing = "hide"', epsilon=20)
    )
    said = hushstream("replay", path, "-", stdin="g,answer\n" + "a,1\na,\na,\na,\n" * 500).stdout
    assert re.search(r"events +answered.*\na +2,000 +0.2500 ", said, re.S)


def test_at_end_draws_each_event_equally_often(on_day):
    client = Client(survey(at_end(None), "categories = [0, 1, 2]", "histogram", 20))
    sent = (summed_up(client, [0, 1, 2], on_day) for _ in range(600))
    drawn = Counter(json.loads(own)["reports"]["report"]["value"][0] for own in sent)
    assert all(abs(drawn[n] / 600 - 1 / 3) < 1.5 * binomial_margin(1 / 3, 600) for n in range(3))


def test_at_end_sends_each_period_once_at_a_random_time_after_it(on_day):
    client, ledgers = Client(survey(at_end("max"))), [{} for _ in range(100)]

    def due_on(day):
        on_day(day)
        return sum(len([*iter(partial(client.due, own), None)]) for own in ledgers)

    for ledger in ledgers:
        assert sent_on([1], on_day, client, ledger) == []
    assert (due_on(6.99), 20 < (early := due_on(7.5)) < 80, due_on(8)) == (0, True, 100 - early)
    sent_on([2, 9, 16], on_day, client, ledgers[0])
    assert due_on(60) == 2


@pytest.mark.slow
def test_at_end_finds_the_share_of_people_where_heavy_users_differ_and_many_do_not_answer():
    runs, summaries = 300, partial(people.by_summaries, people.HIDE)
    found = np.array([people.one_run(summaries, 5000, seed) for seed in range(runs)])
    assert abs(found[:, 2].mean() - 0.95) < binomial_margin(0.95, runs)
    value, stderr, *_ = people.one_run(people.by_clients, 5000, 0)
    assert abs(value - people.TRUTH) < 3.3 * stderr
    assert stderr == pytest.approx(found[:, 1].mean(), abs=3.3 * found[:, 1].std())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('privacy.send = "at_end"', "needs `period`"),
        (f"{at_end(None)}\nprivacy.reports = 2", "must be 1"),
        (at_end("sum"), "it can have: max, min, last"),
        (f'{at_end(None)}\nprivacy.summarise.anwser = "max"', "did you mean 'answer'"),
        ('privacy.summarise.answer = "max"', 'needs send = "at_end"'),
        (f'{WEEKLY}\nprivacy.reports = "unlimited"', "has no use"),
        ('privacy.period = "weekly"', 'must be like "30s"'),
        ("privacy.reports = 0", "privacy.reports"),
        ('privacy.reports = "all"', "unlimited"),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(keys, words):
    with pytest.raises(PipelineError, match=words):
        survey(keys)


def test_the_results_the_page_and_the_metrics_state_the_promise_and_the_estimand():
    pipeline = survey(f"{WEEKLY}\nprivacy.reports = 2")
    run = received(pipeline, [Client(pipeline).report(YES, {}) for _ in range(30)])
    run = Run.restore(pipeline, run.save())
    with listening("127.0.0.1", 0, LiveStatus(run)) as url:
        shown = [get(f"{url}/{route}") for route in ("metrics", "results", "view?whole")]
    for own in shown:
        assert "All that a person sends in one week is protected by epsilon 2." in own
        assert "s first 2 events of the week" in own
    assert metric(shown[0], "privacy_epsilon_per_person", period="1w") == [2]


@pytest.mark.parametrize(
    "other", ["old client", "other limit", "other epsilon", "raw event", "edited file"]
)
def test_one_event_that_was_not_under_the_limit_ends_the_claim_for_a_person(other):
    pipeline, daily = survey(WEEKLY), survey('privacy.period = "1d"')
    run = received(pipeline, [sent := Client(pipeline).report(YES, {})])
    assert run.results().privacy.per == "person"
    if other == "old client":
        run.receive([json.dumps({key: json.loads(sent)[key] for key in ("hushstream", "reports")})])
    elif other == "other limit":
        run.receive([Client(daily).report(YES, {})])
    elif other == "other epsilon":
        run.receive([Client(survey(WEEKLY, epsilon=8)).report(YES, {})])
    elif other == "raw event":
        run.update({"answer": [True]})
    else:
        run = Run.restore(daily, run.save())
    privacy = run.results().privacy
    assert (privacy.per, privacy.epsilon_per_person, privacy.outside_limit) == ("event", None, 1)
    assert privacy.promise.startswith("Each event")


def test_the_claim_returns_once_old_clients_windows_have_gone(on_day):
    pipeline = survey('input = { window = "1d", keep_windows = 2 }')
    run, client, claims = Run(pipeline), Client(pipeline), []
    for day in range(3):
        on_day(day)
        sent = [json.loads(client.report(YES, {})) for _ in range(100)]
        run.receive(json.dumps(own if day else own | {"limit": None}) for own in sent)
        claims.append(run.results().privacy.per)
    assert claims == ["event", "event", "person"]


def test_intervals_allow_for_a_person_who_reports_in_many_periods(on_day):
    pipeline = survey('privacy.period = "1d"', epsilon=5)
    client, ledgers, run = (
        Client(pipeline, insecure_seed=0),
        [{} for _ in range(100)],
        Run(pipeline),
    )
    for day in range(15):
        on_day(day)
        run.receive([client.report({"answer": n % 2}, own) for n, own in enumerate(ledgers)])
    assert run.results().of("fit").design_effect > 5


def test_check_states_the_promise_its_cost_over_time_and_what_is_not_protected(tmp_path):
    (path := tmp_path / "p.toml").write_text(text(WEEKLY, 'missing = "show"'))
    said = " ".join(hushstream("check", path, "--reports-per-day", 2).stdout.split())
    assert "All that a person sends in one week is protected by epsilon 1." in said
    assert "about each person's first event of the week" in said
    assert "a day, 1; a month, 5; a year, 53" in said
    assert 'That answer had no value, under missing = "show"' in said.partition("Not protected")[2]
    path.write_text(text('privacy.reports = "unlimited"'))
    said = " ".join(hushstream("check", path, "--reports-per-day", 2).stdout.split())
    assert "a day, 2; a month, 62; a year, 732" in said
    assert "All that a person" not in said

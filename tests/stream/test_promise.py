"""What the results and `check` say of people, and when they claim the promise for a person."""

import json
import re
from uuid import UUID

import pytest

from hushstream.stream import Run
from hushstream.stream.client import Client
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.web.server import listening
from support import get, hushstream, metric
from surveys import DAY, MONDAY, WEEKLY, YES, received, survey, text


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

"""The Python client keeps the limit for each person, and refuses an event that is wrong."""

import json
import time
from datetime import timedelta
from functools import partial

import pytest

from hushstream.stream import InputError, PipelineError
from hushstream.stream.client import Budget, Client
from surveys import DAY, MONDAY, WEEKLY, YES, at_end, received, sent_on, survey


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

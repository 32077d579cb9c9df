"""The manifests, plans and ledgers that a release has left on people's devices keep working.

Each ledger in tests/saved/clients-1 has taken EVENT once, on MONDAY, under a budget of epsilon.
At an epsilon of 20, a report is the truth in all but one of a hundred million.
"""

import json

import pytest

from hushstream.stream import load_pipeline
from hushstream.stream.client import Budget, Client
from operator_examples import SAVED
from surveys import DAY, MONDAY, received
from two_clients import in_node

EVENT = {"happy": True, "plan": "paid", "wait": 30}
DAYS = (1, 2, 9)  # The limit is two reports a week.


def saved(name):
    folder = SAVED / "clients-1"
    files = json.loads((folder / f"{name}.json").read_text())
    return load_pipeline(folder / f"{name}.toml"), files


def in_python(pipeline, files, steps, on_day):
    client, made = Client(pipeline), []
    for day, event in steps:
        on_day(day)
        ledger = files["python_ledger"]
        made.append(client.report(event, ledger) if event else client.due(ledger))
    return made


def in_javascript(files, steps):
    request = {"manifest": files["manifest"], "options": {}, "ledger": files["javascript_ledger"]}
    steps = [(MONDAY + day * DAY, event) for day, event in steps]
    made = in_node("history.mjs", request | {"steps": steps})["made"]
    return [own and json.dumps(own) for own in made]


@pytest.fixture(params=["python", "javascript"])
def go_on(request, on_day):
    """Takes steps from a saved ledger, and gives their envelopes, that ledger and the results."""
    if request.param == "javascript":
        request.getfixturevalue("node")

    def take(name, steps):
        pipeline, files = saved(name)
        ledger = dict(files[f"{request.param}_ledger"])
        if request.param == "python":
            made = in_python(pipeline, files, steps, on_day)
        else:
            made = in_javascript(files, steps)
        return made, ledger, received(pipeline, made).results()

    return take


@pytest.mark.parametrize(("name", "answers"), [("plain", 6), ("sampled", 2)])
def test_a_saved_ledger_stays_spent_and_a_saved_manifests_reports_count(go_on, name, answers):
    made, ledger, results = go_on(name, [(day, EVENT) for day in DAYS])
    assert [bool(own) for own in made] == [True, False, True]
    assert json.loads(made[0])["cohort"] == ledger["cohort"]
    assert sum(n for n, _ in results.usage().values()) == answers
    assert (results.unusable_reports, results.privacy.per) == ({}, "person")


def test_what_a_saved_ledger_holds_is_sent_once_after_its_week(go_on):
    made, _, results = go_on("held", [(6, None), (9, None), (9, None)])
    assert [bool(own) for own in made] == [False, True, False]
    assert results.of("happiness").estimates["proportion"].value == pytest.approx(1)
    assert results.of("plans").estimates["paid"].value == pytest.approx(1)
    assert results.of("plans").window.start.startswith("2026-03-02")


def test_a_saved_ledger_knows_the_epsilon_that_it_spent():
    assert Budget(epsilon=100).remaining_epsilon(saved("plain")[1]["python_ledger"]) == 100 - 3 * 20


def test_a_saved_plan_is_followed():
    pipeline, files = saved("plain")
    client = Client(pipeline)
    assert client.follow(files["plan"]) == []
    report = json.loads(client.report(EVENT, {}))["reports"]["wait_report"]
    assert report["centre"] in files["plan"]["privatizers"]["wait_report"]["centres"]

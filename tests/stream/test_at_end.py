"""Under send = "at_end", the Python client sends one summary of each period."""

import json
from collections import Counter
from functools import partial

import numpy as np
import pytest

from experiments import people
from hushstream.stream import parse_pipeline
from hushstream.stream.client import Client
from support import binomial_margin
from surveys import MONDAY, WEEKLY, YES, at_end, received, sent_on, survey, text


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

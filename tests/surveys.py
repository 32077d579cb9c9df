"""A pipeline of one private question, for the tests of the limit for each person."""

import json
from datetime import UTC, datetime

from hushstream.stream import Run, parse_pipeline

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


def sent_on(days, on_day, client, ledger):
    """The days on which an event was reported. The ledger is stored and read each time."""
    sent = []
    for day in days:
        on_day(day)
        own = json.loads(json.dumps(ledger))
        sent += [day] * bool(client.report(YES, own))
        ledger.update(own)
    return sent


def at_end(summary):
    summarise = f'privacy.summarise.answer = "{summary}"' if summary else ""
    return f'input.window = "1w"\nprivacy.send = "at_end"\n{summarise}'

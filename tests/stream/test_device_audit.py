"""A black-box audit of all that the JavaScript client emits, over three periods and two visits.

Two histories have the same events with different sensitive values. Nothing seen of a period may be
more than e^epsilon times as likely under one, and counts, times and shapes no more likely at all.
"""

import json
import math
from collections import Counter, defaultdict

import pytest
from scipy.stats import beta

from hushstream.stream import Run, parse_pipeline
from hushstream.stream.client.manifest import manifest
from two_clients import in_node

pytestmark = pytest.mark.usefixtures("node")

DEVICES, HOUR, START = 1000, 3600, 500_000 * 3600
FALSE_ALARM = 1e-6  # Of one audit. The client's noise cannot be seeded.
VISITS = [
    (0, [10, 15, 2000, HOUR + 5, HOUR + 900], 1.5 * HOUR),
    (2.5 * HOUR, [2.6 * HOUR], 4 * HOUR),
]

BIT = 'operators.report = {{ type = "privatizer", input = "v", epsilon = 1 {} }}'
BIT += '\noperators.fit = {{ type = "proportion", input = "report" }}'
PLANNED = """
    operators.side = { type = "score_binarizer", input = "v", family = "quantile", q = 0.5, parameter_range = [0, 100] }
    operators.report = { type = "privatizer", input = "side", epsilon = 1 }
    operators.fit = { type = "quantile", input = "report" }
"""  # noqa: E501
HIDE = ', missing = "hide"'
AT_END = '\nprivacy = { send = "at_end", summarise = { v = "max" } }'
BUDGET = {"reports": 1, "seconds": HOUR}
YES, NO, NONE, CHANGING = [True] * 6, [False] * 6, [None] * 6, [False, True] * 3


def requests(text, values, budget=None):
    """Each device's."""
    pipeline = parse_pipeline(f"""
        name = "p"
        input = {{ window = "1h", where = {{ screen = "home" }} }}
        {text}
    """)
    values = iter(values)
    visits = [
        {
            "start": START + start,
            "events": [(START + start, {"screen": "help"})]
            + [(START + time, {"screen": "home", "v": next(values)}) for time in times],
            "end": START + end,
        }
        for start, times, end in VISITS
    ]
    request = {"manifest": manifest(pipeline), "plan": json.loads(Run(pipeline).plan())}
    more = {"options": {"budget": budget}, "visits": visits, "devices": DEVICES}
    return in_node("devices.mjs", request | more)


def views(devices):
    """For each way of looking at a device, how often each thing was seen."""
    seen = defaultdict(Counter)
    for own in devices:
        values = defaultdict(list)
        for envelope in (envelope for request in own for envelope in request["envelopes"]):
            envelope["id"] = len(envelope["id"])
            for report in envelope["reports"].values():
                start = envelope["timestamp"] // 1000 - START
                values[start].append(report["value"])
                report["value"] = len(report["value"])
                if "centre" in report:  # It is drawn at random, so it has a view of its own.
                    seen[f"centre {start}"][report["centre"]] += 1
                    report["centre"] = None
        times = [request.pop("at") - START for request in own]
        seen["shape"][json.dumps(own)] += 1
        seen["shape and values"][json.dumps([own, values])] += 1
        for number in range(8):
            # Times that are drawn at random can be compared only in coarse steps.
            time = times[number] if number < len(times) else -1
            seen[f"time {number}"][time // 900] += 1
            seen[f"exact time {number}"][time] += 1
        for period in range(3):
            seen[f"period {period}"][json.dumps(values[period * HOUR])] += 1
    return seen


def certain_log_ratios(first, second):
    """By view, a lower bound on the largest, from exact binomial limits with Bonferroni's rule."""
    first, second = views(first), views(second)
    pairs = {
        name: {
            (a[seen], b[seen]) for a, b in ((own, second[name]), (second[name], own)) for seen in a
        }
        for name, own in first.items()
    }
    tail = FALSE_ALARM / (2 * sum(len(own) + len(second[name]) for name, own in first.items()))

    def bound(more, fewer):
        highest = beta.isf(tail, fewer + 1, DEVICES - fewer) if fewer < DEVICES else 1
        return math.log(beta.ppf(tail, more, DEVICES - more + 1) / highest)

    return {name: max(bound(*pair) for pair in own) for name, own in pairs.items()}


def breaches(ratios):
    allowed = {"shape and values": 3} | {f"period {period}": 1 for period in range(3)}
    return {name for name, ratio in ratios.items() if ratio > allowed.get(name, 0)}


@pytest.mark.slow_repeats
@pytest.mark.parametrize(
    ("text", "first", "second", "budget"),
    [
        pytest.param(BIT.format(HIDE) + AT_END, CHANGING, NONE, None, id="at end"),
        pytest.param(BIT.format(""), YES, NO, None, id="first"),
        pytest.param(BIT.format(""), YES, CHANGING, BUDGET, id="budget"),
        pytest.param(BIT.format(", default = false"), YES, NONE, None, id="default"),
        pytest.param(BIT.format(HIDE), YES, NONE, None, id="hidden"),
        pytest.param(
            PLANNED.replace("= 1 }", f"= 1{HIDE} }}"), [0] * 6, NONE, None, id="hidden plan"
        ),
        pytest.param(PLANNED, [0] * 6, [100] * 6, None, id="plan"),
        pytest.param(PLANNED + AT_END, [0] * 6, [0, 100] * 3, None, id="plan at end"),
    ],
)
def test_nothing_that_a_device_emits_shows_more_than_epsilon(text, first, second, budget):
    devices = requests(text, first, budget), requests(text, second, budget)
    assert {sum(len(request["envelopes"]) for request in own) for own in devices[0]} == {3}
    ratios = certain_log_ratios(*devices)
    assert not breaches(ratios)
    assert ratios["shape and values"] > 0  # The histories do differ.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "second", "breach"),
    [
        (BIT.format(', missing = "show"'), NONE, "shape"),
        (BIT.format("") + '\nprivacy.reports = "unlimited"', NO, "period 0"),
    ],
)
def test_the_audit_finds_what_these_settings_give_away(text, second, breach):
    assert breach in breaches(certain_log_ratios(requests(text, YES), requests(text, second)))

"""The Python client and the JavaScript client do the same with the same histories.

At an epsilon of 20, a report is the truth in all but one of a hundred million.
"""

import json
import random
from datetime import UTC, datetime

import pytest

from hushstream.stream import Run, parse_pipeline
from two_clients import in_both

pytestmark = pytest.mark.usefixtures("node")

HOUR, DAY = 3600, 86_400
MONDAY = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
YES = {"crashed": True}


def pipeline(more="", keys=""):
    return parse_pipeline(f"""
        name = "p"
        operators.report = {{ type = "privatizer", input = "crashed", epsilon = 20 {keys} }}
        operators.crashes = {{ type = "proportion", input = "report" }}
        {more}
    """)


def sent(made):
    return [isinstance(own, dict) for own in made]


@pytest.mark.parametrize(
    ("more", "budget", "count"),
    [
        ("", None, 1),
        ("privacy.reports = 3", None, 3),
        ('privacy = { reports = 2, period = "1d" }', None, 6),
        ('privacy.reports = "unlimited"', None, 12),
        ('privacy.reports = "unlimited"', {"epsilon": 70}, 3),
        ("", {"reports": 5}, 5),
        ("", {"reports": 1, "seconds": 12 * HOUR}, 6),
        ("", {"epsilon": 30}, 1),
        ("", {"epsilon": 19}, 0),
        ("privacy.reports = 2", {"reports": 5}, 2),
        ('privacy.period = "1d"', {"epsilon": 40}, 2),
    ],
)
def test_the_limit_and_a_budget(more, budget, count):
    steps = [(MONDAY + 6 * HOUR * n, {"crashed": n % 3 == 0}) for n in range(12)]
    assert sum(sent(in_both(pipeline(more), steps, budget=budget))) == count


@pytest.mark.parametrize(
    ("zone", "window", "change"),
    [
        ("America/Santiago", "1d", "2026-09-06T04:00Z"),  # Its clocks skip midnight.
        ("America/Havana", "1d", "2026-11-01T05:00Z"),  # They show it twice.
        ("Pacific/Apia", "1d", "2011-12-30T10:00Z"),  # They skipped a day.
        ("Australia/Lord_Howe", "1w", "2026-10-04T13:00Z"),
        ("Europe/Paris", "3d", "2026-03-29T01:00Z"),
        ("Asia/Kathmandu", "6h", "2026-01-01T00:00Z"),
        ("Europe/Dublin", "15m", "2026-10-25T01:00Z"),
    ],
)
def test_windows_and_periods_start_at_the_same_moments(zone, window, change):
    middle = datetime.fromisoformat(change).timestamp()
    times = [middle + 1800 * step + early for step in range(-60, 100, 2) for early in (-1, 0)]
    own = pipeline(f'input = {{ window = "{window}", timezone = "{zone}" }}')
    made = in_both(own, [(time, YES) for time in times])
    starts = [envelope["timestamp"] for envelope in made if envelope]
    assert 1 < len(starts) == len({*starts})


def test_days_that_the_ledger_has_dropped_stay_spent():
    days = [*range(40), *random.Random(1).choices(range(45), k=60)]
    made = in_both(pipeline('privacy.period = "1d"'), [(MONDAY + DAY * day, YES) for day in days])
    assert sum(sent(made)) == len({*days})


@pytest.mark.parametrize(
    ("form", "usable", "unusable"),
    [
        (
            "",
            [
                *(MONDAY + 5, 1000 * MONDAY, 1e9 * MONDAY, str(MONDAY), "2026-03-29"),
                *("2026-03-29 02:30", "2026-10-25T02:30:00", "2026-03-02T23:59:59.5Z"),
                "2026-03-02T00:10:00+05:45",
            ],
            [None, True, "soon", "2026-02-30", "01/02/2026", 20260302, 1e30],
        ),
        (', time_format = "milliseconds"', [10**9, "2026-03-02"], ["x"]),
        (', time_format = "spreadsheet"', [46_083.99], ["x"]),
    ],
)
def test_an_events_own_time_is_read_and_rounded(form, usable, unusable):
    keys = f'time = "at", window = "1h", timezone = "Europe/Paris"{form}'
    own = pipeline(f'input = {{ {keys} }}\nprivacy.reports = "unlimited"')
    made = in_both(own, [(0, YES | {"at": at}) for at in usable + unusable], expose=["at"])
    assert sent(made) == [True] * len(usable) + [False] * len(unusable)
    assert {envelope["exposed"]["at"] % HOUR for envelope in made[: len(usable)]} == {0}
    assert in_both(own, [(0, YES)]) == ["a window or half_life needs 'at', which has no noise"]


def test_the_databases_zone_is_for_counts_and_times_but_not_for_dates():
    keys = 'time = "at", window = "1h", timezone = "Asia/Tokyo", database_timezone = "America/Lima"'
    own = pipeline(f'input = {{ {keys} }}\nprivacy.reports = "unlimited"')
    times = [int(MONDAY) * 10**6, "2026-03-02 00:00", "2026-03-02", "2026-03-02T00:00Z"]
    made = in_both(own, [(0, YES | {"at": at}) for at in times], expose=["at"])
    assert [(envelope["exposed"]["at"] - MONDAY) / HOUR for envelope in made] == [5, 5, -9, 0]


def test_where_groups_and_bad_events():
    own = pipeline("""
        input = { group_by = ["country"], where = { screen = ["home", "cart"], paying = true } }
        privacy.reports = 2
    """)
    good = YES | {"country": "FR", "screen": "cart", "paying": "yes"}

    def renamed(old, new):
        return {new if name == old else name: value for name, value in good.items()}

    cases = [
        (good | {"screen": "help", "crashed": "perhaps"}, None),
        (good | {"paying": None}, None),
        (renamed("screen", "Screen"), "the event has 'Screen', which looks like 'screen' misspelt"),
        (
            renamed("crashed", "crahsed"),
            "the event has 'crahsed', which looks like 'crashed' misspelt",
        ),
        (
            renamed("crashed", "crashe"),
            "the event has 'crashe', which looks like 'crashed' misspelt",
        ),
        (renamed("crashed", "cashier"), "the event has no 'crashed'"),
        (renamed("country", "land"), "the event has no 'country'"),
        (good | {"crashed": " "}, "the event has no 'crashed'"),
        (good | {"crashed": "perhaps"}, "the event's 'crashed'"),
        (good | {"country": "x" * 201}, "the event's 'country'"),
    ]
    events = [*(event for event, _ in cases), good, good | {"country": None}, good]
    *refused, first, second, third = in_both(own, [(0, e) for e in events], expose=["country"])
    assert refused == [expected for _, expected in cases]
    assert (first["exposed"], second.get("exposed"), third) == ({"country": "FR"}, None, None)
    (run := Run(own)).receive([json.dumps(first | {"cohort": 0})])
    assert (run.results().privacy.per, run.results().results[0].n) == ("person", 1)
    assert in_both(own, [(0, good)]) == ["[input] group_by needs 'country', which has no noise"]


@pytest.mark.parametrize(
    ("keys", "reports"),
    [(', missing = "show"', 0), (', missing = "hide"', 1), (", default = true", 1)],
)
def test_a_missing_value_that_is_allowed_costs_as_much(keys, reports):
    steps = [(0, {"crashd": 1}), (0, {"crashed": 7}), (0, {}), (0, YES)]
    made = in_both(pipeline(keys=keys), steps, budget={"epsilon": 20})
    assert sent(made) == [False, False, True, False]
    assert len(made[2]["reports"]) == reports


@pytest.mark.parametrize(
    ("summary", "expected"), [("max", 9), ("min", 1), ("sum", 12), ("mean", 4), ("last", 2)]
)
def test_a_period_is_summed_up_and_sent_after_its_end(summary, expected):
    own = pipeline(f"""
        input.window = "1w"
        operators.f = {{ type = "optimizer", features = ["x"], target = "taps", loss = "squared" }}
        privacy = {{ send = "at_end", summarise = {{ taps = "{summary}", crashed = "max" }} }}
    """)
    week = zip([1, None, "9", 2, None], [False, False, "yes", False, False], strict=True)
    steps = [(MONDAY + n * DAY, {"taps": t, "crashed": c}) for n, (t, c) in enumerate(week)]
    steps += [(MONDAY + 7 * DAY - 1, None), (MONDAY + 7 * DAY, {"taps": 5, "crashed": False})]
    steps += [(MONDAY + 15 * DAY, None)] * 3 + [(MONDAY, YES), (MONDAY + 30 * DAY, None)]
    made = in_both(own, steps, expose=["taps"])
    assert sent(made) == [False] * 7 + [True] * 2 + [False] * 3
    assert [(e["exposed"], e["reports"]["report"]["value"], e["timestamp"]) for e in made[7:9]] == [
        ({"taps": pytest.approx(expected)}, [1], 1000 * MONDAY),
        ({"taps": 5}, [0], 1000 * (MONDAY + 7 * DAY)),
    ]


@pytest.mark.parametrize(
    ("ledger", "more", "expected"),
    [
        ({"sent": [], "secret": "a" * 64, "paid": []}, "", [False, False]),
        ({"sent": [], "secret": "a" * 64, "paid": []}, 'privacy.period = "1d"', [True, True]),
        ({"sent": [MONDAY], "epsilons": [[MONDAY, 1]]}, 'privacy.period = "1d"', [False, True]),
        ({"sent": [], "cohort": 5}, "", [True, False]),
    ],
)
def test_what_a_released_ledger_spent_stays_spent(ledger, more, expected):
    steps = [(MONDAY + 1, YES), (MONDAY + DAY, YES)]
    assert sent(in_both(pipeline(more), steps, {"hushstream_budget": 1} | ledger)) == expected

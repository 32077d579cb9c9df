"""Watches all that a device emits over several periods, for two people who have the same events
and other sensitive values, and looks for an outcome that tells them apart too well.

The figure is the epsilon that the best test between the two proves, at 99.9% confidence, from how
many envelopes were sent, when, and their whole text.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.stats import beta

from hushstream.stream import parse_pipeline
from hushstream.stream.client import Budget, Client

from .monte_carlo import print_table, repeat

DAY, PERIODS = 86_400, 3
START = 20_000 * DAY
LOOKS = 2  # A day, at which the device has an event and sends what is due.
FALSE_ALARM = 0.001
YES_NO = "missing = 'hide'"
CATEGORIES = "missing = 'hide', categories = ['a', 'b']"
NUMBER = "missing = 'hide', range = [0, 9]"
AT_END = "send = 'at_end', summarise = {{ v = '{}' }}".format


class Case(NamedTuple):
    privacy: str
    privatizer: str
    estimator: str
    histories: tuple[Sequence[object], Sequence[object]]
    """Each person's values, which repeat."""
    budget: Budget | None = None
    questions: int = 1
    """How many privatizers read the value, each at an epsilon of 1."""


CASES = {
    "yes against no": Case("reports = 1", YES_NO, "proportion", ([True], [False])),
    "yes against no answer": Case("reports = 1", YES_NO, "proportion", ([True], [None])),
    "steady against changing, with a budget": Case(
        "reports = 1", YES_NO, "proportion", ([True], [False, None, True]), Budget(epsilon=2)
    ),
    "two reports a period": Case("reports = 2", YES_NO, "proportion", ([True], [False, None])),
    "a category against none": Case("reports = 1", CATEGORIES, "histogram", (["a"], [None, "b"])),
    "`at_end`, one yes against none": Case(
        AT_END("max"), YES_NO, "proportion", ([False, True], [None, False])
    ),
    "`at_end`, a sum against no answer": Case(AT_END("sum"), NUMBER, "mean", ([4, 5], [None])),
    "three questions, of which one fits": Case(
        "epsilon = 1", YES_NO, "proportion", ([True], [False, None]), questions=3
    ),
}
LEAKS = {
    '`missing = "show"`': Case("reports = 1", "missing = 'show'", "proportion", ([True], [None])),
    '`reports = "unlimited"`': Case(
        "reports = 'unlimited'", YES_NO, "proportion", ([True], [False])
    ),
}
"""These promise less, so the audit must find more than an epsilon of 1."""


def client_of(case: Case) -> Client:
    text = f"""
        name = "audit"
        input = {{ window = "1d", where = {{ kind = "session" }} }}
        privacy = {{ {case.privacy} }}
    """
    for n in range(case.questions):
        text += f"""
            operators.r{n} = {{ type = "privatizer", input = "v", epsilon = 1, {case.privatizer} }}
            operators.fit{n} = {{ type = "{case.estimator}", input = "r{n}" }}
        """
    return Client(parse_pipeline(text), budget=case.budget)


def watch(client: Client, history: Sequence[object]) -> list[str]:
    """For each period, what an observer sees of it: when each envelope is sent, and its text."""
    ledger: dict[str, Any] = {}
    seen: list[list[object]] = [[] for _ in range(PERIODS)]
    for look in range((PERIODS + 1) * LOOKS + 1):
        with patch("time.time", partial(float, START + look * DAY / LOOKS)):
            sent = [*iter(partial(client.due, ledger), None)]
            for kind in ("ping", "session") if look < PERIODS * LOOKS else ():
                sent.append(
                    client.report({"kind": kind, "v": history[look % len(history)]}, ledger)
                )
        for envelope in map(json.loads, filter(None, sent)):
            period = (envelope["timestamp"] // 1000 - START) // DAY
            seen[period].append([look, envelope | {"id": len(envelope["id"])}])
    return [*map(json.dumps, seen)]


def _people(case: Case, people: int, person: int) -> list[list[str]]:
    client = client_of(case)
    return [watch(client, case.histories[person]) for _ in range(people)]


def epsilon_shown(first: Sequence[str], second: Sequence[str], false_alarm: float) -> float:
    """A lower confidence bound on the epsilon, from two samples of outcomes.

    Half of each sample ranks the outcomes by how well they tell the two apart. The other half
    gives Clopper-Pearson bounds on the chances of the best one, the best two, and so on.
    """
    half, bounds = len(first) // 2, [0.0]
    for one, other in (first, second), (second, first):
        ours, theirs = Counter(one[:half]), Counter(other[:half])
        ranked = sorted(ours, key=lambda outcome: (theirs[outcome] + 1) / (ours[outcome] + 1))
        ours, theirs, n = Counter(one[half:]), Counter(other[half:]), len(one) - half
        a, b = (np.cumsum([own[outcome] for outcome in ranked]) for own in (ours, theirs))
        level = false_alarm / (4 * len(ranked))
        least = np.nan_to_num(beta.ppf(level, a, n - a + 1))
        most = np.nan_to_num(beta.isf(level, b + 1, n - b), nan=1)
        bounds.append(float(np.log(max(1, *(least / most)))))
    return max(bounds)


def measure(case: Case, people: int, parallel: bool = False) -> tuple[float, float]:
    """The epsilon that is shown in the worst period, and over all the periods."""
    first, second = repeat(partial(_people, case, people), 2, parallel)
    by_period = [
        epsilon_shown(first[:, n], second[:, n], FALSE_ALARM / PERIODS) for n in range(PERIODS)
    ]
    whole = ([*map("".join, own)] for own in (first, second))
    return max(by_period), epsilon_shown(*whole, FALSE_ALARM)


def promised(case: Case) -> float:
    pipeline = client_of(case).pipeline
    return (pipeline.limit.reports or 1) * pipeline.epsilon_per_event


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=10_000)
    people = parser.parse_args().people

    def rows() -> Iterator[list[object]]:
        for name, case in (CASES | LEAKS).items():
            shown = (f"{own:.2f}" for own in measure(case, people, parallel=True))
            yield [name, f"{promised(case):g}" if name in CASES else "none", *shown]

    print_table(["Histories", "Promised for a period", "Shown in one", "In all three"], rows())


if __name__ == "__main__":
    main()

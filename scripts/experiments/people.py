"""The share of people who had a crash in a week, where heavy users are unlike light ones, and
many people do not answer.

A tenth of the people have ten times the sessions, which crash twice as often. One row passes every
session through a client and its ledger, and the others take each person's summary in NumPy.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from hushstream.operators.findings import Finding
from hushstream.stream import Pipeline, Run
from hushstream.stream.client import Client

from .chains import chain, holds, one_stream
from .monte_carlo import mean, print_table, repeat

SHARES, SESSIONS, CRASHING = np.array([(0.9, 0.1), (2, 20), (0.05, 0.1)])  # Light and heavy users.
TRUTH = float(SHARES @ (1 - (1 - CRASHING) ** SESSIONS))
SILENT = 0.4
AT_END = 'input.window = "1w"\nprivacy = { send = "at_end", summarise = { x = "max" } }'
HIDE = 'missing = "hide"'
WEEK = 7 * 86_400


class Week(NamedTuple):
    answers: np.ndarray
    """Each session's, person by person: 1 for a crash, and NaN from those who do not answer."""
    starts: np.ndarray
    """Of each person's sessions."""


def draw(people: int, seed: int) -> Week:
    random = np.random.default_rng(seed)
    kinds = random.choice(2, people, p=SHARES)
    sessions = SESSIONS[kinds].astype(int)
    crashed = random.random(sessions.sum()) < np.repeat(CRASHING[kinds], sessions)
    is_silent = np.repeat(random.random(people) < SILENT, sessions)
    return Week(np.where(is_silent, np.nan, crashed), np.cumsum(sessions) - sessions)


def rate(privatizer: str, top: str = "") -> Pipeline:
    return chain("proportion", 1.0, privatizer=privatizer, top=top)


def by_clients(week: Week, seed: int) -> Finding:
    """Every session passes a client and its person's ledger, and every envelope the service."""
    pipeline = rate(HIDE, AT_END)
    client, run, now = Client(pipeline, insecure_seed=seed), Run(pipeline), time.time()
    ledgers: list[dict[str, Any]] = [{} for _ in week.starts]
    with patch("time.time", lambda: now):
        for ledger, answers in zip(ledgers, np.split(week.answers, week.starts[1:]), strict=True):
            for answer in answers.tolist():
                client.report({"x": answer}, ledger)
        now += 2 * WEEK
        run.receive([*map(client.due, ledgers)])
    (found,) = run.results().results
    return found


def by_summaries(privatizer: str, week: Week, seed: int) -> Finding:
    """The same in NumPy, which is quick enough for many runs."""
    return one_stream(rate(privatizer), np.maximum.reduceat(week.answers, week.starts), seed)


def by_events(week: Week, seed: int) -> Finding:
    return one_stream(rate(HIDE), week.answers, seed)


def one_run(method: Callable[[Week, int], Finding], people: int, seed: int) -> list[float]:
    estimate = method(draw(people, seed), seed).estimates["proportion"]
    covers = abs(estimate.value - TRUTH) <= 1.96 * estimate.stderr
    return [estimate.value, estimate.stderr, covers, holds(estimate, TRUTH)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=200_000)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--client-runs", type=int, default=4)
    arguments = parser.parse_args()
    methods = [
        ('`at_end`, `missing = "hide"`', partial(by_summaries, HIDE), arguments.runs),
        ("the same, through clients", by_clients, arguments.client_runs),
        ("`at_end`, `default = false`", partial(by_summaries, "default = false"), 100),
        ('`reports = "unlimited"`', by_events, 100),
    ]

    def row(name: str, method: Callable[[Week, int], Finding], runs: int) -> list[object]:
        found = repeat(partial(one_run, method, arguments.people), runs, parallel=True).T
        return [name, runs, *(f"{own.mean():.4f}" for own in found[:2]), *map(mean, found[2:])]

    print(f"The true share is {TRUTH:.4f}.\n")
    headings = ["Method", "Runs", "Estimate", "Its stderr", "One look covers", "Interval covers"]
    print_table(headings, (row(*method) for method in methods))


if __name__ == "__main__":
    main()

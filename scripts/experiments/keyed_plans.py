"""Do `quantile` and `private_mle` give the whole stream's answer when its partitions differ?

Each partition has normal values, whose means are some standard deviations apart. Errors and widths
are in units of sqrt(V / n), with V as in quantiles.py.

A worker reads its partitions abreast. Workers with a partition each read at one speed, or at worst
in turn. A program that gives a `Run` one whole partition after another leaves them unannounced.
"""

import argparse
import math
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from hushstream.operators.findings import Finding
from hushstream.stream import Pipeline, Run, parse_pipeline
from hushstream.stream.engine.shared_view import Progress

from .monte_carlo import print_table, repeat

EPSILON = 2.0
FAMILIES = {
    "quantile": 'family = "quantile", q = 0.5, parameter_range = [-100, 100]',
    "private_mle": 'family = "gaussian", scale = 1, parameter_range = [-100, 100]',
}


class Topic(NamedTuple):
    """Partitions of normal values, with a standard deviation of 1."""

    shares: tuple[float, ...]
    means: tuple[float, ...]

    def median(self) -> float:
        """Which is also where `private_mle` settles on one partition."""
        return optimize.brentq(lambda x: self.shares @ stats.norm.cdf(x, self.means) - 0.5, -9, 9)

    def least_error(self, events: int) -> float:
        density = self.shares @ stats.norm.pdf(self.median(), self.means)
        return 1 / (2 * math.tanh(EPSILON / 2) * density * math.sqrt(events))


SIX = (0.4, 0.25, 0.15, 0.1, 0.07, 0.03)
TOPICS = {
    "6 alike": Topic(SIX, (0,) * 6),
    "2, 0.2 apart": Topic((0.75, 0.25), (0, 0.2)),
    "2, 3 apart": Topic((0.75, 0.25), (0, 3)),
    "6 unlike": Topic(SIX, (0, 2, -1, 4, 1, -3)),
}


@cache
def pipeline(kind: str) -> Pipeline:
    return parse_pipeline(f"""
        name = "experiment"
        operators.bit = {{ type = "score_binarizer", input = "v", {FAMILIES[kind]} }}
        operators.report = {{ type = "privatizer", input = "bit", epsilon = {EPSILON} }}
        operators.centre = {{ type = "{kind}", input = "report" }}
    """)


def _in_pieces(run: Run, partitions: list[np.ndarray], pieces: Iterable[tuple[int, int]]) -> None:
    """Feed a backlog as a worker does, by (partition, number of events)."""
    progress = run.shared.progress = {n: Progress(0, len(own)) for n, own in enumerate(partitions)}
    for number, size in pieces:
        read, unread = progress[number]
        if size := int(min(size, unread)):
            run.update({"v": partitions[number][read : read + size]}, partition=number)
            progress[number] = Progress(read + size, unread - size)


def abreast(run: Run, partitions: list[np.ndarray]) -> None:
    """As a worker reads its own partitions, in rounds that grow by a quarter."""
    shares = 0.002 * 1.25 ** np.arange(23)
    rounds = ((n, share * len(own) + 1) for share in shares for n, own in enumerate(partitions))
    _in_pieces(run, partitions, rounds)


def at_one_speed(run: Run, partitions: list[np.ndarray]) -> None:
    """As a worker for each partition does, so that the small ones end first."""
    size, numbers = max(map(len, partitions)) // 30 + 1, range(len(partitions))
    _in_pieces(run, partitions, ((number, size) for _ in range(30) for number in numbers))


def in_turn(run: Run, partitions: list[np.ndarray]) -> None:
    """As workers do that never run at the same time."""
    pieces = ((n, len(own) // 10 + 1) for n, own in enumerate(partitions) for _ in range(10))
    _in_pieces(run, partitions, pieces)


def unannounced(run: Run, partitions: list[np.ndarray]) -> None:
    """As a program may, which gives a `Run` one whole partition after another."""
    for number, values in enumerate(partitions):
        run.update({"v": values}, partition=number)


ORDERS = {
    own.__name__.replace("_", " "): own for own in (abreast, at_one_speed, in_turn, unannounced)
}


def finding(kind: str, topic: Topic, order: str, events: int, seed: int) -> Finding:
    random, run = np.random.default_rng(seed), Run(pipeline(kind), insecure_seed=seed)
    sizes = random.multinomial(events, topic.shares)
    ORDERS[order](run, [*map(random.normal, topic.means, [1] * len(sizes), sizes)])
    return run.results().of("centre")


def one_run(kind: str, topic: Topic, order: str, events: int, seed: int) -> list[float]:
    """The error and half the interval, in least standard errors; whether the interval holds and
    one look does; and whether there is a warning of drift or dependence."""
    found = finding(kind, topic, order, events, seed)
    (estimate,), truth, least = found.estimates.values(), topic.median(), topic.least_error(events)
    return [
        (estimate.value - truth) / least,
        estimate.width / 2 / least,
        estimate.lower <= truth <= estimate.upper,
        abs(estimate.value - truth) <= 1.96 * (estimate.stderr or math.inf),
        bool({"drift", "dependent"} & {*found.warnings}),
    ]


def row(kind: str, name: str, order: str, events: int, runs: int) -> list[str]:
    errors, widths, *shares = repeat(
        partial(one_run, kind, TOPICS[name], order, events), runs, True
    ).T
    sizes = (f"{size:.1f}" for size in (np.sqrt(np.mean(errors**2)), np.median(widths)))
    return [f"`{kind}`", name, order, *sizes, *(f"{own.mean():.2f}" for own in shares)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--events", type=int, default=20_000)
    options = parser.parse_args()

    def rows() -> Iterator[list[str]]:
        for kind in FAMILIES:
            for name in TOPICS:
                yield from (row(kind, name, own, options.events, options.runs) for own in ORDERS)

    headings = ["Estimator", "Partitions", "Order", "Error", "Half-width", "Holds", "One look"]
    print_table([*headings, "Warns"], rows())


if __name__ == "__main__":
    main()

"""Do `quantile` and `private_mle` give the whole stream's answer when its partitions differ?"""

import argparse
import math
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from hushstream.operators.findings import Finding
from hushstream.stream import Pipeline, Run, parse_pipeline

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


def abreast(run: Run, partitions: list[np.ndarray]) -> None:
    """As a worker reads its own partitions."""
    shares = np.geomspace(1e-3, 1, 30)[:-1]
    pieces = [np.split(own, (shares * len(own)).astype(int)) for own in partitions]
    for turn in zip(*pieces, strict=True):
        for number, values in enumerate(turn):
            run.update({"v": values}, partition=number)


def in_turn(run: Run, partitions: list[np.ndarray]) -> None:
    """As workers that never overlap in time do: each knows only how much the others have to go."""
    run.shared.unread.update(enumerate(map(len, partitions)))
    unannounced(run, partitions)


def unannounced(run: Run, partitions: list[np.ndarray]) -> None:
    """As a program may, which gives a `Run` one whole partition after another."""
    for number, values in enumerate(partitions):
        run.update({"v": values}, partition=number)


ORDERS = {"abreast": abreast, "in turn": in_turn, "unannounced": unannounced}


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
    errors, widths, *shares = repeat(partial(one_run, kind, TOPICS[name], order, events), runs, True).T
    sizes = (f"{size:.1f}" for size in (np.sqrt(np.mean(errors**2)), np.median(widths)))
    return [f"`{kind}`", name, order, *sizes, *(f"{own.mean():.2f}" for own in shares)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--events", type=int, default=40_000)
    options = parser.parse_args()

    def rows() -> Iterator[list[str]]:
        for kind in FAMILIES:
            for name in TOPICS:
                yield from (row(kind, name, own, options.events, options.runs) for own in ORDERS)

    headings = ["Estimator", "Partitions", "Order", "Error", "Half-width", "Holds", "One look"]
    print_table([*headings, "Warns"], rows())


if __name__ == "__main__":
    main()

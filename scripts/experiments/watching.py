"""How often a private estimator's interval holds at every one of many looks."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hushstream.stream import Pipeline

from . import private_mle
from .chains import chain, is_given_and_holds, watched
from .monte_carlo import print_table, repeat

SHARES = [0.6, 0.3, 0.09, 0.01, 0.0]
VECTOR = "input.arrays = { x = 3 }"


class Case(NamedTuple):
    pipeline: Callable[[float], Pipeline]
    draw: Callable[[np.random.Generator, int], np.ndarray]
    truth: list[float]


def rising_series() -> list[float]:
    """The first four cosine terms of the density 2x, at five points."""
    points = np.linspace(0, 1, 5)
    return list(1 - sum(8 / (math.pi * j) ** 2 * np.cos(math.pi * j * points) for j in (1, 3)))


CASES = {
    "`proportion`": Case(
        partial(chain, "proportion"), lambda random, n: 1.0 * (random.random(n) < 0.1), [0.1]
    ),
    "`histogram`": Case(
        partial(chain, "histogram", privatizer="categories = [0, 1, 2, 3]"),
        lambda random, n: random.choice(5, n, p=SHARES),
        SHARES,
    ),
    "`mean` of a number that is rarely large": Case(
        partial(chain, "mean", privatizer="range = [0, 100]"),
        lambda random, n: 100.0 * (random.random(n) < 0.01),
        [1.0],
    ),
    "`mean` in a box": Case(
        partial(chain, "mean", privatizer="range = [0, 1]", top=VECTOR),
        lambda random, n: random.beta([1, 2, 9], [1, 8, 1], (n, 3)),
        [0.5, 0.2, 0.9],
    ),
    "`mean` in a ball": Case(
        partial(chain, "mean", privatizer="norm = 2", top=VECTOR),
        lambda random, n: random.uniform([0, -1, -1], [1, 0, 1], (n, 3)),
        [0.5, -0.5, 0.0],
    ),
    "`density`": Case(
        partial(
            chain,
            "density",
            encoder="type = 'series'\nrange = [0, 1]\nterms = 4",
            estimator_keys="points = 5",
        ),
        lambda random, n: np.sqrt(random.random(n)),
        rising_series(),
    ),
} | {
    f"`private_mle`, `{family}`": Case(
        partial(private_mle.pipeline, family), case.draw, [case.truth]
    )
    for family, case in private_mle.CASES.items()
}


def one_run(name: str, epsilon: float, events: int, looks: int, seed: int) -> np.ndarray:
    case = CASES[name]
    x = case.draw(np.random.default_rng(seed), events)
    seen = watched(case.pipeline(epsilon), x, seed, looks)
    truths = np.atleast_1d(case.truth)
    held = [
        [is_given_and_holds(*pair) for pair in zip(found.estimates.values(), truths, strict=True)]
        for found in seen
    ]
    return np.all(held, axis=0)


def measure(
    name: str,
    epsilon: float,
    runs: int,
    events: int = 100_000,
    looks: int = 100,
    parallel: bool = False,
) -> float:
    """The share of runs in which the interval always held, for the estimate that did worst."""
    held = repeat(partial(one_run, name, epsilon, events, looks), runs, parallel)
    return float(held.mean(axis=0).min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs = parser.parse_args().runs
    rows = ([n, *(f"{measure(n, e, runs, parallel=True):.3f}" for e in (1, 4))] for n in CASES)
    print_table(["Estimator", "Epsilon 1", "Epsilon 4"], rows)


if __name__ == "__main__":
    main()

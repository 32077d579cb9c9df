"""The private MLE's n * MSE over the least possible variance V, from a start far from the truth."""

import argparse
import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from hushstream.stream import Pipeline, Run, parse_pipeline

from .monte_carlo import Figure, mean, print_table, repeat


class Case(NamedTuple):
    toml: str
    truth: float
    draw: Callable[[np.random.Generator, int], np.ndarray]
    variance: Callable[[float], float]
    """V in closed form, from t = tanh(epsilon / 2)."""


# The first centre, mid-range, is 1,000 standard deviations, or a factor of 1,000, away.
CASES = {
    "gaussian": Case(
        "scale = 2\nparameter_range = [-5000, 5000]",
        2000.0,
        lambda random, n: random.normal(2000, 2, n),
        lambda t: math.pi * 2**2 / (2 * t**2),
    ),
    "exponential": Case(
        "parameter_range = [1e-6, 1e6]",
        1000.0,
        lambda random, n: random.exponential(1 / 1000, n),
        lambda t: 1000**2 * math.e**2 * (t**-2 - (1 - 2 / math.e) ** 2) / 4,
    ),
}


@cache
def pipeline(family: str, epsilon: float) -> Pipeline:
    return parse_pipeline(f"""
        name = "mle"
        [operators.side]
        type = "score_binarizer"
        input = "x"
        family = "{family}"
        {CASES[family].toml}
        [operators.report]
        type = "privatizer"
        input = "side"
        epsilon = {epsilon}
        [operators.fit]
        type = "private_mle"
        input = "report"
    """)


def one_run(family: str, epsilon: float, events: int, seed: int) -> list[float]:
    case, run = CASES[family], Run(pipeline(family, epsilon), insecure_seed=seed)
    run.update({"x": case.draw(np.random.default_rng(seed), events)})
    (estimate,) = run.results().of("fit").estimates.values()
    error = estimate.value - case.truth
    return [
        events * error**2 / case.variance(math.tanh(epsilon / 2)),
        abs(error) <= 1.96 * (estimate.stderr or math.inf),
        estimate.lower <= case.truth <= estimate.upper,
    ]


def measure(
    family: str, epsilon: float, runs: int, events: int = 100_000, parallel: bool = False
) -> list[Figure]:
    """n * MSE / V, and the coverage of value ± 1.96 stderr and of the reported interval."""
    return [mean(x) for x in repeat(partial(one_run, family, epsilon, events), runs, parallel).T]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs = parser.parse_args().runs
    print_table(
        ["Family", "Epsilon", "n·MSE / V", "± 1.96 stderr covers", "`lower`, `upper` cover"],
        (
            [f"`{family}`", epsilon, *measure(family, epsilon, runs, parallel=True)]
            for family in CASES
            for epsilon in (0.5, 1, 4)
        ),
    )


if __name__ == "__main__":
    main()

"""The private MLE's n * MSE over the least possible variance V, from a start far from the truth.

The first centre is 1,000 scales, or a factor of 1,000, from the truth. Most of the excess over V is
the cost of testing the family.
"""

import argparse
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

from hushstream.stream import Pipeline

from .chains import ARRIVALS, chain
from .monte_carlo import Figure, mean, print_table, repeat


class Case(NamedTuple):
    toml: str
    truth: float
    draw: Callable[[np.random.Generator, int], np.ndarray]
    variance: Callable[[float], float]
    """V in closed form, from t = tanh(epsilon / 2)."""


# The first centre, mid-range, is 1,000 scales, or a factor of 1,000, away.
LOCATION, RATIO = "scale = 2\nparameter_range = [-5000, 5000]", "parameter_range = [1e-6, 1e6]"
CASES = {
    "gaussian": Case(
        LOCATION,
        2000.0,
        lambda random, n: random.normal(2000, 2, n),
        lambda t: math.pi * 2**2 / (2 * t**2),
    ),
    "laplace": Case(
        LOCATION, 2000.0, lambda random, n: random.laplace(2000, 2, n), lambda t: 2**2 / t**2
    ),
    "logistic": Case(
        LOCATION, 2000.0, lambda random, n: random.logistic(2000, 2, n), lambda t: 4 * 2**2 / t**2
    ),
    "gaussian_scale": Case(
        f"location = 5\n{RATIO}",
        1000.0,
        lambda random, n: random.normal(5, 1000, n),
        lambda t: (
            1000**2 * (t**-2 - (4 * stats.norm.sf(1) - 1) ** 2) / (4 * stats.norm.pdf(1)) ** 2
        ),
    ),
    "exponential": Case(
        RATIO,
        1000.0,
        lambda random, n: random.exponential(1 / 1000, n),
        lambda t: 1000**2 * math.e**2 * (t**-2 - (1 - 2 / math.e) ** 2) / 4,
    ),
    "poisson": Case(
        "parameter_range = [1e-8, 2000]",
        4.5,
        lambda random, n: random.poisson(4.5, n).astype(float),
        lambda t: (
            (t**-2 - (2 * stats.poisson.cdf(4, 4.5) - 1) ** 2)
            / (2 * stats.poisson.pmf(4, 4.5)) ** 2
        ),
    ),
}


def pipeline(family: str, epsilon: float, top: str = "") -> Pipeline:
    keys = f'type = "score_binarizer"\nfamily = "{family}"\n{CASES[family].toml}'
    return chain("private_mle", epsilon, keys, top=top)


def one_run(family: str, epsilon: float, events: int, arrival: str, seed: int) -> list[float]:
    case = CASES[family]
    x = case.draw(np.random.default_rng(seed), events)
    own = pipeline(family, epsilon, "input.independent = true")  # For the error that theory states.
    (estimate,) = ARRIVALS[arrival](own, x, seed).estimates.values()
    error = estimate.value - case.truth
    return [
        events * error**2 / case.variance(math.tanh(epsilon / 2)),
        abs(error) <= 1.96 * (estimate.stderr or math.inf),
        events * (estimate.stderr or math.inf) ** 2 / case.variance(math.tanh(epsilon / 2)),
    ]


def measure(
    family: str,
    epsilon: float,
    runs: int,
    arrival: str = "one stream",
    events: int = 100_000,
    parallel: bool = False,
) -> list[Figure]:
    """n * MSE / V, the coverage of value ± 1.96 stderr, and n * stderr^2 / V."""
    run = partial(one_run, family, epsilon, events, arrival)
    return [mean(outcomes) for outcomes in repeat(run, runs, parallel).T]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--family", choices=CASES, action="append", help="By default, all.")
    arguments, covered = parser.parse_args(), []
    runs, families = arguments.runs, arguments.family or CASES

    def cells(family: str, epsilon: float) -> Iterator[str]:
        for arrival in ARRIVALS:
            efficiency, coverage, stated = measure(family, epsilon, runs, arrival, parallel=True)
            covered.append(coverage.value)
            yield f"{efficiency.value:.2f} ± {efficiency.stderr:.2f} ({stated.value:.2f})"

    rows = ([f"`{f}`", e, *cells(f, e)] for f in families for e in (0.5, 1, 4))
    print_table(["Family", "Epsilon", *ARRIVALS], rows)
    print(f"value ± 1.96 stderr covers {min(covered):.3f} to {max(covered):.3f}")


if __name__ == "__main__":
    main()

"""The private quantile's n * MSE over the least possible variance V, and its intervals.

With t = tanh(epsilon / 2) and f the density at the quantile, V = (1 / (4 t^2) - (q - 1/2)^2) / f^2.
The range is thousands of times too wide. The interval's width is the price of ties, beside which
the fitted curve's own narrower interval held in only 0.92 of the runs.
"""

import argparse
import math
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import stats

from example_data import RAND_ROWS
from hushstream.stream import Pipeline

from .chains import chain, ends, is_given_and_holds, watched
from .monte_carlo import Figure, mean, print_table, repeat

RANGE = "[-1000, 3000]"  # Thousands of times the data's spread.
CONTINUOUS: dict[str, Any] = {
    "normal": stats.norm(100, 1),
    "lognormal": stats.lognorm(1),
    "uniform": stats.uniform(0, 1),
}
TIED, ROUNDED = "RAND `mdvis`", "rounded normal"


@cache
def visits() -> np.ndarray:
    return np.genfromtxt(RAND_ROWS, delimiter=",", names=True)["mdvis"]


def pipeline(q: float, epsilon: float) -> Pipeline:
    keys = f'type = "score_binarizer"\nfamily = "quantile"\nq = {q}\nparameter_range = {RANGE}'
    return chain("quantile", epsilon, keys)


def one_run(data: str, q: float, epsilon: float, events: int, looks: int, seed: int) -> list[float]:
    random = np.random.default_rng(seed)
    if data == TIED:
        x, truth = random.choice(visits(), events), np.quantile(visits(), q, method="inverted_cdf")
        least = math.nan
    elif data == ROUNDED:  # Steps of 2 to 20 standard errors, at any place.
        exact = stats.norm(100 + random.random(), 6 * 10 ** random.random())
        x, truth, least = exact.rvs(events, random).round(), round(exact.ppf(q)), math.nan
    else:
        x, truth = CONTINUOUS[data].rvs(events, random), CONTINUOUS[data].ppf(q)
        least = 1 / (4 * math.tanh(epsilon / 2) ** 2) - (q - 0.5) ** 2
        least /= events * CONTINUOUS[data].pdf(truth) ** 2
    seen = [found.estimates["quantile"] for found in watched(pipeline(q, epsilon), x, seed, looks)]
    last = seen[-1]
    return [
        (last.value - truth) ** 2 / least,
        abs(last.value - truth) <= 1.96 * (math.inf if last.stderr is None else last.stderr),
        all(is_given_and_holds(estimate, truth) for estimate in seen),
        last.stderr is not None,
        np.ptp(ends(last)) / 2 / math.sqrt(least),
    ]


def measure(
    data: str,
    q: float,
    epsilon: float,
    runs: int,
    events: int = 100_000,
    looks: int = 2,
    parallel: bool = False,
) -> list[Figure]:
    """n * MSE / V, the coverage of value ± 1.96 stderr, that of the interval at every look, the
    share of runs with a stderr, and the median of half the last width, in least standard errors.
    """
    run = partial(one_run, data, q, epsilon, events, looks)
    *shares, widths = repeat(run, runs, parallel).T
    return [*map(mean, shares), Figure(float(np.median(widths)), math.nan)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--looks", type=int, default=10)
    arguments = parser.parse_args()

    def rows() -> Iterator[list[object]]:
        cases = [(data, 1) for data in CONTINUOUS] + [("normal", 0.5), ("normal", 4)]
        cases += [(TIED, 1), (ROUNDED, 1)]
        tails = [(("lognormal", epsilon), 0.99) for epsilon in (1, 4)]
        for (data, epsilon), q in [*((case, q) for case in cases for q in (0.5, 0.9)), *tails]:
            error, once, always, given, width = measure(
                data, q, epsilon, arguments.runs, looks=arguments.looks, parallel=True
            )
            smooth = [error, once, f"{width.value:.1f}"] if data in CONTINUOUS else ["", "", ""]
            yield [data, epsilon, q, always, given, *smooth]

    headings = [
        "Interval always holds",
        "Has a stderr",
        "n·MSE / V",
        "± 1.96 stderr covers",
        "Half-width",
    ]
    print_table(["Data", "Epsilon", "q", *headings], rows())


if __name__ == "__main__":
    main()

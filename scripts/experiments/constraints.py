"""How close each method comes to the batch fit under four constraints, and how often it is on the
right active set. The batch fit and the truth come from cvxpy.

The loss is squared, with 10 normal features of correlation 0.5^|i-j| and unit noise. The error is
the coefficients' mean squared error over the batch fit's. The active set is checked at 25 looks
over the second half of the stream.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from hushstream.stream import Pipeline, Run, parse_pipeline

from .monte_carlo import Figure, mean, print_table, ratio, repeat

FEATURES = [f"x{index}" for index in range(10)]
METHODS = ["newton", "rda", "dual_averaging", "sgd"]
COVARIANCE = 0.5 ** np.abs(np.subtract.outer(range(10), range(10)))
LATE_LOOKS = 25  # Spread over the second half of the stream.


class Case(NamedTuple):
    toml: str
    constraints: Callable[[cp.Variable], list[cp.Constraint]]
    unconstrained: list[float]
    active: set[str]


CASES = {
    "non-negative": Case(
        '{ type = "nonnegative" }',
        lambda theta: [theta >= 0],
        [1, 0.8, 0.6, 0.4, 0.2, -0.2, -0.4, -0.6, -0.8, -1],
        {f"x{index} >= 0" for index in range(4, 10)},
    ),
    "simplex": Case(
        '{ type = "simplex" }',
        lambda theta: [theta >= 0, cp.sum(theta) == 1],
        [0.9, 0.7, 0.6, 0, 0, -0.2, 0.1, 0, 0, 0],
        {"sum = 1"} | {f"x{index} >= 0" for index in range(3, 10)},
    ),
    "l1 ball": Case(
        '{ type = "l1_ball", radius = 2 }',
        lambda theta: [cp.norm1(theta) <= 2],
        [2, -1.5, 1, 0, 0, 0, 0, 0.1, 0, 0],
        {"l1 norm <= 2"} | {f"x{index} = 0" for index in range(3, 10)},
    ),
    "l2 ball": Case(
        '{ type = "l2_ball", radius = 1 }',
        lambda theta: [cp.sum_squares(theta) <= 1],
        [1, -1] * 5,
        {"l2 norm <= 1"},
    ),
}


@cache
def pipeline(name: str) -> Pipeline:
    return parse_pipeline(f"""
        name = "constraints"
        [operators.fit]
        type = "optimizer"
        loss = "squared"
        target = "y"
        features = {FEATURES}
        methods = {METHODS}
        intercept = false
        constraints = [{CASES[name].toml}]
    """)


def least_squares(name: str, gram: np.ndarray, moment: np.ndarray) -> np.ndarray:
    theta = cp.Variable(len(moment))
    objective = cp.quad_form(theta, gram) / 2 - moment @ theta
    cp.Problem(cp.Minimize(objective), CASES[name].constraints(theta)).solve(cp.CLARABEL)
    return theta.value


@cache
def truth(name: str) -> np.ndarray:
    return least_squares(name, COVARIANCE, COVARIANCE @ CASES[name].unconstrained)


def one_run(name: str, events: int, seed: int) -> list[list[float]]:
    """For the batch fit and each method: its squared error, and its share of right looks."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((events, 10)) @ np.linalg.cholesky(COVARIANCE).T
    y = x @ CASES[name].unconstrained + random.standard_normal(events)
    run, start, right = Run(pipeline(name)), 0, []
    for stop in np.linspace(events / 2, events, LATE_LOOKS).astype(int):
        run.update(dict(zip(FEATURES, x[start:stop].T, strict=True)) | {"y": y[start:stop]})
        results, start = run.results().results, stop
        active = [{c.name for c in result.constraints if c.active} for result in results]
        right.append([names == CASES[name].active for names in active])
    fits = [least_squares(name, x.T @ x / events, x.T @ y / events)]
    fits += [[estimate.value for estimate in result.estimates.values()] for result in results]
    errors = ((np.array(fits) - truth(name)) ** 2).sum(axis=1)
    return [list(errors), [1.0, *np.mean(right, axis=0)]]


def measure(
    name: str, runs: int, events: int = 100_000, parallel: bool = False
) -> dict[str, tuple[Figure, Figure]]:
    """For each method, its efficiency and its share of late looks on the right active set."""
    errors, right = repeat(partial(one_run, name, events), runs, parallel).transpose(1, 2, 0)
    return {
        method: (ratio(errors[index], errors[0]), mean(right[index]))
        for index, method in enumerate(METHODS, 1)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs = parser.parse_args().runs
    figures = ((name, measure(name, runs, parallel=True).values()) for name in CASES)
    print_table(
        ["Constraint", *(f"`{method}`" for method in METHODS)],
        ([name, *(f"{e} ({right.value:.3f})" for e, right in row)] for name, row in figures),
    )


if __name__ == "__main__":
    main()

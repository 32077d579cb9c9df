"""How often `newton`'s intervals cover, at one look and when watched, and how often it errs in
calling a constraint binding.

The problems are those of constraints.py, two of them also with uneven noise, and two whose solution
only just touches its constraints.
"""

import argparse
from functools import cache, partial
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from hushstream.operators import L1Ball, L2Ball, Nonnegative, OnlineOptimizer, Simplex
from hushstream.operators.optimizers.problem.constraints import Constraint

from .constraints import CASES as TABLE
from .constraints import COVARIANCE, FEATURES
from .monte_carlo import mean, print_table, repeat
from .reference import in_cvxpy, solve_tightly


class Case(NamedTuple):
    constraint: Constraint
    unconstrained: list[float]
    uneven: bool = False


CASES = {
    "non-negative": Case(Nonnegative(), TABLE["non-negative"].unconstrained),
    "non-negative, uneven noise": Case(Nonnegative(), TABLE["non-negative"].unconstrained, True),
    "simplex": Case(Simplex(), TABLE["simplex"].unconstrained),
    "l1 ball": Case(L1Ball(radius=2), TABLE["l1 ball"].unconstrained),
    "l2 ball": Case(L2Ball(radius=1), TABLE["l2 ball"].unconstrained),
    "l2 ball, uneven noise": Case(L2Ball(radius=1), TABLE["l2 ball"].unconstrained, True),
    "just on five bounds": Case(Nonnegative(), [1, 0] * 5, True),
    "just on the l2 ball": Case(L2Ball(radius=1), [0.1**0.5] * 10, True),
}


@cache
def truth(name: str) -> np.ndarray:
    case, theta = CASES[name], cp.Variable(10)
    if name.startswith("just on"):
        return np.array(case.unconstrained)
    objective = cp.quad_form(theta - np.array(case.unconstrained), COVARIANCE)
    problem = cp.Problem(cp.Minimize(objective), in_cvxpy(case.constraint, theta, FEATURES))
    solve_tightly(problem)
    return theta.value.round(7)


def one_run(name: str, events: int, looks: int, seed: int) -> list[list[float]]:
    """For each coefficient, whether it was covered at the end and at every look; and for each
    constraint, whether it was ever called binding."""
    case, best, random = CASES[name], truth(name), np.random.default_rng(seed)
    x = random.standard_normal((events, 10)) @ np.linalg.cholesky(COVARIANCE).T
    noise = random.standard_normal(events) * (0.3 + abs(x[:, 0]) if case.uneven else 1)
    y = x @ case.unconstrained + noise
    optimizer = OnlineOptimizer(10, constraints=[case.constraint], methods=["newton"])
    held, binding, start = True, False, 0
    for stop in np.geomspace(1000, events, looks).round().astype(int):
        optimizer.update(x[start:stop], y[start:stop])
        result, start = optimizer.result(), stop
        estimates = [(e.value, e.stderr, e.lower, e.upper) for e in result.estimates.values()]
        value, stderr, lower, upper = np.array(estimates, float)[:10].T
        held &= (lower <= best) & (best <= upper)
        binding |= np.array([status.verdict == "binding" for status in result.constraints])
    touching = np.flatnonzero(best == 0) if isinstance(case.constraint, Nonnegative) else [0]
    return [abs(value - best) <= 1.96 * stderr, held, np.resize(binding[touching], 10)]


def measure(
    name: str, runs: int, events: int = 100_000, looks: int = 50, parallel: bool = False
) -> dict[str, np.ndarray]:
    """Outcomes by run and coefficient. Only free coefficients count for one look."""
    outcomes = repeat(partial(one_run, name, events, looks), runs, parallel)
    once, watched, binding = outcomes.transpose(1, 0, 2)
    return {"once": once[:, truth(name) != 0], "watched": watched, "binding": binding}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs

    def row(name: str) -> list[object]:
        outcomes = measure(name, runs, parallel=True)
        once, watched = (outcomes[key].mean(axis=0) for key in ("once", "watched"))
        false_alarms = mean(outcomes["binding"].mean(axis=1)) if name.startswith("just on") else ""
        return [name, f"{once.min():.3f} to {once.max():.3f}", f"{watched.min():.3f}", false_alarms]

    print_table(["Case", "One look", "Watched", "Ever `binding`"], map(row, CASES))


if __name__ == "__main__":
    main()

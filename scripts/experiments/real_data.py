"""Least squares on real files: is `newton` exact, and how near does `rda` come to the batch fit?

The wine, bike and housing files are fitted with no constraint and with each kind, sized so that it
binds. `newton`'s gap from cvxpy is in standardised units. On a curved constraint, where cvxpy is
less exact, it is the KKT residual. `rda`'s excess risk is measured on resampled rows.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd

from hushstream.operators import (
    Box,
    L1Ball,
    L2Ball,
    Linear,
    Nonnegative,
    OnlineOptimizer,
    Quadratic,
    Simplex,
)
from hushstream.operators.optimizers.problem.constraints import Constraint

from .monte_carlo import Figure, print_table, ratio, repeat
from .reference import in_cvxpy, solve_tightly


class Table(NamedTuple):
    names: list[str]
    x: np.ndarray
    y: np.ndarray

    @classmethod
    def of(cls, frame: pd.DataFrame, target: str, unused: tuple[str, ...] = ()) -> "Table":
        frame = frame.rename(columns=str.strip).drop(columns=list(unused)).dropna()
        features = frame.drop(columns=target)
        return cls(list(features), features.to_numpy(float), frame[target].to_numpy(float))


def tables(folder: Path) -> Iterator[tuple[str, Table]]:
    yield "wine", Table.of(pd.read_csv(folder / "winequality_white.csv", sep=";"), "quality")
    unused = ("instant", "dteday", "casual", "registered")
    yield "bike", Table.of(pd.read_csv(folder / "bike_hour.csv.gz"), "cnt", unused)
    housing = pd.read_csv(folder / "california_housing.csv.gz").select_dtypes("number")
    yield "housing", Table.of(housing, "median_house_value")


def constraints(table: Table) -> dict[str, list[Constraint]]:
    """One of each kind, sized from the unconstrained fit so that it binds."""
    free = np.linalg.lstsq(table.x - table.x.mean(axis=0), table.y - table.y.mean())[0]
    typical, covariance = float(np.median(abs(free))), np.cov(table.x.T)
    signs = dict(zip(table.names, np.sign(free).tolist(), strict=True))
    return {
        "none": [],
        "non-negative": [Nonnegative()],
        "box": [Box(lower=-1.1 * typical, upper=1.1 * typical)],
        "simplex": [Simplex(total=float(free.clip(0).sum()) / 2)],
        "l1 ball": [L1Ball(radius=float(abs(free).sum()) / 2)],
        "l2 ball": [L2Ball(radius=float(np.linalg.norm(free)) / 2)],
        "linear": [Linear(coefficients=signs, upper=float(abs(free).sum()) / 2)],
        "quadratic": [
            Quadratic(matrix=covariance.tolist(), upper=float(free @ covariance @ free) / 4)
        ],
    }


def exactness(table: Table, chosen: list[Constraint]) -> tuple[float, float]:
    """The largest error of a coefficient and of a multiplier, in standardised units.

    cvxpy solves curved constraints less exactly than that. There the first figure is the KKT
    residual instead, and the second is how far the constraint is from equality.
    """
    optimizer = OnlineOptimizer(table.names, constraints=chosen, methods=["newton"])
    optimizer.update(table.x, table.y)
    theta = optimizer.coefficients()[:-1]
    multipliers = np.array([status.multiplier for status in optimizer.result().constraints])
    scales, spread = table.x.std(axis=0), table.y.std()
    x, y = (table.x - table.x.mean(axis=0)) / scales, (table.y - table.y.mean()) / spread
    gram, moment = x.T @ x / len(y), x.T @ y / len(y)

    standardised = cp.Variable(len(theta))
    in_users_units = cp.multiply(standardised, spread / scales)
    limits = [limit for c in chosen for limit in in_cvxpy(c, in_users_units, table.names)]
    if any(isinstance(constraint, L2Ball | Quadratic) for constraint in chosen):
        standardised.value = theta * scales / spread
        function, level = limits[0].args
        normal = function.grad[standardised].toarray().ravel()
        residual = gram @ standardised.value - moment + multipliers[0] / spread**2 * normal
        return float(abs(residual).max()), float(abs(function.value / level.value - 1))

    objective = cp.quad_form(standardised, gram) / 2 - moment @ standardised
    solve_tightly(cp.Problem(cp.Minimize(objective), limits))
    error = float(abs(theta * scales / spread - standardised.value).max())
    # A multiplier is standardised by the length of its constraint's normal.
    duals = [np.atleast_1d(limit.dual_value) for limit in limits]
    lengths = [
        spread / scales if len(dual) > 1 else [np.linalg.norm(spread / scales)] for dual in duals
    ]
    if isinstance(chosen[0] if chosen else None, Box):  # Listed by feature, not by side.
        duals, lengths = [np.column_stack(duals).ravel()], [np.column_stack(lengths).ravel()]
    duals, lengths = np.hstack([[], *duals]), np.hstack([[], *lengths])
    gaps = (multipliers[: len(duals)] / spread**2 - duals) * lengths
    return error, float(abs(gaps).max(initial=0))


def one_run(
    table: Table, chosen: list[Constraint], best: np.ndarray, events: int, seed: int
) -> list[float]:
    """The excess risk of the batch fit and of `rda`. The file is the population."""
    rows = np.random.default_rng(seed).integers(len(table.y), size=events)
    optimizer = OnlineOptimizer(table.names, constraints=chosen)
    optimizer.update(table.x[rows], table.y[rows])
    least = np.mean((best - table.y) ** 2)
    return [
        np.mean((optimizer.predict(table.x, m) - table.y) ** 2) - least for m in ("newton", "rda")
    ]


def efficiency(
    table: Table, chosen: list[Constraint], runs: int, events: int = 100_000, parallel: bool = False
) -> Figure:
    population = OnlineOptimizer(table.names, constraints=chosen, methods=["newton"])
    population.update(table.x, table.y)
    run = partial(one_run, table, chosen, population.predict(table.x), events)
    batch, rda = repeat(run, runs, parallel).T
    return ratio(rda, batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the three files")
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()
    files = dict(tables(arguments.data))
    cases = {name: constraints(table) for name, table in files.items()}
    kinds = list(cases["wine"])

    def errors(kind: str) -> Iterator[str]:
        for name, table in files.items():
            yield "{:.0e}, {:.0e}".format(*exactness(table, cases[name][kind]))

    def efficiencies(kind: str) -> Iterator[Figure]:
        runs = arguments.runs // 5 if kind == "quadratic" else arguments.runs  # It runs in rounds.
        for name, table in files.items():
            yield efficiency(table, cases[name][kind], runs, parallel=True)

    for figures in (errors, efficiencies):
        print_table(["Constraint", *files], ([kind, *figures(kind)] for kind in kinds))
        print()


if __name__ == "__main__":
    main()

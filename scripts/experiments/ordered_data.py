"""Real files in their own order, and sorted: does `newton` still give the batch fit?

The batch fit is by reweighted least squares. A gap is the largest of any determined coefficient, in
the batch fit's standard errors. Bike hours and a simulated lognormal feature are Poisson fits, and
the others are logistic.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import optimize, special

from hushstream.operators import Nonnegative, OnlineOptimizer
from hushstream.operators.findings import Finding

from .monte_carlo import print_table
from .real_data import Table, tables

ADULT = [
    *("age", "workclass", "weight", "education", "years", "status", "occupation", "relationship"),
    *("race", "sex", "gain", "loss", "hours", "country", "income"),
]
WEEK = 168  # Hours.
UNDETERMINED = 10  # A coefficient has run off if it moves the log odds or rate by this much.


class Case(NamedTuple):
    table: Table
    loss: str
    sorted_by: str


def bike_counts(folder: Path) -> Table:
    rides = pd.read_csv(folder / "bike_hour.csv.gz").dropna().rename(columns=str.strip)
    columns = {f"h{hour}": rides.hr == hour for hour in range(1, 24)}
    columns |= {f"w{hour}": (rides.hr == hour) * rides.workingday for hour in (7, 8, 17, 18)}
    columns |= {name: rides[name] for name in ("workingday", "yr", "hum", "windspeed", "cnt")}
    columns |= {"mist": rides.weathersit == 2, "rain": rides.weathersit >= 3}
    knots = np.array([0, 0.2, 0.35, 0.5, 0.65, 0.8, 1])
    for index, (knot, width) in enumerate(zip(knots, np.diff(knots), strict=False)):
        columns[f"t{index}"] = (rides.temp - knot).clip(0, width)
    return Table.of(pd.DataFrame(columns), "cnt")


def rides(hours: int = 17_000) -> Table:
    """Hourly counts with a daily rush, a season, and a second year that is busier."""
    random, time = np.random.default_rng(0), np.arange(hours)
    warmth = 0.5 - 0.4 * np.cos(2 * np.pi * time / 8760) + 0.05 * random.standard_normal(hours)
    columns = {f"h{hour}": time % 24 == hour for hour in (3, 8, 17)}
    columns |= {"year": time >= 8760, "warm": warmth, "hot": (warmth - 0.8).clip(0)}
    x = np.column_stack([*columns.values()]).astype(float)
    rates = np.exp(x @ [-2, 1, 1, 0.45, 2, -3] + 3) * random.gamma(8, 1 / 8, hours)
    return Table([*columns], x, 1.0 * random.poisson(rates))


def skewed_counts(seed: int, events: int = 100_000) -> Table:
    random = np.random.default_rng(seed)
    spend = random.lognormal(0, 1.5, events)
    return Table(["spend"], spend[:, None], 1.0 * random.poisson(np.exp(0.5) * spend**0.3))


def adult(folder: Path, categories: bool = False) -> Table:
    frame = pd.read_csv(folder / "adult.csv.gz", skipinitialspace=True, names=ADULT)
    rich = frame.pop("income").str.contains(">")
    features = (
        pd.get_dummies(frame, drop_first=True) if categories else frame.select_dtypes("number")
    )
    return Table.of(features.assign(rich=rich), "rich")


def elec2(folder: Path) -> Table:
    return Table.of(pd.read_csv(folder / "elec2.csv.gz"), "class")


def cases(folder: Path) -> Iterator[tuple[str, Case]]:
    yield "bike hours", Case(bike_counts(folder), "poisson", "hum")
    yield "a skewed feature", Case(skewed_counts(5), "poisson", "spend")
    yield "adult", Case(adult(folder), "logistic", "age")
    yield "adult, with categories", Case(adult(folder, True), "logistic", "age")
    yield "elec2", Case(elec2(folder), "logistic", "nswprice")


def means_and_deviance(loss: str, u: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    if loss == "logistic":
        return special.expit(u), 2 * float((np.logaddexp(0, u) - y * u).sum())
    means = np.exp(np.minimum(u, 100))
    return means, 2 * float((special.xlogy(y, y) - y * u - y + means).sum())


def batch_fit(table: Table, loss: str, signs: bool) -> tuple[np.ndarray, np.ndarray]:
    """By reweighted least squares, with SciPy's bounded solver. The standard errors are the
    sandwich's, for independent rows and with no constraint."""
    scales = np.append(table.x.std(axis=0), 1)
    x, y = sm.add_constant(table.x, prepend=False) / scales, table.y
    theta = np.append(np.zeros(len(table.names)), np.log(y.mean()))
    lower = np.append(np.full(len(table.names), 0 if signs else -np.inf), -np.inf)
    for _ in range(100):
        means, deviance = means_and_deviance(loss, x @ theta, y)
        weights = means * (1 - means) if loss == "logistic" else means
        hessian = (x.T * weights) @ x + 1e-8 * np.eye(len(theta))
        root = np.linalg.cholesky(hessian).T
        goal = root @ theta - np.linalg.solve(root.T, (means - y) @ x)
        step = optimize.lsq_linear(root, goal, (lower, np.inf), "bvls", tol=1e-14).x - theta
        while (lower_deviance := means_and_deviance(loss, x @ (theta + step), y)[1]) > deviance:
            step /= 2
        theta += step
        if deviance - lower_deviance < 1e-7:
            break
    responses = np.linalg.solve(hessian, x.T * (means - y))
    return theta / scales, np.linalg.norm(responses, axis=1) / scales


def streamed(table: Table, loss: str, signs: bool, rows: np.ndarray, partitions: int) -> Finding:
    """Partitions take the rows in turn."""
    parts = [
        OnlineOptimizer(table.names, loss, [Nonnegative()] * signs, methods=["newton"])
        for _ in range(partitions)
    ]
    for index, part in enumerate(parts):
        part.update(table.x[rows[index::partitions]], table.y[rows[index::partitions]])
    return parts[0].merge(*parts[1:]).result()


def gaps(
    table: Table, loss: str, batch: tuple[np.ndarray, np.ndarray], found: Finding
) -> tuple[float, float]:
    """The deviance over the batch fit's, and the largest gap of a determined coefficient."""
    (best, errors), x = batch, sm.add_constant(table.x, prepend=False)
    theta = np.array([estimate.value for estimate in found.estimates.values()])
    ours, least = (means_and_deviance(loss, x @ point, table.y)[1] for point in (theta, best))
    indicators = np.append(np.isin(table.x, (0, 1)).all(axis=0), False)
    given = np.array([estimate.stderr is not None for estimate in found.estimates.values()])
    determined = (given | ~given.any()) & ~(indicators & (abs(best) > UNDETERMINED))
    return ours / least, float((abs(theta - best) / errors)[determined].max())


def orders(case: Case) -> dict[str, np.ndarray]:
    column = case.table.x[:, case.table.names.index(case.sorted_by)]
    return {
        "its own": np.arange(len(column)),
        f"by `{case.sorted_by}`": column.argsort(stable=True),
    }


def against_newey_west(table: Table, loss: str) -> np.ndarray:
    """Our standard errors over those of statsmodels, with a week of lags."""
    family = sm.families.Poisson() if loss == "poisson" else sm.families.Gaussian()
    model = sm.GLM(table.y, sm.add_constant(table.x, prepend=False), family)
    theirs = model.fit(cov_type="HAC", cov_kwds={"maxlags": WEEK}).bse
    found = streamed(table, loss, False, np.arange(len(table.y)), 1)
    return np.array([estimate.stderr for estimate in found.estimates.values()], float) / theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the public files")
    folder = parser.parse_args().data

    def rows() -> Iterator[list[str]]:
        for name, case in cases(folder):
            batches = {signs: batch_fit(case.table, case.loss, signs) for signs in (False, True)}
            for order, indices in orders(case).items():
                cells = []
                for signs, partitions in (False, 1), (True, 1), (False, 8), (True, 8):
                    found = streamed(case.table, case.loss, signs, indices, partitions)
                    deviance, gap = gaps(case.table, case.loss, batches[signs], found)
                    lost = f", {len(indices) - found.n} skipped" * (found.n < len(indices))
                    unsettled = ", `unsettled`" * ("unsettled" in found.warnings)
                    cells.append(f"{deviance:.5f}; {gap:.2f}{lost}{unsettled}")
                yield [name, order, *cells]

    headings = ["Data", "Order", "Free", "Non-negative", "Free, 8 partitions", "Non-negative, 8"]
    print_table(headings, rows())
    print()
    for loss, table in ("squared", dict(tables(folder))["bike"]), ("poisson", bike_counts(folder)):
        ratios = against_newey_west(table, loss)
        print(f"bike hours, {loss}: {ratios.min():.2f} to {ratios.max():.2f} times Newey-West")


if __name__ == "__main__":
    main()

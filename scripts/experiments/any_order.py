"""Real files in their own order, sorted and keyed: does each first-order method fit them alone?

The figure is the most by which any method exceeds the batch fit's deviance. Keyed rows are dealt to
six partitions by one feature's range. The l2 ball has a quarter of the free fit's length.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import optimize
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

from hushstream.operators import L2Ball, Nonnegative, OnlineOptimizer
from hushstream.operators.findings import Finding
from hushstream.operators.optimizers.problem.constraints import Constraint

from .monte_carlo import print_table
from .ordered_data import Case, adult, batch_fit, bike_counts, elec2, means_and_deviance
from .real_data import tables

METHODS, PARTITIONS = ("rda", "dual_averaging", "sgd"), 6
NEWTON = {"solver": "newton-cholesky", "tol": 1e-10}
MODELS = {
    "squared": Ridge,
    "logistic": lambda ridge: LogisticRegression(C=1 / ridge, **NEWTON),
    "poisson": lambda ridge: PoissonRegressor(alpha=ridge, **NEWTON),
}


def cases(folder: Path) -> Iterator[tuple[str, Case]]:
    yield "bike hours, `squared`", Case(bike_counts(folder), "squared", "hum")
    yield "bike hours, `poisson`", Case(bike_counts(folder), "poisson", "hum")
    yield "elec2", Case(elec2(folder), "logistic", "nswprice")
    yield "housing", Case(dict(tables(folder))["housing"], "squared", "median_income")
    yield "adult, 100 features", Case(adult(folder, True), "logistic", "age")


def arrivals(case: Case) -> dict[str, list[np.ndarray]]:
    """The rows of each partition. The keyed ones each hold a sixth of one feature's range."""
    ranked = case.table.x[:, case.table.names.index(case.sorted_by)].argsort(stable=True)
    keyed = [np.sort(rows) for rows in np.array_split(ranked, PARTITIONS)]
    return {"Own order": [np.arange(len(ranked))], "Sorted": [ranked], "Keyed": keyed}


def deviance(case: Case, point: np.ndarray) -> float:
    u, y = case.table.x @ point[:-1] + point[-1], case.table.y
    return (u - y) @ (u - y) if case.loss == "squared" else means_and_deviance(case.loss, u, y)[1]


def batch_point(case: Case, constraint: Constraint | None) -> np.ndarray:
    """By least squares, reweighted for a curved loss. A ball is met by a search for its ridge."""
    table, size = case.table, len(case.table.names)
    if case.loss != "squared" and not isinstance(constraint, L2Ball):
        return batch_fit(table, case.loss, constraint is not None)[0]
    scales = np.append(table.x.std(axis=0), 1)
    x = np.column_stack([table.x, np.ones(len(table.y))]) / scales
    if not isinstance(constraint, L2Ball):
        lower = np.append(np.full(size, 0 if constraint else -np.inf), -np.inf)
        return optimize.lsq_linear(x, table.y, (lower, np.inf), "bvls", tol=1e-14).x / scales

    def ridge_fit(log_ridge: float) -> np.ndarray:
        model = MODELS[case.loss](np.exp(log_ridge)).fit(table.x, table.y)
        return np.append(model.coef_, model.intercept_)

    def excess(log_ridge: float) -> float:
        return np.linalg.norm(ridge_fit(log_ridge)[:-1]) - constraint.radius

    return ridge_fit(optimize.brentq(excess, -12, 14, xtol=1e-6))


def streamed(
    case: Case, constraint: Constraint | None, methods: Sequence[str], parts: list[np.ndarray]
) -> Finding:
    """The finding of the last of the methods."""
    table, constraints = case.table, [constraint] if constraint else []
    fits = [OnlineOptimizer(table.names, case.loss, constraints, methods=methods) for _ in parts]
    for fit, rows in zip(fits, parts, strict=True):
        fit.update(table.x[rows], table.y[rows])
    return fits[0].merge(*fits[1:]).result(methods[-1])


def point_of(found: Finding) -> np.ndarray:
    return np.array([estimate.value for estimate in found.estimates.values()])


def rows(folder: Path) -> Iterator[list[str]]:
    for name, case in cases(folder):
        free = batch_point(case, None)
        ball = L2Ball(radius=float(np.linalg.norm(free[:-1])) / 4)
        kinds = {"none": None, "non-negative": Nonnegative()}
        kinds |= {} if "adult" in name else {"l2 ball": ball}  # Whose free fit has no finite norm.
        for kind, constraint in kinds.items():
            least, cells = deviance(case, batch_point(case, constraint)), []
            for parts in arrivals(case).values():
                found = [streamed(case, constraint, [method], parts) for method in METHODS]
                excess = max(deviance(case, point_of(own)) for own in found) / least - 1
                warned = any("small_sample" in own.warnings for own in found)
                cells.append(f"{100 * excess:z.2f}%" + ", `small_sample`" * warned)
            yield [name, kind, *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the public files")
    headings = ["Data", "Constraint", "Own order", "Sorted", "Keyed"]
    print_table(headings, rows(parser.parse_args().data))


if __name__ == "__main__":
    main()

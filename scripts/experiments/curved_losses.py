"""`newton` beside the batch fit, for losses that are not quadratic.

The features and the ratio of errors are those of constraints.py, and the fit is non-negative.
"""

import argparse
from functools import cache, partial

import numpy as np
from scipy import optimize, special
from scipy.stats import qmc

from hushstream.stream import Pipeline, Run, parse_pipeline

from .constraints import COVARIANCE, FEATURES
from .monte_carlo import Figure, print_table, ratio, repeat

# Half of the coefficients would be negative, so the non-negative constraint binds on them.
COEFFICIENTS = np.array([1, 0.8, 0.6, 0.4, 0.2, -0.2, -0.4, -0.6, -0.8, -1])
SIZES = {"logistic": 1.0, "poisson": 0.2}
LOWER = np.append(np.zeros(10), -np.inf)


@cache
def pipeline(loss: str) -> Pipeline:
    return parse_pipeline(f"""
        name = "losses"
        [operators.fit]
        type = "optimizer"
        loss = "{loss}"
        target = "y"
        features = {FEATURES}
        constraints = [{{ type = "nonnegative" }}]
    """)


def draw(loss: str, events: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    x = random.standard_normal((events, 10)) @ np.linalg.cholesky(COVARIANCE).T
    u = x @ COEFFICIENTS * SIZES[loss] - 0.5
    return x, random.poisson(np.exp(u)) if loss == "poisson" else random.random(
        events
    ) < special.expit(u)


def batch_fit(loss: str, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Reweighted least squares, with SciPy keeping the bounds."""
    design, point = np.column_stack([x, np.ones(len(y))]), np.zeros(11)
    for _ in range(8):
        mean = (np.exp if loss == "poisson" else special.expit)(design @ point)
        hessian = design.T * (mean if loss == "poisson" else mean * (1 - mean)) @ design
        root = np.linalg.cholesky(hessian).T
        goal = root @ point + np.linalg.solve(root.T, design.T @ (y - mean))
        point = optimize.lsq_linear(root, goal, (LOWER, np.inf), "bvls").x
    return point


@cache
def truth(loss: str) -> np.ndarray:
    """The fit to the labels' expectations, on a large even sample of features."""
    even = qmc.MultivariateNormalQMC(np.zeros(10), COVARIANCE, rng=0).random(2**20)
    u = even @ COEFFICIENTS * SIZES[loss] - 0.5
    return batch_fit(loss, even, np.exp(u) if loss == "poisson" else special.expit(u))


def one_run(loss: str, best: np.ndarray, events: int, seed: int) -> list[float]:
    """Squared errors: of the batch fit, then of newton and rda on one and on eight partitions."""
    x, y = draw(loss, events, seed)
    fits = [batch_fit(loss, x, y)]
    for partitions in (1, 8):
        run = Run(pipeline(loss))
        for part in range(partitions):
            rows = slice(part, None, partitions)
            run.update(dict(zip(FEATURES, x[rows].T, strict=True)) | {"y": y[rows]}, partition=part)
        fits += [[e.value for e in result.estimates.values()] for result in run.results().results]
    return list(((np.array(fits) - best) ** 2).sum(axis=1))


def measure(loss: str, runs: int, events: int = 100_000, parallel: bool = False) -> list[Figure]:
    batch, *others = repeat(partial(one_run, loss, truth(loss), events), runs, parallel).T
    return [ratio(errors, batch) for errors in others]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    print_table(
        ["Loss", "`newton`", "`rda`", "`newton`, 8 partitions", "`rda`, 8 partitions"],
        ([f"`{loss}`", *measure(loss, runs, parallel=True)] for loss in SIZES),
    )


if __name__ == "__main__":
    main()

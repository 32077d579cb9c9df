"""On streams that change: how well `half_life` follows, and when the drift signal fires.

The problem is the non-negative one of constraints.py, whose coefficients all change sign at once.
"""

import argparse
from functools import cache, partial

import numpy as np
from scipy.optimize import nnls

from hushstream.stream import Pipeline, Run, parse_pipeline

from . import quantiles, watching
from .chains import chain
from .constraints import COVARIANCE
from .monte_carlo import print_table, repeat

METHODS = ["newton", "rda", "dual_averaging", "sgd"]
HALF_LIFE = 2000
BEFORE = np.array([1, 0.8, 0.6, 0.4, 0.2, -0.2, -0.4, -0.6, -0.8, -1])
AFTER = -BEFORE


@cache
def regression(half_life: float | None, methods: tuple[str, ...] = ("newton",)) -> Pipeline:
    return parse_pipeline(f"""
        name = "experiment"
        input.arrays = {{ x = 10 }}
        [operators.fit]
        type = "optimizer"
        loss = "squared"
        target = "y"
        features = ["x"]
        methods = {list(methods)}
        constraints = [{{ type = "nonnegative" }}]
        {f"half_life = {half_life}" if half_life else ""}
    """)


def draw(random: np.random.Generator, n: int, theta: np.ndarray) -> dict[str, np.ndarray]:
    x = random.standard_normal((n, 10)) @ np.linalg.cholesky(COVARIANCE).T
    return {"x": x, "y": x @ theta + random.standard_normal(n)}


@cache
def solution() -> np.ndarray:
    """After the change, from the population's moments."""
    root = np.linalg.cholesky(COVARIANCE).T
    return nnls(root, root @ AFTER)[0]


def one_change(seed: int) -> list[list[float]]:
    """Ten half-lives after the change, for each method: its largest error in standard errors of a
    free coefficient, whether it has the new active set, and whether drift was ever signalled."""
    random, run = np.random.default_rng(seed), Run(regression(HALF_LIFE, tuple(METHODS)))
    run.update(draw(random, 25 * HALF_LIFE, BEFORE))
    signalled = False
    for _ in range(10):
        run.update(draw(random, HALF_LIFE, AFTER))
        signalled |= "drift" in run.results().of("fit").warnings
    rows, free = [], solution() > 0
    for result in run.results().results:
        value, stderr = np.array([(e.value, e.stderr) for e in result.estimates.values()])[:10].T
        right = [status.active for status in result.constraints] == list(~free)
        covered = np.mean(abs(value - solution())[free] <= 1.96 * stderr[free])
        rows.append(
            [abs(value - solution()).max() / stderr[free].mean(), right, covered, signalled]
        )
    return rows


def steady(name: str, events: int, looks: int, seed: int) -> bool:
    """Whether drift is signalled at any look."""
    random = np.random.default_rng(seed)
    if name.startswith("`optimizer`"):
        pipeline = regression(HALF_LIFE if "half_life" in name else None)
        make = partial(draw, random, theta=BEFORE)
    else:
        case = QUANTILE if name == "`quantile`" else watching.CASES[name]
        pipeline, make = case.pipeline(1.0), lambda n: {"x": case.draw(random, n)}
    run = Run(pipeline, insecure_seed=seed)
    for size in np.diff(np.geomspace(500, events, looks).round().astype(int), prepend=0):
        run.update(make(size))
        if "drift" in run.results().of("fit").warnings:
            return True
    return False


QUANTILE = watching.Case(
    partial(quantiles.pipeline, 0.9), lambda random, n: random.lognormal(size=n), []
)
STEADY = [
    *("`proportion`", "`histogram`", "`mean` in a box", "`density`", "`private_mle`, `poisson`"),
    *("`quantile`", "`optimizer`", "`optimizer` with `half_life`"),
]


def misplacement(seed: int, events: int = 100_000) -> float:
    """As a share of the stream: of a private rate's step from 0.1 to 0.3, at a random place. If
    there are several changes it is the furthest one's, and if there is none it is 1."""
    random, run = np.random.default_rng(seed), Run(chain("proportion", 1.0), insecure_seed=seed)
    step = random.uniform(0.1, 0.9) * events
    run.update({"x": random.random(events) < np.where(np.arange(events) < step, 0.1, 0.3)})
    changes = run.results().of("fit").changes
    return max((abs(change.event - step) / events for change in changes), default=1.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    arguments = parser.parse_args()
    changed = repeat(one_change, arguments.runs, parallel=True).mean(axis=0)
    headings = ["Method", "Largest error", "Right active set", "Covered", "Drift signalled"]
    print_table(
        headings, ([m, *(f"{x:.2f}" for x in row)] for m, row in zip(METHODS, changed, strict=True))
    )
    errors = repeat(misplacement, 10 * arguments.runs, parallel=True)
    print(f"Placed within 5%: {np.mean(errors <= 0.05):.3f}; median error {np.median(errors):.4f}")
    alarms = (
        repeat(partial(steady, name, 10**6, 60), arguments.runs, parallel=True) for name in STEADY
    )
    print_table(
        ["Estimator", "False alarms"], zip(STEADY, (f"{a.mean():.2f}" for a in alarms), strict=True)
    )


if __name__ == "__main__":
    main()

"""First-order methods on private gradients, against the least error that such reports allow."""

import argparse
from functools import cache, partial

import cvxpy as cp
import numpy as np
from scipy import linalg, special

from hushstream.operators.contract import Column, Context
from hushstream.operators.privacy.noise import Noise
from hushstream.stream import Pipeline, Run, parse_pipeline

from .figures import COLOURS, figure
from .monte_carlo import mean, print_table, repeat
from .reference import solve_tightly

METHODS = ["rda", "dual_averaging", "sgd"]
CORRELATION = 0.5 ** abs(np.subtract.outer(range(5), range(5)))
COVARIANCE = 2 / np.pi * np.arcsin(CORRELATION / 2)  # Of normals that are made uniform on [-1, 1].
CASES = {
    "non-negative": ('{ type = "nonnegative" }', np.array([1, 0.6, 0.8, -0.4, -0.6])),
    "l2 ball": ('{ type = "l2_ball", radius = 0.5 }', np.array([0.6, -0.6, 0.6, -0.6, 0.6])),
}
TARGET_REACH = 4
LOOKS = np.array([10_000, 30_000, 100_000, 300_000, 1_000_000])


@cache
def pipeline(name: str, method: str, epsilon: float = 4.0) -> Pipeline:
    return parse_pipeline(f"""
        name = "experiment"
        input.arrays = {{ x = 5 }}
        [operators.slope]
        type = "gradient"
        features = ["x"]
        target = "y"
        ranges = {{ x = [-1, 1], y = [-{TARGET_REACH}, {TARGET_REACH}] }}
        [operators.sent]
        type = "privatizer"
        input = "slope"
        epsilon = {epsilon}
        [operators.fit]
        type = "optimizer"
        input = "sent"
        loss = "squared"
        methods = ["{method}"]
        constraints = [{CASES[name][0]}]
    """)


def draw(name: str, random: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    x = special.erf(random.standard_normal((n, 5)) @ np.linalg.cholesky(CORRELATION / 2).T)
    return {"x": x, "y": x @ CASES[name][1] + random.uniform(-0.5, 0.5, n)}


@cache
def solution(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and K: the inverse of the Lagrangian's Hessian along the active set."""
    theta = cp.Variable(5)
    limit = theta >= 0 if name == "non-negative" else cp.sum_squares(theta) / 2 <= 0.5**2 / 2
    risk = cp.quad_form(theta - CASES[name][1], COVARIANCE) / 2
    solve_tightly(cp.Problem(cp.Minimize(risk), [limit]))
    best, hessian = theta.value.round(6), COVARIANCE
    if name == "non-negative":
        tangent = np.eye(5)[:, best > 0]
    else:
        tangent, hessian = linalg.null_space(best[None]), hessian + limit.dual_value * np.eye(5)
    return best, tangent @ np.linalg.solve(tangent.T @ hessian @ tangent, tangent.T)


@cache
def bound(name: str) -> float:
    """The trace of K S K, with S the covariance of a debiased report at the solution."""
    (best, response), n = solution(name), 500_000
    _, privatizer, _ = pipeline(name, "rda").operators.values()
    encoder, iterate = privatizer.inputs[0], np.append(best / TARGET_REACH, 0)
    context = Context(Noise(0).draws(0, n), encoder.plan(0, iterate))
    columns = [Column(values) for values in draw(name, np.random.default_rng(0), n).values()]
    reports = privatizer.apply([encoder.apply(columns, context)], context).values
    gradients = privatizer.mechanism.debias(reports.astype(int)) * encoder.bound(iterate)
    return float(np.trace(response @ np.cov(TARGET_REACH * gradients[:, :5].T) @ response))


def one_run(name: str, method: str, looks: np.ndarray, seed: int) -> list[list[float]]:
    """At each look: n times the squared error, and whether the active set is right."""
    random, run = np.random.default_rng(seed), Run(pipeline(name, method), insecure_seed=seed)
    best, seen = solution(name)[0], []
    active = list(best == 0) if name == "non-negative" else [True]
    for n, more in zip(looks, np.diff(looks, prepend=0), strict=True):
        run.update(draw(name, random, more))
        result = run.results().of("fit")
        error = np.array([e.value for e in result.estimates.values()])[:5] - best
        seen.append([n * error @ error, [status.active for status in result.constraints] == active])
    return seen


def measure(name: str, method: str, runs: int, looks: np.ndarray = LOOKS) -> list[np.ndarray]:
    errors, right = repeat(partial(one_run, name, method, looks), runs).T
    return [errors / bound(name), right]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs, rows = parser.parse_args().runs, []
    with figure("private_gradients", 2, sharey=True) as panels:
        for axes, name in zip(panels, CASES, strict=True):
            rows.append([name])
            for method in METHODS:
                errors, right = measure(name, method, runs if method == "rda" else runs // 3)
                axes.loglog(
                    LOOKS,
                    errors.mean(axis=1) * bound(name) / LOOKS,
                    "o-",
                    color=COLOURS[method],
                    label=method,
                )
                rows[-1].append(f"{mean(errors[-1])} ({right[-1].mean():.2f})")
            axes.loglog(LOOKS, bound(name) / LOOKS, "k:", label="the private bound")
            axes.set(title=name, xlabel="events")
        panels[0].set_ylabel("mean squared error")
    print_table(["Constraint", *(f"`{method}`" for method in METHODS)], rows)


if __name__ == "__main__":
    main()

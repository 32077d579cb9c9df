"""With a private target at epsilon 1: the intervals' coverage, and each method's error."""

import argparse
from functools import cache, partial

import numpy as np
from scipy import special

from hushstream.stream import Pipeline, Run, parse_pipeline

from .figures import COLOURS, figure
from .monte_carlo import print_table, ratio, repeat

METHODS = list(COLOURS)
TRUTH = np.array([0.8, 0.5, 0.3, 0, 0])
PUSHED = np.array([0.8, 0.5, 0.3, -0.4, -0.6])  # Unrelated features, so the bounds just cut these.
CASES = {"logistic": "", "squared": ", range = [-3.1, 3.1]"}


@cache
def pipeline(loss: str, epsilon: float) -> Pipeline:
    bounds = '{ type = "nonnegative" }'
    return parse_pipeline(f"""
        name = "experiment"
        input.arrays = {{ x = 5 }}
        operators.sent = {{ type = "privatizer", input = "y", epsilon = {epsilon}{CASES[loss]} }}
        [operators.fit]
        type = "optimizer"
        loss = "{loss}"
        target = "sent"
        features = ["x"]
        methods = {METHODS}
        constraints = [{bounds}]
    """)


def one_run(loss: str, epsilon: float, events: int, seed: int) -> list[np.ndarray]:
    """For each free coefficient, whether it is covered; and each method's squared error."""
    random, run = np.random.default_rng(seed), Run(pipeline(loss, epsilon), insecure_seed=seed)
    x = random.uniform(-1, 1, (events, 5))
    if loss == "squared":
        y = x @ PUSHED + random.uniform(-0.5, 0.5, events)
    else:  # Cutting a logistic coefficient would move the others, so these just touch.
        y = random.random(events) < special.expit(x @ TRUTH)
    run.update({"x": x, "y": y})
    found = [[(e.value, e.stderr) for e in r.estimates.values()][:5] for r in run.results().results]
    values, stderr = np.array(found, float).transpose(2, 0, 1)
    covered = abs(values[0] - TRUTH) <= 1.96 * stderr[0]
    return [*covered[:3], *((values - TRUTH) ** 2).sum(axis=1)]


def measure(loss: str, runs: int, events: int = 50_000, epsilon: float = 1.0) -> list[np.ndarray]:
    return np.split(repeat(partial(one_run, loss, epsilon, events), runs), [3], axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs, rows = parser.parse_args().runs, []
    with figure("private_target", 2, sharey=True) as panels:
        for axes, loss in zip(panels, CASES, strict=True):
            covered, errors = measure(loss, runs)
            shares = covered.mean(axis=0)
            axes.axhspan(0.93, 0.97, color="0.92", label="0.93 to 0.97")
            margins = 2 * np.sqrt(shares * (1 - shares) / runs)
            axes.errorbar(["x[0]", "x[1]", "x[2]"], shares, margins, fmt="o", label="±2 errors")
            axes.set(title=f"{loss} loss", ylim=(0.9, 1), xmargin=0.3)
            others = (ratio(error, errors[:, 0]) for error in errors.T[1:])
            rows.append([f"`{loss}`", f"{shares.min():.3f} to {shares.max():.3f}", *others])
        panels[0].set_ylabel("share of runs covered")
    print_table(["Loss", "Covered", *(f"`{method}`" for method in METHODS[1:])], rows)


if __name__ == "__main__":
    main()

"""How a fit fares after a feature is added: its intervals, and its predictions on real data.

A fit of a and b has had 5,000 events. Then z is added, which has a mean of 100 and goes with both,
and 600 more events arrive. Errors are over those after a reset.

With --data, temperature is added to a fit of bike hours, and income to one of house prices, at
eight places in each file. Bike rentals grow over the years, so there a reset helps, as a half-life
would.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy

from hushstream.stream import Pipeline, Run, parse_pipeline

from .monte_carlo import print_table

Columns = dict[str, Any]

TRUTH = np.array([0.5, -0.4, 0.8, -79.8])
"""The coefficients of a, b and z, and the intercept."""


def events(
    rng: np.random.Generator,
    count: int,
    loss: str = "squared",
    start: int = 0,
    effect: float = 0.8,
    tie: float = 0.6,
) -> Columns:
    """One a second. z has a mean of 100, and goes with a by `tie`."""
    a, b, own = rng.normal(size=(3, count))
    z = 100 + tie * a - 0.3 * b + 0.7 * own
    u = 0.5 * a - 0.4 * b + effect * (z - 100) + 0.2
    if loss == "squared":
        y = u + rng.normal(size=count)
    else:
        y = rng.poisson(np.exp(u)) if loss == "poisson" else rng.binomial(1, scipy.special.expit(u))
    return {"a": a, "b": b, "z": z, "y": 1.0 * y, "t": 1.7e9 + start + np.arange(count)}


def joined(*parts: Columns) -> Columns:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def fit_of(features: Sequence[str], loss: str = "squared", head: str = "", **keys: Any) -> Pipeline:
    keys = {"type": "optimizer", "loss": loss, "target": "y", "features": [*features]} | keys
    lines = (f"{key} = {json.dumps(value)}" for key, value in keys.items() if value)
    clock = 'input.time = "t"' if isinstance(keys.get("half_life"), str) else ""
    return parse_pipeline("\n".join(['name = "edited"', clock, head, "[operators.fit]", *lines]))


def _estimates(run: Run, columns: Columns) -> Any:
    run.update(columns)
    estimates = run.results().results[0].estimates.values()
    return np.array([[own.value, own.stderr] for own in estimates], float).T


def simulated(runs: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    cases = [(loss, 0.6) for loss in ("squared", "logistic", "poisson")]
    for loss, tie in [*cases, ("squared", 0.45), ("squared", -0.6)]:
        old, new = (fit_of(own, loss, methods=["newton"]) for own in ("ab", "abz"))
        found = []
        for _ in range(runs):
            (run := Run(old)).update(events(rng, 5000, loss, tie=tie))
            after = events(rng, 600, loss)
            kept, stderr = _estimates(Run.restore(new, run.save()), after)
            found.append([kept - TRUTH, stderr, _estimates(Run(new), after)[0] - TRUTH])
        errors, stderr, after_reset = np.moveaxis(np.array(found), 1, 0)
        ratios = np.sqrt((errors**2).mean(axis=0) / (after_reset**2).mean(axis=0))
        covered = (abs(errors) < 1.96 * stderr).mean(axis=0)
        figures = (f"{ratio:.2f}, {own:.0%}" for ratio, own in zip(ratios, covered, strict=True))
        yield [loss, f"{tie:g}", *figures]


def real(folder: Path) -> Iterator[list[str]]:
    """The error of the next 500 rows, some rows after an edit at each of eight places."""
    bikes = pd.read_csv(folder / "bike_hour.csv.gz").rename(columns={"cnt": "y"})
    hours = {f"h{hour}": 1.0 * (bikes.hr == hour) for hour in range(1, 24)}
    homes = pd.read_csv(folder / "california_housing.csv.gz").select_dtypes("number").dropna()
    homes = homes.rename(columns={"median_house_value": "y"})
    income = next(name for name in homes if "inc" in name.lower())
    for name, frame, features, added in [
        ("bike hours", bikes.assign(**hours), [*hours, "workingday", "hum"], "temp"),
        ("housing", homes, [own for own in homes if own not in ("y", income)], income),
    ]:
        old, new = (fit_of(own, methods=["newton"]) for own in (features, [*features, added]))
        for since in (50, 600, 3000):
            errors = []
            for place in range(5000, 13_000, 1000):
                (run := Run(old)).update(frame[:place])
                later, coming = frame[place : place + since], frame[place + since :][:500]
                runs = Run.restore(new, run.save()), Run(new), run, Run(new)
                runs[-1].update(frame[:place])
                points = [_estimates(own, later)[0] for own in runs]
                x = coming[[*features, added]].to_numpy()
                gaps = (x[:, : len(p) - 1] @ p[:-1] + p[-1] - coming.y for p in points)
                errors.append([abs(gap).mean() for gap in gaps])
            yield [name, str(since), *(f"{own:.3g}" for own in np.mean(errors, axis=0))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--data", type=Path, help="a folder with the real data sets")
    options = parser.parse_args()
    print("The error beside that after a reset, and how often 1.96 standard errors cover.")
    print_table(["loss", "earlier tie", "a", "b", "z", "intercept"], simulated(options.runs))
    if options.data:
        heads = ["data", "rows since", "edited", "reset", "not edited", "always had it"]
        print_table(heads, real(options.data))


if __name__ == "__main__":
    main()

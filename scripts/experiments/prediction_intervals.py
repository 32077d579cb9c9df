"""How often prediction intervals cover real series, whose rows are predicted and then learned."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from river import datasets

from hushstream.stream import InputError, Run, parse_pipeline, predict

from .monte_carlo import print_table

PARTITIONS = 3


class Series(NamedTuple):
    """Its frame has the target `y`, the features, and a category `key` that moves the target."""

    name: str
    frame: pd.DataFrame
    half_life: int
    step: int
    """Rows that are learned together, once the first of them has been predicted."""
    loss: str = "squared"


def series(folder: Path) -> Iterator[Series]:
    polls = pd.DataFrame(x | {"y": y} for x, y in datasets.TrumpApproval())
    polls["key"] = polls.pop("ordinal_date") % 7
    yield Series("TrumpApproval", polls, 50, 1)
    flow = pd.DataFrame({"key": x["Time"].hour, "y": y} for x, y in datasets.WaterFlow())
    yield Series("WaterFlow", flow.assign(before=flow.y.shift()).dropna(), 100, 1)
    co2 = sm.datasets.co2.load_pandas().data.dropna()
    years = (co2.index - co2.index[0]).days.to_numpy() / 365.25
    waves = {f.__name__: f(2 * np.pi * years) for f in (np.sin, np.cos)}
    columns = {"years": years, "key": co2.index.month, "y": co2.co2.to_numpy()}
    yield Series("CO2", pd.DataFrame(columns | waves), 100, 1)
    rides = pd.read_csv(folder / "bike_hour.csv.gz").dropna().rename(columns=str.strip)
    columns = {
        f.__name__ + str(k): f(k * np.pi * rides.hr / 12)
        for f in (np.sin, np.cos)
        for k in (1, 2, 3)
    }
    columns |= {"key": rides.hr.astype(int), "y": rides.cnt}
    bikes = rides[["temp", "hum", "workingday"]].assign(**columns)
    yield Series("bike hours", bikes, 1000, 7)
    yield Series("bike hours, `poisson`", bikes, 1000, 7, "poisson")
    power = pd.read_csv(folder / "elec2.csv.gz")
    prices = power[["nswdemand", "vicdemand", "transfer"]].assign(y=power.nswprice)
    yield Series("elec2's price", prices.assign(key=np.arange(len(power)) % 48), 1000, 19)


def pipeline_text(own: Series, is_sparse: bool, forgets: bool) -> str:
    features = [name for name in own.frame if name not in ("key", "y")] + ["keys"] * is_sparse
    lines = ['name = "series"']
    lines += ['operators.keys = { type = "hashed", inputs = ["key"], bits = 10 }'] * is_sparse
    lines += ["[operators.fit]", 'type = "optimizer"', f'loss = "{own.loss}"', 'target = "y"']
    lines += [f"features = {json.dumps(features)}"] + ['methods = ["newton"]'] * (not is_sparse)
    if forgets and is_sparse:  # It counts in time, and a row takes a second.
        lines = [lines[0], 'input.time = "at"', *lines[1:], f'half_life = "{own.half_life}s"']
    elif forgets:
        lines += [f"half_life = {own.half_life}"]
    return "\n".join(lines)


def hits(own: Series, text: str, partitions: int, level: float) -> np.ndarray:
    """For each step that got intervals, whether they held its first target and its last."""
    run, found = Run(parse_pipeline(text)), []
    whole = {name: column.to_numpy() for name, column in own.frame.items()}
    whole["at"] = 1.8e9 + np.arange(len(own.frame))
    homes = whole["key"].argsort(kind="stable").argsort() * partitions // len(own.frame)
    homes = pd.Series(homes).groupby(whole["key"]).transform("min").to_numpy()
    for start in range(0, len(homes), own.step):
        rows = {name: column[start : start + own.step] for name, column in whole.items()}
        try:
            ends = predict(run.pipeline, run.results(), rows, interval=level)
        except InputError:
            assert start < 100, "only a new fit may have no model"
        else:
            is_in = (ends["fit_lower"] <= rows["y"]) & (rows["y"] <= ends["fit_upper"])
            found += [] if np.isnan(ends["fit_lower"][0]) else [is_in[[0, -1]]]
        for home in np.unique(here := homes[start : start + own.step]).tolist():
            run.update({name: part[here == home] for name, part in rows.items()}, partition=home)
    assert len(found) * own.step > len(homes) - 200, "nearly every row must have an interval"
    return np.array(found)


def cell(found: np.ndarray) -> str:
    first, last = 100 * found.mean(axis=0)
    return f"{first:.1f}" + f" ({last:.1f})" * bool((found[:, 0] != found[:, 1]).any())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the files")
    parser.add_argument("--level", type=float, default=0.9)
    parser.add_argument("--fits", nargs="+", default=["dense", "sparse"])
    options = parser.parse_args()
    cases = [(forgets, count) for count in (1, PARTITIONS) for forgets in (False, True)]
    rows = (
        [own.name, fit]
        + [
            cell(hits(own, pipeline_text(own, fit == "sparse", forgets), count, options.level))
            for forgets, count in cases
        ]
        for own in series(options.data)
        for fit in options.fits
    )
    print_table(["Series", "Fit", "plain", "half-life", "keyed", "keyed, half-life"], rows)


if __name__ == "__main__":
    main()

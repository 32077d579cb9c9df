"""How often prediction intervals cover real series, whose rows are predicted and then learned.

Keyed rows are dealt to three partitions by weekday, hour or month. A sparse fit follows the last
few events closely, so its intervals soon age.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from river import datasets

from hushstream.operators import OnlineOptimizer
from hushstream.stream import Run, parse_pipeline, predict

from .monte_carlo import print_table

PARTITIONS = 3

Rows = dict[str, np.ndarray]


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
    yield Series("bike hours", bikes, 1000, 11)
    yield Series("bike hours, `poisson`", bikes, 1000, 11, "poisson")
    power = pd.read_csv(folder / "elec2.csv.gz")
    prices = power[["nswdemand", "vicdemand", "transfer"]].assign(y=power.nswprice)
    yield Series("elec2's price", prices.assign(key=np.arange(len(power)) % 48), 1000, 23)


class Dense:
    """An optimizer for each partition. Merging them is quicker than reading a run's results."""

    def __init__(self, own: Series, features: list[str], forgets: bool) -> None:
        half_life = own.half_life if forgets else None
        self._new = partial(
            OnlineOptimizer, features, own.loss, methods=["newton"], half_life=half_life
        )
        self._parts, self._features = defaultdict(self._new), features

    def learn(self, rows: Rows, partition: int) -> None:
        self._parts[partition].update(self._matrix(rows), rows["y"])

    def ends(self, rows: Rows, level: float) -> tuple[np.ndarray, np.ndarray]:
        parts = [*self._parts.values()]
        whole = parts[0] if len(parts) == 1 else self._new().merge(*parts)
        return whole.predict(self._matrix(rows), interval=level)[1:]

    def _matrix(self, rows: Rows) -> np.ndarray:
        return np.column_stack([rows[name] for name in self._features])


class Sparse:
    """A pipeline that also has the hashed `key`. Its half-life is in time, and a row takes 1s."""

    def __init__(self, own: Series, features: list[str], forgets: bool) -> None:
        text = f"""
            name = "series"
            input.time = "at"
            operators.keys = {{ type = "hashed", inputs = ["key"], bits = 10 }}
            [operators.fit]
            type = "optimizer"
            loss = "{own.loss}"
            target = "y"
            features = {json.dumps([*features, "keys"])}
        """
        self._run = Run(parse_pipeline(text + f'half_life = "{own.half_life}s"' * forgets))

    def learn(self, rows: Rows, partition: int) -> None:
        self._run.update(rows, partition=partition)

    def ends(self, rows: Rows, level: float) -> tuple[np.ndarray, np.ndarray]:
        found = predict(self._run.pipeline, self._run.results(), rows, interval=level)
        return found["fit_lower"], found["fit_upper"]


FITS = {"dense": Dense, "sparse": Sparse}


def hits(own: Series, fit: str, forgets: bool, partitions: int, level: float) -> np.ndarray:
    """For each step that got intervals, whether they held its first target and its last."""
    model = FITS[fit](own, [name for name in own.frame if name not in ("key", "y")], forgets)
    whole = {name: column.to_numpy() for name, column in own.frame.items()}
    whole["at"], found = 1.8e9 + np.arange(len(own.frame)), []
    keys, places = np.unique(whole["key"], return_inverse=True)
    homes = places * partitions // len(keys)
    for start in range(0, len(homes), own.step):
        rows = {name: column[start : start + own.step] for name, column in whole.items()}
        if start:
            lower, upper = model.ends(rows, level)
            is_in = (lower <= rows["y"]) & (rows["y"] <= upper)
            found += [] if np.isnan(lower[0]) else [is_in[[0, -1]]]
        for home in np.unique(here := homes[start : start + own.step]).tolist():
            model.learn({name: part[here == home] for name, part in rows.items()}, home)
    assert len(found) * own.step > len(homes) - 200, "nearly every row must have an interval"
    return np.array(found)


def cell(found: np.ndarray) -> str:
    first, last = 100 * found.mean(axis=0)
    return f"{first:.1f}" + f" ({last:.1f})" * bool((found[:, 0] != found[:, 1]).any())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the files")
    parser.add_argument("--level", type=float, default=0.9)
    parser.add_argument("--fits", nargs="+", choices=FITS, default=FITS)
    options = parser.parse_args()
    cases = [(forgets, count) for count in (1, PARTITIONS) for forgets in (False, True)]
    rows = (
        [own.name, fit]
        + [cell(hits(own, fit, forgets, count, options.level)) for forgets, count in cases]
        for own in series(options.data)
        for fit in options.fits
    )
    print_table(["Series", "Fit", "plain", "half-life", "keyed", "keyed, half-life"], rows)


if __name__ == "__main__":
    main()

"""`half_life = "auto"` beside fixed half-lives and River, on real series.

Every model predicts each row before it learns it. The first 100 rows are not scored.

River's model is its scaler with its linear or logistic model. WaterFlow is predicted from its last
value, CO2 from a trend and a yearly wave, and bike hours from the weather and three daily waves.
"auto" can beat a fixed half-life of 10, which takes effect only after the warm-up.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from river import datasets, linear_model, preprocessing

from hushstream.stream import Run, parse_pipeline
from hushstream.stream.decoding.batch import Batch
from hushstream.stream.decoding.values import read_columns

from .monte_carlo import print_table
from .ordered_data import elec2
from .prediction_intervals import series

UNSCORED = 100
FIXED = (10, 20, 50, 100, 300, 1000, 3000, None)


class Stream(NamedTuple):
    name: str
    x: pd.DataFrame
    y: np.ndarray
    loss: str = "squared"

    def error(self, predictions: np.ndarray) -> float:
        """The mean absolute error, or the log loss."""
        misses = abs(self.y - predictions)[UNSCORED:]
        is_logistic = self.loss == "logistic"
        return float(np.mean(-np.log(np.maximum(1 - misses, 1e-15)) if is_logistic else misses))


def streams(folder: Path) -> Iterator[Stream]:
    polls = pd.DataFrame(x | {"y": y} for x, y in datasets.TrumpApproval())
    yield Stream("TrumpApproval", polls.drop(columns="y"), polls.y.to_numpy())
    for own in [*series(folder)][1:4]:
        yield Stream(own.name, own.frame.drop(columns=["key", "y"]), own.frame.y.to_numpy())
    table = elec2(folder)
    yield Stream("elec2", pd.DataFrame(table.x, columns=table.names), table.y, "logistic")


def run_of(stream: Stream, half_life: float | str | None) -> Run:
    lines = ['name = "series"', 'kafka = { topic = "rows", predictions_topic = "scores" }']
    lines += ["[operators.fit]", 'type = "optimizer"', f'loss = "{stream.loss}"', 'target = "y"']
    lines += [f"features = {[*stream.x]}", 'methods = ["newton"]']
    return Run(parse_pipeline("\n".join(lines + [f"half_life = {half_life!r}"] * bool(half_life))))


def scores(stream: Stream, half_life: float | str | None) -> np.ndarray:
    """Those that `serve` would publish."""
    run = run_of(stream, half_life)
    batch = Batch.of(read_columns(run.pipeline.fields, stream.x.assign(y=stream.y)), 0)
    return np.concatenate([own.predictions["fit"] for own in run.learn(batch)])


def by_river(stream: Stream) -> np.ndarray:
    is_logistic, found = stream.loss == "logistic", []
    model = preprocessing.StandardScaler() | (
        linear_model.LogisticRegression()
        if is_logistic
        else linear_model.LinearRegression(intercept_lr=0.1)
    )
    for x, y in zip(stream.x.to_dict("records"), stream.y.tolist(), strict=True):
        found.append(model.predict_proba_one(x)[True] if is_logistic else model.predict_one(x))
        model.learn_one(x, bool(y) if is_logistic else y)
    return np.array(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the data files")
    rows = []
    for own in streams(parser.parse_args().data):
        fixed = {half_life: own.error(scores(own, half_life)) for half_life in FIXED}
        best = min(fixed, key=fixed.__getitem__)
        errors = own.error(scores(own, "auto")), fixed[best], fixed[None], own.error(by_river(own))
        auto, chosen, *others = (f"{error:.3g}" for error in errors)
        rows.append([own.name, auto, f"{chosen} ({best or 'none'})", *others])
    header = ["Series", '`"auto"`', "Best fixed", "No half-life", "River"]
    print_table(header, rows)


if __name__ == "__main__":
    main()

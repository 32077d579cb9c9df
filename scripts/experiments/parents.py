"""The error of a dense fit in a new group or window, as a multiple of its parent's.

The rows are shuffled, so the two are alike. The parent has half of them, and a quarter are held
out. The error is the mean absolute error, or for a yes/no the log loss.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

from hushstream.stream import Run, parse_pipeline, predict
from hushstream.stream.demo import RAND_ROWS

from .monte_carlo import print_table

COUNTS = (1, 3, 10, 30, 100, 300, 1000)
SLICINGS = (
    'input = { group_by = ["shop"], total = true }',
    'input = { group_by = ["shop"] }',
    'input = { time = "at", window = "1d" }',
)


def tables(folder: Path) -> Iterator[tuple[str, str, pd.DataFrame]]:
    x, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    yield "diabetes", "squared", x.assign(y=y)
    rand = pd.read_csv(RAND_ROWS)
    yield "RAND visits", "poisson", rand.rename(columns={"mdvis": "y"})
    yield "RAND poor health, 1.5%", "logistic", rand.iloc[:, :7].assign(y=rand.hlthp)
    wine = pd.read_csv(folder / "winequality_white.csv", sep=";")
    yield "wine", "squared", wine.rename(columns={"quality": "y"})


def ratios(frame: pd.DataFrame, loss: str, slicing: str, seed: int) -> Iterator[float]:
    """The rows are shuffled, so that the child is like its parent."""
    frame = frame.sample(frac=1, random_state=seed)
    features = [name for name in frame if name != "y"]
    fit = f'type = "optimizer", loss = "{loss}", target = "y", features = {features}'
    run = Run(parse_pipeline(f'name = "parents"\n{slicing}\noperators.fit = {{ {fit} }}'))
    half, last = len(frame) // 2, 3 * len(frame) // 4
    old, later = frame[:half].assign(shop="old", at=1.7e9), frame.assign(shop="new", at=1.7001e9)
    new, test = later[half:last], later[last:]

    def error(rows: pd.DataFrame) -> float:
        misses = abs(predict(run.pipeline, run.results(), rows)["fit"] - rows.y)
        return float(np.mean(-np.log(1 - misses) if loss == "logistic" else misses))

    run.update(old)
    parent = error(test.assign(shop="old"))
    for start, stop in zip((0, *COUNTS), COUNTS, strict=False):
        run.update(new[start:stop] if stop <= len(new) else new[:0])
        yield error(test) / parent if stop <= len(new) else np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the data files")
    parser.add_argument("--seeds", type=int, default=20)
    arguments, rows = parser.parse_args(), []
    for name, loss, frame in tables(arguments.data):
        seeds = range(arguments.seeds)
        found = np.array([[*ratios(frame, loss, own, seed)] for own in SLICINGS for seed in seeds])
        cells = zip(found.mean(axis=0), found.max(axis=0), strict=True)
        rows.append([name, *(f"{a:.2f} ({b:.2f})" if np.isfinite(a) else "" for a, b in cells)])
    print_table(["Events", *(f"{count:,}" for count in COUNTS)], rows)


if __name__ == "__main__":
    main()

"""The CPU time of `solve` on one thread, beside the normal equations.

Each begins with the same Parquet file, which the normal equations load whole.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import linalg
from threadpoolctl import threadpool_limits

from hushstream.stream import parse_pipeline, solve

from .figures import figure
from .monte_carlo import print_table
from .sketches import draw

EVENTS = {100: 200_000, 1_000: 50_000, 4_000: 20_000, 16_000: 10_000}
METHODS = ["newton", "iterative_sketch"]
L1_BALL = '{ type = "l1_ball", radius = 0.9 }'


def write(path: Path, events: int, size: int) -> None:
    random = np.random.default_rng(0)
    schema = pa.schema({"x": pa.list_(pa.float64()), "y": "f8", "yes": "bool"})
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as file:
        for _ in range(events // 1000):
            x, y = draw(random, 1000, size)
            file.write_table(
                pa.table(
                    [pa.FixedSizeListArray.from_arrays(x.ravel(), size), y, y > 0], schema=schema
                )
            )


def load(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = pq.read_table(path, use_threads=False)
    x = table["x"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    return x - x.mean(axis=0), table["y"].to_numpy()


def normal_equations(path: Path, size: int) -> np.ndarray:
    x, y = load(path)
    return linalg.solve(x.T @ x, y @ x, assume_a="pos")


def solved(method: str, constraint: str, loss: str, path: Path, size: int) -> np.ndarray:
    text = f"""
        name = "wide"
        input.arrays.x = {size}
        [operators.fit]
        type = "optimizer"
        loss = "{loss}"
        target = "{"y" if loss == "squared" else "yes"}"
        features = ["x"]
        constraints = [{constraint}]
    """
    found = solve(parse_pipeline(text, wide=True), path, method=method).of("fit")
    return np.array([estimate.value for estimate in found.estimates.values()][:-1])


Contestant = Callable[[Path, int], np.ndarray]
CONTESTS: dict[str, dict[str, Contestant]] = {
    "no constraint": {
        **{method: partial(solved, method, "", "squared") for method in METHODS},
        "normal equations": normal_equations,
    },
    "l1 ball": {method: partial(solved, method, L1_BALL, "squared") for method in METHODS},
    "l1 ball, logistic": {m: partial(solved, m, L1_BALL, "logistic") for m in METHODS},
}


def race(contest: str, path: Path, size: int) -> Iterator[float]:
    answers = []
    for contestant in CONTESTS[contest].values():
        if contest != "l1 ball" and EVENTS[size] < size:
            yield np.nan
            continue
        start = time.process_time()
        answers.append(contestant(path, size))
        yield time.process_time() - start
        np.testing.assert_allclose(answers[-1], answers[0], atol=1e-7)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", type=int, choices=EVENTS, action="append")
    sizes, rows = parser.parse_args().features or list(EVENTS), []
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        write(path := Path(folder, "rows.parquet"), 1000, 10)
        solved("newton", L1_BALL, "squared", path, 10)  # Imports are no part of the race.
        for size in sizes:
            write(path, EVENTS[size], size)
            rows.append([seconds for name in CONTESTS for seconds in race(name, path, size)])
    names = [f"{contest}: {name}" for contest, own in CONTESTS.items() for name in own]
    cells = ([f"{s:,} by {EVENTS[s]:,}", *np.round(r, 1)] for s, r in zip(sizes, rows, strict=True))
    print_table(["Features and rows", *names], cells)
    columns = iter(np.transpose(rows))
    with figure("wide", 3, sharey=True) as panels:
        for axes, (contest, own) in zip(panels, CONTESTS.items(), strict=True):
            for name in own:
                axes.loglog(sizes, next(columns), "o-", label=name)
            axes.set(title=contest, xlabel="features")
        panels[0].set_ylabel("CPU seconds")


if __name__ == "__main__":
    main()

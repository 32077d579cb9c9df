"""Hashed features beside Vowpal Wabbit's defaults: on the adult file, and on simulated clicks.

Both make one pass, with the logistic loss, two crosses and 20 bits. Every column of the adult file
but the census weight is a category, and the clicks have Zipf-distributed ids. Partitions are keyed
by a feature, and read by the simulated workers of sparse_workers.py.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.racing import installed
from hushstream.stream import Pipeline, parse_pipeline, replay

from . import sparse_workers
from .monte_carlo import print_table

SIZES = {"user": 10**6, "site": 10**5, "ad": 2 * 10**4, "city": 3000, "hour": 24, "device": 6}
RARE = -6.7  # The log odds at which 0.2% of events are clicks.
KEYED = (1, 1), (6, 2), (6, 6)  # Partitions and workers.
ADULT = "age work weight education years marriage job role race sex gain loss hours country y"


class Task(NamedTuple):
    table: pa.Table
    """Its target is `y`."""
    crosses: list[list[str]]
    key: str
    """The feature by which a topic is keyed."""

    def pipeline(self) -> Pipeline:
        inputs = [name for name in self.table.column_names if name != "y"]
        return parse_pipeline(f"""
            name = "clicks"
            operators.ids = {{ type = "hashed", inputs = {inputs}, crosses = {self.crosses} }}
            [operators.fit]
            type = "optimizer"
            loss = "logistic"
            target = "y"
            features = ["ids"]
        """)


def adult(folder: Path) -> Task:
    rows = pd.read_csv(folder / "adult.csv.gz", names=ADULT.split(), skipinitialspace=True).dropna()
    rows = rows.drop(columns="weight").assign(y=rows["y"].str.startswith(">"))
    return Task(
        pa.Table.from_pandas(rows, preserve_index=False),
        [["education", "job"], ["marriage", "sex"]],
        "marriage",
    )


def clicks(events: int, usual_odds: float = -2.5) -> Task:
    """Ids follow Zipf's law. Each has an effect, and so has each ad on each device."""
    random, ids = np.random.default_rng(0), {}
    for name, size in SIZES.items():
        ids[name] = np.exp(random.random(events) * np.log(size + 1)).astype(np.int64) - 1
    odds = sum(0.4 * random.standard_normal(SIZES[name])[own] for name, own in ids.items())
    odds += 0.4 * random.standard_normal((SIZES["ad"], SIZES["device"]))[ids["ad"], ids["device"]]
    y = random.logistic(size=events) < odds - odds.mean() + usual_odds
    return Task(pa.table(ids | {"y": y}), [["ad", "device"], ["site", "hour"]], "device")


def vowpal_wabbit(task: Task, folder: Path) -> tuple[float, float]:
    """Its progressive loss and its seconds. Each field is a namespace, with a letter of its own."""
    letters = dict(
        zip((n for n in task.table.column_names if n != "y"), "abcdefghijklmnop", strict=False)
    )
    with (text := folder / "events.vw").open("w") as file:
        for rows in task.table.to_batches(10**6):
            parts = (p for n, own in letters.items() for p in (f" |{own} _", rows[n].cast("str")))
            lines = pc.binary_join_element_wise(pc.if_else(rows["y"], "1", "-1"), *parts, "\n", "")
            file.writelines(lines.to_pylist())
    pairs = [part for a, b in task.crosses for part in ("-q", letters[a] + letters[b])]
    options = ["--quiet", "--loss_function", "logistic", "-b", "20", *pairs, "--data", str(text)]
    program = (
        f"import sys, time; sys.path.insert(0, {str(installed('vowpalwabbit==9.11.9'))!r}); "
        "import vowpalwabbit; started = time.perf_counter(); "
        f"model = vowpalwabbit.Workspace(arg_list={options}); "
        "print(model.get_sum_loss() / model.get_weighted_examples(), time.perf_counter() - started)"
    )
    loss, seconds = map(
        float,
        re.split(
            r"\s", subprocess.check_output([sys.executable, "-c", program], text=True).strip()
        ),
    )
    return loss, seconds


def measure(task: Task) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(task.table, path := Path(folder, "events.parquet"))
        started = time.perf_counter()
        loss = replay(task.pipeline(), path).of("fit").convergence.loss
        seconds = time.perf_counter() - started
        their_loss, their_seconds = vowpal_wabbit(task, Path(folder))
    yield from (f"{loss:.4g}", f"{their_loss:.4g}", f"{seconds:.2f}", f"{their_seconds:.2f}")
    one, *others = (
        sparse_workers.held_out_loss(task.pipeline(), task.table.to_pandas(), task.key, *own)
        for own in KEYED
    )
    yield from (f"{other / one - 1:+.2%}" for other in others)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--events", type=int, default=10**7)
    arguments = parser.parse_args()
    tasks = {"adult": adult(arguments.data), "clicks": clicks(arguments.events)}
    tasks["rare clicks"] = clicks(arguments.events, RARE)
    headings = ["Loss", "Its loss", "Seconds", "Its seconds"]
    print_table(
        ["Data", *headings, "Keyed, 2 workers", "6 workers"],
        ([n, *measure(t)] for n, t in tasks.items()),
    )

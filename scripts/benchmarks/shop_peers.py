"""The shop's job, as one would write it with other tools.

Both use quick, insecure noise, and neither checks its input or gives intervals.
"""

import csv
import json
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from .shop import DEVICES, FEATURES

FLIP = 1 / (1 + math.e)
KEEP = (math.e**2 - 1) / (math.e**2 - 1 + len(DEVICES))  # Otherwise any device is reported.


def river_model() -> Any:
    from river import linear_model, preprocessing

    return preprocessing.StandardScaler() | linear_model.LinearRegression()


class RiverJob:
    """Takes one event at a time."""

    def __init__(self) -> None:
        self.cells = defaultdict(lambda: (Counter(), Counter(), river_model()))

    def learn(self, event: dict[str, Any]) -> None:
        buyers, devices, model = self.cells[
            datetime.fromisoformat(event["at"]).date(), event["site"]
        ]
        buyers[event["bought"] ^ (random.random() < FLIP)] += 1
        devices[event["device"] if random.random() < KEEP else random.choice(DEVICES)] += 1
        model.learn_one({name: event[name] for name in FEATURES}, event["stay"])


def events_in(path: Path) -> Iterator[dict[str, Any]]:
    if path.suffix == ".parquet":
        from pyarrow.parquet import ParquetFile

        for batch in ParquetFile(path).iter_batches(10_000):
            yield from batch.to_pylist()
        return
    with path.open() as lines:
        if path.suffix == ".jsonl":
            yield from map(json.loads, lines)
            return
        for row in csv.DictReader(lines):
            row["bought"] = row["bought"] == "true"
            for name in ("stay", *FEATURES):
                row[name] = float(row[name])
            yield row


def pandas_job(path: Path) -> dict[Any, Any]:
    """Holds the whole file in memory, so it cannot follow a stream."""
    import pandas as pd

    if path.suffix == ".parquet":
        frame = pd.read_parquet(path)
    elif path.suffix == ".jsonl":
        frame = pd.read_json(path, lines=True, engine="pyarrow")
    else:
        frame = pd.read_csv(path, engine="pyarrow")
    noise, size = np.random.default_rng(), len(frame)
    days = frame["at"].astype("timestamp[ms, tz=UTC][pyarrow]").dt.floor("D")
    bought = frame["bought"].to_numpy() ^ (noise.random(size) < FLIP)
    devices = pd.Index(DEVICES).get_indexer(frame["device"])
    devices = np.where(noise.random(size) < KEEP, devices, noise.integers(len(DEVICES), size=size))
    x, y = frame[FEATURES].assign(intercept=1.0).to_numpy(), frame["stay"].to_numpy()
    found = {}
    for cell, rows in frame.groupby([days, "site"]).indices.items():
        own = x[rows]
        fit = np.linalg.solve(own.T @ own, own.T @ y[rows])
        found[cell] = bought[rows].mean(), np.bincount(devices[rows]), fit
    return found

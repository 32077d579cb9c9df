"""A backlog on a keyed topic, learned by workers that see only each other's commits."""

import zlib

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from hushstream.stream import Pipeline, Results, Run, predict
from hushstream.stream.service.owned_partitions import ROUND_SHARE, SHORTEST_ROUND
from hushstream.stream.state.snapshots import load_partitions, save_partition, share_committed

LONGEST_ROUND = 200_000  # About a second's events for each worker.


class Workers:
    """Runs that share out the partitions, and commit as workers do, with no broker."""

    def __init__(self, pipeline: Pipeline, count: int) -> None:
        self.pipeline, self.runs = pipeline, [Run(pipeline) for _ in range(count)]
        self._committed: dict[int, dict[bytes, bytes]] = {}

    def learn(self, rows: pd.DataFrame, partitions: np.ndarray) -> None:
        """One round, after which all commit."""
        for number, own in rows.groupby(partitions):
            self.runs[number % len(self.runs)].update(own, partition=number)
        self._committed = {n: save_partition(r, n) for r in self.runs for n in r.partitions}
        for run in self.runs:
            run.shared.notes.clear()
            share_committed(run, self._committed)

    def results(self) -> Results:
        load_partitions(run := Run(self.pipeline), self._committed)
        return run.results()


def partitions_of(keys: pd.Series, count: int) -> np.ndarray:
    numbers = {key: zlib.crc32(str(key).encode()) % count for key in keys.unique()}
    return keys.map(numbers).to_numpy()


def held_out(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows to learn from, and every fifth."""
    return rows.drop((test := rows.iloc[4::5]).index), test


def loss_on(test: pd.DataFrame, pipeline: Pipeline, results: Results) -> float:
    return float(log_loss(test["y"], predict(pipeline, results, test)["fit"]))


def held_out_loss(
    pipeline: Pipeline, rows: pd.DataFrame, key: str, partitions: int, count: int
) -> float:
    (train, test), workers, start = held_out(rows), Workers(pipeline, count), 0
    while start < len(train):
        size = int(min(max(count * SHORTEST_ROUND, ROUND_SHARE * start), count * LONGEST_ROUND))
        part, start = train.iloc[start : start + size], start + size
        workers.learn(part, partitions_of(part[key], partitions))
    return loss_on(test, pipeline, workers.results())

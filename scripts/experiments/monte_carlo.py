"""Repeats a run over seeds, and reports means with their standard errors."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np


class Figure(NamedTuple):
    value: float
    stderr: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ± {self.stderr:.3f}" if self.value < 10 else f"{self.value:.0f}"


def repeat(run: Callable[[int], object], runs: int, parallel: bool = False) -> np.ndarray:
    """The outcomes for the seeds 0 to runs - 1, stacked."""
    if not parallel:
        return np.array([run(seed) for seed in range(runs)])
    with ProcessPoolExecutor() as pool:
        return np.array(list(pool.map(run, range(runs), chunksize=max(1, runs // 16))))


def mean(outcomes: np.ndarray) -> Figure:
    return Figure(float(outcomes.mean()), float(outcomes.std(ddof=1) / np.sqrt(len(outcomes))))


def ratio(numerators: np.ndarray, denominators: np.ndarray) -> Figure:
    """Of two means over the same runs, with the delta method's error."""
    value = numerators.mean() / denominators.mean()
    return Figure(
        float(value), mean(numerators - value * denominators).stderr / denominators.mean()
    )


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)

"""How often a change between daily windows is reported, for a private rate at epsilon 1."""

import argparse
from functools import partial

import numpy as np

from hushstream.stream import Run

from .chains import chain
from .monte_carlo import mean, print_table, repeat

DAY, MONDAY = 86_400, 1_772_409_600
DAILY = 'input.time = "t"\ninput.window = "1d"\ninput.grace = "1s"\n'
ALONE, AMONG_100 = [10_000], [10_000] + [2] * 99  # Other groups do not enter the first one's test.
CASES = {
    "steady at 0.15 for 24 windows": (ALONE, [0.15] * 24),
    "0.15 for one window, then 0.30, among 100 groups": (AMONG_100, [0.15, 0.3]),
    "0.15 for 12 windows, then 0.20 for 12": (ALONE, [0.15] * 12 + [0.2] * 12),
    "from 0.11 to 0.39 over 20 windows": (ALONE, np.linspace(0.11, 0.39, 20).tolist()),
    "steady for 24 windows, in 100 groups of 1,000 reports": ([1000] * 100, [0.15] * 24),
    "0.15 for 12 windows, then 0.30 for 12, among 100 groups": (
        AMONG_100,
        [0.15] * 12 + [0.3] * 12,
    ),
}


def one_run(sizes: list[int], rates: list[float], seed: int) -> int:
    """How many windows are reported, given each group's reports a day and each day's rate."""
    top, random = DAILY + 'input.group_by = ["g"]' * (len(sizes) > 1), np.random.default_rng(seed)
    run = Run(chain("proportion", 1, top=top), insecure_seed=seed)
    groups = np.repeat(range(len(sizes)), sizes)
    for day, rate in enumerate(rates):
        times = np.full(len(groups), MONDAY + day * DAY)
        run.update({"g": groups, "t": times, "x": random.random(len(groups)) < rate})
    run.end()
    return sum("changed" in own.warnings for own in run.results().results)


def row(runs: int, case: str) -> list[object]:
    sizes, rates = CASES[case]
    runs = runs // 3 if len(sizes) * len(rates) > 1000 else runs
    counts = repeat(partial(one_run, sizes, rates), runs, parallel=True)
    return [case, runs, mean(counts > 0), f"{counts.mean():.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=210, help="a third as many of the long cases")
    rows = map(partial(row, parser.parse_args().runs), CASES)
    print_table(["Rate", "Runs", "Share with a report", "Windows reported"], rows)

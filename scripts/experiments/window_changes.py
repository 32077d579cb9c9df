"""How often a change between daily windows is reported, for a private rate at epsilon 1."""

import argparse
from functools import partial

import numpy as np

from hushstream.stream import Run

from .chains import chain
from .monte_carlo import mean, print_table, repeat

DAY, MONDAY = 86_400, 1_772_409_600
DAILY = 'input.time = "t"\ninput.window = "1d"\ninput.grace = "1s"\n'
CASES = {
    "steady at 0.15, 100 groups": (100, [0.15] * 24),
    "steady at 0.15, no groups": (0, [0.15] * 24),
    "0.15, then 0.30 in the last window, in one of 100 groups": (100, [0.15] * 23 + [0.3]),
    "0.15 for one window, then 0.30, in one of 100 groups": (100, [0.15, 0.3]),
    "0.15, then 0.20 for 12 windows, no groups": (0, [0.15] * 12 + [0.2] * 12),
    "from 0.11 to 0.39 over 20 windows, no groups": (0, np.linspace(0.11, 0.39, 20).tolist()),
}


def one_run(groups: int, rates: list[float], each: int, seed: int) -> int:
    """How many windows are reported: of any group if the rates are steady, or else of the first.

    The other groups then have few events, as theirs do not enter the first one's test.
    """
    is_steady, random = len(set(rates)) == 1, np.random.default_rng(seed)
    top = DAILY + 'input.group_by = ["g"]' * bool(groups)
    run = Run(chain("proportion", 1, top=top), insecure_seed=seed)
    labels = np.repeat(range(groups or 1), [each] + [each if is_steady else 2] * (groups - 1))
    for day, rate in enumerate(rates):
        answers = random.random(len(labels)) < np.where(labels == 0, rate, rates[0])
        run.update({"g": labels, "t": np.full(len(labels), MONDAY + day * DAY), "x": answers})
    run.end()
    changed = [own for own in run.results().results if "changed" in own.warnings]
    return sum(is_steady or own.group_label in ("", "0") for own in changed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="half as many of the first case")
    parser.add_argument("--each", type=int, default=10_000, help="reports in a group's window")
    options = parser.parse_args()

    def row(case: str) -> list[object]:
        runs = options.runs // (2 if case == next(iter(CASES)) else 1)
        counts = repeat(partial(one_run, *CASES[case], options.each), runs, parallel=True)
        return [case, runs, mean(counts > 0), f"{counts.mean():.1f}"]

    print_table(["Rate", "Runs", "Share with a report", "Windows reported"], map(row, CASES))

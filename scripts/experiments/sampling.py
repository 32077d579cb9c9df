"""Ten yes/no questions at a total epsilon of 2: split, sampled, and in multi-freq-ldpy.

The peer is installed into .cache/peers, and is given the same people.
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numba
import numpy as np

from benchmarks.racing import installed
from hushstream.stream import Run, parse_pipeline

from .monte_carlo import Figure, mean, print_table, ratio, repeat

PEER = "multi-freq-ldpy==0.2.5"
TOTAL = 2.0
SHARES = np.linspace(0.05, 0.5, 10)
NAMES = [f"q{n}" for n in range(len(SHARES))]


def pipeline_text(epsilon: float) -> str:
    """With this epsilon for each question."""
    return f'name = "ten"\nprivacy.epsilon = {TOTAL}\n' + "".join(
        f'operators.{q}_report = {{ type = "privatizer", input = "{q}", epsilon = {epsilon} }}\n'
        f'operators.{q}_share = {{ type = "proportion", input = "{q}_report" }}\n'
        for q in NAMES
    )


def answers(people: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random((people, len(SHARES))) < SHARES


def expected_error(epsilon: float, people: int) -> float:
    """The root of the mean variance of randomized response, among those who are asked."""
    noise = 1 / (4 * math.sinh(epsilon / 2) ** 2)
    asked = people * min(1, TOTAL / epsilon / len(SHARES))
    return math.sqrt((noise + SHARES * (1 - SHARES)).mean() / asked)


def ours(epsilon: float, people: int, seed: int) -> np.ndarray:
    """Each question's estimate, and its standard error."""
    run = Run(parse_pipeline(pipeline_text(epsilon)), insecure_seed=seed)
    run.update(dict(zip(NAMES, answers(people, seed).T, strict=True)))
    found = [result.estimates["proportion"] for result in run.results().results]
    return np.array([[own.value for own in found], [own.stderr for own in found]])


@numba.njit
def _seed_kernels(seed: int) -> None:
    np.random.seed(seed)


def theirs(sampled: bool, people: int, seed: int) -> np.ndarray:
    """By randomized response, which is its best oracle for two answers. It gives no errors."""
    from multi_freq_ldpy.mdim_freq_est import SMP_solution as smp
    from multi_freq_ldpy.mdim_freq_est import SPL_solution as spl

    np.random.seed(seed)
    _seed_kernels(seed)
    client = smp.SMP_GRR_Client if sampled else spl.SPL_GRR_Client
    aggregator = smp.SMP_GRR_Aggregator_MI if sampled else spl.SPL_GRR_Aggregator_MI
    keys = [2] * len(SHARES), len(SHARES), TOTAL
    reports = [client(row, *keys) for row in answers(people, seed).astype(int).tolist()]
    return np.array([[own[1] for own in aggregator(reports, *keys)], [math.nan] * len(SHARES)])


def root(square: Figure) -> Figure:
    return Figure(value := math.sqrt(square.value), square.stderr / (2 * value))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=300)
    people, runs = (options := parser.parse_args()).people, options.runs
    if not (folder := installed(PEER)):
        raise SystemExit(f"could not install {PEER}")
    sys.path.append(str(folder))
    split = TOTAL / len(SHARES)
    methods: dict[str, tuple[Callable[[int], object], float]] = {
        "multi-freq-ldpy, sampled": (partial(theirs, True, people), TOTAL),
        "hushstream, sampled": (partial(ours, TOTAL, people), TOTAL),
        "hushstream, two questions at 1": (partial(ours, TOTAL / 2, people), TOTAL / 2),
        "multi-freq-ldpy, split": (partial(theirs, False, people), split),
        "hushstream, split": (partial(ours, split, people), split),
    }

    def rows() -> Iterator[list[object]]:
        peer = None
        for name, (method, epsilon) in methods.items():
            estimates, stderrs = repeat(method, runs).transpose(1, 0, 2)
            squares = ((estimates - SHARES) ** 2).mean(axis=1)
            peer = squares if peer is None else peer
            covered = mean((abs(estimates - SHARES) < 1.96 * stderrs).mean(axis=1))
            error, formula = root(mean(squares)), expected_error(epsilon, people)
            yield [
                *(name, f"{error.value:.4f} ± {error.stderr:.4f}", f"{formula:.4f}"),
                "1" if squares is peer else root(ratio(squares, peer)),
                "no interval" if np.isnan(stderrs).all() else covered,
            ]

    print_table(["Method", "Error", "Formula", "Against the first", "One look covers"], rows())


if __name__ == "__main__":
    main()

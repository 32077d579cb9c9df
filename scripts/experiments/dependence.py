"""Do intervals still cover when events depend on each other, and what does that cost otherwise?

A series is AR(1) with a coefficient of 0.9, or each unit sends 50 identical events, scattered over
the stream. The mean is private at epsilon 4, and the rate and the histogram at 1.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import signal, stats

from hushstream.operators.findings import Finding
from hushstream.stream import Pipeline, Run, parse_pipeline

from .monte_carlo import print_table, repeat

AUTOCORRELATION, EVENTS_PER_UNIT = 0.9, 50
SHARES = [0.5, 0.3, 0.15, 0.05]
Columns = dict[str, np.ndarray]


class Case(NamedTuple):
    operators: str
    columns: Callable[[np.ndarray], Columns]
    """From three independent series, each of standard normal values."""
    truth: list[float]


def private(privatizer: str, estimator: str, epsilon: float = 1.0) -> str:
    return f"""
        operators.report = {{ type = "privatizer", input = "x", epsilon = {epsilon}{privatizer} }}
        operators.fit = {{ type = "{estimator}", input = "report" }}
    """


CASES = {
    "a private mean": Case(private(", range = [-2, 2]", "mean", 4.0), lambda z: {"x": z[0]}, [0]),
    "a private rate": Case(
        private("", "proportion"), lambda z: {"x": z[0] < stats.norm.ppf(0.3)}, [0.3]
    ),
    "a private histogram": Case(
        private(", categories = [0, 1, 2]", "histogram"),
        lambda z: {"x": np.searchsorted(stats.norm.ppf(np.cumsum(SHARES[:-1])), z[0])},
        SHARES,
    ),
    "a regression": Case(
        """[operators.fit]
        type = "optimizer"
        loss = "squared"
        target = "y"
        features = ["a", "b"]
        methods = ["newton"]""",
        lambda z: {"a": z[0], "b": z[1], "y": 2 * z[0] - z[1] + 1 + z[2]},
        [2, -1, 1],
    ),
}
STREAMS = ("independent", "AR(1)", "units")


@cache
def pipeline(case: str, keys: str) -> Pipeline:
    return parse_pipeline(f'name = "experiment"\n{keys}\n{CASES[case].operators}')


def draw(case: str, stream: str, events: int, seed: int) -> Columns:
    """A unit's events are all alike, and are scattered over the stream."""
    random = np.random.default_rng(seed)
    z = random.standard_normal((3, events))
    units = random.permutation(events) // EVENTS_PER_UNIT
    if stream == "AR(1)":
        z[:, 1:] *= np.sqrt(1 - AUTOCORRELATION**2)
        z = signal.lfilter([1], [1, -AUTOCORRELATION], z)
    return CASES[case].columns(z[:, units] if stream == "units" else z) | {"person": units}


def one_run(
    case: str, stream: str, partitions: int, events: int, looks: int, seed: int
) -> np.ndarray:
    """For each estimate: whether the last look covers, whether all do, whether the last warns, and
    for independent events its width over that of an interval that assumes them."""
    columns, truth = draw(case, stream, events, seed), CASES[case].truth
    places = np.random.default_rng([seed, 1]).integers(partitions, size=events)

    def watched(keys: str, looks: int) -> Iterator[Finding]:
        run = Run(pipeline(case, keys), insecure_seed=seed)
        for rows in np.array_split(np.arange(events), looks):
            for partition in range(partitions):
                own = rows[places[rows] == partition]
                run.update({name: c[own] for name, c in columns.items()}, partition=partition)
            yield run.results().of("fit")

    seen = list(watched('input.unit = "person"' * (stream == "units"), looks))
    value, stderr, lower, upper = np.array([figures(found) for found in seen]).transpose(2, 0, 1)
    widths = np.full(len(truth), 1.0 if stream == "independent" else np.nan)
    if stream == "independent" and seen[-1].design_effect > 1:
        *_, plain_lower, plain_upper = figures(next(watched("input.independent = true", 1))).T
        widths = (upper[-1] - lower[-1]) / (plain_upper - plain_lower)
    held = ((lower <= truth) & (truth <= upper)).all(axis=0)
    warned = np.full(len(truth), "dependent" in seen[-1].warnings)
    return np.array([abs(value[-1] - truth) <= 1.96 * stderr[-1], held, warned, widths])


def figures(found: Finding) -> np.ndarray:
    return np.array(
        [(e.value, e.stderr, e.lower, e.upper) for e in found.estimates.values()], float
    )


class Outcome(NamedTuple):
    """Each is the mean over runs and estimates."""

    one_look: float
    watching: float
    warned: float
    width: float


def measure(
    case: str,
    stream: str,
    partitions: int,
    runs: int,
    events: int = 50_000,
    looks: int = 10,
    parallel: bool = False,
) -> Outcome:
    run = partial(one_run, case, stream, partitions, events, looks)
    return Outcome(*repeat(run, runs, parallel).mean(axis=(0, 2)).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="shared among a case's estimates")
    trials = parser.parse_args().runs

    def rows() -> Iterator[list[str]]:
        for stream in STREAMS:
            for case in CASES:
                runs = trials // len(CASES[case].truth)
                both = [measure(case, stream, count, runs, parallel=True) for count in (1, 8)]
                pairs = zip(zip(*both, strict=True), (3, 3, 3, 2), strict=True)
                yield [
                    stream,
                    case,
                    *(f"{a:.{n}f}, {b:.{n}f}" if np.isfinite(a) else "" for (a, b), n in pairs),
                ]

    print_table(["Stream", "Estimate", "One look", "Watching", "`dependent`", "Width"], rows())


if __name__ == "__main__":
    main()

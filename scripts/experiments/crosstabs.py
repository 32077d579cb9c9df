"""How often the intervals of `crosstab` and `distribution` hold at every look, on the RAND rows."""

import argparse
from functools import cache, partial

import numpy as np

from example_data import RAND_ROWS
from hushstream.stream import Pipeline, Run, parse_pipeline

from .chains import holds
from .monte_carlo import print_table, repeat

EDGES, QUANTILES = [0, 1, 2, 3, 5, 8, 12, 20, 30, 50], [0.5, 0.9, 0.99]


@cache
def rows() -> np.ndarray:
    return np.genfromtxt(RAND_ROWS, delimiter=",", names=True)


@cache
def pipeline(epsilon: float) -> Pipeline:
    return parse_pipeline(f"""
        name = "rand"
        [operators]
        often = {{ type = "threshold", input = "mdvis", above = 2 }}
        both = {{ type = "cross", inputs = ["hlthp", "idp", "often"] }}
        both_report = {{ type = "privatizer", input = "both", epsilon = {epsilon} }}
        rates = {{ type = "crosstab", input = "both_report" }}
        bin = {{ type = "bins", input = "mdvis", edges = {EDGES} }}
        bin_report = {{ type = "privatizer", input = "bin", epsilon = {epsilon} }}
        visits = {{ type = "distribution", input = "bin_report", quantiles = {QUANTILES} }}
    """)


def truths() -> dict[tuple[str, str], float]:
    table, word, found = rows(), ("no", "yes"), {}
    for poor, plan in np.ndindex(2, 2):
        among = table["mdvis"][(table["hlthp"] == poor) & (table["idp"] == plan)]
        found["rates", f"often=yes | hlthp={word[poor]}, idp={word[plan]}"] = np.mean(among > 2)
    for q in QUANTILES:
        found["visits", f"p{100 * q:g}"] = np.quantile(table["mdvis"], q, method="inverted_cdf")
    return found | {("visits", f"<= {e}"): np.mean(table["mdvis"] <= e) for e in EDGES}


def one_run(epsilon: float, events: int, looks: int, seed: int) -> np.ndarray:
    run, random, held = Run(pipeline(epsilon), insecure_seed=seed), np.random.default_rng(seed), []
    wanted = truths()
    for size in np.diff(np.geomspace(30, events, looks).astype(int), prepend=0):
        drawn = random.integers(len(rows()), size=size)
        run.update({name: rows()[name][drawn] for name in ("mdvis", "hlthp", "idp")})
        results = run.results()
        seen = ((results.of(own).estimates[name], truth) for (own, name), truth in wanted.items())
        held.append([holds(estimate, truth) for estimate, truth in seen])
    return np.all(held, axis=0)


def measure(
    epsilon: float, runs: int, events: int = 200_000, looks: int = 30, parallel: bool = False
) -> list[float]:
    """For the worst conditional rate, quantile and share up to an edge."""
    held = repeat(partial(one_run, epsilon, events, looks), runs, parallel).mean(axis=0)
    return [float(part.min()) for part in np.split(held, [4, 4 + len(QUANTILES)])]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    table = ([e, *(f"{x:.3f}" for x in measure(e, runs, parallel=True))] for e in (1, 4))
    print_table(["Epsilon", "Conditional rates", "Quantiles", "Shares up to an edge"], table)

"""How often a wrong family or other covariates are caught, and how often right ones are blamed.

For `one_step`, the stream has four of RAND's features and a simulated outcome, and the covariates
are 2,000 rows drawn from some of the people.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from hushstream.operators.findings import Finding
from hushstream.stream import Pipeline, Run, parse_pipeline

from .chains import ARRIVALS, chain
from .monte_carlo import print_table, repeat
from .private_mle import CASES, pipeline

EVENTS, LOOKS = 200_000, 20
FEATURES = ["physlm", "disea", "lncoins", "idp"]

Draw = Callable[[np.random.Generator, int], np.ndarray]


@cache
def rand() -> pd.DataFrame:
    return pd.read_csv(str(files("hushstream.stream.demo") / "randhie.csv.gz"))


def visits(random: np.random.Generator, n: int) -> np.ndarray:
    return random.choice(rand()["mdvis"].to_numpy(float), n)


WRONG: dict[str, tuple[str, Draw]] = {
    "RAND visits": ("poisson", visits),
    "twice the `scale`": ("gaussian", lambda random, n: random.normal(2000, 4, n)),
    "1.25 times the `scale`": ("gaussian", lambda random, n: random.normal(2000, 2.5, n)),
    "half the `scale`": ("logistic", lambda random, n: random.logistic(2000, 1, n)),
    "ten times the `scale`": ("laplace", lambda random, n: random.laplace(2000, 20, n)),
    "Laplace values": ("gaussian_scale", lambda random, n: random.laplace(5, 1000, n)),
    "log-normal values": ("exponential", lambda random, n: random.lognormal(0, 1.5, n)),
}


def mle(family: str, epsilon: float = 1.0) -> Pipeline:
    if family == "poisson":
        keys = 'type = "score_binarizer"\nfamily = "poisson"\nparameter_range = [0.1, 100]'
        return chain("private_mle", epsilon, keys)
    return pipeline(family, epsilon)


def looks(own: Pipeline, events: dict[str, np.ndarray], seed: int, count: int) -> Iterator[Finding]:
    """At even ratios, from the hundredth event to the last."""
    run, start, size = Run(own, insecure_seed=seed), 0, len(next(iter(events.values())))
    for stop in np.geomspace(size, 100, count)[::-1].round().astype(int):
        run.update({name: column[start:stop] for name, column in events.items()})
        start = stop
        yield run.results().of("fit")


def wrong_family(case: str, arrival: str, seed: int) -> list[bool]:
    family, draw = WRONG[case]
    found = ARRIVALS[arrival](mle(family), draw(np.random.default_rng(seed), EVENTS), seed)
    return ["wrong_family" in found.warnings, "drift" in found.warnings]


def right_family(family: str, seed: int) -> bool:
    """Whether any look blames it. The seeds take epsilon 0.5, 1 and 4 in turn."""
    x = CASES[family].draw(np.random.default_rng(seed), EVENTS)
    found = looks(mle(family, (0.5, 1.0, 4.0)[seed % 3]), {"x": x}, seed, LOOKS)
    return any("wrong_family" in own.warnings for own in found)


def one_step(covariates: pd.DataFrame, epsilon: float = 1.0) -> Pipeline:
    """The effect of a deductible plan on seeing a doctor at all. The file is read at once."""
    with tempfile.TemporaryDirectory() as folder:
        covariates[FEATURES].to_csv(Path(folder) / "public.csv", index=False)
        text = f"""
            name = "experiment"
            [operators.signed]
            type = "influence"
            features = {FEATURES}
            target = "seen"
            ranges = {{ physlm = [0, 1], disea = [0, 35], lncoins = [0, 4.7], idp = [0, 1] }}
            covariates = "public.csv"
            functional = {{ idp = 1 }}
            [operators.report]
            type = "privatizer"
            input = "signed"
            epsilon = {epsilon}
            [operators.fit]
            type = "one_step"
            input = "report"
        """
        Run(own := parse_pipeline(text, Path(folder)))
    return own


def patients(random: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    """RAND's features, and a simulated outcome on which `idp` has the effect -0.71."""
    x = rand()[FEATURES].to_numpy(float)[random.integers(len(rand()), size=n)].clip(max=35)
    seen = random.random(n) < special.expit(x @ [0.3, 0.05, -0.15, -0.71] + 0.7)
    return {**dict(zip(FEATURES, x.T, strict=True)), "seen": seen}


PARTS = {
    "everyone": "disea >= 0",
    "those with more diseases than the median": "disea > disea.median()",
    "those with fewer": "disea < disea.median()",
    "those with no deductible, and half of the rest": "idp == 0 or index % 2 == 0",
    "the first quarter of the file": "index < 5000",
}


def other_covariates(part: str, count: int, seed: int) -> list[float]:
    """With 2,000 public rows: whether any look warns, the estimate, and whether it misleads."""
    random = np.random.default_rng(seed)
    own = one_step(rand().query(PARTS[part]).sample(2000, replace=True, random_state=random))
    found = list(looks(own, patients(random, EVENTS), seed, count))
    estimate = found[-1].estimates["functional"]
    misses = estimate.lower is not None and not estimate.lower <= -0.71 <= estimate.upper
    return [any("other_covariates" in f.warnings for f in found), estimate.value, misses]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["wrong", "right", "covariates"], nargs="?")
    parser.add_argument("--runs", type=int, default=100)
    table, runs = vars(parser.parse_args()).values()

    def caught(case: str, arrival: str) -> str:
        times = runs if case == "RAND visits" else runs // 10
        warned, drifted = repeat(partial(wrong_family, case, arrival), times).sum(axis=0)
        return f"{warned} of {times}" + f", and drift in {drifted}" * bool(drifted)

    def of_part(part: str) -> list[object]:
        count, times = (LOOKS, 2 * runs) if part == "everyone" else (1, runs)
        warned, values, misses = repeat(partial(other_covariates, part, count), times).T
        return [part, times, int(warned.sum()), f"{values.mean():.2f}", int(misses.sum())]

    if table in (None, "wrong"):
        rows = (
            [f"`{family}`", case, *(caught(case, arrival) for arrival in ARRIVALS)]
            for case, (family, _) in WRONG.items()
        )
        print_table(["Family", "Data", *ARRIVALS], rows)
    if table in (None, "right"):
        rows = ([f, runs // 2, repeat(partial(right_family, f), runs // 2).sum()] for f in CASES)
        print_table(["Family", "Runs", "Blamed at any look"], rows)
    if table in (None, "covariates"):
        headings = ["Covariates from", "Runs", "Warned", "Mean estimate", "Wrong intervals"]
        print_table(headings, map(of_part, PARTS))


if __name__ == "__main__":
    main()

"""Sparse fits beside the best constant: at any rate of outcomes, in any unit, after any opening.

Each cell is the worst of its streams, by the loss on new events. Their units range from 1e-6 to
1e9, and a year is among the features. Half of them open with 3,000 zeros, and in half no feature
says anything. The rarest outcome occurs only about 20 times in a stream, and luck can make that
look like a pattern.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy

from hushstream.stream import Run, parse_pipeline, predict

from .monte_carlo import print_table

LOSSES = ("squared", "huber", "logistic", "poisson")
RATES = (0.0005, 0.005, 0.05, 0.5)
EVENTS, HELD_OUT, ADS, SITES = 40_000, 10_000, 5000, 20


class Case(NamedTuple):
    loss: str
    rate: float
    """Of events with an outcome, whose target is `scale`. That of the others is 0."""
    zeros: int
    """The first events have no outcome."""
    scale: float
    """Also of the dense feature `x`."""
    signal: float
    """At 0, no feature says anything."""


GRID = [
    *itertools.starmap(Case, itertools.product(LOSSES, RATES, (0, 3000), (1e-6, 1, 1e9), (0, 1)))
]


def loss_over_a_constants(case: Case, seed: int = 0) -> float:
    """Both are expected values on new events, so that rare outcomes add no noise of their own."""
    random, size = np.random.default_rng([seed, GRID.index(case)]), EVENTS + HELD_OUT
    ad, site = (ADS ** random.random(size)).astype(np.int64), random.integers(SITES, size=size)
    x, year = random.normal(size=size), 2000 + random.integers(20, size=size)
    effects = (random.normal(size=ADS)[ad] + random.normal(size=SITES)[site] + x) / 2
    chances = scipy.special.expit(scipy.special.logit(case.rate) + case.signal * effects)
    outcome = 1.0 if case.loss == "logistic" else case.scale
    y = outcome * ((random.random(size) < chances) & (np.arange(size) >= case.zeros))
    columns = {"ad": ad, "site": site, "x": x * case.scale, "year": year, "y": y}
    pipeline = parse_pipeline(f"""
        name = "grid"
        operators.ids = {{ type = "hashed", inputs = ["ad", "site"], bits = 16 }}
        [operators.fit]
        type = "optimizer"
        loss = "{case.loss}"
        target = "y"
        features = ["ids", "x", "year"]
    """)
    (run := Run(pipeline)).update({name: own[:EVENTS] for name, own in columns.items()})
    ours = predict(pipeline, run.results(), {name: own[EVENTS:] for name, own in columns.items()})
    constant = y[:EVENTS].mean()
    if case.loss == "huber" and outcome > 2:  # The root of the summed slopes, capped at 1.
        share = constant / outcome
        constant = share / (1 - share) if share < 0.5 else outcome - (1 - share) / share

    def expected_loss(mean: np.ndarray) -> float:
        with_it, without = (_loss(case.loss, mean, target) for target in (outcome, 0.0))
        return float(np.mean(chances[EVENTS:] * with_it + (1 - chances[EVENTS:]) * without))

    return expected_loss(ours["fit"]) / expected_loss(constant)


def _loss(name: str, mean: np.ndarray, y: float) -> np.ndarray:
    """Each is 0 for a perfect prediction."""
    if name == "logistic":
        return np.asarray(-np.log(mean if y else 1 - mean))
    if name == "poisson":
        return np.asarray(scipy.special.kl_div(y, mean))
    return np.asarray(scipy.special.huber(1.0 if name == "huber" else np.inf, mean - y))


if __name__ == "__main__":
    worst = (
        max(
            loss_over_a_constants(case, seed)
            for case in GRID
            if (case.loss, case.rate) == (loss, rate)
            for seed in range(5)
        )
        for loss in LOSSES
        for rate in RATES
    )
    print_table(
        ["Loss", *(f"{rate:.2%}" for rate in RATES)],
        ([f"`{loss}`", *(f"{next(worst) - 1:+.1%}" for _ in RATES)] for loss in LOSSES),
    )

"""Private measurement, from answers in memory to the estimate."""

import math
from collections.abc import Iterator

import numpy as np

from experiments.chains import chain
from hushstream.stream import Run

from .racing import Bench, Race, entry, print_races, timed

CATEGORIES = 256
MECHANISMS = ("subset", "projective")
FLIP = 1 / (1 + math.e)


def answers(events: int, kinds: int) -> np.ndarray:
    drawn = np.random.default_rng(0).integers(kinds, size=events)
    return drawn.astype(bool) if kinds == 2 else drawn


def ours(kinds: int, epsilon: float = 1.0, mechanism: str = "subset") -> Iterator[float]:
    if kinds == 2:
        x, pipeline = answers(20_000_000, 2), chain("proportion", 1)
    else:
        listed = f"categories = {list(range(kinds))}\nmechanism = {mechanism!r}"
        x, pipeline = answers(1_000_000, kinds), chain("histogram", epsilon, privatizer=listed)

    def run() -> None:
        (state := Run(pipeline)).update({"x": x})
        assert state.results().of("fit").n == len(x)

    return timed(len(x), run)


def opendp() -> Iterator[float]:
    import opendp.prelude as dp

    dp.enable_features("contrib")
    privatize, x = dp.m.make_randomized_response_bool(1 - FLIP), answers(5000, 2).tolist()
    return timed(len(x), lambda: sum(map(privatize, x)))


def numpy() -> Iterator[float]:
    x, random = answers(20_000_000, 2), np.random.default_rng()
    return timed(len(x), lambda: (x ^ (random.random(len(x)) < FLIP)).mean())


def unary_encoding(epsilon: float) -> Iterator[float]:
    from multi_freq_ldpy.pure_frequency_oracles.UE import UE_Aggregator_MI, UE_Client

    x = answers(50_000, CATEGORIES).tolist()
    return timed(
        len(x), lambda: UE_Aggregator_MI([UE_Client(v, CATEGORIES, epsilon) for v in x], epsilon)
    )


def races(bench: Bench) -> Iterator[Race]:
    secure = entry(opendp, needs="opendp==0.16.0")
    rate, secure, insecure = bench.medians(entry(ours, 2), secure, entry(numpy))
    yield Race("yes/no and `proportion`", rate, "OpenDP", secure)
    yield Race("yes/no and `proportion`", rate, "NumPy, insecure", insecure)
    for epsilon in (1.0, 2.0, 4.0):
        unary = entry(unary_encoding, epsilon, needs="multi-freq-ldpy==0.2.5")
        *rates, peer = bench.medians(
            *(entry(ours, CATEGORIES, epsilon, mechanism) for mechanism in MECHANISMS), unary
        )
        for mechanism, rate in zip(MECHANISMS, rates, strict=True):
            work = f"`histogram` of {CATEGORIES}, `{mechanism}`, ε = {epsilon:g}"
            yield Race(work, rate, "multi-freq-ldpy, insecure", peer)


def main(bench: Bench) -> None:
    print_races(races(bench))

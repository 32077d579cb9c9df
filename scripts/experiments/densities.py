"""How fast the private density's integrated squared error falls, where theory gives the rate."""

import argparse
import math
from functools import cache, partial

import numpy as np

from .chains import chain, one_stream
from .monte_carlo import print_table, repeat

GRID = np.linspace(0, 1, 10_001)
EVENT_COUNTS = (10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000)


@cache
def density(smoothness: int) -> np.ndarray:
    """On the grid. Coefficient j is of size j^-(smoothness + 1/2), so it is no smoother."""
    terms = np.arange(1, 1001)
    signs = np.random.default_rng(0).choice([-1, 1], len(terms))
    waves = np.cos(math.pi * GRID[:, None] * terms) @ (signs * terms ** -(smoothness + 0.5))
    return 1 - 0.9 * waves / waves.min()


def draw(smoothness: int, events: int, random: np.random.Generator) -> np.ndarray:
    heights = density(smoothness)
    below = np.append(0, np.cumsum(heights[1:] + heights[:-1]))
    return np.interp(random.random(events), below / below[-1], GRID)


def one_run(smoothness: int, events: int, seed: int) -> float:
    keys = f"type = 'series'\nrange = [0, 1]\nsmoothness = {smoothness}\nexpected_events = {events}"
    x = draw(smoothness, events, np.random.default_rng(seed))
    found = one_stream(chain("density", 1.0, keys, estimator_keys="points = 1001"), x, seed)
    heights = np.array([estimate.value for estimate in found.estimates.values()])
    return float(np.trapezoid((heights - density(smoothness)[::10]) ** 2, GRID[::10]))


def slope(
    smoothness: int, runs: int, counts: tuple[int, ...] = EVENT_COUNTS, parallel: bool = False
) -> float:
    """Of the error against the number of events, in logarithms."""
    errors = [repeat(partial(one_run, smoothness, n), runs, parallel).mean() for n in counts]
    return float(np.polyfit(np.log(counts), np.log(errors), 1)[0])


def theory(smoothness: int) -> float:
    return -2 * smoothness / (2 * smoothness + 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    runs = parser.parse_args().runs
    rows = ([s, f"{slope(s, runs, parallel=True):.3f}", f"{theory(s):.3f}"] for s in (1, 2))
    print_table(["Smoothness", "Slope", "Theory"], rows)


if __name__ == "__main__":
    main()

"""Predict and then learn, on elec2 in its own order: does any method diverge?

Each day's 48 rows are predicted before they are learned. Guessing a half has a log loss of 0.693.
"""

import argparse
from pathlib import Path

import numpy as np

from hushstream.operators import OnlineOptimizer

from .monte_carlo import print_table
from .ordered_data import elec2
from .real_data import Table

METHODS = ("newton", "rda", "dual_averaging", "sgd")
DAY = 48  # Rows.


def day_ahead(table: Table, half_life: float | None, methods: tuple[str, ...]) -> np.ndarray:
    """Each method's log loss, when it predicts a whole day before it learns from it."""
    optimizer = OnlineOptimizer(table.names, "logistic", methods=methods, half_life=half_life)
    optimizer.update(table.x[:DAY], table.y[:DAY])
    losses = []
    for start in range(DAY, len(table.y), DAY):
        x, y = table.x[start : start + DAY], table.y[start : start + DAY]
        chances = np.array([optimizer.predict(x, method) for method in methods])
        losses.append(-np.log(np.maximum(abs(1 - y - chances), 1e-15)))
        optimizer.update(x, y)
    return np.hstack(losses).mean(axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of elec2.csv.gz")
    table = elec2(parser.parse_args().data)
    rows = (
        [half_life or "none", *(f"{loss:.3f}" for loss in day_ahead(table, half_life, METHODS))]
        for half_life in (30, 100, 1000, None)
    )
    print_table(["`half_life`", *METHODS], rows)


if __name__ == "__main__":
    main()

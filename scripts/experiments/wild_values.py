"""One wild value in a stream: is the fit unharmed, or else is there a warning?

One feature or target is replaced by 1e4 to 1e30 times its usual size, at eight places from the
first event to the last. A fit has moved if a coefficient is over one standard error from the clean
fit's.
"""

import argparse
from collections import Counter
from collections.abc import Iterable
from itertools import product

import numpy as np

from hushstream.operators import OnlineOptimizer
from hushstream.operators.findings import Finding

from .monte_carlo import print_table

SIZES = (1e4, -1e4, 1e6, -1e9, 1e12, 1e20, 1e30)
METHODS = ("newton", "rda", "sgd")
OUTCOMES = ("left out", "unharmed", "moved, with `outlier`", "moved, with no warning")


def clean_events(loss: str, events: int) -> np.ndarray:
    """Rows of two features and the target."""
    random = np.random.default_rng(0)
    x = random.standard_normal((events, 2))
    u = x @ [0.5, -0.25] + 0.2
    targets = {
        "squared": u + random.standard_normal(events),
        "logistic": u + random.logistic(size=events) > 0,
        "poisson": random.poisson(np.exp(u)),
    }
    return np.column_stack([x, targets[loss]])


def fits(loss: str, table: np.ndarray) -> list[Finding]:
    optimizer = OnlineOptimizer(2, loss, methods=METHODS)
    optimizer.update(table[:, :2], table[:, 2])
    return [optimizer.result(method) for method in METHODS]


def outcome(found: Finding, clean: Finding) -> str:
    gaps = [
        abs(found.estimates[name].value - estimate.value) / estimate.stderr
        for name, estimate in clean.estimates.items()
    ]
    if max(gaps) <= 1:
        return OUTCOMES[found.n == clean.n]
    return OUTCOMES[2 if "outlier" in found.warnings else 3]


def measure(loss: str, events: int, sizes: Iterable[float] = SIZES) -> Counter[str]:
    """Over the methods, the sizes, a feature or the target, and places from first to last."""
    table, counts = clean_events(loss, events), Counter[str]()
    clean, places = fits(loss, table), (0, 5, 100, 255, 256, 300, events // 2, events - 1)
    for size, place, column in product(sizes, places, (0,) if loss == "logistic" else (0, 2)):
        spoilt = table.copy()
        spoilt[place, column] = size
        counts.update(map(outcome, fits(loss, spoilt), clean))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    events = parser.parse_args().events
    counted = ((loss, measure(loss, events)) for loss in ("squared", "logistic", "poisson"))
    print_table(["Loss", *OUTCOMES], ([loss, *(c[o] for o in OUTCOMES)] for loss, c in counted))


if __name__ == "__main__":
    main()

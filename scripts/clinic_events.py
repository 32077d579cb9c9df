"""Print the RAND rows as CSV, each with a simulated `wait_minutes`: exponential, with mean 20."""

import gzip
import random
import sys
from collections.abc import Iterator
from pathlib import Path

RAND_ROWS = Path(__file__).parents[1] / "stream" / "demo" / "randhie.csv.gz"
WAIT_RATE = 0.05


def lines() -> Iterator[str]:
    waits = random.Random(0)
    with gzip.open(RAND_ROWS, "rt") as rows:
        yield f"{next(rows).strip()},wait_minutes\n"
        for row in rows:
            yield f"{row.strip()},{waits.expovariate(WAIT_RATE):.2f}\n"


if __name__ == "__main__":
    sys.stdout.writelines(lines())

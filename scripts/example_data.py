#!/usr/bin/env python3
"""Print the data of an example pipeline as CSV. Those from River need it installed."""

import argparse
import gzip
import random
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

RAND_ROWS = Path(__file__).resolve().parents[1] / "stream" / "demo" / "randhie.csv.gz"
WAIT_RATE = 0.05


def clinic() -> Iterator[str]:
    """The RAND rows, each with a simulated `wait_minutes`: exponential, with mean 20."""
    waits = random.Random(0)
    with gzip.open(RAND_ROWS, "rt") as rows:
        yield f"{next(rows).strip()},wait_minutes\n"
        for row in rows:
            yield f"{row.strip()},{waits.expovariate(WAIT_RATE):.2f}\n"


def from_river(file: str) -> Iterator[str]:
    river = find_spec("river")
    if river is None or river.origin is None:
        sys.exit("River is not installed here; use .venv/bin/python, which scripts/run makes")
    with gzip.open(Path(river.origin).with_name("datasets") / file, "rt") as rows:
        yield from rows


EXAMPLES = {
    "clinic": clinic,
    "portfolio": partial(from_river, "sp500.csv.gz"),
    "pollsters": partial(from_river, "trump_approval.csv.gz"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=EXAMPLES)
    sys.stdout.writelines(EXAMPLES[parser.parse_args().example]())

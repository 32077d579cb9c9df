#!/usr/bin/env python3
"""Print the data of an example pipeline as CSV. Those from River need it installed."""

import argparse
import gzip
import math
import random
import string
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


def telemetry() -> Iterator[str]:
    """100,000 simulated sessions of an app."""
    draw = random.Random(0)
    yield "crashed,platform,rating,latency_ms,hour,taps\n"
    for _ in range(100_000):
        (platform,) = draw.choices(["android", "ios", "web", "tv"], [50, 30, 15, 5])
        (rating,) = draw.choices([1, 2, 3, 4, 5], [5, 5, 20, 40, 30])
        hour = draw.gauss(*draw.choice([(9, 2), (19, 2.5)])) % 24
        taps, wait = 0, draw.expovariate(12.5)
        while wait < 1:
            taps, wait = taps + 1, wait + draw.expovariate(12.5)
        crashed, latency = int(draw.random() < 0.04), draw.lognormvariate(5, 0.6)
        yield f"{crashed},{platform},{rating},{latency:.1f},{hour:.2f},{taps}\n"


def churn(events: int = 400_000) -> Iterator[str]:
    """Simulated customers. Their log odds of leaving are -1 - 0.04 tenure + 0.3 tickets."""
    draw = random.Random(events)
    yield "tenure,tickets,spend,left\n"
    for _ in range(events):
        tenure, tickets, spend = draw.randint(0, 48), draw.randint(0, 6), draw.randint(0, 100)
        left = draw.random() < 1 / (1 + math.exp(1 + 0.04 * tenure - 0.3 * tickets))
        yield f"{tenure},{tickets},{spend},{left:d}\n"


def searches() -> Iterator[str]:
    """200,000 simulated searches: half for a few popular things, and half for anything."""
    draw, popular = (
        random.Random(0),
        ["weather", "🍕", "news", "café", "天気", "maps", "train times"],
    )
    yield "search\n"
    for _ in range(100_000):
        yield f"{draw.choices(popular, [30, 22, 16, 12, 9, 6, 5])[0]}\n"
        yield "".join(draw.choices(string.ascii_lowercase, k=8)) + "\n"


def checkout() -> Iterator[str]:
    """300,000 simulated visits. In arm A 10% buy, and in arm B 12%."""
    draw = random.Random(0)
    yield "arm,bought\n"
    for _ in range(300_000):
        arm, rate = draw.choice([("A", 0.1), ("B", 0.12)])
        yield f"{arm},{draw.random() < rate:d}\n"


def clicks() -> Iterator[str]:
    """200,000 simulated impressions. Ad 3 does well on phones, and ad 2 badly everywhere."""
    draw = random.Random(0)
    yield "site,ad,device,position,clicked\n"
    for _ in range(200_000):
        site, ad = int(50_000 ** draw.random()), int(2000 ** draw.random())
        device, position = draw.choice(["phone", "laptop"]), draw.randint(1, 5)
        odds = -2 - 0.2 * position + 2 * (ad == 3 and device == "phone") - 1.5 * (ad == 2)
        clicked = draw.random() < 1 / (1 + math.exp(-odds))
        yield f"site{site}.example,{ad},{device},{position},{clicked:d}\n"


def weekly(people: int = 120_000) -> Iterator[str]:
    """The simulated sessions of an app's users, in the week from 5 January 2026."""
    draw = random.Random(0)
    yield "user,at,crashed,searched,exported,rating\n"
    for user in range(people):
        for _ in range(draw.choices([1, 2, 8], [6, 3, 1])[0]):
            at = f"2026-01-{draw.randint(5, 11):02}T{draw.randrange(24):02}:00"
            flags = ",".join(f"{draw.random() < rate:d}" for rate in (0.005, 0.3, 0.02))
            (rating,) = draw.choices(["", 1, 2, 3, 4, 5], [80, 1, 1, 4, 8, 6])
            yield f"{user},{at},{flags},{rating}\n"


def from_river(file: str) -> Iterator[str]:
    river = find_spec("river")
    if river is None or river.origin is None:
        sys.exit("River is not installed here; use .venv/bin/python, which scripts/run makes")
    with gzip.open(Path(river.origin).with_name("datasets") / file, "rt") as rows:
        yield from rows


EXAMPLES = {
    "clinic": clinic,
    "telemetry": telemetry,
    "churn": churn,
    "searches": searches,
    "checkout": checkout,
    "clicks": clicks,
    "weekly": weekly,
    "portfolio": partial(from_river, "sp500.csv.gz"),
    "pollsters": partial(from_river, "trump_approval.csv.gz"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=EXAMPLES)
    parser.add_argument("--endless", action="store_true", help="draw its rows at random, for ever")
    arguments = parser.parse_args()
    header, *rows = EXAMPLES[arguments.example]()
    sys.stdout.write(header)
    sys.stdout.writelines(iter(partial(random.choice, rows), None) if arguments.endless else rows)

"""A sparse fit under "auto", beside the best fixed choice, on clicks that are predicted first.

The clicks span 30 days, and each 1,000 are predicted before they are learned. At a change, every id
takes a new effect. A fit with no half-life already follows a change, as its steps shrink slowly, so
the gains are small.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd

from hushstream.stream import Run, predict

from .monte_carlo import print_table
from .sparse_parents import DAY, START, STREAMS
from .sparse_workers import Workers, partitions_of

CLICKS, DAYS, ROUND = STREAMS["clicks"], 30, 1000
CHANGES = {"steady": DAYS, "changes every 10 days": 10, "changes every day": 1}
FIXED = {
    "half_life": ['"30d"', '"1w"', '"3d"', '"1d"', '"8h"', '"3h"', '"1h"'],
    "l1": ["1e-6", "1e-5", "3e-5", "1e-4", "1e-3"],
    "ridge": ["1e-6", "1e-5", "1e-4", "1e-3"],
}


def clicks(count: int, days: int) -> pd.DataFrame:
    """Every id takes a new effect after so many days."""
    random, spells = np.random.default_rng(0), DAYS // days
    parts = [CLICKS._replace(effects=n).events(count // spells, random) for n in range(spells)]
    events = pd.concat(parts, ignore_index=True)
    return events.assign(t=START + DAYS * DAY * events.index / len(events))


def loss(events: pd.DataFrame, keys: str, is_keyed: bool = False) -> float:
    """The expected log loss. Each round is predicted from the results of those before."""
    pipeline, losses = CLICKS.pipeline(keys=keys), []
    learner = Workers(pipeline, 2) if is_keyed else Run(pipeline)
    for start in range(0, len(events), ROUND):
        part = events.iloc[start : start + ROUND]
        if start:
            losses.append(CLICKS.error(part, predict(pipeline, learner.results(), part)["fit"]))
        if isinstance(learner, Workers):
            learner.learn(part, partitions_of(part.ad, 6))
        else:
            learner.update(part)
    return float(np.mean(losses))


def rows(name: str, count: int) -> Iterator[list[str]]:
    events = clicks(count, CHANGES[name])
    plain = loss(events, "")
    for key, values in FIXED.items():
        fixed = {"none": plain} | {value: loss(events, f"{key} = {value}") for value in values}
        best = min(fixed, key=fixed.__getitem__)
        raced = (loss(events, f'{key} = "auto"', is_keyed) for is_keyed in (False, True))
        yield [
            name,
            f"`{key}`",
            best,
            *(f"{own / fixed[best] - 1:+.1%}" for own in (plain, *raced)),
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=150_000)
    count = parser.parse_args().events
    print_table(
        ["Clicks", "Key", "Best", "Left out", '`"auto"`', "On six keyed partitions"],
        (row for name in CHANGES for row in rows(name, count)),
    )

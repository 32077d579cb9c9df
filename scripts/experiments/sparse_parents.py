"""The sparse model that is served in a new group or window, beside its parent and its own fit.

The parent has had 30,000 simulated events with Zipf-distributed ids. The error is the log loss for
clicks, the deviance for counts, and the squared error for numbers. A parent of other groups is
measured against one fit of all their events, which is better than their fits added up.
"""

import argparse
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from hushstream.stream import Pipeline, Run, parse_pipeline, predict

from .monte_carlo import print_table

DAY, START = 86_400, 1_700_006_400
SIZES = {"user": 100_000, "site": 1000, "ad": 300, "device": 3}
COUNTS = (1, 3, 10, 30, 150, 1000, 5000, 20_000)
SLICES = {
    "window": 'window = "1d"',
    "total": 'group_by = ["shop"], total = true',
    "other groups": 'group_by = ["shop"]',
}


class Stream(NamedTuple):
    """Events whose ids follow Zipf's law, and each have an effect."""

    loss: str
    level: float
    """On the link's scale."""
    noise: float = 0.0
    """Of a number. The effects together have about 0.8."""
    effects: int = 0
    """Their seed."""

    def events(self, count: int, random: np.random.Generator) -> pd.DataFrame:
        """With the `mean` of each target."""
        effects, position = np.random.default_rng(self.effects), random.integers(5, size=count)
        ids = {n: ((size + 1) ** random.random(count)).astype(int) - 1 for n, size in SIZES.items()}
        u = sum(0.4 * effects.normal(size=SIZES[name])[own] for name, own in ids.items())
        u += self.level - 0.2 * (position - 2)
        if self.loss == "logistic":
            y = random.random(count) < (mean := scipy.special.expit(u))
        elif self.loss == "poisson":
            y = random.poisson(mean := np.exp(u))
        else:
            y = (mean := u) + self.noise * random.normal(size=count)
        return pd.DataFrame(ids | {"position": position, "y": y, "mean": mean})

    def error(self, events: pd.DataFrame, predictions: np.ndarray) -> float:
        """The expected log loss, the deviance, or the expected squared error."""
        mean = events["mean"].to_numpy()
        if self.loss == "logistic":
            return -float(np.mean(mean * np.log(predictions) + (1 - mean) * np.log1p(-predictions)))
        if self.loss == "poisson":
            return float(np.mean(scipy.special.kl_div(events.y, predictions)))
        return float(np.mean((predictions - mean) ** 2) + self.noise**2)

    def pipeline(self, slices: str = "", keys: str = "") -> Pipeline:
        return parse_pipeline(f"""
            name = "test"
            input = {{ {", ".join(filter(None, ['time = "t"', slices]))} }}
            operators.ids = {{ type = "hashed", inputs = {[*SIZES]}, bits = 16 }}
            [operators.fit]
            type = "optimizer"
            loss = "{self.loss}"
            target = "y"
            features = ["ids", "position"]
            {keys}
        """)


STREAMS = {
    "clicks": Stream("logistic", -2.7),
    "rare clicks": Stream("logistic", -5.5),
    "counts": Stream("poisson", 0.0),
    "numbers": Stream("squared", 100.0, 0.1),
}


def errors(
    old: Stream,
    new: Stream,
    parent: str,
    seed: int,
    counts: Sequence[int] = COUNTS,
    earlier: int = 30_000,
) -> Iterator[tuple[float, float, float]]:
    """After so many new events: the error of the served model, the parent and the own fit."""
    random = np.random.default_rng(seed)
    place = {"shop": "new", "t": START + DAY}
    first = old.events(earlier, random).assign(shop=np.arange(earlier) % 4, t=START)
    later, test = (new.events(count, random).assign(**place) for count in (counts[-1], 3000))
    both, own = Run(old.pipeline(SLICES[parent])), Run(old.pipeline())
    both.update(first)
    if parent == "other groups":  # A group with no events has no fit to predict with.
        (pooled := Run(old.pipeline())).update(first)
    else:
        pooled = both

    def error(run: Run) -> float:
        return new.error(test, predict(run.pipeline, run.results(), test)["fit"])

    inherited = error(pooled)
    for part in np.split(np.arange(counts[-1]), counts[:-1]):
        for run in (both, own):
            run.update(later.iloc[part])
        yield error(both), inherited, error(own)


def row(old: Stream, new: Stream, parent: str, seeds: int) -> list[str]:
    """The mean error of the served model, and of the own fit, beside the parent's."""
    served, inherited, own = np.mean([[*errors(old, new, parent, s)] for s in range(seeds)], 0).T
    return [
        f"{a:.2f} ({b:.2f})".replace(" (nan)", "")
        for a, b in zip(served / inherited, own / inherited, strict=True)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds, cases = parser.parse_args().seeds, []
    for name, old in STREAMS.items():
        cases += [(name, parent, "alike", old) for parent in SLICES]
        cases += [(name, "window", "another level", old._replace(level=old.level + 1))]
        cases += [(name, parent, "other effects", old._replace(effects=1)) for parent in SLICES]
    print_table(
        ["Events", "Parent", "The new ones", *(f"{count:,}" for count in COUNTS)],
        ([n, parent, kind, *row(STREAMS[n], new, parent, seeds)] for n, parent, kind, new in cases),
    )

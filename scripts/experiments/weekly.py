"""The weekly example's error, beside plain local noise and OpenDP's central noise.

Readers get an epsilon of 1 in each. The people are the same in every run, and an error is the
distance from their own shares.
"""

import argparse
import io
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

import example_data
from benchmarks.racing import installed
from hushstream.stream import Run, parse_pipeline

from .fleet import CLINIC
from .monte_carlo import print_table, repeat

PEER = "opendp==0.16.0"
PEOPLE, ENVELOPE = 100_000, 7.38
FLAGS = {"crashed": "crashes", "searched": "searches", "exported": "exports"}
RATINGS = [1, 2, 3, 4, 5]


def weeks() -> pd.DataFrame:
    """Each person's week, as their client sums it up."""
    sessions = pd.read_csv(io.StringIO("".join(example_data.weekly(PEOPLE))))
    summaries = dict.fromkeys(FLAGS, "max") | {"rating": "last", "at": "first"}
    return sessions.groupby("user", as_index=False).agg(summaries)


def counts(people: pd.DataFrame) -> np.ndarray:
    return np.array([*people[[*FLAGS]].sum(), *((people.rating == r).sum() for r in RATINGS)])


def shares(found: np.ndarray) -> np.ndarray:
    flags, ratings = np.split(found, [len(FLAGS)])
    return np.concatenate([flags / PEOPLE, ratings / ratings.sum()])


def ours(people: pd.DataFrame, envelope: float, asked: int, seed: int) -> list[float | None]:
    """The example's pipeline on the summaries, with a crowd only if the envelope needs one."""
    text = CLINIC.with_name("weekly.toml").read_text()
    text = text.replace("= 3.69", f"= {envelope / asked}").replace("= 7.38", f"= {envelope}")
    unwanted = ("send", "summarise", *["crowd"] * (envelope <= 1))
    lines = (line for line in text.splitlines() if not line.startswith(unwanted))
    run = Run(parse_pipeline("\n".join(lines)), insecure_seed=seed)
    run.update(people)
    run.end()
    results = run.results()
    assert (results.of("crashes").epsilon_for_readers or envelope) <= 1
    ratings = results.of("ratings").estimates
    flags = [results.of(name).estimates["proportion"].value for name in FLAGS.values()]
    return flags + [ratings[str(rating)].value for rating in RATINGS]


def central(people: pd.DataFrame, _: int) -> np.ndarray:
    """Laplace noise on the exact counts. One person can change three flags and two ratings."""
    import opendp.prelude as dp

    dp.enable_features("contrib")
    space = dp.vector_domain(dp.atom_domain(T=int)), dp.l1_distance(T=int)
    laplace = dp.m.make_laplace(*space, scale=5.0)
    assert laplace.map(5) <= 1
    return shares(np.array(laplace(counts(people).tolist())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs, people = parser.parse_args().runs, weeks()
    if not (folder := installed(PEER)):
        raise SystemExit(f"could not install {PEER}")
    sys.path.append(str(folder))
    truth = shares(counts(people))
    methods: list[tuple[str, object, Callable[[int], object]]] = [
        ("local, split over four questions", 1, partial(ours, people, 1.0, 4)),
        ("local, one question each", 1, partial(ours, people, 1.0, 1)),
        ("a crowd, two questions each (the example)", ENVELOPE, partial(ours, people, ENVELOPE, 2)),
        ("a crowd, one question each", ENVELOPE, partial(ours, people, ENVELOPE, 1)),
        ("central, by OpenDP", "sees all", partial(central, people)),
    ]

    def rows() -> Iterator[list[object]]:
        for name, operator, method in methods:
            squares = ((repeat(method, runs) - truth) ** 2).mean(axis=0)
            errors = np.sqrt([*squares[: len(FLAGS)], squares[len(FLAGS) :].mean()])
            yield [name, operator, *(f"{100 * error:.2g}" for error in errors)]

    questions = [
        f"{name} ({share:.0%})" for name, share in zip(FLAGS.values(), truth, strict=False)
    ]
    print_table(["Noise", "The operator's epsilon", *questions, "ratings"], rows())


if __name__ == "__main__":
    main()

"""How many of the commonest words `top_terms` finds, and how often it invents one.

The words are those of Python's standard library, cut to 16 bytes. Uniformly random words show
whether it lists a term that nobody sent.
"""

import argparse
import re
import sysconfig
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from hushstream.stream import Run
from hushstream.stream.decoding.batch import Batch
from hushstream.stream.decoding.values import read_values

from .chains import chain
from .monte_carlo import print_table, repeat

LONGEST, BLOCK = 16, 200_000


@cache
def library_words() -> Counter[str]:
    """Runs of letters in the top-level modules of Python's standard library, in lower case."""
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = " ".join(path.read_text("utf-8") for path in modules).lower()
    return Counter(word[:LONGEST] for word in re.findall("[a-z]+", text))


@cache
def uniform_words() -> Counter[str]:
    letters = np.random.default_rng(0).integers(97, 123, (200_000, 8), np.uint8)
    return Counter(bytes(row).decode() for row in letters)


SOURCES = {"words": library_words, "uniform": uniform_words}


def one_run(source: str, epsilon: float, events: int, seed: int) -> list[float]:
    words, counts = zip(*SOURCES[source]().most_common(), strict=True)
    shares, random = np.array(counts) / sum(counts), np.random.default_rng(seed)
    run = Run(chain("top_terms", epsilon, "", f"text = {LONGEST}", "k = 100"), insecure_seed=seed)
    (field,), sent = run.pipeline.fields, np.zeros(len(words), bool)
    table = read_values(field, words)
    for start in range(0, events, BLOCK):
        sent[chosen := random.choice(len(words), min(BLOCK, events - start), p=shares)] = True
        run.feed(Batch(len(chosen), {field: table[chosen]}))
    started = time.process_time()
    listed = {t.removesuffix("…"): e for t, e in run.results().of("fit").estimates.items()}
    seconds, truth = time.process_time() - started, dict(zip(words, shares * sent, strict=True))
    return [
        *(len(set(words[:k]) & set([*listed][:k])) for k in (25, 50)),
        any(not truth.get(term) for term in listed),
        all(e.lower <= truth.get(term, 0) <= e.upper for term, e in listed.items()),
        seconds,
        len(run.save()) / 1e6,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10, help="and a fifth as many at 10 million")
    runs = parser.parse_args().runs

    def rows() -> Iterator[list[object]]:
        cases = [("words", e, n) for n in (10**6, 10**7) for e in (1, 2, 4, 8)]
        for case in [*cases, ("uniform", 1, 10**6), ("uniform", 8, 10**6), ("uniform", 4, 10**7)]:
            found = repeat(partial(one_run, *case), runs // (5 if case[2] > 10**6 else 1), True)
            tops = (f"{own:.1f}" for own in found[:, :2].mean(axis=0))
            counts = (f"{own:.0f} of {len(found)}" for own in found[:, 2:4].sum(axis=0))
            most = (f"{own:.1f}" for own in found[:, 4:].max(axis=0))
            yield [*case[:2], f"{case[2]:,}", *tops, *counts, *most]

    outcomes = ["Of the top 25", "Of the top 50", "Runs with a false term", "All intervals hold"]
    print_table(["Terms", "Epsilon", "Events", *outcomes, "Seconds", "MB"], rows())


if __name__ == "__main__":
    main()

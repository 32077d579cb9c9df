"""What missing = "hide" costs in accuracy, and how often its intervals hold, for each estimator.

Those who did not answer add noise too. Where the noise dominates, the error grows as 1 / answered,
and under "show" only as its root. Each estimate but a quantile is a mean over everyone divided by
the share who answered, with Fieller's interval, which holds however small that share is.
"""

import argparse
import math
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from hushstream.operators.estimators.intervals import ONE_LOOK
from hushstream.operators.findings import Estimate
from hushstream.stream import Pipeline, Run, parse_pipeline

from .monte_carlo import print_table, repeat

WORDS, WORD_ENDS = np.array(["tea", "cola", "milk", "rum"], object), [0.5, 0.8, 0.99]


class Case(NamedTuple):
    """An estimator of fields that follow from x, which is uniform on [0, 1], and its answers."""

    estimator: str
    privatizer: str
    truths: dict[str, float]
    encoder: str = ""


SHARES = {"tea": 0.5, "cola": 0.3, "milk": 0.19, "other": 0.01}
LISTED = 'input = "word", categories = ["tea", "cola", "milk"]'
LONG = f'input = "word", mechanism = "projective", categories = {[*WORDS[:3], *range(200)]}'
CASES = {
    "proportion": Case("proportion", 'input = "low"', {"proportion": 0.3}),
    "histogram": Case("histogram", LISTED, SHARES),
    "histogram of 204": Case("histogram", LONG, SHARES),
    "mean": Case("mean", 'input = "x", range = [0, 2]', {"x": 0.5}),
    "mean of a box": Case("mean", 'input = ["x", "y"], range = [0, 1]', {"x": 0.5, "y": 1 / 3}),
    "mean in a ball": Case("mean", 'input = ["x", "y"], norm = 1.5', {"x": 0.5, "y": 1 / 3}),
    "density": Case(
        "density",
        'input = "code"',
        {"0": 0.5 + 2 / math.pi * (1 - 1 / 3), "1": 0.5},  # Of the first three terms.
        'type = "series", input = "x", range = [0, 2], terms = 3',
    ),
    "distribution": Case(
        "distribution",
        'input = "code"',
        {"<= 0.2": 0.2, "<= 0.9": 0.9, "p50": 0.5},
        'type = "bins", input = "x", edges = [0.2, 0.4, 0.6, 0.9]',
    ),
    "crosstab": Case(
        "crosstab",
        'input = "code"',
        {"word=tea, low=yes": 0.3, "low=yes | word=tea": 0.6},
        'type = "cross", inputs = ["word", "low"], categories = { word = ["tea"] }',
    ),
    "top_terms": Case("top_terms", 'input = "word", text = 4', {"tea": 0.5, "cola…": 0.3}),
    "quantile": Case(
        "quantile",
        'input = "code"',
        {"quantile": 0.8},
        'type = "score_binarizer", input = "x", family = "quantile", q = 0.8, '
        "parameter_range = [-1, 3]",
    ),
}


@cache
def pipeline(name: str, epsilon: float, missing: str = "hide", more: str = "") -> Pipeline:
    case = CASES[name]
    keys = f'{case.privatizer}, epsilon = {epsilon}, missing = "{missing}"'
    return parse_pipeline(f"""
        name = "missing"
        {more}
        {f"operators.code = {{ {case.encoder} }}" * bool(case.encoder)}
        operators.report = {{ type = "privatizer", {keys} }}
        operators.fit = {{ type = "{case.estimator}", input = "report" }}
    """)


def events(x: np.ndarray, answers: np.ndarray) -> dict[str, Any]:
    numbers = {"x": x, "y": x**2, "low": x < 0.3}
    words = np.where(answers, WORDS[np.searchsorted(WORD_ENDS, x)], None)
    return {name: np.where(answers, own, np.nan) for name, own in numbers.items()} | {"word": words}


def holds(estimate: Estimate, truth: float) -> bool:
    """An end that is unknown excludes nothing."""
    return (estimate.lower is None or estimate.lower <= truth) and (
        estimate.upper is None or truth <= estimate.upper
    )


def one_run(
    name: str, epsilon: float, missing: str, answered: float, size: int, looks: int, seed: int
) -> list[list[float]]:
    """For each estimate: whether it held at every look, and its last error and standard error."""
    run = Run(pipeline(name, epsilon, missing), insecure_seed=seed)
    random, truths = np.random.default_rng(seed), CASES[name].truths
    held = dict.fromkeys(truths, True)
    for count in np.diff(np.geomspace(size, 100, looks).astype(int)[::-1], prepend=0):
        run.update(events(random.random(count), random.random(count) < answered))
        found = run.results().of("fit").estimates
        last = {key: found.get(key, Estimate()) for key in truths}
        held = {key: held[key] and holds(last[key], truths[key]) for key in truths}
    rows = np.array([(held[key], last[key].value, last[key].stderr) for key in truths], float)
    return (rows - np.outer([*truths.values()], [0, 1, 0])).tolist()


class Outcome(NamedTuple):
    watched: float
    """How often the worst estimate's interval held at every look."""
    one_look: float
    """How often the worst was within 1.96 standard errors at the end, of those that had one."""
    error: float
    """The root mean square, over the estimates."""


def measure(
    name: str,
    epsilon: float,
    runs: int,
    missing: str = "hide",
    answered: float = 0.6,
    size: int = 100_000,
    looks: int = 15,
) -> Outcome:
    outcomes = repeat(partial(one_run, name, epsilon, missing, answered, size, looks), runs)
    held, errors, stderrs = outcomes.transpose(2, 0, 1)
    missed = (abs(errors) > ONE_LOOK * stderrs).sum(axis=0)
    given = np.isfinite(stderrs).sum(axis=0)
    one_look = 1 - (missed / given.clip(min=1)).max() if given.any() else math.nan
    known = errors[np.isfinite(errors)]
    error = math.sqrt((known**2).mean()) if len(known) else math.nan
    return Outcome(held.mean(axis=0).min(), one_look, error)


def row(name: str, epsilon: float, runs: int, answered: float) -> list[object]:
    hidden = measure(name, epsilon, runs, "hide", answered)
    shown = measure(name, epsilon, runs, "show", answered, looks=1)
    errors = (f"{own.error:.2g}" for own in (shown, hidden))
    times = f"{hidden.error / shown.error:.1f}"
    return [name, epsilon, *errors, times, f"{hidden.one_look:.3f}", f"{hidden.watched:.3f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--answered", type=float, default=0.6)
    parser.add_argument("--epsilons", type=float, nargs="+", default=[1, 4])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    options = parser.parse_args()
    print_table(
        ["Estimator", "Epsilon", "Error, show", "Error, hide", "Times", "One look", "Watched"],
        (
            row(n, e, options.runs, options.answered)
            for n in options.cases
            for e in options.epsilons
        ),
    )

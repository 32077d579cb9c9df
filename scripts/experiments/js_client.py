"""Do the JavaScript client's reports follow the Python client's distribution, within epsilon?

Each client makes reports of two values that are far apart, with secure noise, and a chi-squared
test compares the clients. A lower confidence bound on each report's log likelihood ratio is
compared with epsilon.
"""

import argparse
import json
import random
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import report_vectors
from hushstream.operators.contract import Context
from hushstream.operators.privacy.noise import Noise
from hushstream.stream import Pipeline, parse_pipeline
from hushstream.stream.client.manifest import manifest
from hushstream.stream.decoding.values import read_columns
from hushstream.stream.pipeline.columns import evaluate

from .monte_carlo import print_table

FALSE_ALARM = 1e-6  # Of each comparison, since the noise is not seeded.
FEWEST = 20  # Rarer reports are pooled.


def in_javascript(requests: Iterable[dict[str, Any]]) -> list[list[Any]]:
    script, lines = Path(__file__).with_name("js_reports.mjs"), "\n".join(map(json.dumps, requests))
    printed = subprocess.check_output(["node", script], input=lines, text=True)
    return list(map(json.loads, printed.splitlines()))


class Outcome(NamedTuple):
    epsilon: float
    p_value: float
    """The smaller of two events', that both clients have one distribution."""
    log_ratio: float
    """The largest between the two events, over the reports that were seen often."""
    certain_log_ratio: float
    """The largest lower confidence bound on any."""


def tally(pipeline: Pipeline, values: np.ndarray) -> Counter[Any]:
    """A random seed makes each report unique, so those count by their debiased value's signs."""
    mechanism = pipeline.privatizers["report"].mechanism
    if max(mechanism.alphabet) >= 2**32:
        values = mechanism.debias(values.astype(np.int64))[:, :6] > 0
    return Counter(map(tuple, values.astype(np.int64).tolist()))


def measure(pipeline: Pipeline, events: list[dict[str, Any]], count: int) -> Outcome:
    privatizer, centres = (
        pipeline.privatizers["report"],
        report_vectors.plan(pipeline, random.Random(0)),
    )
    keys, theirs, p_values = manifest(pipeline)["privatizers"]["report"], [], []
    for event in events:
        (reports,) = in_javascript(
            [{"privatizer": keys, "event": event, "centres": centres, "count": count}]
        )
        theirs.append(tally(pipeline, np.array([report["value"] for report in reports])))
        columns = read_columns(pipeline.fields, {name: [v] * count for name, v in event.items()})
        context = Context(Noise().draws(0, count), tuple(centres))
        ours = tally(pipeline, evaluate(privatizer, columns, context).values)
        p_values.append(stats.chi2_contingency(side_by_side(theirs[-1], ours)).pvalue)
    counts = side_by_side(*theirs)
    larger, smaller = counts.max(axis=0), counts.min(axis=0)
    least_share = stats.beta.ppf(FALSE_ALARM / len(larger), larger, smaller + 1)
    often = (larger / np.maximum(smaller, 1))[smaller >= min(1000, smaller.max())]
    certain = (least_share / (1 - least_share)).max()
    return Outcome(privatizer.epsilon, min(p_values), np.log(often.max()), np.log(certain))


def side_by_side(one: Counter[Any], other: Counter[Any]) -> np.ndarray:
    counts = np.array([(one[report], other[report]) for report in one | other]).T
    rare = counts.sum(axis=0) < FEWEST
    pooled = np.column_stack([counts[:, ~rare], counts[:, rare].sum(axis=1)])
    return pooled[:, pooled.any(axis=0)]


def cases() -> Iterator[tuple[str, Pipeline, list[dict[str, Any]]]]:
    """For each mechanism, a pipeline and two events that are far apart."""
    seen = set()
    for text, _ in report_vectors.cases():
        mechanism = (pipeline := parse_pipeline(text)).privatizers["report"].mechanism.name
        if mechanism not in seen:
            seen.add(mechanism)
            ends = {"number": (-9, 9), "yes_no": (False, True)}
            pairs = {f.name: ends.get(f.kind, ("a", "d")) for f in pipeline.fields}
            yield mechanism, pipeline, [{n: pair[i] for n, pair in pairs.items()} for i in (0, 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=1_000_000, help="for each mechanism")
    count = parser.parse_args().reports // 2
    rows = ([f"`{name}`", *(f"{x:.3g}" for x in measure(*case, count))] for name, *case in cases())
    print_table(["Mechanism", "Epsilon", "p-value", "Largest log ratio", "Its lower bound"], rows)


if __name__ == "__main__":
    main()

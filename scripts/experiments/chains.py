"""Private chains over one field `x`, and the ways in which events can reach them."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from hushstream.operators.findings import Estimate, Finding
from hushstream.stream import Pipeline, Run, parse_pipeline
from hushstream.stream.decoding.batch import Batch, Reports
from hushstream.stream.engine.plans import read_plans
from hushstream.stream.engine.randomizer import Randomizer

PARTITIONS = 8


@cache
def chain(
    estimator: str,
    epsilon: float,
    encoder: str = "",
    privatizer: str = "",
    estimator_keys: str = "",
    top: str = "",
) -> Pipeline:
    """The texts after `epsilon` are keys in TOML. The estimator's name is `fit`."""
    return parse_pipeline(f"""
        name = "experiment"
        {top}
        {"[operators.code]" if encoder else ""}
        {'input = "x"' if encoder else ""}
        {encoder}
        [operators.report]
        type = "privatizer"
        input = "{"code" if encoder else "x"}"
        epsilon = {epsilon}
        {privatizer}
        [operators.fit]
        type = "{estimator}"
        input = "report"
        {estimator_keys}
    """)


def one_stream(pipeline: Pipeline, x: np.ndarray, seed: int) -> Finding:
    run = Run(pipeline, insecure_seed=seed)
    run.update({"x": x})
    return run.results().of("fit")


def partitioned(pipeline: Pipeline, x: np.ndarray, seed: int) -> Finding:
    """One partition after another."""
    run = Run(pipeline, insecure_seed=seed)
    for partition in range(PARTITIONS):
        run.update({"x": x[partition::PARTITIONS]}, partition=partition)
    return run.results().of("fit")


def half_late(pipeline: Pipeline, x: np.ndarray, seed: int) -> Finding:
    """At the source. Clients fetch the plan whenever the stream has grown by a tenth, but half of
    the reports were made under the plan of when it was half as long.
    """
    run, randomizer, history, sent = Run(pipeline), Randomizer(pipeline, 0, seed), [], 0
    while sent < len(x):
        history.append((sent, read_plans(pipeline, run.plan())[0]))
        stale = next(plans for at, plans in reversed(history) if at <= sent / 2)
        count = max(25, sent // 20)
        for plans in (history[-1][1], stale):
            if len(values := x[sent : sent + count]):
                column = randomizer.follow(plans, Batch.of({pipeline.fields[0]: values}), sent)[
                    "report"
                ]
                reports = Reports(*column, np.zeros(len(values), np.int64))
                run.feed(Batch(len(values), {}, reports={"report": reports}))
                sent += len(values)
    return run.results().of("fit")


def watched(pipeline: Pipeline, x: np.ndarray, seed: int, looks: int) -> Iterator[Finding]:
    """At even ratios, from the tenth event to the last."""
    run, start = Run(pipeline, insecure_seed=seed), 0
    for stop in np.unique(np.geomspace(10, len(x), looks).round().astype(int)):
        run.update({"x": x[start:stop]})
        start = stop
        yield run.results().of("fit")


def ends(estimate: Estimate) -> tuple[float, float]:
    """Of its interval. An open end is infinite."""
    lower, upper = estimate.lower, estimate.upper
    return -np.inf if lower is None else lower, np.inf if upper is None else upper


def holds(estimate: Estimate, truth: float) -> bool:
    lower, upper = ends(estimate)
    return lower <= truth <= upper


def is_given_and_holds(estimate: Estimate, truth: float) -> bool:
    """A false alarm of `wrong_family`, for one, leaves no interval at all."""
    return holds(estimate, truth) and bool(np.isfinite(ends(estimate)).any())


ARRIVALS = {"one stream": one_stream, "8 partitions": partitioned, "half late": half_late}

"""`check --people`: the intervals and the epsilons to expect, before anything is collected."""

import math
from collections.abc import Iterator

from rich.console import RenderableType

from hushstream.operators.contract import Precision
from hushstream.operators.estimators.intervals import error_after, watched_width
from hushstream.operators.privacy.shuffling import largest_local_epsilon, shuffled_epsilon

from ..pipeline import Pipeline
from ..pipeline.crowd import USUAL_DELTA, obstacles
from .tables import plain, table


def precisions(pipeline: Pipeline) -> Iterator[tuple[str, Precision, float]]:
    """Those that are known in advance, each with the share of the people who are asked."""
    for name, estimator in pipeline.estimators.items():
        if own := estimator.spec.precision:
            yield name, own, pipeline.share_of(name)


def forecast(pipeline: Pipeline, people: int, for_readers: float) -> Iterator[RenderableType]:
    """For one group and window, to which each person sends one envelope."""
    ways = ["one look", *["watched"] * (not pipeline.crowd)]
    grid = table(f"95% interval from {people:,} people", "answers", "of the", *ways)
    for name, (deviation, measure, _), share in precisions(pipeline):
        answers = max(1, round(people * share))
        watched = watched_width(answers) * deviation / math.sqrt(answers)
        errors = [f"±{error:.3g}" for error in (error_after(deviation, answers), watched)]
        grid.add_row(plain(name), f"{answers:,}", measure, *errors[: len(ways)])
    if grid.rows:
        yield from ("", grid)
    if pipeline.privatizers:
        yield from map(plain, ("", *_epsilons(pipeline, people, for_readers)))


def _epsilons(pipeline: Pipeline, people: int, for_readers: float) -> Iterator[str]:
    crowd, local, reports = pipeline.crowd, pipeline.epsilon_per_event, pipeline.limit.reports
    delta = crowd.delta if crowd else USUAL_DELTA
    yield f"With {people:,} people in one group and window:"
    each = "person" if reports else "event"
    yield f"- Against the operator, epsilon is {local * (reports or 1):g} for each {each}."
    shuffled = f"{shuffled_epsilon(local, people, delta):g}, at delta {delta:g}"
    if not crowd:
        yield f"- Against readers, it is the same. With [privacy] crowd, it would be {shuffled}."
        yield from (f"  - `crowd` {obstacle}." for obstacle in obstacles(pipeline))
    elif people < crowd.size:
        yield f"- Readers see nothing, as [privacy] crowd is {crowd.size:,}."
    else:
        yield f"- Against readers, it is {shuffled}."
    yield (
        f"For epsilon {for_readers:g} against readers with crowd = {people}, an envelope may "
        f"cost epsilon {largest_local_epsilon(for_readers, people, delta):g}."
    )

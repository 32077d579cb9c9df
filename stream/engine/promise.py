"""What the results promise of privacy: for a person where that is so, and else for an event."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..pipeline import Pipeline
from ..pipeline.crowd import Crowd
from .cell import Cell
from .results import MOST_VERSIONS, Privacy

EVENTS = "events, so a person who sends more counts for more"
VOID_FOR_READERS = "The promise against readers is void too."


def promise_to_a_person(pipeline: Pipeline) -> str:
    """The sentence that holds where the pipeline's limit is applied."""
    limit = pipeline.limit
    if not limit.reports:
        return promise_for_an_event(pipeline)
    sends = f"sends in one {limit.periods.noun}" if limit.periods else "ever sends"
    epsilon = limit.reports * pipeline.epsilon_per_event
    but = ", apart from the exposed fields" * bool(pipeline.boundary.exposed)
    promise = f"that a person {sends} is protected by epsilon {epsilon:g}{but}"
    if not pipeline.crowd:
        return f"All {promise}."
    raw = " If the service adds the noise, the operator sees raw values." * bool(limit.person)
    return f"Against the operator, who sees each report, all {promise}.{raw}"


def promise_to_readers(crowd: Crowd) -> str:
    return (
        f"Against readers, who see only the results of {crowd.size:,} people or more, it is "
        f"protected by epsilon {crowd.epsilon:g}, at delta {crowd.delta:g}."
    )


def promise_for_an_event(pipeline: Pipeline, epsilon: float | None = None) -> str:
    epsilon = epsilon or pipeline.epsilon_per_event
    return f"Each event is protected by epsilon {epsilon:g}, which adds up over a person's events."


def privacy_of(
    pipeline: Pipeline, cells: Sequence[Cell], holds: bool, versions: int, unknown_reports: int
) -> Privacy:
    """`cells` hold each event that is in the results, once."""
    limit, epsilon = pipeline.limit, pipeline.epsilon_per_event
    epsilon = max([epsilon, *(cell.epsilon for cell in cells)])
    holds = holds and versions <= MOST_VERSIONS
    privacy = Privacy(epsilon, holds, pipeline.boundary.exposed, versions, unknown_reports)
    if not epsilon:
        return privacy
    within = sum(cell.within_limit for cell in cells)
    outside = sum(cell.events for cell in cells) - within
    privacy = replace(privacy, within_limit=within, outside_limit=outside)
    if limit.reports and (within or pipeline.crowd) and not outside:
        privacy = replace(
            privacy,
            per="person",
            epsilon_per_person=limit.reports * epsilon,
            period=limit.periods and limit.periods.length,
            promise=promise_to_a_person(pipeline),
            estimand=limit.estimand,
        )
    else:
        privacy = replace(privacy, promise=promise_for_an_event(pipeline, epsilon), estimand=EVENTS)
    if crowd := pipeline.crowd:
        privacy = replace(
            privacy,
            crowd=crowd.size,
            delta=crowd.delta,
            epsilon_for_readers=crowd.epsilon,
            promise_to_readers=promise_to_readers(crowd) if holds else VOID_FOR_READERS,
        )
    return privacy if holds else replace(privacy, promise="The promise of privacy is void.")

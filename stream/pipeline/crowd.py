"""[privacy] crowd: how many people a result must have, and what a crowd cannot stand beside."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from hushstream.operators.contract import Estimator
from hushstream.operators.estimators.dependence import ClusterRobust
from hushstream.operators.privacy.privatizer import Privatizer
from hushstream.operators.privacy.shuffling import shuffled_epsilon
from hushstream.operators.protocols import Steers

from ..errors import problem_at
from .boundary import raw_fields
from .limit import Limit
from .sections import InputSection, KafkaSection, PrivacySection
from .slicing import Slicing

USUAL_DELTA = 1e-8


class PipelineParts(Protocol):
    """The parts of a pipeline that decide whether it can have a crowd."""

    input: InputSection
    kafka: KafkaSection | None
    slicing: Slicing
    limit: Limit
    privatizers: dict[str, Privatizer]
    estimators: dict[str, Estimator[Any]]

    @property
    def epsilon_per_event(self) -> float: ...


class Crowd(NamedTuple):
    """The fewest people behind a result, and the terms of the promise to them against readers."""

    size: int
    delta: float
    local_epsilon: float
    """What one whole envelope costs."""

    def epsilon_among(self, people: int) -> float:
        return shuffled_epsilon(self.local_epsilon, people, self.delta)

    @property
    def epsilon(self) -> float:
        """For readers, of the smallest group that can be shown."""
        return self.epsilon_among(self.size)


def crowd_of(pipeline: PipelineParts, section: PrivacySection) -> Crowd | None:
    """Raises for a pipeline in which readers could learn more than a crowd's sums."""
    if not section.crowd:
        if section.delta:
            raise problem_at("privacy.delta", "needs `crowd` too")
        return None
    if problem := next(obstacles(pipeline), None):
        raise problem_at("privacy.crowd", problem)
    crowd = Crowd(section.crowd, section.delta or USUAL_DELTA, pipeline.epsilon_per_event)
    if crowd.delta * crowd.size >= 1:
        problem = "must be far below 1 / crowd, or the promise would allow giving someone away"
        raise problem_at("privacy.delta", problem)
    return crowd


def obstacles(pipeline: PipelineParts) -> Iterator[str]:
    """Each reason why this pipeline's results cannot be hidden in a crowd."""
    settings, windows, limit = pipeline.input, pipeline.slicing.windows, pipeline.limit
    if not pipeline.privatizers:
        yield "needs a privatizer, as a crowd only multiplies the protection that noise gives"
    if not (windows and windows.grace):
        yield "needs [input] window and grace, as results are shown once, when they are final"
    elif (windows.kept - 1) * windows.seconds <= windows.grace:
        needed = 2 + windows.grace // windows.seconds
        yield f"needs [input] keep_windows = {needed} or more, to keep a window once it is final"
    for name, estimator in pipeline.estimators.items():
        if isinstance(estimator, Steers):
            yield (
                f"cannot have the plan of {name!r}, which shows what reports so far have said; "
                "`distribution` and `mean` need none"
            )
        elif field := next(raw_fields(estimator), None):
            yield f"cannot hide the exposed field {field.name!r}, which {name!r} reads as it is"
        elif not isinstance(estimator, ClusterRobust):
            yield f"cannot have {name!r}, whose results depend on the order of the reports"
    for name, privatizer in pipeline.privatizers.items():
        if privatizer.missing == "show":
            yield (
                f'cannot have missing = "show" on {name!r}, which sets those with no answer apart; '
                'use "hide" or a `default`'
            )
    if limit.reports != 1:
        yield "needs reports = 1, so that a count of envelopes is a count of people"
    elif limit.allows_repeats(windows):
        yield (
            "needs a period that holds whole windows, or one person could be in a result several "
            "times, and send a cohort"
        )
    if settings.unit:
        yield "cannot have [input] unit, a cohort that divides it; each person counts once anyway"
    if settings.min_group_size:
        yield "does the job of [input] min_group_size; delete that"
    if pipeline.kafka and pipeline.kafka.reports_topic:
        yield "cannot have a [kafka] reports_topic, which shows each report by itself"

"""What a pipeline learns of a person, in words for a privacy officer."""

import math
from collections.abc import Iterable, Iterator

from hushstream.operators.clusters import BUCKETS
from hushstream.operators.durations import SECONDS

from ..engine.promise import EVENTS, promise_for_an_event, promise_to_a_person, promise_to_readers
from ..engine.results import Results
from ..pipeline import Pipeline

MOST_NAMES = 12
DAYS = {"a day": 1, "a month": 31, "a year": 366}


def privacy_statement(pipeline: Pipeline, reports_per_day: float) -> Iterator[str]:
    sensitive, exposed = pipeline.boundary
    if pipeline.privatizers:
        yield from (*_promise(pipeline, reports_per_day), "")
    yield f"Sensitive fields: {listed(sensitive)}"
    yield f"Exposed fields, on which results depend exactly: {listed(exposed)}"
    if pipeline.privatizers:
        yield from ("", *_what_leaves(pipeline))
    if unprotected := [f"- {line}" for line in _not_protected(pipeline)]:
        yield from ("", "Not protected:", *unprotected)


def outside_the_limit(results: Results) -> str | None:
    """Why results that are partly under the limit for a person cannot claim it."""
    outside = results.privacy.outside_limit
    if not (outside and results.privacy.within_limit):
        return None
    return (
        f"{outside:,} events were not under this pipeline's limit for a person, as from an older "
        "client, so the promise is only for each event"
    )


def listed(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more or "none"


def _promise(pipeline: Pipeline, reports_per_day: float) -> Iterator[str]:
    limit = pipeline.limit
    if crowd := pipeline.crowd:
        yield from (
            "The promise:",
            f"- {promise_to_a_person(pipeline)}",
            f"- {promise_to_readers(crowd)}",
        )
    else:
        yield f"The promise: {promise_to_a_person(pipeline)}"
    yield f"The estimates are about {limit.estimand if limit.reports else EVENTS}."
    if limit.person:
        yield f"On raw events, it tells people apart by {limit.person.name}."
    elif crowd:
        yield "That needs a client, `privatize`, or [privacy] person. Other raw events are refused."
    elif limit.reports:
        yield "That needs a client, `privatize`, or [privacy] person. On other raw events:"
        yield f"- {promise_for_an_event(pipeline)}"
    if limit.periods or not limit.reports:
        totals = (
            f"{period}, {pipeline.epsilon_per_event * _sent(pipeline, days, reports_per_day):,.6g}"
            for period, days in DAYS.items()
        )
        events = f"{reports_per_day:g} event{'s' * (reports_per_day != 1)}"
        against = ", against the operator" * bool(crowd)
        yield f"Epsilon for one person with {events} a day{against}: {'; '.join(totals)}"


def _sent(pipeline: Pipeline, days: int, reports_per_day: float) -> int:
    """The most envelopes in so many days, from the start of a period."""
    limit, events = pipeline.limit, math.ceil(days * reports_per_day)
    if not (limit.reports and limit.periods):
        return events
    return min(events, limit.reports * math.ceil(days * SECONDS["d"] / limit.periods.seconds))


def _what_leaves(pipeline: Pipeline) -> Iterator[str]:
    yield "With a client on the device, this leaves it:"
    for name in pipeline.privatizers:
        yield f"- a random report about {listed(field.name for field in pipeline.fields_of(name))}"
    if pipeline.sampling.is_active:
        yield "  (of those reports, only a subset that is drawn at random)"
    if exposed := pipeline.boundary.exposed:
        yield f"- with no noise, those that the application exposes of: {listed(exposed)}"
    if pipeline.time_steps:
        yield f"- the {pipeline.time_steps.noun} of the event"
    if pipeline.has_cohorts:
        yield f"- a random number from 0 to {BUCKETS - 1}, the same in all of a person's reports"
    yield "- a random id for each message"


def _not_protected(pipeline: Pipeline) -> Iterator[str]:
    slicing = pipeline.slicing
    if pipeline.privatizers:
        matching = " that matches `where`" * bool(slicing.filter.fields)
        yield f"That a person had an event{matching}, and a request's address and time."
        yield "Raw values, unless a client adds the noise: the service and its input have them."
        yield "A person's other devices, or cleared storage: each counts as another person."
    if pipeline.crowd:
        yield (
            "Against readers, only honest people give cover: forged reports do not. Whoever reads "
            "the input, the saved state or a backup counts as the operator."
        )
    may_lack = {
        policy: [
            field.name
            for name, privatizer in pipeline.privatizers.items()
            for field in pipeline.fields_of(name)
            if privatizer.missing == policy and field.default is None
        ]
        for policy in ("show", None)
    }
    if shown := may_lack["show"]:
        yield f'That {listed(shown)} had no value, under missing = "show".'
    if refused := may_lack[None]:
        yield (
            f"That {listed(refused)} had no value: a client refuses the event, and the service "
            'skips it. If that can happen, set missing = "hide" on the privatizer.'
        )
    labels = [field.name for field in slicing.groups.fields if field.kind == "label"]
    if labels and not (pipeline.input.min_group_size or pipeline.crowd):
        yield f"Any value of {listed(labels)} is shown, even one person's: see min_group_size."
    if tokens := [field.name for field in pipeline.fields if field.kind == "token"]:
        yield f"Values of {listed(tokens)} may be stored and shown, as the names of weights."

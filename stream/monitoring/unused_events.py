"""Words for the events that a run could not use."""

from collections.abc import Iterator

from hushstream.operators.codes import SkipCause, WarningCode
from hushstream.operators.domains import OTHER
from hushstream.operators.encoders.hashed import MOST_FROM_LISTS

from ..decoding.batch import Reason
from ..decoding.values import expected_of
from ..engine.results import Results
from ..pipeline import Pipeline
from .privacy_statement import outside_the_limit

FAULT_WORDS = {
    SkipCause.MISSING: "was missing",
    SkipCause.OTHER_SETTINGS: "was made under other settings",
    SkipCause.INVALID: "was no report that its mechanism could send",
}
MISREADINGS = (WarningCode.SIMILAR_LABELS, WarningCode.ONLY_TRUE, WarningCode.TIMES_IN_1970)
MOST_FIELDS_NAMED = 5


def describe_unused(pipeline: Pipeline, results: Results) -> Iterator[str]:
    kafka = pipeline.kafka
    if results.rejected:
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in results.rejected_by_reason.items())
        yield f"rejected {results.rejected:,} of {results.events:,} events: {reasons}"
    if Reason.SCHEMA_REGISTRY in results.rejected_by_reason and not (
        kafka and kafka.schema_registry
    ):
        yield "to read messages that have a schema's id, set [kafka.schema_registry] url"
    if unknown := results.privacy.unknown_reports:
        yield f"{unknown:,} reports are from unknown privatizers, so clients spend more epsilon"
    if outside := outside_the_limit(results):
        yield outside
    if kinds := ", ".join(f"{n:,} {kind}" for kind, n in results.changes_ignored.items()):
        yield f"left out change events that are no new rows: {kinds}"
    warnings = {code for result in results.results for code in result.warnings}
    yield from (code.words for code in MISREADINGS if code in warnings)
    if results.expired and pipeline.slicing.windows:
        yield f"{results.expired:,} events are {_expired(pipeline, results)}"
    yield from _unusable_without_skip(pipeline, results)
    for operator, (n, skipped) in results.usage().items():
        if skipped:
            causes = _causes(pipeline, results, operator)
            yield f"{operator!r} skipped {skipped:,} of {n + skipped:,} events: {causes}"


def _expired(pipeline: Pipeline, results: Results) -> str:
    return (
        "outside the windows kept, as too old or far ahead of the rest (see [input] keep_windows)"
        + ", or came after their window's `grace`" * bool(pipeline.input.grace)
        + ", or were dropped by `forget`" * bool(results.partitions)
    )


def _unusable_without_skip(pipeline: Pipeline, results: Results) -> Iterator[str]:
    where = pipeline.slicing.filter
    for field in [*where.fields, *(f for f in pipeline.fields if f.name not in where.names)]:
        if not (count := results.unusable_by_field.get(field.name)):
            continue
        if field in where.fields:
            yield (
                f"{field.name!r} was missing or not {expected_of(field)} in {count:,} events, "
                "which [input] where left out"
            )
        elif field in pipeline.slicing.groups.fields:
            yield (
                f"{field.name!r} was missing or not {expected_of(field)} in {count:,} events, "
                f"which are in the group {OTHER!r}"
            )
        elif field.kind == "token":
            yield (
                f"{field.name!r} lost features in {count:,} events: it held an object or an "
                f"inexact number, or the event's lists gave over {MOST_FROM_LISTS} features"
            )


def unused_by_cause(pipeline: Pipeline, results: Results) -> list[tuple[str, int]]:
    """Each cause in words, with its events. An event may be skipped by several estimators."""
    changes = sum(results.changes_ignored.values())
    causes = [(f"rejected: {Reason(r).words}", n) for r, n in results.rejected_by_reason.items()]
    causes += [
        ("filtered out by [input] where", results.filtered - changes - results.over_limit),
        ("filtered out, as the person had reached [privacy] reports", results.over_limit),
        ("change events that are no new rows", changes),
        (
            f"expired: {_expired(pipeline, results)}" if pipeline.slicing.windows else "forgotten",
            results.expired,
        ),
    ]
    causes += [
        (f"skipped by {operator}: {_causes(pipeline, results, operator)}", skipped)
        for operator, (_, skipped) in results.usage().items()
        if skipped
    ]
    return [(words, count) for words, count in causes if count]


def why_no_answer(pipeline: Pipeline, results: Results) -> str | None:
    """Why some operator has no answer, if one has none."""
    sampled = {result.operator for result in results.results if result.not_asked}
    usage = results.usage()
    idle = [
        name for name, (n, skipped) in usage.items() if not n and (skipped or name not in sampled)
    ]
    if not (names := ", ".join(map(repr, idle))):
        return None
    if not results.events:
        return "the input has no events"
    if results.filtered and results.filtered == results.events - results.rejected:
        return "no event matches [input] where" if pipeline.input.where else "no row is new"
    earlier = results.earlier_events()
    if all(0 < earlier[name] == usage[name][1] for name in idle):
        return f"no event has come since {names} began"
    return f"{names} could use no event"


def unusable_past_where(pipeline: Pipeline, results: Results) -> dict[str, int]:
    """Without the fields of `where`, whose events are filtered, and so reach no operator."""
    tested = pipeline.slicing.filter.names
    return {name: n for name, n in results.unusable_by_field.items() if name not in tested}


def _causes(pipeline: Pipeline, results: Results, operator: str) -> str:
    """Unusable inputs by their field or privatizer, and then the other causes."""
    unusable = unusable_past_where(pipeline, results)
    fields = [f for f in pipeline.needs(operator) if f.name in unusable and f.default is None]
    causes = [
        f"{field.name!r} was missing or not {expected_of(field)} in {unusable[field.name]:,}"
        for field in sorted(fields, key=lambda field: -unusable[field.name])[:MOST_FIELDS_NAMED]
    ]
    estimator = pipeline.estimators[operator]
    causes += [
        f"{privatizer!r} {FAULT_WORDS[SkipCause(fault)]} in {count:,}"
        for privatizer, faults in results.unusable_reports.items()
        if pipeline.privatizers[privatizer] in estimator.inputs
        for fault, count in faults.items()
    ]
    named = (*FAULT_WORDS, SkipCause.NO_TIME, SkipCause.UNRECORDED) if causes else ()
    causes += [
        f"{SkipCause(cause).words} in {count:,}"
        for cause, count in results.skip_causes(operator).items()
        if cause not in named
    ]
    return "; ".join(causes)

"""Words for the size that a pipeline's state can reach."""

from collections.abc import Iterator

from rich.filesize import decimal

from ..pipeline import Pipeline
from ..pipeline.sizes import BYTES_PER_REPORT, most_record_bytes

LARGE_BYTES = 10**9


def describe_state_size(pipeline: Pipeline) -> Iterator[str]:
    cell, slicing = sum(most_record_bytes(pipeline)), pipeline.slicing
    yield f"State: at most {decimal(cell * slicing.shown_cells)} for each partition."
    if slicing.divides:
        yield (
            f"That is for {slicing.shown_cells:,} groups and windows. "
            "Each needs the events above for itself."
        )
    if slicing.most_cells > slicing.shown_cells:
        yield f"Stray labels or times could raise it to {decimal(cell * slicing.most_cells)}."
    if (limit := pipeline.limit).person and limit.reports:
        size = decimal(BYTES_PER_REPORT * limit.reports * 10**6)
        span = f"in each {limit.periods.noun} that is remembered" if limit.periods else "ever seen"
        yield f"On raw events, `person` adds up to {size} for each million people {span}."
        if limit.periods:
            yield (
                f"At least the last {limit.kept_periods + 1:,} are, and those of each partition's "
                f"last {pipeline.input.remembered_ids:,} counted events."
            )


def state_size_advice(pipeline: Pipeline) -> str | None:
    if (size := sum(most_record_bytes(pipeline)) * pipeline.slicing.shown_cells) < LARGE_BYTES:
        return None
    slicing = pipeline.slicing
    keys = ["[input] max_groups"] * bool(slicing.groups.fields)
    keys += ["[input] keep_windows"] * bool(slicing.windows)
    return (
        f"the state may grow to {decimal(size)} for each partition, and every worker holds all of "
        f"it in memory several times; lower {' or '.join([*keys, 'the size of an estimator'])}"
    )

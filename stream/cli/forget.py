"""`hushstream forget`"""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from hushstream.operators.contract import Field

from ..collector.backing_up import amend_collected
from ..collector.journal import journal_of
from ..decoding.values import read_values
from ..errors import HushstreamError
from ..pipeline import Pipeline, load_pipeline
from ..pipeline.slicing.groups import Group, label_for
from ..service.job import Job
from ..state.checkpoints import amend
from ..state.forgetting import Forget, forget_estimator, forget_group, forget_window
from ..state.run_state import RunState
from .options import Brokers, PipelinePath, kafka_section

log = logging.getLogger("hushstream")


def forget(
    pipeline_path: PipelinePath,
    group: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=VALUE", help="This group. Give it for each group_by field."),
    ] = None,
    window: Annotated[
        str | None, typer.Option(metavar="TIME", help="The window that holds this ISO 8601 time.")
    ] = None,
    operator: Annotated[
        str | None, typer.Option(metavar="NAME", help="All that this estimator has learned.")
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Change this file, and not Kafka.")
    ] = None,
    brokers: Brokers = None,
) -> None:
    pipeline = load_pipeline(pipeline_path)
    drop, reset = _chosen(pipeline, group, window, operator), (operator,) if operator else ()

    def change(state: RunState) -> int:
        if not (events := drop(state)):
            raise HushstreamError("the state has no such events, so nothing was changed")
        return events

    if checkpoint and journal_of(checkpoint).exists():
        events = amend_collected(checkpoint, pipeline, reset, change)
    elif checkpoint:
        events = amend(checkpoint, pipeline, reset, change)
    else:
        from ..service.amending import amend_committed  # Imports the Kafka client.

        job = Job(pipeline, kafka_section(pipeline, brokers), reset=reset)
        events = amend_committed(job, change)
    log.info("forgot %s events", f"{events:,}")
    if group and pipeline.slicing.groups.total:
        unless = ", unless too few to show" if pipeline.input.min_group_size else ""
        log.warning("the total over all groups still counts them%s", unless)


def _chosen(
    pipeline: Pipeline, group: list[str] | None, window: str | None, operator: str | None
) -> Forget:
    if bool(operator) == bool(group or window):
        raise typer.BadParameter("give either --operator, or one or both of --group and --window")
    if operator:
        return partial(forget_estimator, name=operator)
    if group:
        only_in = _window(pipeline, window) if window else None
        return partial(forget_group, group=_group(pipeline, group), only_in=only_in)
    return partial(forget_window, window=_window(pipeline, str(window)))


def _group(pipeline: Pipeline, pairs: list[str]) -> Group:
    fields = pipeline.slicing.groups.fields
    if not (names := [field.name for field in fields]):
        raise typer.BadParameter("the pipeline has no group_by", param_hint="--group")
    values = [
        p.removeprefix(f"{n}=").strip() for n in names for p in pairs if p.startswith(f"{n}=")
    ]
    if not len(values) == len(names) == len(pairs):
        wanted = " ".join(f"--group {name}=VALUE" for name in names)
        raise typer.BadParameter(f"write it as {wanted}", param_hint="--group")
    return tuple(
        label_for(field, value) or value for field, value in zip(fields, values, strict=True)
    )


def _window(pipeline: Pipeline, time: str) -> int:
    if not (windows := pipeline.slicing.windows):
        raise typer.BadParameter("the pipeline has no window", param_hint="--window")
    seconds = read_values(Field("", "time", clock=("", pipeline.input.timezone or "UTC")), [time])
    if np.isnan(seconds[0]):
        raise typer.BadParameter("must be a time like 2031-03-05T09:00", param_hint="--window")
    return int(windows.numbers(seconds)[0])

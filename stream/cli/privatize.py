"""`hushstream privatize`"""

import logging
import sys
from collections import Counter
from functools import partial
from typing import Annotated

import typer

from hushstream.operators.contract import Column

from ..client.envelopes import EnvelopeWriter
from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch
from ..engine.cell import Cell, Slice
from ..engine.counts import Counts
from ..engine.plans import Plans, read_plans
from ..engine.randomizer import MakeReports, Randomizer
from ..engine.stages import keep_new_rows
from ..errors import InputError
from ..files import FileSource
from ..files.public import load_public_files
from ..monitoring.rejects import RejectLog
from ..pipeline import Pipeline, load_pipeline
from ..pipeline.columns import Columns, missing
from ..pipeline.slicing.groups import Group
from .documents import load_document
from .options import Files, InsecureSeed, PipelinePath
from .progress import progress_bar

log = logging.getLogger("hushstream")


def privatize(
    pipeline_path: PipelinePath,
    files: Files,
    plan: Annotated[
        str | None,
        typer.Option(metavar="FILE|URL", help="Follow this /plan, instead of steering itself."),
    ] = None,
    expose: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD", help="Also send this exposed field, as it is. Repeatable."),
    ] = None,
    insecure_seed: InsecureSeed = None,
) -> None:
    pipeline = load_pipeline(pipeline_path)
    writer = EnvelopeWriter(pipeline, expose or (), insecure_seed is not None)
    source = FileSource(pipeline, files, writer.fields)
    randomizer = Randomizer(pipeline, 0, insecure_seed)
    if plan is None:
        make_reports = partial(randomizer.by_group, _steering(pipeline, insecure_seed))
    else:
        make_reports = partial(randomizer.follow, _matching_plans(pipeline, plan))
    if withheld := [name for name in pipeline.boundary.exposed if name not in writer.exposed]:
        log.warning("not sent, as no --expose names them: %s", ", ".join(withheld))

    rejects, events, lacking = RejectLog(), 0, Counter[str]()
    with progress_bar(None if sys.stdout.isatty() else source.total_bytes) as show:
        for batch in source.batches(DEFAULT_BATCH_SIZE):
            rejects.observe(batch, 0.0)
            for piece in keep_new_rows(batch, Counts()).pieces(pipeline.events_at_once):
                reports = make_reports(piece.columns, events)
                sys.stdout.buffer.writelines(
                    e + b"\n" for e in writer.write(reports, piece.columns)
                )
                lacking += {name: int(missing(sent.values).sum()) for name, sent in reports.items()}
                events += piece.size
            sys.stdout.flush()  # The input may be a slow pipe.
            show(source.bytes_read, events)
    _summarise(events, rejects.count, lacking)


def _steering(pipeline: Pipeline, seed: int | None) -> MakeReports:
    """Make reports that follow each group's own earlier ones, up to the limit on groups."""
    load_public_files(pipeline)
    cells, limit = dict[Group, Cell](), pipeline.slicing.groups.limit

    def steer(group: Group, events: Columns, _: int) -> dict[str, Column]:
        group = group if group in cells or len(cells) < limit else ()
        if group not in cells:
            cells[group] = Cell(pipeline, 0, Slice(group), seed, pipeline.steering)
        return cells[group].learn(Batch.of(events)).reports

    return steer


def _matching_plans(pipeline: Pipeline, location: str) -> dict[Group, Plans]:
    plans, differing = load_document(location, partial(read_plans, pipeline))
    if differing:
        raise InputError(f"{location}: the plan is for other settings of {differing[0]!r}")
    return plans


def _summarise(events: int, rejected: int, lacking: Counter[str]) -> None:
    unsent = f"; {rejected:,} rejected rows were left out" if rejected else ""
    log.info("privatized %s events%s", f"{events:,}", unsent)
    for name, count in lacking.items():
        log.warning("%s lack %r, as its input was missing or of the wrong type", f"{count:,}", name)
    if not events:
        raise InputError("the input has no events")
    if idle := [repr(name) for name, count in lacking.items() if count == events]:
        raise InputError(f"{', '.join(idle)} could use no event")

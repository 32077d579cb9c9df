"""`hushstream privatize`"""

import hashlib
import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
import typer

from hushstream.operators.contract import Column

from ..client.envelopes import SourceWriter
from ..client.events import required_values, time_field
from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch
from ..decoding.values import expected_of
from ..engine.cell import Cell, Slice
from ..engine.counts import Counts
from ..engine.people import People
from ..engine.plans import Plans, read_plans, refuse_shared_gradients
from ..engine.randomizer import MakeReports, Randomizer, gathered
from ..engine.sampler import Sampler
from ..engine.stages import keep_matching, keep_new_rows, require_times
from ..errors import InputError
from ..files import FileSource
from ..files.public import load_public_files
from ..monitoring.rejects import RejectLog
from ..offline.summaries import summarised
from ..pipeline import Pipeline, load_pipeline
from ..pipeline.columns import missing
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
    writer = SourceWriter(pipeline, expose or (), insecure_seed is not None)
    where, person = pipeline.slicing.filter, pipeline.limit.person
    limited_by = filter(None, [person, time_field(pipeline)] if person else [])
    fields = tuple(dict.fromkeys([*writer.fields, *where.fields, *limited_by]))
    source = FileSource(pipeline, files, fields)
    randomizer = Randomizer(pipeline, 0, insecure_seed)
    sampler = Sampler(pipeline, 0, insecure_seed)
    if plan is None:
        make_reports = partial(randomizer.by_group, _steering(pipeline, insecure_seed))
    else:
        make_reports = partial(randomizer.follow, _matching_plans(pipeline, plan))
    wanted = (f.name for f in pipeline.exposed_fields if f not in where.fields)
    if withheld := [name for name in dict.fromkeys(wanted) if name not in writer.exposed]:
        log.warning("not sent, as no --expose names them: %s", ", ".join(withheld))

    rejects, counts, events, lacking = RejectLog(), Counts(), 0, Counter[str]()
    answered = set[str]()

    def matching() -> Iterator[Batch]:
        for batch in source.batches(DEFAULT_BATCH_SIZE):
            rejects.observe(batch, 0.0)
            if (kept := keep_matching(where, keep_new_rows(batch, counts), counts)).size:
                require_times(pipeline.limit.periods if person else None, kept)
                _refuse_incomplete(pipeline, kept)
                yield kept

    with progress_bar(None if sys.stdout.isatty() else source.total_bytes) as show:
        for kept in _limited(pipeline, matching(), counts, insecure_seed):
            for piece in sampler.sample(kept, events).pieces(pipeline.events_at_once):
                reports = make_reports(piece, events)
                sys.stdout.buffer.writelines(e + b"\n" for e in writer.write(reports, piece))
                for name, sent in reports.items():
                    lacks = missing(sent.values)[piece.asked[name] if piece.asked else slice(None)]
                    lacking += {name: int(lacks.sum())}
                    answered.update([] if lacks.all() else [name])
                events += piece.size
            sys.stdout.flush()  # The input may be a slow pipe.
            show(source.bytes_read, events)
    _summarise(events, rejects.count, counts, lacking, answered)


def _limited(
    pipeline: Pipeline, batches: Iterable[Batch], counts: Counts, seed: int | None
) -> Iterator[Batch]:
    """The events to send. Without [privacy] person, each row is a person, unless
    [input] unit says that rows share one."""
    limit = pipeline.limit
    if not limit.person:
        are_people = not pipeline.slicing.unit
        yield from (replace(own, limited=np.full(own.size, are_people)) for own in batches)
        return
    # Nothing is saved, and a person must have the same cohort in the next period's run.
    people = People(pipeline, hashlib.sha256(pipeline.name.encode()).digest())
    if not limit.at_end:
        yield from (people.limit(batch, counts) for batch in batches)
    elif held := [*batches]:
        events, _, hashes = people.identify(Batch.join(held), counts)
        yield summarised(limit, events, hashes, seed)


def _refuse_incomplete(pipeline: Pipeline, batch: Batch) -> None:
    """A row that has no time is only skipped later, which shows nothing sensitive."""
    for field, remedy in required_values(pipeline).items():
        if field != time_field(pipeline) and missing(batch.columns[field]).any():
            problem = f"{field.name!r} is missing or not {expected_of(field)} in some rows"
            raise InputError(
                f"{problem}, which their envelopes would show; {remedy}. Discard any envelopes "
                "that were written, as a second run noises those rows again"
            )


def _steering(pipeline: Pipeline, seed: int | None) -> MakeReports:
    """Make reports that follow the earlier ones of their group and window, up to a limit."""
    load_public_files(pipeline)
    cells, limit = dict[Group, dict[int | None, Cell]](), pipeline.slicing.groups.limit
    windows = pipeline.slicing.windows if pipeline.steering else None

    def learn(group: Group, window: int | None, events: Batch) -> dict[str, Column]:
        own = cells.setdefault(group, {})
        if window not in own:
            cell = Cell(pipeline, 0, Slice(group, window), seed, pipeline.steering)
            if own:
                cell.follow(own[next(reversed(own))])
            own[window] = cell
            if windows and len(own) > windows.most_held:
                del own[next(iter(own))]
        return own[window].learn(Batch(events.size, events.columns, asked=events.asked)).reports

    def steer(group: Group, events: Batch, _: int) -> dict[str, Column]:
        group = group if group in cells or len(cells) < limit else ()
        if not windows or windows.field not in events.columns:
            return learn(group, None, events)
        numbers = windows.numbers(np.nan_to_num(events.columns[windows.field]))
        by_window = ((n, np.flatnonzero(numbers == n)) for n in np.unique(numbers).tolist())
        return gathered([(rows, learn(group, n, events.take(rows))) for n, rows in by_window])

    return steer


def _matching_plans(pipeline: Pipeline, location: str) -> dict[Group, Plans]:
    refuse_shared_gradients(pipeline)
    plans, differing = load_document(location, partial(read_plans, pipeline))
    if differing:
        raise InputError(f"{location}: the plan is for other settings of {differing[0]!r}")
    return plans


def _summarise(
    events: int, rejected: int, counts: Counts, lacking: Counter[str], answered: set[str]
) -> None:
    filtered, skipped = counts.filtered - counts.over_limit, counts.skipped
    unsent = f"; {rejected:,} rejected rows were left out" if rejected else ""
    unsent += f"; {filtered:,} were filtered out" if filtered else ""
    unsent += f"; {counts.over_limit:,} were past their person's limit" if counts.over_limit else ""
    unsent += "".join(f"; {n:,} were left out as {cause.words}" for cause, n in skipped.items())
    log.info("privatized %s events%s", f"{events:,}", unsent)
    for name, count in lacking.items():
        log.warning("%s lack %r, as its input was missing or of the wrong type", f"{count:,}", name)
    if skipped and not events:
        raise InputError("no event has both a person and a usable time")
    if not events:
        raise InputError("every event was filtered out" if filtered else "the input has no events")
    if idle := [repr(name) for name in lacking if name not in answered]:
        raise InputError(f"{', '.join(idle)} could use no event")

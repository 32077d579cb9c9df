"""`hushstream replay`"""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch
from ..errors import HushstreamError
from ..files import FileSource
from ..loop import Observer, pump
from ..monitoring.board import Board
from ..monitoring.http import listening
from ..monitoring.rejects import RejectLog
from ..monitoring.shortfalls import shortfalls, starved
from ..monitoring.tables import results_view
from ..pipeline import load_pipeline
from ..replaying import batch_size_at, paced, resampled, shuffled
from ..run import Run
from .options import EventsPerSecond, Files, InsecureSeed, Listen, PipelinePath, Privatized, address
from .progress import progress_bar

log = logging.getLogger("hushstream")


def replay(
    pipeline_path: PipelinePath,
    files: Files,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    shuffle: Annotated[
        bool, typer.Option("--shuffle", help="Take the rows in random order.")
    ] = False,
    resample: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Draw N rows with replacement. This voids privacy."),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Seed --shuffle and --resample.")
    ] = None,
    events_per_second: EventsPerSecond = None,
    rejects: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write where each rejected row was, and why."),
    ] = None,
    batch_size: Annotated[
        int, typer.Option(metavar="N", min=1, help="Events read at a time. It changes no result.")
    ] = DEFAULT_BATCH_SIZE,
    listen: Listen = None,
    privatized: Privatized = False,
    insecure_seed: InsecureSeed = None,
) -> None:
    """Run a pipeline over files, one after another as one stream."""
    pipeline = load_pipeline(pipeline_path)
    source = FileSource(pipeline, files, privatized=privatized)
    run = Run(pipeline, insecure_seed=insecure_seed)
    inputs = [os.fstat(0) if file == "-" else Path(file).stat() for file in files]
    inputs.append(pipeline_path.stat())
    if rejects and rejects.is_file() and any(os.path.samestat(rejects.stat(), i) for i in inputs):
        raise typer.BadParameter("would overwrite an input", param_hint="--rejects")
    if seed is not None and not (shuffle or resample):
        log.warning("--seed affects only --shuffle and --resample; --insecure-seed seeds the noise")

    size = batch_size_at(events_per_second, batch_size)
    if resample:
        run.void_privacy()
        batches = resampled(source.batches(DEFAULT_BATCH_SIZE), resample, size, seed)
    elif shuffle:
        batches = shuffled(source.batches(DEFAULT_BATCH_SIZE), size, seed)
    else:
        batches = source.batches(size)
    if events_per_second:
        batches = paced(batches, events_per_second)

    with ExitStack() as stack:
        observers: list[Observer] = [
            RejectLog(stack.enter_context(rejects.open("wb")) if rejects else None)
        ]
        if listen:
            observers.append(board := Board(run))
            log.info("listening on %s", stack.enter_context(listening(*address(listen), board)))
        show = stack.enter_context(
            progress_bar(resample or (None if shuffle else source.total_bytes))
        )
        observers.append(
            _Progress(lambda events: show(events if resample else source.bytes_read, events))
        )
        pump(batches, run, observers)

    results = run.results()
    if as_json:
        print(results.to_json())
    else:
        Console().print(results_view(results))
    for line in shortfalls(pipeline, results):
        log.warning("%s", line)
    if problem := starved(pipeline, results):
        raise HushstreamError(problem)


class _Progress:
    def __init__(self, show: Callable[[int], None]) -> None:
        self.show, self.events = show, 0

    def observe(self, batch: Batch, seconds: float) -> None:
        self.events += batch.size
        self.show(self.events)

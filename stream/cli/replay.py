"""`hushstream replay`"""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Event
from typing import Annotated

import typer

from hushstream.operators.advice import Situation

from ..decoding.batch import Batch
from ..errors import HushstreamError
from ..files import FileSource
from ..files.atomic import replacing
from ..monitoring.rejects import RejectLog
from ..monitoring.status import LiveStatus, Publisher
from ..offline.loop import Observer, feed_all
from ..offline.replay import Order, batch_size_at, paced, usual_batch_size
from ..pipeline import load_pipeline
from ..state.checkpoints import Checkpoint
from ..state.recorder import Recorder
from ..state.run import Run
from ..web.page import Page
from .options import (
    EventsPerSecond,
    Files,
    InsecureSeed,
    Listen,
    PipelinePath,
    Privatized,
    Reset,
    address,
    until_signal,
)
from .output import AsCsv, AsJson, printer, report
from .progress import progress_bar

log = logging.getLogger("hushstream")

USUAL_JOBS = min(os.cpu_count() or 1, 3)  # More would outpace the operators.


def replay(
    pipeline_path: PipelinePath,
    files: Files,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
    html: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Save the page, as one self-contained file.")
    ] = None,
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
        int | None,
        typer.Option(metavar="N", min=1, help="Events read at a time. It changes no result."),
    ] = None,
    jobs: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, max=64, help="Processes that decode large JSON Lines files."
        ),
    ] = USUAL_JOBS,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the state here, and resume from it.")
    ] = None,
    reset: Reset = None,
    listen: Listen = None,
    privatized: Privatized = False,
    insecure_seed: InsecureSeed = None,
) -> None:
    print_out = printer(as_json, as_csv)
    pipeline = load_pipeline(pipeline_path)
    source = FileSource(pipeline, files, privatized=privatized, jobs=jobs)
    run, order = Run(pipeline, insecure_seed=insecure_seed), Order(shuffle, resample, seed)
    _refuse_overwriting(
        [*source.files, str(pipeline_path)], rejects=rejects, checkpoint=checkpoint, html=html
    )
    if seed is not None and not order.random:
        log.warning("--seed affects only --shuffle and --resample; --insecure-seed seeds the noise")
    if checkpoint and order.random and seed is None:
        raise typer.BadParameter("needs --seed, to repeat the order", param_hint="--checkpoint")
    command = Situation.FILES | Situation.SHUFFLED if order.random else Situation.FILES
    command |= Situation.PRIVATIZED if privatized else Situation.UNKNOWN
    if resample:
        run.void_privacy()

    saver = checkpoint and Checkpoint(
        checkpoint, run, source, order if order.random else (), reset or ()
    )
    if saver and saver.resumed_at:
        log.info("resuming after %s events", f"{saver.resumed_at:,}")
    if pipeline.crowd and (listen or html or saver) and not order.random:
        run.expect(source.partitions())  # Or a window could be shown with only the first's events.
    with ExitStack() as stack:
        reject_log = RejectLog(stack.enter_context(rejects.open("wb")) if rejects else None)
        show = stack.enter_context(
            progress_bar(resample or (None if shuffle else source.total_bytes))
        )
        progress = _Progress(lambda events: show(events if resample else source.bytes_read, events))
        observers: list[Observer] = [reject_log, progress]
        batch_size = batch_size or usual_batch_size(pipeline, source)
        batches = order.batches(source, batch_size_at(events_per_second, batch_size))
        if saver:
            batches, progress.events = saver.unread(batches, reject_log.write), saver.resumed_at
        batches = paced(batches, events_per_second) if events_per_second else batches

        if listen or html or saver:  # A later run may show what a checkpoint has.
            observers.append(recorder := Recorder(run))
            batches = recorder.marked(batches)
        status = LiveStatus(run, command=command) if listen or html else None
        if status and listen and saver:
            # After a crash, events get new noise. Showing both would spend epsilon twice.
            saver.on_save = partial(status.publish, run)
            observers.append(status)
        elif status:
            observers += [status, Publisher(status, run)]
        if status and listen:
            from ..web.server import listening  # Imports the HTTP server.

            log.info("listening on %s", stack.enter_context(listening(*address(listen), status)))

        if saver:
            _feed_and_save(batches, run, observers, saver)
        else:
            feed_all(batches, run, observers)
            run.end()
        if status:
            status.finish(run)
    try:
        if status and html:
            _save_page(html, Page(status).saved())
    finally:  # The results are wanted even if the page cannot be saved.
        report(pipeline, run.results(), print_out, command)


def _save_page(path: Path, page: bytes) -> None:
    is_device = path.exists() and not path.is_file()
    with path.open("wb") if is_device else replacing(path, private=False) as file:
        file.write(page)


def _feed_and_save(
    batches: Iterable[Batch], run: Run, observers: list[Observer], saver: Checkpoint
) -> None:
    stop = Event()
    feed_all(until_signal(batches, stop), run, [*observers, saver])
    if not stop.is_set():
        run.pause()
    saver.save()
    if stop.is_set():
        raise HushstreamError(f"interrupted; the same command resumes from {saver.path}")


def _refuse_overwriting(inputs: list[str], **outputs: Path | None) -> None:
    read = [os.fstat(0) if file == "-" else Path(file).stat() for file in inputs]
    written: dict[Path, str] = {}
    for option, path in outputs.items():
        if path and path.is_file() and any(os.path.samestat(path.stat(), stat) for stat in read):
            raise typer.BadParameter("would overwrite an input", param_hint=f"--{option}")
        if path and (path.is_dir() or not path.parent.is_dir()):
            raise typer.BadParameter(
                "must be a file in a folder that exists", param_hint=f"--{option}"
            )
        if path and (other := written.setdefault(path.resolve(), option)) != option:
            raise typer.BadParameter(f"is the same file as --{other}", param_hint=f"--{option}")


class _Progress:
    def __init__(self, show: Callable[[int], None]) -> None:
        self.show, self.events = show, 0

    def observe(self, batch: Batch, seconds: float) -> None:
        self.events += batch.size
        self.show(self.events)

"""`hushstream serve`"""

import gc
import logging
import os
import time
from contextlib import closing
from threading import Event
from typing import Annotated

import typer

from ..background import in_background
from ..monitoring.state_size import state_size_advice
from ..monitoring.status import LiveStatus
from ..monitoring.unused_events import describe_unused
from ..pipeline import load_pipeline
from ..service.job import Job
from ..state.run import Run
from ..web.server import listening
from .options import (
    DEFAULT_ADDRESS,
    Brokers,
    InsecureSeed,
    Listen,
    PipelinePath,
    Privatized,
    Reset,
    address,
    kafka_section,
    stop_on_signal,
)

log = logging.getLogger("hushstream")

PARTING_SECONDS = 4


def serve(
    pipeline_path: PipelinePath,
    brokers: Brokers = None,
    listen: Listen = DEFAULT_ADDRESS,
    privatized: Privatized = False,
    reset: Reset = None,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go on even if unread messages were deleted.")
    ] = False,
    insecure_seed: InsecureSeed = None,
) -> None:
    pipeline, stop = load_pipeline(pipeline_path), stop_on_signal()
    kafka, place = kafka_section(pipeline, brokers), address(listen or DEFAULT_ADDRESS)
    if not privatized:
        pipeline.limit.refuse_raw_events()
    job = Job(pipeline, kafka, privatized, insecure_seed, tuple(reset or ()), accept_loss)
    # Kafka's calls can block for long, so this thread stays free to keep the deadline.
    ended = in_background(lambda: _serve(job, place, stop))
    while not (ended.done() or stop.is_set()):
        time.sleep(0.05)
    try:
        ended.result(PARTING_SECONDS)
    except TimeoutError:
        log.warning("stopped without waiting for Kafka; what was not committed will be read again")
        os._exit(0)


def _serve(job: Job, place: tuple[str, int], stop: Event) -> None:
    status = LiveStatus(Run(job.pipeline, insecure_seed=job.seed), is_loaded=False)
    with listening(*place, status) as url:  # First, since a large state takes long to load.
        from ..service.process import Process  # Imports the Kafka client.
        from ..service.supervisor import Supervisor

        with closing(Process(job, status)) as process, closing(Supervisor(process)) as supervisor:
            gc.freeze()  # So that later collections skip all that was imported.
            log.info("reading %r from %s; listening on %s", job.kafka.topic, job.kafka.brokers, url)
            if job.seed is not None:
                log.warning("the noise is seeded, so the results are not private")
            if advice := state_size_advice(job.pipeline):
                log.warning("%s", advice)
            is_current = supervisor.run(stop)
    for line in describe_unused(job.pipeline, status.results):
        log.warning("%s", line)
    events = f"{'' if is_current else 'at least '}{status.results.events:,}"
    log.info("stopped, with %s events committed", events)

"""`hushstream collect`"""

import gc
import logging
import os
import re
from contextlib import ExitStack, closing
from functools import partial
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated

import typer

from ..background import in_background
from ..collector.door import USUAL_RATE, Door, Policy
from ..collector.intake import Intake, Store
from ..collector.journal import Journal
from ..errors import HushstreamError
from ..monitoring.status import LiveStatus
from ..pipeline import load_pipeline
from ..service.job import Job
from ..state.run import Run
from ..web.server import listening, serving
from .options import (
    Brokers,
    Partitions,
    PipelinePath,
    Reset,
    address,
    kafka_section,
    stop_on_signal,
)

log = logging.getLogger("hushstream")

TOKEN_VARIABLE = "HUSHSTREAM_COLLECT_TOKEN"
MOST_CONNECTIONS = 5000
TEND_SECONDS = 0.1


def _origins(given: list[str] | None) -> list[str]:
    origins = [origin.rstrip("/").lower() for origin in given or ()]
    if not all(re.fullmatch(r"\*|[a-z-]+://[^/\s]+", origin) for origin in origins):
        raise typer.BadParameter("must be like https://example.com, or *")
    return origins


def _proxies(given: list[str] | None) -> list[str]:
    proxies = " ".join(given or ()).replace(",", " ").split()
    try:
        for proxy in proxies if proxies != ["*"] else ():
            ip_network(proxy)
    except ValueError:
        raise typer.BadParameter("must be like 127.0.0.1 or 10.0.0.0/8, or * alone") from None
    return proxies


def collect(
    pipeline_path: PipelinePath,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Take reports here.")
    ] = "127.0.0.1:9470",
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", callback=_origins, help="Let its pages report. Repeatable."),
    ] = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Run the pipeline here, with no Kafka, and save it so."),
    ] = None,
    admin: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve the page and the results here.")
    ] = None,
    rate: Annotated[
        float, typer.Option(metavar="N", min=0.001, help="Reports a second from one address.")
    ] = USUAL_RATE,
    trust_proxy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ADDRESS",
            envvar="FORWARDED_ALLOW_IPS",
            callback=_proxies,
            help="Believe its X-Forwarded-For. Repeatable.",
        ),
    ] = None,
    allow_seeded: Annotated[
        bool, typer.Option("--allow-seeded", help="Take seeded reports, which void privacy.")
    ] = False,
    partitions: Partitions = None,
    brokers: Brokers = None,
    reset: Reset = None,
) -> None:
    pipeline, stop = load_pipeline(pipeline_path), stop_on_signal()
    public, private = address(listen), address(admin, "--admin") if admin else None
    policy = Policy(allow_origin or (), os.environ.get(TOKEN_VARIABLE), rate)
    if not (checkpoint or pipeline.kafka):
        raise typer.BadParameter(
            "is needed, as the pipeline has no [kafka]", param_hint="--checkpoint"
        )
    with ExitStack() as stack:
        run, following = Run(pipeline), None
        if checkpoint:
            store: Store = Journal(checkpoint, run, reset or ())
        else:
            from ..collector.follower import Follower  # These import the Kafka client.
            from ..collector.topic import TopicStore

            job = Job(pipeline, kafka_section(pipeline, brokers), reset=tuple(pipeline.estimators))
            store = TopicStore(job.kafka, LiveStatus(run), partitions)
            if pipeline.steered_by or admin:
                following = in_background(partial(Follower(job, store.status).run, stop))
        stack.enter_context(closing(store))
        door = Door(Intake(pipeline, store, allow_seeded), store.status, policy)
        url = stack.enter_context(serving(*public, door, MOST_CONNECTIONS, trust_proxy or []))
        page = (
            f"; results on {stack.enter_context(listening(*private, store.status))}"
            if private
            else ""
        )
        gc.freeze()  # So that later collections skip all that was imported.
        log.info("taking reports at %s/reports%s", url, page)
        while not stop.wait(TEND_SECONDS):
            store.tend()
            if following and following.done() and (error := following.exception()):
                known = error if isinstance(error, HushstreamError) else type(error).__name__
                log.warning("the plan and the results are no longer followed: %s", known)
                following = None

"""`hushstream backup`"""

import logging
from pathlib import Path
from typing import Annotated

import typer

from ..collector.backing_up import collected_snapshots
from ..collector.journal import journal_of
from ..pipeline import load_pipeline
from ..service.job import Job
from ..state.backups import events_in, write_backup
from .options import Brokers, PipelinePath, kafka_section

log = logging.getLogger("hushstream")


def backup(
    pipeline_path: PipelinePath,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The file to write.")],
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save this collector's state, not Kafka's.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite OUT even if it has more events.")
    ] = False,
    brokers: Brokers = None,
) -> None:
    pipeline = load_pipeline(pipeline_path)
    if checkpoint:
        if out.resolve() in (checkpoint.resolve(), journal_of(checkpoint).resolve()):
            raise typer.BadParameter("is one of the collector's own files", param_hint="OUT")
        snapshots = collected_snapshots(checkpoint, pipeline)
    else:
        from ..service.backing_up import committed_snapshots  # Imports the Kafka client.

        snapshots = committed_snapshots(Job(pipeline, kafka_section(pipeline, brokers)))
    write_backup(out, snapshots, replace)
    log.info("saved the state of %s events in %s", f"{events_in(snapshots):,}", out)

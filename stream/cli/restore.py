"""`hushstream restore`"""

from pathlib import Path
from typing import Annotated

import typer

from ..collector.backing_up import restore_collected
from ..pipeline import load_pipeline
from ..service.job import Job
from ..state.backups import read_backup
from .options import Brokers, PipelinePath, kafka_section


def restore(
    pipeline_path: PipelinePath,
    backup: Annotated[Path, typer.Argument(metavar="BACKUP", help="A file that backup wrote.")],
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Restore a collector here, not Kafka.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard the state that is there.")
    ] = False,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go on even if later messages were deleted.")
    ] = False,
    brokers: Brokers = None,
) -> None:
    pipeline = load_pipeline(pipeline_path)
    snapshots = read_backup(backup, pipeline, of_kafka=not checkpoint)
    if checkpoint:
        restore_collected(checkpoint, pipeline, snapshots, replace)
    else:
        from ..service.backing_up import restore_committed  # Imports the Kafka client.

        job = Job(pipeline, kafka_section(pipeline, brokers), accept_loss=accept_loss)
        restore_committed(job, snapshots, replace)

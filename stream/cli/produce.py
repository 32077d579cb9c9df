"""`hushstream produce`"""

import logging
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from ..decoding.batch import Rejection
from ..files import FileSource
from ..monitoring.rejects import RejectLog
from ..pipeline import load_pipeline
from .options import Brokers, EventsPerSecond, Partitions, PipelinePath, kafka_section
from .progress import progress_bar

log = logging.getLogger("hushstream")

KEYED_AT_ONCE = 1000  # Unless they come slowly.


def produce(
    pipeline_path: PipelinePath,
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="CSV, JSON Lines or Parquet; - is standard input."),
    ],
    brokers: Brokers = None,
    partitions: Partitions = None,
    events_per_second: EventsPerSecond = None,
) -> None:
    from ..kafka import producer  # Imports the Kafka client.
    from ..kafka.registry import schemas_of

    pipeline = load_pipeline(pipeline_path)
    kafka = kafka_section(pipeline, brokers)
    source, rejects = FileSource(pipeline, files), RejectLog()

    def messages() -> Iterator[bytes]:
        started = time.monotonic()
        with progress_bar(source.total_bytes) as show:
            for count, message in enumerate(source.messages()):
                if events_per_second:
                    time.sleep(max(0.0, started + count / events_per_second - time.monotonic()))
                if events_per_second or count % 1000 == 0:
                    show(source.bytes_read, count)
                if isinstance(message, Rejection):
                    rejects.record(message)
                else:
                    yield message

    sending: Iterator[bytes | producer.Keyed] = messages()
    if person := pipeline.limit.person:
        at_once = 1 if events_per_second or not source.total_bytes else KEYED_AT_ONCE
        sending = producer.keyed(messages(), person, pipeline.input, schemas_of(kafka), at_once)
    sent = producer.produce(kafka, sending, partitions)
    unsent = f"; {rejects.count:,} rejected rows were not sent" if rejects.count else ""
    log.info("sent %s events to %r%s", f"{sent:,}", kafka.topic, unsent)

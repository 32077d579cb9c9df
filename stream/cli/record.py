"""`hushstream record`"""

import gzip
import logging
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Annotated, cast

import typer

from ..decoding.batch import LONGEST_MESSAGE, Reason
from ..decoding.envelopes import EnvelopeDecoder
from ..errors import PipelineError
from ..files.atomic import replacing
from ..files.recording import Entry, write_recording
from ..pipeline import Pipeline, load_pipeline
from ..pipeline.sections import KafkaSection
from .options import Brokers, PipelinePath, Privatized, kafka_section
from .progress import progress_bar

log = logging.getLogger("hushstream")


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter("must be ISO 8601, like 2030-01-31T09:00Z") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def record(
    pipeline_path: PipelinePath,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The recording; .gz compresses it.")],
    raw: Annotated[bool, typer.Option("--raw", help="Allow saving sensitive values.")] = False,
    partition: Annotated[
        list[int] | None, typer.Option(metavar="N", min=0, help="Only this one. Repeatable.")
    ] = None,
    from_offset: Annotated[int, typer.Option(metavar="N", min=0, help="Start here.")] = 0,
    to_offset: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Stop before this offset.")
    ] = None,
    since: Annotated[
        datetime | None, typer.Option(metavar="TIME", parser=_moment, help="Start at this time.")
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(metavar="TIME", parser=_moment, help="Stop at this time.")
    ] = None,
    brokers: Brokers = None,
    privatized: Privatized = False,
) -> None:
    from ..kafka.ranges import read_ranges  # Imports the Kafka client.
    from ..kafka.registry import schemas_of

    pipeline = load_pipeline(pipeline_path)
    kafka, keep = kafka_section(pipeline, brokers), _sanitiser(pipeline, raw, privatized)
    if out.exists() and out.samefile(pipeline_path):
        raise typer.BadParameter("would overwrite the pipeline file", param_hint="OUT")
    offsets = range(from_offset, 2**63 if to_offset is None else to_offset)
    ranges = _ranges(kafka, partition, offsets, since, until)

    def entries() -> Iterator[Entry]:
        with progress_bar(sum(map(len, ranges.values()))) as show:
            messages = read_ranges(kafka, ranges, bool(kafka.schema_registry) and not privatized)
            for count, (number, offset, timestamp, value) in enumerate(messages):
                if count % 1000 == 0:
                    show(count, count)
                yield Entry.of(number, offset, timestamp, keep(value))

    with (
        replacing(out) as file,
        gzip.open(file, "wb", 6) if out.suffix == ".gz" else nullcontext(file) as stream,
    ):
        count = write_recording(cast(IO[bytes], stream), kafka.topic, entries(), schemas_of(kafka))
    log.info("recorded %s messages of %r in %s", f"{count:,}", kafka.topic, out)


def _sanitiser(
    pipeline: Pipeline, raw: bool, privatized: bool
) -> Callable[[bytes | None], bytes | Reason]:
    """What to save of a message. One that is no envelope may hold anything, so it needs --raw."""
    sensitive, envelopes = pipeline.secret_fields, EnvelopeDecoder(pipeline)

    def keep(message: bytes | None) -> bytes | Reason:
        if message is None or len(message) > LONGEST_MESSAGE:
            return Reason.TOMBSTONE if message is None else Reason.TOO_LONG
        kept = message if raw or not sensitive else envelopes.stripped(message)
        is_framed = (
            kept is Reason.SCHEMA_REGISTRY and pipeline.kafka and pipeline.kafka.schema_registry
        )
        if (kept is Reason.NOT_A_REPORT or is_framed) and not privatized:
            raise PipelineError(
                f"the topic holds raw events, and so the sensitive {', '.join(sensitive)}; "
                "--raw saves them, and --privatized saves only reports"
            )
        return kept

    return keep


def _ranges(
    kafka: KafkaSection,
    chosen: list[int] | None,
    offsets: range,
    since: datetime | None,
    until: datetime | None,
) -> dict[int, range]:
    from ..kafka.cluster import Cluster

    with closing(Cluster(kafka)) as cluster:
        topic = cluster.require(kafka.topic)
        starts, stops = cluster.beginnings(topic), cluster.ends(topic, committed=True)
        if since:
            starts = cluster.offsets_at(topic, round(1000 * since.timestamp()))
        if until:
            stops = cluster.offsets_at(topic, round(1000 * until.timestamp()))
    if chosen and max(chosen) >= topic.partitions:
        problem = f"{topic.name!r} has partitions 0 to {topic.partitions - 1}"
        raise typer.BadParameter(problem, param_hint="--partition")
    return {
        number: range(max(starts[number], offsets.start), min(stops[number], offsets.stop))
        for number in chosen or range(topic.partitions)
    }

"""Arguments that several commands take."""

import signal
from collections.abc import Iterable, Iterator
from pathlib import Path
from threading import Event
from typing import Annotated, TypeVar

import msgspec
import typer

from ..errors import PipelineError
from ..pipeline import Pipeline
from ..pipeline.sections import KafkaSection

T = TypeVar("T")

DEFAULT_ADDRESS = "127.0.0.1:9464"


def positive(value: float | None) -> float | None:
    if value is not None and not 1e-100 <= value <= 1e100:
        raise typer.BadParameter("must be above 0")
    return value


PipelinePath = Annotated[Path, typer.Argument(metavar="PIPELINE", help="The pipeline file (TOML).")]
Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...", help="CSV, JSON Lines, Avro or Parquet; - is standard input."
    ),
]
Brokers = Annotated[
    str | None, typer.Option(metavar="HOST:PORT,...", help="Use these instead of [kafka] brokers.")
]
Listen = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Serve the live page and the metrics here.")
]
Partitions = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="Create the topic, if missing, with N partitions."),
]
Privatized = Annotated[
    bool, typer.Option("--privatized", help="Take clients' reports, instead of raw events.")
]
Reset = Annotated[
    list[str] | None,
    typer.Option(metavar="OPERATOR", help="Discard its saved state if it changed. Repeatable."),
]
InsecureSeed = Annotated[
    int | None, typer.Option(metavar="N", help="Make the noise repeatable. This voids privacy.")
]
EventsPerSecond = Annotated[
    float | None, typer.Option(metavar="N", callback=positive, help="Slow down to this pace.")
]


def address(listen: str, option: str = "--listen") -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise typer.BadParameter(f"must be HOST:PORT, like {DEFAULT_ADDRESS}", param_hint=option)
    return host.strip("[]"), int(port)


def kafka_section(pipeline: Pipeline, brokers: str | None) -> KafkaSection:
    if pipeline.kafka is None:
        raise PipelineError("this command needs a [kafka] table with a topic in the pipeline file")
    return msgspec.structs.replace(pipeline.kafka, brokers=brokers or pipeline.kafka.brokers)


def stop_on_signal() -> Event:
    """Lets Ctrl-C and SIGTERM end a stream between batches."""
    stop = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


def until_signal(items: Iterable[T], stop: Event) -> Iterator[T]:
    """Ends at Ctrl-C or SIGTERM: at once while it waits for an item, or else before the next."""
    is_waiting = False

    def handle(*_: object) -> None:
        nonlocal is_waiting
        stop.set()
        if is_waiting:
            is_waiting = False
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    iterator = iter(items)
    try:
        while is_waiting := not stop.is_set():
            item, is_waiting = next(iterator), False
            yield item
    except (KeyboardInterrupt, StopIteration):
        is_waiting = False

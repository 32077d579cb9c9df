"""`hushstream demo`"""

import gzip
import itertools
import logging
import sys
import time
from collections.abc import Callable
from typing import Annotated

import typer
from rich.console import Console
from rich.live import Live

from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch
from ..demo import RAND_ROWS, Demo
from ..monitoring.status import LiveStatus, Publisher
from ..offline.loop import Observer, feed_all
from ..offline.replay import batch_size_at, paced
from ..state.recorder import Recorder
from ..web.server import listening
from .options import DEFAULT_ADDRESS, EventsPerSecond, Listen, address, stop_on_signal

log = logging.getLogger("hushstream")

EVENTS_TO_THE_END = 200_000
LIVE_PACE = 2_000.0
SECONDS_BETWEEN_PRINTS = 10.0  # Where the output is no terminal, and cannot be redrawn.


def demo(
    as_json: Annotated[
        bool, typer.Option("--json", help="Run 200,000 events, print the results as JSON and exit.")
    ] = False,
    rows: Annotated[
        bool, typer.Option("--rows", help="Print the demo's real rows as CSV and exit.")
    ] = False,
    listen: Listen = DEFAULT_ADDRESS,
    events_per_second: EventsPerSecond = LIVE_PACE,
) -> None:
    if rows:
        sys.stdout.buffer.write(gzip.decompress(RAND_ROWS.read_bytes()))
        return
    example = Demo()
    if as_json:
        log.info("%s", example.source)
        feed_all(example.batches(EVENTS_TO_THE_END, DEFAULT_BATCH_SIZE), example.run)
        print(example.run.results().to_json())
        return

    status, stop, pace = LiveStatus(example.run), stop_on_signal(), events_per_second or LIVE_PACE
    batches = paced(example.batches(None, batch_size_at(pace, DEFAULT_BATCH_SIZE)), pace)
    with listening(*address(listen or DEFAULT_ADDRESS), status, example.captions()) as url:
        recorder = Recorder(example.run)
        running = itertools.takewhile(lambda _: not stop.is_set(), recorder.marked(batches))
        observers: list[Observer] = [status, recorder, Publisher(status, example.run)]
        if (console := Console()).is_terminal:
            with Live(console=console, get_renderable=lambda: example.view(status.results, url)):
                feed_all(running, example.run, observers)
        else:
            feed_all(running, example.run, [*observers, _Printer(console, example, status, url)])


class _Printer:
    def __init__(self, console: Console, example: Demo, status: LiveStatus, url: str) -> None:
        self.show: Callable[[], None] = lambda: console.print(example.view(status.results, url), "")
        self.due = 0.0

    def observe(self, batch: Batch, seconds: float) -> None:
        if batch.size and time.monotonic() >= self.due:
            self.show()
            self.due = time.monotonic() + SECONDS_BETWEEN_PRINTS

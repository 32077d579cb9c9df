"""`hushstream demo`"""

import itertools
import logging
import time
from collections.abc import Callable
from typing import Annotated

import typer
from rich.console import Console
from rich.live import Live

from ..decoding.batch import DEFAULT_BATCH_SIZE, Batch
from ..demo import Demo
from ..loop import Observer, pump
from ..monitoring.board import Board, Publisher
from ..monitoring.http import listening
from ..replaying import batch_size_at, paced
from .options import DEFAULT_ADDRESS, EventsPerSecond, Listen, address, stop_on_signal

log = logging.getLogger("hushstream")

EVENTS_TO_THE_END = 200_000
LIVE_PACE = 2_000.0
SECONDS_BETWEEN_PRINTS = 10.0  # Where the output is no terminal, and cannot be redrawn.


def demo(
    as_json: Annotated[
        bool, typer.Option("--json", help="Run 200,000 events, print the results as JSON and exit.")
    ] = False,
    listen: Listen = DEFAULT_ADDRESS,
    events_per_second: EventsPerSecond = LIVE_PACE,
) -> None:
    story = Demo()
    if as_json:
        log.info("%s", story.source)
        pump(story.batches(EVENTS_TO_THE_END, DEFAULT_BATCH_SIZE), story.run)
        print(story.run.results().to_json())
        return

    board, stop, pace = Board(story.run), stop_on_signal(), events_per_second or LIVE_PACE
    batches = paced(story.batches(None, batch_size_at(pace, DEFAULT_BATCH_SIZE)), pace)
    with listening(*address(listen or DEFAULT_ADDRESS), board, story.words()) as url:
        publisher = Publisher(board, story.run)
        running = itertools.takewhile(lambda _: not stop.is_set(), publisher.marked(batches))
        observers: list[Observer] = [board, publisher]
        if (console := Console()).is_terminal:
            with Live(console=console, get_renderable=lambda: story.view(board.results, url)):
                pump(running, story.run, observers)
        else:
            pump(running, story.run, [*observers, _Printer(console, story, board, url)])


class _Printer:
    def __init__(self, console: Console, story: Demo, board: Board, url: str) -> None:
        self.show: Callable[[], None] = lambda: console.print(story.view(board.results, url), "")
        self.due = 0.0

    def observe(self, batch: Batch, seconds: float) -> None:
        if batch.size and time.monotonic() >= self.due:
            self.show()
            self.due = time.monotonic() + SECONDS_BETWEEN_PRINTS

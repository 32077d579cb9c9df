"""Times contestants, each in a new process, and installs the peers that they need."""

import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from experiments.monte_carlo import print_table

PEERS = Path(__file__).parents[2] / ".cache" / "peers"
SPAWNING = multiprocessing.get_context("spawn")

_runs: Iterator[float]  # Of the contestant that this process is.


class Contestant(NamedTuple):
    prepare: Callable[[], Iterator[float]]
    """Returns the events a second of one run after another."""
    requirement: str = ""
    """For pip."""


def entry(prepare: Callable[..., Iterator[float]], *arguments: Any, needs: str = "") -> Contestant:
    return Contestant(partial(prepare, *arguments), needs)


class Bench(NamedTuple):
    folder: Path
    repeats: int

    def medians(self, *contestants: Contestant) -> list[float | None]:
        """They take turns, so that a busy spell slows them all. None for one that is missing."""
        with ExitStack() as stack:
            processes = {
                contestant: stack.enter_context(
                    ProcessPoolExecutor(1, SPAWNING, _enter, contestant)
                )
                for contestant in contestants
                if not contestant.requirement or _install(contestant.requirement)
            }
            turns = [
                {
                    contestant: process.submit(_run).result()
                    for contestant, process in processes.items()
                }
                for _ in range(self.repeats)
            ]
        return [
            statistics.median(t[c] for t in turns) if c in processes else None for c in contestants
        ]


class Race(NamedTuple):
    work: str
    ours: float | None
    peer: str
    theirs: float | None
    goal: float


def print_races(races: Iterable[Race]) -> None:
    def row(race: Race) -> list[str]:
        ratio = race.ours / race.theirs if race.ours and race.theirs else None
        verdict = "" if ratio is None else _figure(ratio) + ", **short**" * (ratio < race.goal)
        ours, theirs = (pace(rate) if rate else "missing" for rate in (race.ours, race.theirs))
        return [race.work, ours, race.peer, theirs, verdict, _figure(race.goal)]

    print_table(["Work", "Events/s", "Peer", "Events/s", "Ratio", "Goal"], map(row, races))


def timed(events: int, run: Callable[[], object]) -> Iterator[float]:
    """The first run, which loads and compiles, does not count."""
    run()
    while True:
        started = time.perf_counter()
        run()
        yield events / (time.perf_counter() - started)


def pace(rate: float) -> str:
    return f"{_figure(rate / 1e6)}M" if rate >= 1e6 else f"{_figure(rate / 1e3)}k"


def _figure(number: float) -> str:
    return f"{float(f'{number:.3g}'):,g}"


def _enter(prepare: Callable[[], Iterator[float]], requirement: str) -> None:
    global _runs
    sys.path[:0] = [str(PEERS / requirement)] if requirement else []
    _runs = prepare()


def _run() -> float:
    return next(_runs)


def _install(requirement: str) -> bool:
    target = PEERS / requirement
    pip = [sys.executable, "-m", "pip", "install", "--prefer-binary", "--target", str(target)]
    return (
        target.exists() or not subprocess.run([*pip, requirement], capture_output=True).returncode
    )

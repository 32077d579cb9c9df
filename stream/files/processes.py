"""Maps a function over items in other processes. Threads cannot, as decoders hold the lock."""

import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, TypeVar, cast

T = TypeVar("T")
R = TypeVar("R")

# `multiprocessing` would run the caller's script again, and leave processes behind after a kill.
PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
AHEAD = 2  # Items for each process, so that none waits for the next.
FAILURES = (OSError, EOFError, pickle.UnpicklingError)


def map_in_processes(function: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
    """Like `map`. An item on which a process fails is done here, where its error can be raised."""
    processes, idle = [_Process(function) for _ in range(count)], SimpleQueue[_Process]()
    pending = deque[tuple[T, Future[R]]]()

    def call(item: T) -> Any:
        process = idle.get()
        try:
            return process.call(item)
        finally:
            idle.put(process)

    def oldest() -> R:
        item, outcome = pending.popleft()
        with suppress(*FAILURES):
            return outcome.result()
        return function(item)

    with ThreadPoolExecutor(count) as threads:
        try:
            for process in processes:
                idle.put(process)
            for item in items:
                pending.append((item, threads.submit(call, item)))
                if len(pending) > AHEAD * count:
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            for process in processes:
                process.end()


class _Process:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._unsent = pickle.dumps(function)
        self._process = subprocess.Popen(
            [sys.executable, "-c", PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # A traceback may quote data.
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )

    def call(self, item: Any) -> Any:
        requests, self._unsent, start = cast(IO[bytes], self._process.stdin), b"", self._unsent
        requests.write(start + pickle.dumps(item, pickle.HIGHEST_PROTOCOL))
        requests.flush()
        return pickle.load(cast(IO[bytes], self._process.stdout))

    def end(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


def serve() -> None:
    """It ends with an error when the parent does, as its input then closes."""
    function = pickle.load(sys.stdin.buffer)
    while True:
        result = function(pickle.load(sys.stdin.buffer))
        sys.stdout.buffer.write(pickle.dumps(result, pickle.HIGHEST_PROTOCOL))
        sys.stdout.buffer.flush()

"""Maps a function over items in other processes. Threads cannot, as decoders hold the lock."""

import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import cycle
from typing import IO, Any, TypeVar, cast

T = TypeVar("T")
R = TypeVar("R")

# `multiprocessing` would run the caller's script again, and leave processes behind after a kill.
PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
AHEAD = 2  # Items for each process, so that none waits for the next.
PIPE_BYTES = 2**20  # The most that Linux allows by default. Each refill is a switch of process.
FAILURES = (OSError, EOFError, pickle.UnpicklingError)


def map_in_processes(
    function: Callable[[T], R], items: Iterable[T], count: int, *files: int
) -> Iterator[R]:
    """Like `map`, but it ends quietly at a failure. The processes share the open `files`.

    They take the items in turn. Items must be small, since they wait in a pipe.
    """
    with ExitStack() as stack, suppress(*FAILURES):
        processes = [stack.enter_context(closing(_Process(files))) for _ in range(count)]
        for process in processes:
            process.send(function)
        pending = deque[_Process]()
        for item, process in zip(items, cycle(processes)):
            process.send(item)
            pending.append(process)
            if len(pending) > AHEAD * count:
                yield pending.popleft().receive()
        yield from map(_Process.receive, pending)


class _Process:
    def __init__(self, files: Sequence[int]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # A traceback may quote data.
            start_new_session=True,  # Ctrl-C is for the parent to handle.
            pass_fds=files,
            pipesize=PIPE_BYTES,
        )

    def send(self, value: Any) -> None:
        _write(value, cast(IO[bytes], self._process.stdin))

    def receive(self) -> Any:
        return pickle.load(cast(IO[bytes], self._process.stdout))

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


def serve() -> None:
    """Answer the parent's calls. This ends with an error when the parent does, as input closes."""
    function = pickle.load(sys.stdin.buffer)
    while True:
        _write(function(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)


def _write(value: Any, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    pipe.flush()

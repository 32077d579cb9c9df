"""Maps a function over items in other processes. Threads cannot, as decoders hold the lock."""

import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue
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
    """Like `map`, but it ends quietly at a failure. The processes share the open `files`."""
    idle, pending = SimpleQueue[_Process](), deque[Future[R]]()

    def call(item: T) -> Any:
        process = idle.get()
        try:
            return process.call(item)
        finally:
            idle.put(process)

    with ThreadPoolExecutor(count) as threads, ExitStack() as stack, suppress(*FAILURES):
        for _ in range(count):
            idle.put(stack.enter_context(closing(_Process(function, files))))
        for item in items:
            pending.append(threads.submit(call, item))
            if len(pending) > AHEAD * count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _Process:
    def __init__(self, function: Callable[[Any], Any], files: Sequence[int]) -> None:
        self._unsent = pickle.dumps(function)
        self._process = subprocess.Popen(
            [sys.executable, "-c", PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # A traceback may quote data.
            start_new_session=True,  # Ctrl-C is for the parent to handle.
            pass_fds=files,
            pipesize=PIPE_BYTES,
        )

    def call(self, item: Any) -> Any:
        requests, self._unsent, start = cast(IO[bytes], self._process.stdin), b"", self._unsent
        requests.write(start + pickle.dumps(item, pickle.HIGHEST_PROTOCOL))
        requests.flush()
        return pickle.load(cast(IO[bytes], self._process.stdout))

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


def serve() -> None:
    """Answer the parent's calls. This ends with an error when the parent does, as input closes."""
    function = pickle.load(sys.stdin.buffer)
    while True:
        result = function(pickle.load(sys.stdin.buffer))
        sys.stdout.buffer.write(pickle.dumps(result, pickle.HIGHEST_PROTOCOL))
        sys.stdout.buffer.flush()

"""Runs the command's entry point in this process, as a new process would run it, without imports.

Typer's CliRunner would not do: it skips the entry point, and has no pipe or file descriptors.
"""

import atexit
import gc
import logging
import os
import signal
import sys
import threading
import warnings
from contextlib import ExitStack, contextmanager, suppress
from subprocess import CompletedProcess
from tempfile import TemporaryFile

import pytest

from hushstream.stream.cli import main

PATIENCE_SECONDS = 120


def run(command, stdin=""):
    with TemporaryFile("w+", encoding="utf-8") as out, TemporaryFile("w+", encoding="utf-8") as err:
        with (
            _pipe_of(stdin) as piped,
            _standard("stdin", 0, piped, mode="r"),
            _standard("stdout", 1, out, mode="w"),
            _standard("stderr", 2, err, mode="w", errors="backslashreplace", buffering=1),
            _own_settings(command),
            pytest.raises(SystemExit) as ended,
        ):
            main()
        out.seek(0)
        err.seek(0)
        return CompletedProcess(command, ended.value.code or 0, out.read(), err.read())


@contextmanager
def _pipe_of(text):
    def write():
        with suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            pipe.write(text.encode())

    reading, writing = os.pipe()
    (writer := threading.Thread(target=write)).start()
    with os.fdopen(reading, "rb") as pipe:
        yield pipe
    writer.join()


@contextmanager
def _standard(name, descriptor, file, **options):
    """Redirect the descriptor as well as the stream, so that what C libraries write is seen."""
    before = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    try:
        with (
            os.fdopen(descriptor, encoding="utf-8", closefd=False, **options) as stream,
            pytest.MonkeyPatch.context() as patch,
        ):
            patch.setattr(sys, name, stream)
            yield
    finally:
        os.dup2(before, descriptor)
        os.close(before)


@contextmanager
def _own_settings(command):
    """Set aside pytest's hooks, and afterwards undo what the command set for its whole process."""
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(sys, "argv", command)

        # What pytest would catch goes to standard error, where a user would see it.
        for log in logging.getLogger(), logging.getLogger("hushstream"):
            patch.setattr(log, "handlers", [])
            stack.callback(log.setLevel, log.level)
        patch.setattr(threading, "excepthook", threading.__excepthook__)
        patch.setattr(sys, "unraisablehook", sys.__unraisablehook__)
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = _show_warning
        for hidden in DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning:
            warnings.simplefilter("ignore", hidden)

        patch.setattr(gc, "freeze", lambda: None)  # It cannot be undone in part.
        stack.callback(atexit.unregister, gc.freeze)
        stack.callback(gc.set_threshold, *gc.get_threshold())
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGALRM:
            stack.callback(signal.signal, number, signal.getsignal(number))

        signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"{command} did not end"))
        signal.alarm(PATIENCE_SECONDS)
        stack.callback(signal.alarm, 0)
        yield


def _show_warning(message, category, filename, lineno, *_):
    sys.stderr.write(warnings.formatwarning(message, category, filename, lineno))

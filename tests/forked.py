"""Starts the command in a process that is forked from one that has made the imports.

That saves about two seconds. It skips Python's own start and end, so a test of those, or of a
signal, starts a new process instead.
"""

import importlib
import multiprocessing
import os
import sys
from multiprocessing.connection import Connection

from hushstream.stream.cli import main

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *(
            f"hushstream.stream.cli.{name}"
            for name in ("app", "collect", "demo", "replay", "serve")
        ),
        "hushstream.stream.service.supervisor",
        "hushstream.stream.kafka.with_kafka_python",
        "hushstream.operators.optimizers.compiled.tables",
        "numba.np.arraymath",  # numba imports this, and SciPy with it, on first use.
        "scipy.special",
    ]
)


class Forked:
    """The part of `subprocess.Popen` that a service needs. All its output goes to one file.

    `constants` has new values for some, by their full names.
    """

    def __init__(self, command, stdout, stderr, constants=None):
        assert stdout is stderr
        with Connection(os.dup(stdout.fileno())) as output:  # multiprocessing can pass these.
            arguments = [*map(str, command)], dict(os.environ), output, constants or {}
            self._process = FORKS.Process(target=_run, args=arguments, daemon=True)
            self._process.start()
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()


def _run(command, environment, output, constants):
    for name, value in constants.items():
        module, _, constant = name.rpartition(".")
        owner = importlib.import_module(module)
        assert hasattr(owner, constant)
        setattr(owner, constant, value)
    for descriptor in 1, 2:
        os.dup2(output.fileno(), descriptor)
    # The inherited streams remember whether the server's own output could seek.
    sys.stdout, sys.stderr = (os.fdopen(n, "w", buffering=1, closefd=False) for n in (1, 2))
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = command
    main()

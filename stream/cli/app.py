"""Picks the command, and turns its failure into one line."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Annotated

import typer

COMMANDS = {
    "demo": "Watch two private estimates and a constrained fit settle, on real health data.",
    "check": "Validate a pipeline file, and say what it costs and what to expect.",
    "replay": "Run a pipeline over files, one after another as one stream.",
    "serve": "Run a pipeline over a Kafka topic, and serve its results. Copies share the work.",
    "collect": "Take clients' reports over HTTP, into the Kafka topic or a checkpoint.",
    "produce": "Send files to the pipeline's Kafka topic, one JSON object for each row.",
    "record": "Save the pipeline's Kafka topic, up to its end, as a file that replay reads.",
    "forget": "Drop one group, window or operator's state from the topic or a checkpoint.",
    "backup": "Save the state of a service or a collector to one file. It may be running.",
    "restore": "Put a backup into the state topic, or into a collector's files.",
    "privatize": "Turn raw events into JSON Lines of private reports, as clients would.",
    "solve": "Find the optimizers' batch solution, in several passes over files.",
    "predict": "Print a prediction for each row, from an optimizer's results.",
}


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"hushstream {version('hushstream')}")
        raise typer.Exit


def _about(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Private measurement and constrained fitting on streams of events."""


def _application(arguments: list[str]) -> typer.Typer:
    """Build the command line, importing only the command named, since importing all is slow.

    Each command is the function of its name in the module of its name.
    """
    app = typer.Typer(
        callback=_about,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,  # They would print local variables, which hold events.
        rich_markup_mode=None,
    )
    for name, summary in COMMANDS.items():
        named = name in arguments[:2]
        command = getattr(import_module(f".{name}", __package__), name) if named else lambda: None
        app.command(name, help=summary)(command)
    return app


def run(after_imports: Callable[[], object]) -> None:
    # Imports, a batch's short-lived messages and the exit would each set off useless collections.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("hushstream")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app = _application(sys.argv[1:])
        after_imports()
        app(prog_name="hushstream")
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        sys.exit(_report(error, log))


def _report(error: Exception, log: logging.Logger) -> int:
    """Returns the exit status."""
    from ..errors import HushstreamError, fault_text  # It imports NumPy, which --help can spare.

    if isinstance(error, HushstreamError):
        log.error("error: %s", error)
        return error.exit_status
    if isinstance(error, OSError):
        log.error("error: %s%s", f"{error.filename}: " if error.filename else "", error.strerror)
    else:
        log.error("%s", fault_text(error))
    return 1

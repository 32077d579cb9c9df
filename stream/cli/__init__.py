"""The `hushstream` command."""

import io
import logging
import sys
import traceback
from importlib.metadata import version
from typing import Annotated

import typer

from ..errors import HushstreamError
from .check import check
from .demo import demo
from .predict import predict
from .privatize import privatize
from .produce import produce
from .record import record
from .replay import replay
from .serve import serve
from .solve import solve

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # They would print local variables, which hold events.
    rich_markup_mode=None,
)
for command in (demo, check, replay, serve, produce, record, privatize, solve, predict):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"hushstream {version('hushstream')}")
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Private measurement and constrained fitting on streams of events."""


def main() -> None:
    log = logging.getLogger("hushstream")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="hushstream")
    except HushstreamError as error:
        log.error("error: %s", error)
        sys.exit(error.exit_status)
    except OSError as error:
        log.error("error: %s%s", f"{error.filename}: " if error.filename else "", error.strerror)
        sys.exit(1)
    except Exception as error:
        # A library's message may quote an event, so only the place and the kind are shown.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error(
            "%s%s: this is a fault in hushstream; please report it", frames, type(error).__name__
        )
        sys.exit(1)

"""Prints the results of a command that has read its files."""

import logging
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from hushstream.operators.advice import Situation

from ..engine.results import Results
from ..errors import HushstreamError
from ..monitoring.tables import print_results
from ..monitoring.unused_events import describe_unused, why_no_answer
from ..pipeline import Pipeline

log = logging.getLogger("hushstream")

AsJson = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print the estimates as one table of CSV.")]
Printer = Callable[[Results, Pipeline, Situation], object]


def printer(as_json: bool, as_csv: bool) -> Printer:
    if as_json and as_csv:
        raise typer.BadParameter("cannot be combined with --json", param_hint="--csv")
    if as_csv:  # As bytes, so that Windows does not double the ends of its lines.
        return lambda results, *_: sys.stdout.buffer.write(results.to_csv().encode())
    return (lambda results, *_: print(results.to_json())) if as_json else print_results


def report(pipeline: Pipeline, results: Results, show: Printer, command: Situation) -> None:
    show(results, pipeline, command)
    for line in describe_unused(pipeline, results):
        log.warning("%s", line)
    if problem := why_no_answer(pipeline, results):
        raise HushstreamError(problem)
